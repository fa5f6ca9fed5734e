// Loading the WebAssembly module on first use.

import { Compiler } from "./compiler.js";
import { cannotLoad, chooseBuild, fetchBytes, fetchModule } from "./modules.js";
import { createMemory, fitted, isShared } from "./threads/memory.js";
import type { Exports } from "./threads/protocol.js";
import { mayShareMemory } from "./threads/workers.js";
// This serves both builds.
import * as raw from "./wasm/simd/compnode.js";

/** @internal */
export type Raw = typeof raw;

interface Running {
  /** Only where the memory is shared, since it is for workers. */
  module: WebAssembly.Module | undefined;
  memory: WebAssembly.Memory;
  exports: Exports;
}

let loading: Promise<Raw> | undefined;
let instance: Raw | undefined;
let first: Running | undefined;
let second: Compiler | undefined;

/**
 * The module, instantiated by the first call. After a failure, the next call tries again.
 * @internal
 */
export function load(): Promise<Raw> {
  loading ??= instantiate().catch((error: unknown) => {
    loading = undefined;
    throw error;
  });
  return loading;
}

/**
 * The module, for code that holds a handle and so knows that it is there.
 * @internal
 */
export function loaded(): Raw {
  if (!instance) throw new Error("compnode's WebAssembly module is not loaded yet");
  return instance;
}

/**
 * The WGSL compiler, for code that knows that the module is there.
 * @internal
 */
export function compiler(): Compiler {
  if (!second) throw new Error("compnode's WebAssembly module is not loaded yet");
  return second;
}

/** @internal */
export function running(): Running {
  if (!first) throw new Error("compnode's WebAssembly module is not loaded yet");
  return first;
}

async function instantiate(): Promise<Raw> {
  const urls = chooseBuild();
  try {
    const memory = createMemory(mayShareMemory());
    const module = isShared(memory)
      ? await WebAssembly.compile(fitted(await fetchBytes(urls.runtime), memory))
      : undefined;
    const source = module ?? (await fetchModule(urls.runtime));
    const options = { module_or_path: source, memory };
    const exports = await raw.default(options);
    first = { module, memory: exports.memory, exports: exports as unknown as Exports };
    second = new Compiler(urls.compiler, exports);
  } catch (cause) {
    throw cannotLoad(urls.runtime, cause);
  }
  return (instance = raw);
}
