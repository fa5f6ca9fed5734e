import type * as raw from "#raw";
import * as check from "./check.js";
import type { DeviceTensor } from "./device-tensor.js";
import type { LoadOptions, ModelSource } from "./download.js";
import { DeviceLostError } from "./errors.js";
import { FrozenSequence, gatheredShapes, type Shapes } from "./frozen.js";
import { filled } from "./handle.js";
import { checkedNode, CompNode } from "./node.js";
import { withModel } from "./onnx.js";
import { type Options, optionValue } from "./options.js";
import { byName, Runnable } from "./runnable.js";
import { type DType, fromParts, type OwnedTensor, type TensorLike } from "./tensor.js";
import type { PlanReport, Trace, TraceSpan } from "./tools.js";

/** One dimension of an input: a size, a name that stands for one size within a run, or `null` for any. */
export type Dim = number | string | null;

/** The declaration of an input. */
export interface InputInfo {
  /** What a run calls it. */
  readonly name: string;
  /** The type of its elements. */
  readonly dtype: DType;
  /** Its dimensions, unless a model leaves even their number open. */
  readonly dims: readonly Dim[] | undefined;
}

/** The inputs of a run, by name. A device tensor may be on any node. */
export type Inputs = Readonly<Record<string, TensorLike | DeviceTensor>>;

/** The settings of {@link Sequence.fromOnnx}. */
export interface CompileOptions extends LoadOptions {
  /** Those that are not to have their defaults. */
  options?: Readonly<Partial<Options>> | undefined;
}

/** One operator of a {@link Sequence}. */
export interface Step {
  /** Its place in the order of execution, from 0. */
  readonly number: number;
  /** Its kind, by ONNX's name. */
  readonly operator: string;
  /** What errors call it. */
  readonly label: string;
  /** The locator of the node that runs it: the host's, if its device has no code for it. */
  readonly node: string;
}

/** An input that a plan depends on. */
export interface StaticSource {
  /** Its declaration. */
  readonly input: InputInfo;
  /** Whether its values decide a shape, and not only its own shape. */
  readonly needsValues: boolean;
}

/** The size of a sequence's plan for one set of input shapes. */
export interface PlanSummary {
  /** The commands that a replay executes. Views and shape arithmetic take none. */
  readonly commands: number;
  /** The memory for inputs, outputs and all values between, apart from constants. */
  readonly arenaBytes: number;
}

/**
 * A graph or a model, compiled for its node.
 *
 * The first run with given shapes plans the memory and records the commands; later ones replay
 * them. Runs may overlap, and each gets its own result, which never changes afterwards.
 *
 * ```js
 * using sequence = await Sequence.fromOnnx(node, "/model.onnx");
 * const { y } = await sequence.run({ x: new Tensor(new Float32Array([5, 2, 1, 4]), [2, 2]) });
 * ```
 */
export class Sequence extends Runnable {
  /** @internal */
  static override readonly name = "Sequence";
  /** The module has the sequence borrowed until this settles. */
  #recovery: Promise<void> | undefined;

  /** @internal */
  public constructor(node: CompNode, sequence: raw.Sequence) {
    super(node, sequence);
  }

  /** Loads an ONNX model, and compiles it for `node`. It fails as `Model.fromOnnx` does, which gives a graph to extend. */
  static async fromOnnx(
    node: CompNode,
    source: ModelSource,
    settings: CompileOptions = {},
  ): Promise<Sequence> {
    checkedNode(node);
    const { options = {}, ...loading } = check.options(settings, [
      "options",
      "externalData",
      "cache",
      "signal",
      "onProgress",
    ]);
    const values = check
      .entries("the options", options)
      .map(([name, value]) => [name, optionValue(name, value)] as const);
    const further = values.length > 0 ? (["extras"] as const) : [];
    return await withModel(node, source, loading, further, (model, refuse) => {
      filled(model, (model) => {
        for (const [name, value] of values) model.setOption(name, value);
      });
      try {
        return new Sequence(node, model.compile());
      } catch (error) {
        return refuse(error);
      }
    });
  }

  /**
   * Another sequence that shares this one's weights and plans, with an arena and state of its own.
   * `node` may be another stream of the same device.
   */
  instance(node: CompNode = this.node): Sequence {
    return new Sequence(node, this.raw.instance(checkedNode(node).raw));
  }

