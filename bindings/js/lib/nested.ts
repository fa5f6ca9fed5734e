// Plain numbers in nested arrays, as the elements of a tensor.

import * as check from "./check.js";
import { InvalidError } from "./errors.js";
import type { DType } from "./tensor.js";

/** A number, or arrays of numbers to any depth. */
export type Nested = number | bigint | boolean | readonly Nested[];

/** Deeper than any tensor, so that an array that holds itself is an error. */
const MOST_AXES = 64;

/**
 * The shape, and the elements in row-major order.
 * @internal
 */
export function flatten(values: unknown): [number[], unknown[]] {
  const shape: number[] = [];
  let level = [values];
  while (Array.isArray(level[0]) && shape.length < MOST_AXES) {
    const { length } = level[0];
    if (!level.every((it): it is unknown[] => Array.isArray(it) && it.length === length)) {
      throw new InvalidError(`the arrays at depth ${shape.length} must all have ${length} items`);
    }
    shape.push(length);
    // Spreading turns a hole into `undefined`, where `flat` would skip it.
    level = level.flatMap((it) => [...it]);
  }
  return [shape, level];
}

/**
 * What a typed array of `dtype` holds for `value`. An integer must fit, and a float is rounded.
 * @internal
 */
export function encode(dtype: DType, value: unknown): number | bigint {
  const what = `an element of ${dtype}`;
  switch (dtype) {
    case "f32":
      return check.number(what, value);
    case "f16":
      return halfBits(check.number(what, value), 10);
    case "bf16":
      return halfBits(check.number(what, value), 7);
    case "bool":
      return Number(check.oneOf(what, value, [false, true, 0, 1]));
    case "i64": {
      const { MIN_SAFE_INTEGER, MAX_SAFE_INTEGER } = Number;
      if (typeof value !== "bigint")
        return BigInt(check.integer(what, value, MIN_SAFE_INTEGER, MAX_SAFE_INTEGER));
      if (BigInt.asIntN(64, value) !== value) throw check.wrong(what, "within 64 bits", value);
      return value;
    }
    default: {
      const count = 2 ** Number(dtype.slice(1));
      const least = dtype.startsWith("i") ? -count / 2 : 0;
      return check.integer(what, value, least, least + count - 1);
    }
  }
}

/** The nearest 16-bit float that has so many bits of `fraction`, with ties to even. */
function halfBits(value: number, fraction: number): number {
  const infinity = 0x8000 - 2 ** fraction;
  if (Number.isNaN(value)) return infinity + 2 ** (fraction - 1);
  const sign = value < 0 || Object.is(value, -0) ? 0x8000 : 0;
  const [size, lowest] = [Math.abs(value), 2 - 2 ** (14 - fraction)];
  if (size >= 2 ** (2 - lowest)) return sign + infinity;

  const exponent = Math.max(Math.floor(Math.log2(size)), lowest);
  // Doubles from 2⁵² up are whole, so the sum rounds. A carry goes on into the exponent's bits.
  const units = size * 2 ** (fraction - exponent) + 2 ** 52 - 2 ** 52;
  return sign + (exponent - lowest) * 2 ** fraction + units;
}
