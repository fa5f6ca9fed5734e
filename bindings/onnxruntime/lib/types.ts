// Element types and host tensors, in ONNX's, ONNX Runtime's and compnode's terms.

import { type DType, InvalidError, Tensor as HostTensor, UnsupportedError } from "compnode";
import { Tensor } from "onnxruntime-common";

/** The types that both have, with their numbers in a file. */
const TYPES: readonly { code: number; type: Tensor.Type; dtype: DType }[] = [
  { code: 1, type: "float32", dtype: "f32" },
  { code: 2, type: "uint8", dtype: "u8" },
  { code: 3, type: "int8", dtype: "i8" },
  { code: 5, type: "int16", dtype: "i16" },
  { code: 6, type: "int32", dtype: "i32" },
  { code: 7, type: "int64", dtype: "i64" },
  { code: 9, type: "bool", dtype: "bool" },
  { code: 10, type: "float16", dtype: "f16" },
  { code: 12, type: "uint32", dtype: "u32" },
];

function lookUp<Key extends "code" | "type" | "dtype">(
  key: Key,
  value: (typeof TYPES)[number][Key],
  what: string,
) {
  const found = TYPES.find((it) => it[key] === value);
  if (found) return found;
  const actual = key === "code" ? `ONNX's element type ${value}` : `the type ${value}`;
  const supported = TYPES.map((it) => it.type).join(", ");
  throw new UnsupportedError(`${what} has ${actual}; compnode takes and gives only ${supported}`);
}

/** ONNX Runtime's name for an element type in a file. */
export function typeOfCode(code: number, what: string): Tensor.Type {
  return lookUp("code", code, what).type;
}

/** ONNX Runtime's name for a dtype. */
export function typeOfDType(dtype: DType): Tensor.Type {
  return lookUp("dtype", dtype, "an output").type;
}

/** Views ONNX Runtime's tensor as compnode's. It is fetched first if it is not on the host. */
export async function toCompnode(tensor: Tensor, what: string): Promise<HostTensor> {
  // Not `instanceof`: transformers.js mixes the tensors of two builds of onnxruntime-common.
  if (typeof (tensor as Partial<Tensor> | null)?.getData !== "function") {
    throw new InvalidError(`${what} must be a Tensor`);
  }
  const { dtype } = lookUp("type", tensor.type, what);
  const { location } = tensor;
  const data = await tensor.getData().catch((cause: unknown) => {
    if (location === "none") throw new InvalidError(`${what} has been disposed`, { cause });
    const message = `${what} is in your own ${location}, which compnode cannot read`;
    throw new UnsupportedError(message, { cause });
  });
  // Where there is a Float16Array, ONNX Runtime uses it. compnode takes the bits.
  const { buffer, byteOffset, length } = data as Uint16Array;
  const elements = dtype === "f16" ? new Uint16Array(buffer, byteOffset, length) : data;
  return new HostTensor(elements as HostTensor["data"], tensor.dims, dtype);
}

/** Views compnode's tensor as ONNX Runtime's. */
export function fromCompnode({ dtype, data, shape }: HostTensor): Tensor {
  return new Tensor(typeOfDType(dtype), data as Tensor.DataType, [...shape]);
}
