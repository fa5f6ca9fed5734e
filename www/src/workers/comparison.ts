import { expose } from "comlink";
import {
  CompNode,
  type DType,
  type PlanReport,
  type Sequence,
  Tensor,
  type TraceSpan,
} from "compnode";
import { type Agreement, agreement, type Values } from "../agreement";
import type { ModelFiles } from "../model-files";
import { load } from "./loading";
import { guessSizes, type Input, madeUp, named, type Sizes } from "./made-up";
import { numbersOf } from "./numbers";

/** A browser's clock is too coarse for one short run, so runs are timed together for this long. */
const TIMED_MILLISECONDS = 100;
const VALUES_KEPT = 16;
/** Devices sum in different orders, so their floats differ a little. */
const TOLERANCES: Partial<Record<DType, number>> = { f32: 1e-4, f16: 1e-2, bf16: 1e-2 };
/** An operator that rounds what it computes to a few bits. A fused one shows only in a label. */
const QUANTIZING = /(^|\[|; )((Dynamic)?Quantize|QLinear)/;

export interface Output {
  name: string;
  dtype: DType;
  shape: readonly number[];
  /** Its first few values. */
  start: (number | bigint)[];
  /** How many of all its values are NaN. */
  nans: number;
}

/** Times are in milliseconds. */
export interface Measurement {
  firstRun: number;
  perRun: number;
  runs: number;
  /** With the first device that ran these inputs, unless this is it. */
  agreement: Agreement | undefined;
  /** Whether the model rounds its activations, which magnifies the least difference. */
  isQuantized: boolean;
}

export interface Inspection {
  plan: PlanReport;
  spans: readonly TraceSpan[];
  /** The kind of each step's operator. */
  operators: string[];
}

let files: ModelFiles = { model: "", weights: [] };
let declared: Input[] = [];
let inputs: Record<string, Tensor> = {};
let reference: Record<string, Tensor> | undefined;
const sequences = new Map<string, Sequence>();
const firstRuns = new Map<Sequence, number>();

async function sequenceOn(device: string): Promise<Sequence> {
  const node = await CompNode.load(device);
  const sequence = sequences.get(node.locator) ?? (await load(node, files));
  sequences.set(node.locator, sequence);
  // The browser may have taken the GPU away since the last run.
  await sequence.recover();
  return sequence;
}

function valuesOf(tensor: Tensor): Values {
  return { shape: tensor.shape, data: numbersOf(tensor), tolerance: TOLERANCES[tensor.dtype] ?? 0 };
}

const api = {
  async open(given: ModelFiles): Promise<Input[]> {
    files = given;
    for (const sequence of sequences.values()) sequence.dispose();
    sequences.clear();
    firstRuns.clear();
    return (declared = (await sequenceOn("cpu")).inputs.map(named));
  },

  setInput(name: string, data: Float32Array, shape: number[]): void {
    inputs = { ...inputs, [name]: new Tensor(data, shape) };
    reference = undefined;
  },

  async guessSizes(): Promise<Sizes> {
    return guessSizes(await sequenceOn("cpu"));
  },

  makeUpInputs(sizes: Sizes): void {
    inputs = Object.fromEntries(declared.map((input) => [input.name, madeUp(input, sizes)]));
    reference = undefined;
  },

  async measure(device: string): Promise<Measurement> {
    const sequence = await sequenceOn(device);
    const start = performance.now();
    await sequence.run(inputs);
    const warm = performance.now();
    const firstRun = firstRuns.get(sequence) ?? warm - start;
    firstRuns.set(sequence, firstRun);

    let outputs: Record<string, Tensor>;
    let runs = 0;
    do {
      outputs = await sequence.run(inputs);
      runs++;
    } while (performance.now() - warm < TIMED_MILLISECONDS);
    const perRun = (performance.now() - warm) / runs;

    const all = (tensors: Record<string, Tensor>): Values[] => Object.values(tensors).map(valuesOf);
    const compared = reference && agreement(all(outputs), all(reference));
    reference ??= outputs;
    const isQuantized = sequence.steps().some(({ label }) => QUANTIZING.test(label));
    return { firstRun, perRun, runs, agreement: compared, isQuantized };
  },

  async inspect(device: string): Promise<Inspection> {
    const sequence = await sequenceOn(device);
    // A first run would show kernels being compiled.
    await sequence.run(inputs);
    const { spans } = await sequence.trace(inputs);
    return {
      plan: sequence.plan(inputs),
      spans,
      operators: sequence.steps().map((it) => it.operator),
    };
  },

  /** Those of the first device that ran the present inputs. */
  outputs(): Output[] {
    return Object.entries(reference ?? {}).map(([name, tensor]) => {
      const data = numbersOf(tensor);
      const start = Array.from(
        { length: Math.min(VALUES_KEPT, data.length) },
        (_, index) => data[index] ?? NaN,
      );
      let nans = 0;
      for (let index = 0; index < data.length; index++) if (Number.isNaN(data[index])) nans++;
      return { name, dtype: tensor.dtype, shape: tensor.shape, start, nans };
    });
  },
};

export type ComparisonApi = typeof api;
expose(api);
