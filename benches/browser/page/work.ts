// What is measured, how the two sides take turns, and what is reported.

/** An entry of the list that `scripts/python/browser_bench.py` writes. */
export interface Work {
  name: string;
  /** The module that measures it. */
  on: "cpu" | "gpu" | "replay";
  model: string;
  operators: number;
  inputs: Record<string, { dtype: "float32" | "int64"; shape: number[]; values: number[] }>;
  output: string;
  /** How far the peer's output may be from ours, if that is more than usual. */
  peerTolerance?: number;
  /** On the CPU: the threads of each side, and the ratio to reach. */
  threads?: number;
  target?: number;
  /** For a decoder, in place of `inputs`. */
  decoding?: Decoding;
}

export interface Decoding {
  prompt: number[];
  /** Those that follow it in each turn, one in a run. */
  tokens: number[];
  /** The shape of each cache before the prompt. */
  emptyCache: number[];
  correlation?: number;
}

export interface Row {
  name: string;
  on: string;
  ours: string;
  peer: string;
  ratio?: number;
  target?: number;
  met: boolean;
}

/** A runtime with the work loaded. */
export interface Side {
  label: string;
  tolerance?: number;
  /** In place of a tolerance, the least correlation of its output with the first side's. */
  correlation?: number;
  /** The part that is timed. */
  run(): Promise<void>;
  /** Waits for the latest run, and gives its output. */
  result(): Promise<Float32Array>;
}

/** A side's time in each round, in milliseconds. */
export interface Timed {
  label: string;
  times: number[];
}

export type Data = Float32Array<ArrayBuffer> | BigInt64Array<ArrayBuffer>;

/** The work's inputs as one runtime's tensors. */
export function feed<T>(
  work: Work,
  Tensor: new (data: Data, shape: number[]) => T,
): Record<string, T> {
  const entries = Object.entries(work.inputs).map(([name, { dtype, shape, values }]) => {
    const data = dtype === "int64" ? BigInt64Array.from(values, BigInt) : Float32Array.from(values);
    return [name, new Tensor(data, shape)] as const;
  });
  return Object.fromEntries(entries);
}

const REST_MS = 50;

/** Gives the sides turns of `runs` runs. The first round, which warms them up, does not count. */
export async function alternate(
  sides: Side[],
  rounds: number,
  runs: number,
  summarise: (times: number[]) => number,
): Promise<Timed[]> {
  const turns = sides.map((side) => ({ side, times: [] as number[] }));
  const expected: Float32Array[] = [];
  for (let round = 0; round <= rounds; round++) {
    for (const { side, times } of turns) {
      // The last side's threads spin for a while before they sleep.
      await new Promise((resolve) => setTimeout(resolve, REST_MS));
      const turn: number[] = [];
      while (turn.length < runs) {
        const start = performance.now();
        await side.run();
        turn.push(performance.now() - start);
        const result = await side.result();
        checkAgreement(side, result, (expected[turn.length - 1] ??= result));
      }
      if (round > 0) times.push(summarise(turn));
    }
  }
  return turns.map(({ side, times }) => ({ label: side.label, times }));
}

/** The ratio is taken within each round, since the machine's speed drifts between them. */
export function compare(name: string, on: string, ours: Timed, peer: Timed, target = 1): Row {
  const ratio = median(ours.times.map((time, round) => time / (peer.times[round] ?? NaN)));
  const show = ({ times }: Timed): string => `${median(times).toFixed(3)} ms`;
  return { name, on, ours: show(ours), peer: show(peer), ratio, target, met: ratio <= target };
}

export function median(values: number[]): number {
  return values.toSorted((a, b) => a - b)[values.length >> 1] ?? NaN;
}

function checkAgreement(side: Side, actual: Float32Array, expected: Float32Array): void {
  const { label, tolerance = 1e-4, correlation } = side;
  if (correlation !== undefined) {
    const found = actual.length === expected.length ? correlate(actual, expected) : NaN;
    if (found >= correlation) return;
    throw new Error(`${label}'s output has a correlation of ${found} with the first turn's`);
  }
  for (let index = 0; index < Math.max(actual.length, expected.length); index++) {
    const [given, wanted] = [actual[index] ?? NaN, expected[index] ?? NaN];
    if (!(Math.abs(given - wanted) <= tolerance * (1 + Math.abs(wanted)))) {
      throw new Error(`${label} gave ${given} at ${index}, where the first turn gave ${wanted}`);
    }
  }
}

/** Pearson's coefficient. */
function correlate(a: Float32Array, b: Float32Array): number {
  const centred = (values: Float32Array): Float32Array => {
    const mean = values.reduce((sum, it) => sum + it, 0) / values.length;
    return values.map((it) => it - mean);
  };
  const dot = (x: Float32Array, y: Float32Array): number =>
    x.reduce((sum, it, index) => sum + it * y[index]!, 0);
  const [x, y] = [centred(a), centred(b)];
  return dot(x, y) / Math.sqrt(dot(x, x) * dot(y, y));
}
