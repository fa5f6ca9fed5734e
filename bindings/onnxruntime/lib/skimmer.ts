// Picking the declarations out of an ONNX file as it goes by, so that it need never be held whole.
// The fields' numbers are those of onnx.proto.

/** A parser that yields whenever it needs the next chunk. */
type Parsing<T = void> = Generator<undefined, T, undefined>;
/** For each field that is wanted, what parses its contents, which stop at `end`. */
type Fields = Partial<Record<number, (end: number) => Parsing>>;

const [VARINT, FIXED64, SIZED, FIXED32] = [0, 1, 2, 5];

/** The most bytes of a declaration. What is no model could claim any length. */
const LONGEST = 2 ** 24;

/** It never throws. What it gives is meaningful only if the file turns out to be well formed. */
export class Skimmer {
  /** Each is an encoded `ValueInfoProto`. */
  readonly inputs: number[][] = [];
  readonly outputs: number[][] = [];
  /** The names of the weights, in UTF-8. */
  readonly initializers: number[][] = [];
  /** The place in the file of the next byte that it needs. Chunks before that may be left out. */
  position = 0;
  /** Whether it has met a group, which is obsolete, or what is no protocol buffer. */
  isLost = false;

  #chunk: Uint8Array = new Uint8Array();
  #start = 0;
  readonly #parser = this.#message(Infinity, {
    7: (end) =>
      this.#message(end, {
        5: (end) => this.#message(end, { 8: (end) => this.#keep(end, this.initializers) }),
        11: (end) => this.#keep(end, this.inputs),
        12: (end) => this.#keep(end, this.outputs),
      }),
  });

  /** Takes the bytes from `start` on, which must not be beyond {@link position}. It keeps no view of them. */
  push(chunk: Uint8Array, start: number): void {
    [this.#chunk, this.#start] = [chunk, start];
    this.#parser.next();
    this.#chunk = new Uint8Array();
  }

  *#message(end: number, fields: Fields): Parsing {
    while (this.position < end && !this.isLost) {
      const key = yield* this.#varint();
      const type = key % 8;
      if (type === VARINT) yield* this.#varint();
      else if (type === FIXED64) this.position += 8;
      else if (type === FIXED32) this.position += 4;
      else if (type === SIZED) {
        const length = yield* this.#varint();
        const next = this.position + length;
        yield* fields[(key - type) / 8]?.(next) ?? [];
        this.position = next;
      } else this.isLost = true;
    }
  }

  *#keep(end: number, list: number[][]): Parsing {
    const bytes: number[] = [];
    if (end - this.position > LONGEST) this.isLost = true;
    while (this.position < end && !this.isLost) bytes.push(yield* this.#byte());
    list.push(bytes);
  }

  *#varint(): Parsing<number> {
    for (let value = 0, unit = 1; ; unit *= 128) {
      const byte = yield* this.#byte();
      value += (byte % 128) * unit;
      if (byte < 128) return value;
    }
  }

  *#byte(): Parsing<number> {
    let byte;
    while ((byte = this.#chunk[this.position - this.#start]) === undefined) yield;
    this.position++;
    return byte;
  }
}
