// Laying out JavaScript values in memory as the WGSL types of a kernel's buffers.

import * as check from "./check.js";
import { InvalidError } from "./errors.js";
import { loaded } from "./runtime.js";

/**
 * A value for a uniform or read-only buffer, which is laid out as the buffer's type in the WGSL.
 *
 * A number is a scalar, an array is a vector or an array, and an object is a structure. A matrix is
 * an array of its columns, or of all its numbers in column-major order.
 *
 * A typed array is copied as it is, so it must include any padding, and every scalar in the WGSL
 * type must be of its element type. An `ArrayBuffer` or a `DataView` is raw bytes for any type.
 */
export type PlainValue =
  | number
  | ArrayBufferLike
  | ArrayBufferView
  | readonly PlainValue[]
  | { readonly [member: string]: PlainValue };

/**
 * How a WGSL type lies in memory, in bytes.
 * @internal
 */
export type Layout = { dtype: Scalar } | ArrayLayout | StructLayout;

type Scalar = "f32" | "f16" | "i32" | "u32";

/** An array, a vector, or a matrix as an array of its columns. */
interface ArrayLayout {
  element: Layout;
  /** A runtime-sized array has none. */
  count: number | undefined;
  stride: number;
  isMatrix: boolean;
}

interface StructLayout {
  members: { name: string; offset: number; layout: Layout }[];
  size: number;
}

/** The scalar that each typed array holds. As in a tensor, a `Uint16Array` has the bits of `f16`. */
const HOLDS: Partial<Record<string, Scalar>> = {
  Float32Array: "f32",
  Float16Array: "f16",
  Uint16Array: "f16",
  Int32Array: "i32",
  Uint32Array: "u32",
};

/**
 * The bytes of `value` for the buffer `name`. Throws unless the value fits the buffer's type.
 * @internal
 */
export function encode(name: string, layout: Layout, value: unknown): Uint8Array {
  if (check.isBinary(value)) return checkedBytes(name, layout, value);
  const size = sizeOf(layout);
  // Buffers are whole words, but padding a runtime-sized array would add to its length.
  const writer = new Writer(size === undefined ? 0 : Math.ceil(size / 4) * 4);
  writer.write(name, layout, value, 0);
  return writer.finish();
}

/** Zeroed memory that grows to hold what is written. */
class Writer {
  #view = new DataView(new ArrayBuffer(0));
  #length: number;

  constructor(length: number) {
    this.#length = length;
  }

  finish(): Uint8Array {
    return new Uint8Array(this.#reserve(this.#length).buffer, 0, this.#length);
  }

  /** `path` names the value in errors, as the WGSL would. */
  write(path: string, layout: Layout, value: unknown, offset: number): void {
    if (check.isBinary(value)) this.#bytes(path, layout, value, offset);
    else if ("dtype" in layout) this.#scalar(`\`${path}\``, layout.dtype, value, offset);
    else if ("members" in layout) this.#struct(path, layout, value, offset);
    else this.#array(path, layout, value, offset);
  }

  #bytes(path: string, layout: Layout, value: Binary, offset: number): void {
    const [bytes, size] = [checkedBytes(path, layout, value), sizeOf(layout)];
    if (size !== undefined) checkCount(path, size, bytes.length, "bytes");
    new Uint8Array(this.#reserve(offset + bytes.length).buffer).set(bytes, offset);
  }

  #scalar(what: string, dtype: Scalar, value: unknown, offset: number): void {
    const view = this.#reserve(offset + widthOf(dtype));
    if (dtype === "i32") view.setInt32(offset, check.integer(what, value), true);
    else if (dtype === "u32") view.setUint32(offset, check.size(what, value), true);
    else if (dtype === "f32") view.setFloat32(offset, checkedFloat(what, dtype, value), true);
    else view.setUint16(offset, loaded().f16Bits(checkedFloat(what, dtype, value)), true);
  }

