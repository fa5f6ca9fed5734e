// Whether two devices computed the same thing.

export interface Values {
  shape: readonly number[];
  data: ArrayLike<number | bigint>;
  /** The difference allowed, as a fraction of the largest finite value. Integers allow none. */
  tolerance: number;
}

export interface Agreement {
  agrees: boolean;
  /**
   * The largest between two elements, as a fraction of their output's largest finite value. It is
   * infinite if the shapes differ, or only one side has a NaN.
   */
  difference: number;
  /** How many elements are NaN on both sides, which shows nothing about either. */
  sharedNans: number;
}

export function agreement(actual: Values[], expected: Values[]): Agreement {
  const each = expected.map((values, index) => compare(actual[index], values));
  return {
    agrees: each.every(({ agrees }) => agrees),
    difference: Math.max(0, ...each.map(({ difference }) => difference)),
    sharedNans: each.reduce((sum, { sharedNans }) => sum + sharedNans, 0),
  };
}

function compare(actual: Values | undefined, expected: Values): Agreement {
  if (actual?.shape.join() !== expected.shape.join())
    return { agrees: false, difference: Infinity, sharedNans: 0 };
  let [widest, largest, sharedNans] = [0, 0, 0];
  for (let index = 0; index < expected.data.length; index++) {
    const [a, b] = [actual.data[index] ?? NaN, expected.data[index] ?? NaN];
    if (Number.isFinite(Number(b))) largest = Math.max(largest, Math.abs(Number(b)));
    if (Number.isNaN(a) && Number.isNaN(b)) sharedNans++;
    if (Object.is(a, b)) continue;
    const gap = Math.abs(
      typeof a === "bigint" && typeof b === "bigint" ? Number(a - b) : Number(a) - Number(b),
    );
    widest = Math.max(widest, Number.isNaN(gap) ? Infinity : gap);
  }
  // Beside an output of zeros, any difference is the whole of the value.
  const difference = widest === 0 || widest === Infinity ? widest : widest / (largest || widest);
  return { agrees: difference <= expected.tolerance, difference, sharedNans };
}
