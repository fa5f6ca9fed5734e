// The module's memory, which is shared wherever workers could be given it.

/** `scripts/python/shrink/sharing.py` checks that the module's stack and data fit. */
const INITIAL_PAGES = 48;

/** @internal */
export function createMemory(isShared: boolean): WebAssembly.Memory {
  const initial = INITIAL_PAGES;
  try {
    if (isShared) return new WebAssembly.Memory({ initial, maximum: 2 ** 16, shared: true });
  } catch {
    // A shared memory reserves all its addresses at once, which a phone may refuse.
  }
  return new WebAssembly.Memory({ initial });
}

/** @internal */
export function isShared(memory: WebAssembly.Memory): boolean {
  return !(memory.buffer instanceof ArrayBuffer);
}

/** The import of a memory that is not shared, padded to the length of one that is. */
const PRIVATE = [2, 0, 0x80, 0x80, 0x80, 0x80, 0];
const SHARED = [2, 3, 0x80, 0, 0x80, 0x80, 4];
const IMPORTS_END_BEFORE = 2 ** 14;

/**
 * Changes a module's file so that it takes `memory`. So one file serves with and without threads.
 * @internal
 */
export function fitted(file: Uint8Array, memory: WebAssembly.Memory): Uint8Array<ArrayBuffer> {
  const isImport = (_: number, at: number) => PRIVATE.every((it, index) => file[at + index] === it);
  const at = file.subarray(0, IMPORTS_END_BEFORE).findIndex(isImport);
  if (at >= 0 && isShared(memory)) file.set(SHARED, at);
  return file as Uint8Array<ArrayBuffer>;
}