  #struct(path: string, { members }: StructLayout, value: unknown, offset: number): void {
    const given = new Map(check.entries(`\`${path}\``, value));
    const names = members.map(({ name }) => name);
    for (const name of given.keys()) check.oneOf(`a member of \`${path}\``, name, names);
    for (const { name, layout, offset: within } of members)
      this.write(`${path}.${name}`, layout, given.get(name), offset + within);
  }

  #array(path: string, layout: ArrayLayout, value: unknown, offset: number): void {
    if (!Array.isArray(value)) throw check.wrong(`\`${path}\``, "an array", value);
    const { element, count, stride, isMatrix } = layout;
    const items = isMatrix && typeof value[0] === "number" ? columns(path, layout, value) : value;
    if (count !== undefined) checkCount(path, count, items.length, "elements");
    this.#reserve(offset + items.length * stride);
    for (const [index, item] of items.entries())
      this.write(`${path}[${index}]`, element, item, offset + index * stride);
  }

  #reserve(end: number): DataView {
    this.#length = Math.max(this.#length, end);
    const { buffer, byteLength } = this.#view;
    if (end > byteLength) {
      const larger = new Uint8Array(Math.max(end, 2 * byteLength));
      larger.set(new Uint8Array(buffer));
      this.#view = new DataView(larger.buffer);
    }
    return this.#view;
  }
}

type Binary = ArrayBufferLike | ArrayBufferView;

/** Refuses a typed array whose elements the kernel would read as something else. */
function checkedBytes(path: string, layout: Layout, value: Binary): Uint8Array {
  const [kind, bytes] = [check.tagOf(value), check.bytes(path, value)];
  if (!ArrayBuffer.isView(value) || kind === "DataView") return bytes;
  // WGSL has no 8-bit type, so it packs bytes into `u32`. And a byte array that exactly fills a
  // type of fixed size is too long to have been meant as one number for each scalar.
  const isBytes = kind.startsWith("Uint8");
  if (isBytes && bytes.length === sizeOf(layout)) return bytes;
  const held = isBytes ? "u32" : HOLDS[kind];
  const scalars = new Set(scalarsOf(layout));
  if (scalars.size === 1 && held && scalars.has(held)) return bytes;
  throw new InvalidError(
    `\`${path}\` holds ${[...scalars].join(" and ")}, so it cannot take this ${kind}; ` +
      "give plain numbers, arrays and objects, or raw bytes in an ArrayBuffer or a DataView",
  );
}

/** The least magnitudes that round to infinity. */
const OVERFLOW = { f32: 2 ** 128 - 2 ** 103, f16: 65520 };

function checkedFloat(what: string, dtype: "f32" | "f16", value: unknown): number {
  const number = check.number(what, value);
  if (Number.isFinite(number) && Math.abs(number) >= OVERFLOW[dtype])
    throw check.wrong(what, `within the range of ${dtype}`, number);
  return number;
}

function checkCount(path: string, expected: number, actual: number, unit: string): void {
  if (actual !== expected)
    throw new InvalidError(`\`${path}\` takes ${expected} ${unit}, not ${actual}`);
}

/** Splits the numbers of a matrix, in column-major order, into its columns. */
function columns(path: string, matrix: ArrayLayout, numbers: unknown[]): unknown[] {
  const [length = 0, rows = 0] = [matrix.count, (matrix.element as ArrayLayout).count];
  checkCount(path, length * rows, numbers.length, "numbers");
  return Array.from({ length }, (_, column) => numbers.slice(column * rows, (column + 1) * rows));
}

/** The size of a type, unless it ends with a runtime-sized array. */
function sizeOf(layout: Layout): number | undefined {
  if ("dtype" in layout) return widthOf(layout.dtype);
  if ("element" in layout) return layout.count && layout.count * layout.stride;
  return layout.members.every((it) => sizeOf(it.layout) !== undefined) ? layout.size : undefined;
}

function widthOf(dtype: Scalar): number {
  return dtype === "f16" ? 2 : 4;
}

function scalarsOf(layout: Layout): Scalar[] {
  if ("dtype" in layout) return [layout.dtype];
  if ("element" in layout) return scalarsOf(layout.element);
  return layout.members.flatMap((member) => scalarsOf(member.layout));
}
