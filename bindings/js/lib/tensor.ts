import * as check from "./check.js";
import { InvalidError, OutOfMemoryError } from "./errors.js";
import { encode, flatten, type Nested } from "./nested.js";

/** The typed array that holds each dtype. */
export interface DataOf<B extends ArrayBufferLike = ArrayBuffer> {
  f32: Float32Array<B>;
  /** The bits. Where the engine has `Float16Array`, that can view the same buffer. */
  f16: Uint16Array<B>;
  /** The bits, which are the upper half of an `f32`'s. */
  bf16: Uint16Array<B>;
  i64: BigInt64Array<B>;
  i32: Int32Array<B>;
  u32: Uint32Array<B>;
  i16: Int16Array<B>;
  i8: Int8Array<B>;
  u8: Uint8Array<B>;
  /** 0 or 1. */
  bool: Uint8Array<B>;
}

/** The type of a tensor's elements. */
export type DType = keyof DataOf;

/** The elements of some tensor. */
export type TensorData = DataOf<ArrayBufferLike>[DType] | Uint8ClampedArray;

/** A `Float16Array`, which not every set of types has. */
export interface Float16Data extends ArrayBufferView {
  readonly [Symbol.toStringTag]: "Float16Array";
}

/** The dtypes that an array can hold. */
export type DTypeOf<T extends TensorData> = T extends Uint8ClampedArray
  ? "u8" | "bool"
  : { [D in DType]: T extends DataOf<ArrayBufferLike>[D] ? D : never }[DType];

/** A {@link Tensor}, or what is left of one that has been posted to another thread. */
export type TensorLike = Pick<Tensor, "dtype" | "shape" | "data">;

/** A tensor that this package made, of a dtype that only {@link Tensor.as} can tell. */
export type OwnedTensor = Tensor<DataOf[DType]>;

const ARRAYS = {
  f32: Float32Array,
  f16: Uint16Array,
  bf16: Uint16Array,
  i64: BigInt64Array,
  i32: Int32Array,
  u32: Uint32Array,
  i16: Int16Array,
  i8: Int8Array,
  u8: Uint8Array,
  bool: Uint8Array,
};

/**
 * In the order by which the module numbers them.
 * @internal
 */
export const DTYPES = Object.keys(ARRAYS) as readonly DType[];

/** The dtypes that each kind of array can hold, and the one that it is taken for. */
const HOLDS: Partial<Record<string, { dtypes: DType[]; usual?: DType }>> = {
  Float32Array: { dtypes: ["f32"], usual: "f32" },
  Float16Array: { dtypes: ["f16"], usual: "f16" },
  // Nothing says that these are not meant as integers.
  Uint16Array: { dtypes: ["f16", "bf16"] },
  BigInt64Array: { dtypes: ["i64"], usual: "i64" },
  Int32Array: { dtypes: ["i32"], usual: "i32" },
  Uint32Array: { dtypes: ["u32"], usual: "u32" },
  Int16Array: { dtypes: ["i16"], usual: "i16" },
  Int8Array: { dtypes: ["i8"], usual: "i8" },
  Uint8Array: { dtypes: ["u8", "bool"], usual: "u8" },
  Uint8ClampedArray: { dtypes: ["u8", "bool"], usual: "u8" },
};

/**
 * A row-major array in JavaScript's own memory. It needs no disposing.
 *
 * ```js
 * const x = new Tensor(new Float32Array([1, 2, 3, 4]), [2, 2]);
 * const ids = new Tensor(new BigInt64Array([101n, 102n]), [1, 2]);
 * ```
 */
export class Tensor<T extends TensorData = TensorData> {
  /** @internal */
  static readonly name = "Tensor";
  /** The type of the elements. */
  readonly dtype: DType;
  /** The size of each dimension, outermost first. */
  readonly shape: readonly number[];
  /** The elements. Whatever takes a tensor copies them before it returns, so they may be changed. */
  readonly data: T;

