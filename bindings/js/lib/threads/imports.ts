// What the module imports on the first thread. `src/threads.rs` declares these.

import { builtIn, isNode } from "../host.js";
import { ALL_PARTS, type Part } from "../parts.js";
import { loaded, parts, running } from "../runtime.js";
import { runGeneratedIn } from "./generated.js";
import { isShared } from "./memory.js";
import { clockEpoch, printFrom, returns } from "./protocol.js";
import { hasLastedLong } from "./turns.js";
import { areRefused, startWorker } from "./workers.js";

/** @internal */
export function processors(): number {
  if (!isShared(running().memory) || areRefused()) return 0;
  return builtIn("node:os")?.availableParallelism() ?? navigator.hardwareConcurrency;
}

/** @internal */
export function isPage(): boolean {
  return !isNode && typeof document !== "undefined";
}

/** @internal */
export function isOverdue(): boolean {
  return hasLastedLong(wakePage);
}

/** @internal */
export function wakePage(): void {
  loaded().resume();
}

/** @internal */
export function spawn(main: number): void {
  const [{ module, memory }, { shelf }] = [running(), parts()];
  const epoch = clockEpoch();
  if (shelf) startWorker({ module, memory, shelf: shelf.buffer, main, epoch }, wakePage);
}

/** @internal */
export function sharesMemory(): boolean {
  return isShared(running().memory);
}

/** @internal */
export function runGenerated(...call: [number, number, number, number, number]): boolean {
  return runGeneratedIn(running().exports, ...call);
}

/** @internal */
export function contain(work: number): boolean {
  return returns(running().exports, work);
}

/** @internal */
export function loadPart(index: number): void {
  parts().loadNow(ALL_PARTS[index] as Part);
}

/** @internal */
export function now(): number {
  return performance.now();
}

/** @internal */
export function print(at: number, length: number, isWarning: number): void {
  printFrom(running().memory, at, length, isWarning);
}
