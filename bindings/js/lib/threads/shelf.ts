// The files of the module's loaded parts, where workers can find them.
//
// Each thread has a table of functions of its own, and so must instantiate every part for itself. A
// worker never returns to its event loop, so it cannot be sent one.

/** All the parts take about a quarter of this. A page that is never written takes no memory. */
const CAPACITY = 2 ** 24;
const WORD = 4;

/**
 * A word that says how many bytes follow it, and then each file after a word with its length.
 * @internal
 */
export class Shelf {
  readonly buffer: SharedArrayBuffer;
  readonly #words: Int32Array;
  #taken = 0;

  constructor(buffer = new SharedArrayBuffer(CAPACITY)) {
    this.buffer = buffer;
    this.#words = new Int32Array(buffer);
  }

  /** Only the first thread calls this. */
  put(file: Uint8Array): void {
    const at = WORD + Atomics.load(this.#words, 0);
    this.#words[at / WORD] = file.length;
    new Uint8Array(this.buffer).set(file, at + WORD);
    Atomics.add(this.#words, 0, spaceFor(file));
  }

  /** A copy of the next file that this thread has not had yet. */
  take(): Uint8Array<ArrayBuffer> | undefined {
    if (this.#taken === Atomics.load(this.#words, 0)) return undefined;
    const at = WORD + this.#taken;
    const file = new Uint8Array(this.buffer, at + WORD, this.#words[at / WORD]).slice();
    this.#taken += spaceFor(file);
    return file;
  }
}

function spaceFor(file: Uint8Array): number {
  return WORD + Math.ceil(file.length / WORD) * WORD;
}
