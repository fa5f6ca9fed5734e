// The weights of antialiased bilinear interpolation along one axis.

/**
 * Each output is a weighted sum of `taps` consecutive inputs, from its start.
 * @internal
 */
export interface Filter {
  taps: number;
  starts: Uint32Array;
  weights: Float32Array;
}

/**
 * The filter for the outputs `begin..end` of an axis that is scaled from `from` pixels to `to`.
 * Its triangle widens as the axis shrinks, so that it never skips an input.
 * @internal
 */
export function triangleFilter(from: number, to: number, begin = 0, end = to): Filter {
  const scale = from / to;
  const radius = Math.max(scale, 1);
  const taps = Math.min(Math.ceil(2 * radius), from);
  const [starts, weights] = [new Uint32Array(end - begin), new Float32Array((end - begin) * taps)];
  for (let index = 0; index < starts.length; index++) {
    const centre = (begin + index + 0.5) * scale - 0.5;
    const start = Math.min(Math.max(Math.floor(centre - radius) + 1, 0), from - taps);
    const triangle = Array.from({ length: taps }, (_, tap) =>
      Math.max(0, radius - Math.abs(start + tap - centre)),
    );
    // The edges of the image cut the triangle short, so each has a sum of its own.
    const sum = triangle.reduce((a, b) => a + b);
    starts[index] = start;
    weights.set(
      triangle.map((it) => it / sum),
      index * taps,
    );
  }
  return { taps, starts, weights };
}

/**
 * The inputs that a filter reads, as the first one and their number.
 * @internal
 */
export function inputsOf({ starts, taps }: Filter): [first: number, count: number] {
  const first = starts[0] ?? 0;
  return [first, (starts.at(-1) ?? 0) + taps - first];
}
