// What a worker and the thread that starts it share.

/** @internal */
export interface Start {
  module: WebAssembly.Module;
  memory: WebAssembly.Memory;
  /** The buffer of the `Shelf` with the module's further parts. */
  shelf: SharedArrayBuffer;
  /** What to call `threadMain` with. */
  main: number;
  /** The first thread's {@link clockEpoch}. */
  epoch: number;
}

/**
 * The date at which this thread's `performance.now()` would have been 0. `timeOrigin` is not that,
 * once the machine has slept.
 * @internal
 */
export function clockEpoch(): number {
  return Date.now() - performance.now();
}

/** @internal */
export type Report = "started" | "wake";

/** @internal */
export interface Exports {
  threadMain(main: number): void;
  callContained(work: number): void;
  __wbindgen_start(): void;
  __wbindgen_thread_destroy(): void;
}

/**
 * Says whether the work returned. A panic leaves WebAssembly as an exception.
 * @internal
 */
export function returns(exports: Exports, work: number): boolean {
  try {
    exports.callContained(work);
    return true;
  } catch (error) {
    console.error(error);
    return false;
  }
}

/** @internal */
export function printFrom(
  memory: WebAssembly.Memory,
  at: number,
  length: number,
  isWarning: number,
): void {
  // An address over 2 GiB arrives negative, and shared bytes cannot be decoded in place.
  const bytes = new Uint8Array(memory.buffer, at >>> 0, length).slice();
  console[isWarning ? "warn" : "info"](new TextDecoder().decode(bytes));
}