  /**
   * Wraps `data` without copying it.
   *
   * @param data - Any array of {@link DataOf}, a `Uint8ClampedArray`, or a `Float16Array`, which is
   *   kept as a view of its bits.
   * @param shape - A vector's by default.
   * @param dtype - Needed only for `bool`, and for `f16` or `bf16` in a `Uint16Array`.
   */
  constructor(data: T | Float16Data, shape?: readonly number[], dtype?: DTypeOf<T>) {
    const holds = HOLDS[check.tagOf(data)];
    if (!holds) throw check.wrong("a tensor's data", "a typed array of one of the dtypes", data);
    this.dtype = check.oneOf(
      `the dtype of a ${check.tagOf(data)}`,
      dtype ?? holds.usual,
      holds.dtypes,
    );
    this.data = (isFloat16(data) ? bitsOf(data) : data) as T;
    const { length } = this.data;
    this.shape = checkedShape(shape ?? [length]);
    const count = elementCount(this.shape);
    if (count !== length) {
      throw new InvalidError(
        `shape [${this.shape.join(", ")}] takes ${count} values, not ${length}`,
      );
    }
  }

  /**
   * A tensor of plain numbers, whose shape is that of the arrays. Floats are rounded to the dtype,
   * which is `f32` by default, and integers must fit it.
   *
   * ```js
   * const ids = Tensor.from([[101, 102]], "i64");
   * ```
   */
  static from<D extends DType = "f32">(values: Nested, dtype = "f32" as D): Tensor<DataOf[D]> {
    const [shape, elements] = flatten(values);
    const tensor = Tensor.zeros(dtype, shape);
    const data: Record<number, number | bigint> = tensor.data;
    for (const [index, value] of elements.entries()) data[index] = encode(dtype, value);
    return tensor;
  }

  /** A tensor of zeros. */
  static zeros<D extends DType>(dtype: D, shape: readonly number[]): Tensor<DataOf[D]> {
    const count = check.size("the number of elements", elementCount(checkedShape(shape)));
    const type = ARRAYS[checkedDType(dtype)];
    let data;
    try {
      data = new type(count);
    } catch (cause) {
      throw new OutOfMemoryError(`out of memory: cannot allocate ${dtype}[${shape.join(", ")}]`, {
        cause,
      });
    }
    return new Tensor(data, shape, dtype) as Tensor<DataOf[D]>;
  }

  /** The elements, as the array type of `dtype`. Throws unless that is the tensor's dtype. */
  as<D extends DType>(dtype: D): DataOf<T["buffer"]>[D] {
    if (dtype !== this.dtype)
      throw new InvalidError(`the tensor holds ${this.dtype}, not ${checkedDType(dtype)}`);
    const [type, { buffer, byteOffset, length }] = [ARRAYS[this.dtype], this.data];
    const data =
      this.data instanceof type ? this.data : new type(buffer as ArrayBuffer, byteOffset, length);
    return data as DataOf<T["buffer"]>[D];
  }

  /** The same data under another shape with as many elements. */
  reshape(shape: readonly number[]): Tensor<T> {
    return new Tensor(this.data, checkedShape(shape), this.dtype as DTypeOf<T>);
  }
}

/** @internal */
export function checkedDType(dtype: unknown): DType {
  return check.oneOf("a dtype", dtype, DTYPES);
}

/** @internal */
export function checkedShape(shape: unknown): readonly number[] {
  return Object.freeze(check.list("a shape's sizes", shape, check.size));
}

/** @internal */
export function byteCount(dtype: DType, shape: readonly number[]): number {
  return elementCount(shape) * ARRAYS[dtype].BYTES_PER_ELEMENT;
}

/**
 * A tensor as the WebAssembly module takes it.
 * @internal
 */
export function parts(what: string, value: unknown): [DType, Uint32Array, Uint8Array] {
  const { dtype, shape, data } = checkedTensor(what, value);
  return [dtype, Uint32Array.from(shape), check.bytes(what, data)];
}

/** @internal */
export function checkedTensor(what: string, value: unknown): Tensor {
  const { dtype, shape, data } = (value ?? {}) as Partial<TensorLike>;
  if (!dtype || !shape || !data) throw check.wrong(what, "a Tensor", value);
  return new Tensor(data, shape, dtype);
}

/**
 * A tensor as the WebAssembly module gives it.
 * @internal
 */
export function fromParts([dtype, shape, bytes]: [string, number[], ArrayBuffer]): OwnedTensor {
  return new Tensor(new ARRAYS[dtype as DType](bytes), shape, dtype as DType);
}

function isFloat16(data: unknown): data is Float16Data {
  return check.tagOf(data) === "Float16Array";
}

function bitsOf({ buffer, byteOffset, byteLength }: Float16Data): Uint16Array {
  return new Uint16Array(buffer, byteOffset, byteLength / 2);
}

function elementCount(shape: readonly number[]): number {
  return shape.reduce((product, size) => product * size, 1);
}
