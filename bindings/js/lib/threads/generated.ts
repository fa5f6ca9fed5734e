// One thread's instances of the modules that users' kernels are compiled to.

import { type Core, tableOf } from "../linking.js";

/** No thread hears when a kernel is dropped, so the oldest go. They can be compiled again. */
const KEPT = 1024;

type Run = (argument: number) => void;
const instances = new Map<number, Run>();

/**
 * Compiles the file at `at`, unless `id` is known, and runs it unless `argument` is 0. Says whether
 * it compiled.
 * @internal
 */
export function runGeneratedIn(
  core: Core,
  ...[id, at, length, help, argument]: [number, number, number, number, number]
): boolean {
  let run = instances.get(id);
  if (!run) {
    // An address over 2 GiB arrives negative, and shared bytes cannot be compiled in place.
    const file = new Uint8Array(core.memory.buffer, at >>> 0, length).slice();
    const host = { memory: core.memory, help: tableOf(core)?.get(help) as Run };
    try {
      run = new WebAssembly.Instance(new WebAssembly.Module(file), { host }).exports["run"] as Run;
    } catch {
      return false;
    }
    for (const oldest of instances.keys()) if (instances.size >= KEPT) instances.delete(oldest);
    instances.set(id, run);
  }
  if (argument) run(argument);
  return true;
}
