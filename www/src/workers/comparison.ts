import { expose } from "comlink";
import {
  CompNode,
  type DType,
  type InputInfo,
  type PlanReport,
  Sequence,
  Tensor,
  type TraceSpan,
} from "compnode";
import { type Agreement, agreement, type Values } from "../agreement";

/** A browser's clock is too coarse for one short run, so runs are timed together for this long. */
const TIMED_MILLISECONDS = 100;
const VALUES_KEPT = 16;
/** Devices sum in different orders, so their floats differ a little. */
const TOLERANCES: Partial<Record<DType, number>> = { f32: 1e-4, f16: 1e-2, bf16: 1e-2 };

export interface Input {
  name: string;
  dtype: DType;
  /** A dimension that the model leaves open has a name. */
  shape: (number | string)[];
}

export interface Output {
  name: string;
  dtype: DType;
  shape: readonly number[];
  /** Its first few values. */
  start: number[];
}

/** Times are in milliseconds. */
export interface Measurement {
  firstRun: number;
  perRun: number;
  runs: number;
  /** With the first device that ran these inputs, unless this is it. */
  agreement: Agreement | undefined;
}

let source: Blob | string = "";
let declared: Input[] = [];
let inputs: Record<string, Tensor> = {};
let reference: Record<string, Tensor> | undefined;
const sequences = new Map<string, Sequence>();
const firstRuns = new Map<Sequence, number>();

async function sequenceOn(device: string): Promise<Sequence> {
  const node = await CompNode.load(device);
  const sequence = sequences.get(node.locator) ?? (await Sequence.fromOnnx(node, source));
  sequences.set(node.locator, sequence);
  // The browser may have taken the GPU away since the last run.
  await sequence.recover();
  return sequence;
}

function named({ name, dtype, dims = [] }: InputInfo): Input {
  return { name, dtype, shape: dims.map((dim, axis) => dim ?? `${name}[${axis}]`) };
}

/** Floats spread over 0 to 1, and integers of 1, which suit tokens, masks and divisors alike. */
function madeUp(dtype: DType, shape: number[]): Tensor {
  const tensor = Tensor.zeros(dtype, shape);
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

function fromHalf(bits: number): number {
  const [sign, exponent, fraction] = [bits >> 15 ? -1 : 1, (bits >> 10) & 31, (bits & 1023) / 1024];
  if (exponent === 31) return fraction ? NaN : sign * Infinity;
  return sign * (exponent ? 1 + fraction : 2 * fraction) * 2 ** (exponent - 15);
}

function numbersOf(tensor: Tensor): Values["data"] {
  if (tensor.dtype === "f16") return Float32Array.from(tensor.as("f16"), fromHalf);
  if (tensor.dtype !== "bf16") return tensor.data;
  return new Float32Array(Uint32Array.from(tensor.as("bf16"), (bits) => bits << 16).buffer);
}

function valuesOf(tensor: Tensor): Values {
  return { shape: tensor.shape, data: numbersOf(tensor), tolerance: TOLERANCES[tensor.dtype] ?? 0 };
}

const api = {
  async open(model: Blob | string): Promise<Input[]> {
    source = model;
    return (declared = (await sequenceOn("cpu")).inputs.map(named));
  },

  setInput(name: string, data: Float32Array, shape: number[]): void {
    inputs = { ...inputs, [name]: new Tensor(data, shape) };
    reference = undefined;
  },

  makeUpInputs(sizes: Map<string, number>): void {
    const sized = (dim: number | string): number =>
      typeof dim === "string" ? (sizes.get(dim) ?? 1) : dim;
    inputs = Object.fromEntries(
      declared.map(({ name, dtype, shape }) => [name, madeUp(dtype, shape.map(sized))]),
    );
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
    return { firstRun, perRun, runs, agreement: compared };
  },

  async inspect(device: string): Promise<{ plan: PlanReport; spans: readonly TraceSpan[] }> {
    const sequence = await sequenceOn(device);
    // A first run would show kernels being compiled.
    await sequence.run(inputs);
    return { plan: sequence.plan(inputs), spans: (await sequence.trace(inputs)).spans };
  },

  /** Those of the first device that ran the present inputs. */
  outputs(): Output[] {
    return Object.entries(reference ?? {}).map(([name, tensor]) => {
      const { data } = valuesOf(tensor);
      const start = Array.from({ length: Math.min(VALUES_KEPT, data.length) }, (_, index) =>
        Number(data[index]),
      );
      return { name, dtype: tensor.dtype, shape: tensor.shape, start };
    });
  },
};

export type ComparisonApi = typeof api;
expose(api);