  /**
   * After a {@link DeviceLostError}, loads each lost node again and rebuilds the weights and
   * pipelines there. Nothing is downloaded. If no node of the sequence is known to be lost, it does
   * nothing.
   *
   * {@link node} is then the new node. Device tensors stay lost, and so does the state: runs fail
   * with an `InvalidError` until {@link setState} or {@link resetState} has given it values.
   *
   * Until it settles, further calls join this one, and other methods throw a `DeviceLostError`. It
   * rejects if the device cannot be opened again, and may be tried later.
   *
   * ```js
   * const outputs = await sequence.run(inputs).catch(async (error) => {
   *   if (error.code !== "device-lost") throw error;
   *   await sequence.recover();
   *   return sequence.run(inputs);
   * });
   * ```
   */
  async recover(): Promise<void> {
    if (!this.#recovery) {
      const sequence = this.raw;
      this.#recovery = sequence.recover().finally(() => {
        this.#recovery = undefined;
        this.moveTo(CompNode.wrap(sequence.node()));
      });
    }
    await this.#recovery;
  }

  /** Plans, allocates and records for each of these sets of shapes, given as for {@link freeze}. */
  prepare(shapes: readonly Shapes[]): void {
    const all = check.list("the shapes", shapes, check.entries);
    this.raw.prepare(all.map(gatheredShapes));
  }

  /**
   * Records the sequence for good, for inputs of these shapes. One whose dimensions are all fixed
   * may be left out. Disposing of the sequence and its graph then frees all that the recording
   * does not need.
   */
  freeze(shapes: Shapes = {}): FrozenSequence {
    const named = check.entries("the shapes", shapes);
    return FrozenSequence.wrap(this.node, this.raw.freeze(gatheredShapes(named)));
  }

  /**
   * Has every later run end by calling `callback` with the output called `name`, unless the run has
   * failed. What it throws fails the run, as an `ExecutionError`; a promise that it returns is not
   * awaited. It must not use the sequence.
   */
  onOutput(name: string, callback: (output: OwnedTensor) => void): void {
    check.callable("the callback", callback);
    this.raw.onOutput(
      check.text("an output's name", name),
      ([, ...tensor]: [string, string, number[], ArrayBuffer]) => {
        try {
          callback(fromParts(tensor));
          return undefined;
        } catch (error) {
          return String(error);
        }
      },
    );
  }

  /** Has the next run prepare its memory, but compute nothing. That run gives no outputs. */
  fakeNextExec(): void {
    this.raw.fakeNextExec();
  }

  /** The inputs whose shapes vary, or whose values decide a shape. */
  staticSources(): StaticSource[] {
    return this.raw.staticSources() as StaticSource[];
  }

  /** Its operators, values and memory, for `JSON.stringify`. */
  toJSON(): Record<string, unknown> {
    return JSON.parse(this.raw.json()) as Record<string, unknown>;
  }

  /** The number of runs queued so far. */
  runId(): number {
    return this.raw.runId();
  }

  /** The operators, in the order of execution. */
  steps(): Step[] {
    return this.raw.steps() as Step[];
  }

  /** Plans for inputs of these shapes, given as for {@link freeze}, without allocating or running anything. */
  plan(shapes: Shapes = {}): PlanReport {
    const named = check.entries("the shapes", shapes);
    return this.raw.plan(gatheredShapes(named)) as PlanReport;
  }

  /** Like {@link run}, but each command is submitted alone and timed by its device's clock. */
  async trace(inputs: Inputs): Promise<Trace> {
    const sequence = this.raw;
    const [outputs, spans] = await this.queue(inputs, (_, all) => sequence.trace(all));
    return { outputs: byName(outputs), spans: spans as TraceSpan[] };
  }

  /** What the plan of the latest run amounts to. */
  latestPlan(): PlanSummary | undefined {
    return this.raw.latestPlan() as PlanSummary | undefined;
  }

  override dispose(): void {
    const dispose = (): void => {
      this.dispose();
    };
    if (this.#recovery) this.#recovery.then(dispose, dispose);
    else super.dispose();
  }

  /** @internal */
  override get raw(): raw.Sequence {
    if (this.#recovery) throw new DeviceLostError("the sequence is recovering; await `recover`");
    return super.raw as raw.Sequence;
  }
}
