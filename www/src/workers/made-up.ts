// Inputs for a model that came without any.

import { type DType, type InputInfo, type Sequence, Tensor } from "compnode";

/** The sizes of the dimensions that a model leaves open, by name. */
export type Sizes = Map<string, number>;

export interface Input {
  name: string;
  dtype: DType;
  /** A dimension that the model leaves open has a name. */
  shape: (number | string)[];
}

/** Sizes that models for text, images and sound commonly take. */
const GUESSES = [1, 8, 32, 224, 256, 16_000];

export function named({ name, dtype, dims = [] }: InputInfo): Input {
  return { name, dtype, shape: dims.map((dim, axis) => dim ?? `${name}[${axis}]`) };
}

function shapeOf({ shape }: Input, sizes: Sizes): number[] {
  return shape.map((dim) => (typeof dim === "string" ? (sizes.get(dim) ?? 1) : dim));
}

/** The smallest guess that the model can be planned for, or else ones. A batch is always 1. */
export function guessSizes(sequence: Sequence): Sizes {
  const inputs = sequence.inputs.map(named);
  const names = inputs.flatMap(({ shape }) => shape.filter((it) => typeof it === "string"));
  const batches = inputs.map(({ shape }) => shape.length > 1 && shape[0]);
  const all = (size: number): Sizes =>
    new Map(names.map((name) => [name, batches.includes(name) ? 1 : size]));
  const fits = (sizes: Sizes): boolean => {
    try {
      sequence.plan(Object.fromEntries(inputs.map((it) => [it.name, shapeOf(it, sizes)])));
      return true;
    } catch {
      return false;
    }
  };
  return GUESSES.map(all).find(fits) ?? all(1);
}

/** Floats spread over 0 to 1, and integers of 1, which suit tokens, masks and divisors alike. */
export function madeUp(input: Input, sizes: Sizes): Tensor {
  const { dtype } = input;
  const tensor = Tensor.zeros(dtype, shapeOf(input, sizes));
  const { data } = tensor;
  const spread = (index: number): number => ((index + 1) * Math.SQRT2) % 1;
  if (data instanceof BigInt64Array) data.fill(1n);
  else if (dtype === "f32") data.forEach((_, index) => (data[index] = spread(index)));
  // The bits of halves from 1/16 to 1.
  else if (dtype === "f16")
    data.forEach((_, index) => (data[index] = 0x2c00 + spread(index) * 0x1000));
  else if (dtype === "bf16")
    data.forEach((_, index) => (data[index] = 0x3d80 + spread(index) * 0x200));
  else data.fill(1);
  return tensor;
}
