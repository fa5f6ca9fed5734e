import {
  type CompNode,
  DeviceTensor,
  DisposedError,
  type Inputs,
  InvalidError,
  type Sequence,
  type Tensor as HostTensor,
  UnsupportedError,
} from "compnode";
import type {
  InferenceSession,
  InferenceSessionHandler,
  SessionHandler,
  Tensor,
} from "onnxruntime-common";
import { load } from "./load.js";
import { checkSupported, describe, type Metadata, residentOutputs } from "./options.js";
import { ResidentTensor } from "./resident-tensor.js";
import { Residents } from "./residents.js";
import type { Signature } from "./signature.js";
import { fromCompnode, toCompnode } from "./types.js";

type Outputs = Record<string, DeviceTensor | HostTensor>;

/** What is behind an `InferenceSession`: one compiled sequence. */
export class Session implements InferenceSessionHandler {
  readonly inputMetadata: readonly Metadata[];
  readonly outputMetadata: readonly Metadata[];
  readonly inputNames: readonly string[];
  readonly outputNames: readonly string[];

  readonly #sequence: Sequence;
  /** The outputs that stay on the node. */
  readonly #staying: ReadonlySet<string>;
  /** The inputs whose values decide a shape, and so must come from the host. */
  readonly #deciding: ReadonlySet<string>;
  readonly #residents = new Residents();
  #latest: Promise<unknown> = Promise.resolve();
  #isReleased = false;

  private constructor(
    sequence: Sequence,
    signature: Signature,
    options: InferenceSession.SessionOptions,
  ) {
    this.inputMetadata = describe("input", signature.inputs, options);
    this.outputMetadata = describe("output", signature.outputs, options);
    this.inputNames = this.inputMetadata.map((it) => it.name);
    this.outputNames = this.outputMetadata.map((it) => it.name);
    this.#sequence = sequence;
    this.#staying = residentOutputs(sequence.node, signature, options);
    const deciding = sequence.staticSources().filter((it) => it.needsValues);
    this.#deciding = new Set(deciding.map((it) => it.input.name));
  }

  static async create(
    node: CompNode,
    model: string | Uint8Array,
    options: InferenceSession.SessionOptions,
  ): Promise<Session> {
    checkSupported(options);
    const { sequence, signature } = await load(node, model, options.externalData);
    try {
      return new Session(sequence, signature, options);
    } catch (error) {
      sequence.dispose();
      throw error;
    }
  }

