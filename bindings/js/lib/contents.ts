// A file's bytes on their way into the WebAssembly module.

/** ES2024's. Shrinking one gives its memory back at once, where a collection could come much later. */
type Resizable = ArrayBuffer & { resize?(length: number): void };
const Resizable = ArrayBuffer as new (length: number, _: { maxByteLength: number }) => Resizable;

const PIECE = 2 ** 22;

/**
 * What the module reads a file through.
 * @internal
 */
export interface Contents {
  readonly length: number;
  /** Up to `most` bytes from `position`, and none only at the end. */
  view(position: number, most: number): Uint8Array;
  /** Says that nothing before `position` will be read again. */
  release(position: number): void;
}

/** @internal */
export function borrowed(bytes: Uint8Array): Contents {
  return {
    length: bytes.length,
    view: (position, most) => bytes.subarray(position, position + most),
    release: () => undefined,
  };
}

/**
 * Holds what arrives in pieces, which are freed as the module takes them in. So the file is never in
 * memory twice.
 * @internal
 */
export class Download implements Contents {
  length = 0;
  readonly #pieces: (Uint8Array<Resizable> | undefined)[] = [];
  #released = 0;

  append(bytes: Uint8Array): void {
    for (let rest = bytes; rest.length > 0;) {
      const [index, start] = [Math.floor(this.length / PIECE), this.length % PIECE];
      const part = rest.subarray(0, PIECE - start);
      this.#pieces[index] ??= new Uint8Array(new Resizable(PIECE, { maxByteLength: PIECE }));
      this.#pieces[index].set(part, start);
      this.length += part.length;
      rest = rest.subarray(part.length);
    }
  }

  view(position: number, most: number): Uint8Array {
    const [piece, start] = [this.#pieces[Math.floor(position / PIECE)], position % PIECE];
    const count = Math.max(Math.min(most, this.length - position), 0);
    return piece?.subarray(start, start + count) ?? new Uint8Array();
  }

  release(position: number): void {
    const end = Math.min(Math.floor(position / PIECE), this.#pieces.length);
    for (; this.#released < end; this.#released++) {
      this.#pieces[this.#released]?.buffer.resize?.(0);
      this.#pieces[this.#released] = undefined;
    }
  }
}
