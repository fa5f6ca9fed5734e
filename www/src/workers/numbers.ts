import type { Tensor } from "compnode";

function fromHalf(bits: number): number {
  const [sign, exponent, fraction] = [bits >> 15 ? -1 : 1, (bits >> 10) & 31, (bits & 1023) / 1024];
  if (exponent === 31) return fraction ? NaN : sign * Infinity;
  return sign * (exponent ? 1 + fraction : 2 * fraction) * 2 ** (exponent - 15);
}

/** A tensor's elements, with the bits of 16-bit floats made into numbers. */
export function numbersOf(tensor: Tensor): ArrayLike<number | bigint> {
  if (tensor.dtype === "f16") return Float32Array.from(tensor.as("f16"), fromHalf);
  if (tensor.dtype !== "bf16") return tensor.data;
  return new Float32Array(Uint32Array.from(tensor.as("bf16"), (bits) => bits << 16).buffer);
}