  async run(
    feeds: SessionHandler.FeedsType,
    fetches: SessionHandler.FetchesType,
    options: InferenceSession.RunOptions,
  ): Promise<SessionHandler.ReturnType> {
    if (this.#isReleased) throw new DisposedError("the session has been released");
    if (options.terminate) throw new UnsupportedError("compnode does not support terminate");
    // The caller may use the object again before this run has its turn.
    const given = { ...feeds };
    return this.#inTurn(() => this.#run(given, fetches));
  }

  async dispose(): Promise<void> {
    this.#isReleased = true;
    await this.#inTurn(async () => {
      this.#sequence.dispose();
      await this.#residents.clear();
    });
  }

  startProfiling(): never {
    throw new UnsupportedError("compnode does not support ONNX Runtime's profiling");
  }

  endProfiling(): never {
    this.startProfiling();
  }

  /** A sequence reports a failed `execute` to its next caller, so runs must not overlap. */
  #inTurn<T>(work: () => Promise<T>): Promise<T> {
    const result = this.#latest.then(work);
    // Keeping the result here would keep its tensors alive.
    const forget = () => undefined;
    this.#latest = result.then(forget, forget);
    return result;
  }

  async #run(
    feeds: SessionHandler.FeedsType,
    fetches: SessionHandler.FetchesType,
  ): Promise<SessionHandler.ReturnType> {
    const { node } = this.#sequence;
    const names = Object.keys(fetches);
    const staying = new Set(names.filter((name) => this.#staying.has(name) && !fetches[name]));

    const before = node.memoryStatus().used;
    const sources = await this.#sources(feeds);
    // Another session may evict a resident tensor during any `await`, so the run is queued first.
    const inputs = Object.fromEntries(
      sources.map(([name, it]) => [name, it instanceof ResidentTensor ? it.asInput() : it]),
    );
    for (const input of this.inputMetadata) checkFixedSizes(input, inputs[input.name]?.shape ?? []);
    const outputs = await this.#compute(inputs, names, staying);

    const results: SessionHandler.ReturnType = {};
    for (const [name, output] of Object.entries(outputs)) {
      if (output instanceof DeviceTensor || staying.has(name)) {
        results[name] = new ResidentTensor(node, output);
      } else {
        const target = fetches[name];
        results[name] = target ? fill(name, target, fromCompnode(output)) : fromCompnode(output);
      }
    }

    const used = [...Object.values(feeds), ...Object.values(results)];
    const residents = used.filter((it) => it instanceof ResidentTensor);
    await this.#residents.record(residents, node.memoryStatus().used - before);
    return results;
  }

  /** Brings to the host each feed that cannot be read where it is. */
  async #sources(feeds: SessionHandler.FeedsType) {
    const sources: [string, ResidentTensor | HostTensor][] = [];
    for (const [name, feed] of Object.entries(feeds)) {
      const canStay = feed instanceof ResidentTensor && !this.#deciding.has(name);
      sources.push([name, canStay ? feed : await toCompnode(feed, `the input "${name}"`)]);
    }
    return sources;
  }

  /** Gives the outputs called `names`. They are on the host, except perhaps for those in `staying`. */
  async #compute(inputs: Inputs, names: string[], staying: Set<string>): Promise<Outputs> {
    const wantsAll = staying.size === 0 && names.length === this.outputNames.length;
    const onNode = wantsAll ? undefined : this.#execute(inputs);
    if (!onNode) {
      const all = Object.entries(await this.#sequence.run(inputs));
      return Object.fromEntries(all.filter(([name]) => names.includes(name)));
    }

    let outputs: Outputs = {};
    try {
      const wanted = Object.entries(onNode).filter(([name]) => names.includes(name));
      const reads = wanted.map(
        async ([name, it]) => [name, staying.has(name) ? it : await it.toHost()] as const,
      );
      // The wait takes the run's failure, if any, which the next run would otherwise get.
      await Promise.all([this.#sequence.wait(), Promise.allSettled(reads)]);
      return (outputs = Object.fromEntries(await Promise.all(reads)));
    } finally {
      for (const [name, it] of Object.entries(onNode)) if (outputs[name] !== it) it.dispose();
    }
  }

  /** Gives nothing for a graph that runs in stages on WebGPU, where only `run` can wait for them. */
  #execute(inputs: Inputs): Record<string, DeviceTensor> | undefined {
    try {
      return this.#sequence.execute(inputs);
    } catch (error) {
      if (error instanceof UnsupportedError && this.#sequence.node.gpuDevice) return undefined;
      throw error;
    }
  }
}

/** compnode checks the sizes that the file fixes, but not those that `freeDimensionOverrides` does. */
function checkFixedSizes({ name, shape }: Metadata, actual: readonly number[]): void {
  if (shape.every((dim, axis) => typeof dim === "string" || dim === actual[axis])) return;
  const [wanted, given] = [shape.join(", "), actual.join(", ")];
  throw new InvalidError(`the input "${name}" must have the shape [${wanted}], not [${given}]`);
}

/** Copies an output into the tensor that `fetches` has for it. */
function fill(name: string, target: Tensor, output: Tensor): Tensor {
  const what = `the tensor for the output "${name}"`;
  if (target.location !== "cpu" && target.location !== "cpu-pinned") {
    throw new UnsupportedError(`${what} must be on the CPU; use preferredOutputLocation`);
  }
  const [wanted, given] = [output, target].map((it) => `${it.type}[${it.dims.join(", ")}]`);
  if (wanted !== given) throw new InvalidError(`${what} must be ${wanted}, not ${given}`);
  bytesOf(target).set(bytesOf(output));
  return target;
}

function bytesOf({ data }: Tensor): Uint8Array {
  const { buffer, byteOffset, byteLength } = data as ArrayBufferView;
  return new Uint8Array(buffer, byteOffset, byteLength);
}
