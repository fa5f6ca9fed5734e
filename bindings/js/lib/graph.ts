import type * as raw from "#raw";
import { callerLine } from "./caller.js";
import * as check from "./check.js";
import { bodyOf, indicesOf, type Iteration, kept, listOf, type RepeatOptions } from "./control.js";
import { replaceFile } from "./files.js";
import { filled, Handle } from "./handle.js";
import { Kernel } from "./kernel.js";
import { checkedNode, type CompNode } from "./node.js";
import { type Options, optionValue } from "./options.js";
import { gathered } from "./runnable.js";
import { loaded } from "./runtime.js";
import { type Dim, type Inputs, Sequence } from "./sequence.js";
import { checkedDType, type DType, parts, type TensorLike } from "./tensor.js";
import type { CompareOptions, Comparison } from "./tools.js";
import { type GradientOptions, rulesOf } from "./training.js";
import { isScalar, type Scalar, Var } from "./var.js";

/**
 * A number, or arithmetic on the shapes of a kernel's inputs: `dim(input, axis)`,
 * `elements(input)`, `div_ceil(a, b)`, `+`, `-`, `*` and `/`, as in `"div_ceil(elements(0), 64)"`.
 */
export type Size = number | string;

/** An output of a kernel: a dtype and a shape, or those of the input with the index `like`. */
export type KernelOutput = { dtype: DType; shape: readonly Size[] } | { like: number };

/** The outputs of a graph, by name or as pairs. */
export type NamedVars = Readonly<Record<string, Var>> | readonly (readonly [string, Var])[];

/** How {@link Graph.kernel} launches a kernel. */
export interface KernelCall {
  /** The launch size, on 1 to 3 axes. */
  workgroups: readonly Size[];
  /** What it produces. */
  outputs: readonly KernelOutput[];
}

/**
 * Operators and the values between them, to be compiled into a {@link Sequence}.
 *
 * ```js
 * using graph = new Graph(node);
 * const x = graph.input("x", "f32", ["batch", 2]);
 * using sequence = graph.compile({ y: x.relu().mean([1]) });
 * ```
 */
export class Graph extends Handle {
  /** @internal */
  static override readonly name = "Graph";
  /** The node that the graph is for. */
  readonly node: CompNode;

  /** An empty graph whose operators will run on `node`. */
  constructor(node: CompNode);
  /** @internal */
  constructor(node: CompNode, graph: raw.Graph);
  constructor(node: CompNode, graph?: raw.Graph) {
    const checked = checkedNode(node);
    const runtime = loaded();
    super("graph", graph instanceof runtime.Graph ? graph : new runtime.Graph(checked.raw));
    this.node = node;
  }

  /** The value of an option, with 0 or 1 for a flag. */
  option(name: keyof Options): number {
    return this.raw.option(check.text("an option's name", name));
  }

  /** Sets an option, and returns its former value. An unknown name or a bad value throws. */
  setOption<Name extends keyof Options>(
    name: Name,
    value: Options[Name] | (Options[Name] extends boolean ? 0 | 1 : never),
  ): number {
    return this.raw.setOption(check.text("an option's name", name), optionValue(name, value));
  }

  /** Has the operators that `build` adds, before it returns, run on `node`. */
  withNode<T>(node: CompNode, build: () => T): T {
    const [checked, call] = [checkedNode(node).raw, check.callable("build", build)];
    return this.raw.scope().node(checked, call) as T;
  }

  /** Gives the operators that `build` adds a priority: the lowest runs first. It cannot be nested. */
  withPriority<T>(priority: number, build: () => T): T {
    const [checked, call] = [
      check.integer("the priority", priority),
      check.callable("build", build),
    ];
    return this.raw.scope().priority(checked, call) as T;
  }

  /**
   * Attaches `tracker` to the operators that `build` adds. Their errors show its text, and
   * {@link Var.origin} gives it back. It cannot be nested.
   */
  withTracker<T>(tracker: { toString(): string }, build: () => T): T {
    const [text, call] = [String(tracker), check.callable("build", build)];
    return this.raw.scope().tracker(tracker, text, call) as T;
  }

  /** Has `dependency` computed whenever `dependent` is, in no particular order. */
  addDependency(dependent: Var, dependency: Var): void {
    this.raw.addDependency(Var.indexIn(this, dependent), Var.indexIn(this, dependency));
  }

  /** Declares an input, whose name must be new. Each dimension is a size, a name or `null`. */
  input(name: string, dtype: DType, dims: readonly Dim[]): Var {
    const checked = check.list("the dimensions", dims, (what, dim) =>
      dim === null || typeof dim === "string" ? dim : check.size(what, dim),
    );
    return Var.at(
      this,
      this.raw.input(check.text("an input's name", name), checkedDType(dtype), checked),
    );
  }

  /** Adds a copy of `value` as a constant. */
  constant(value: TensorLike): Var {
    return Var.at(this, this.raw.constant(...parts("a constant", value)));
  }

  /**
   * Adds a constant of no dimensions, and throws if `dtype` cannot hold the value. A number is
   * rounded to the nearest value of a float dtype, but may not become infinite or zero that way. Any
   * other conversion must be exact, and a boolean is never a number.
   */
  scalar(dtype: DType, value: Scalar): Var {
    if (!isScalar(value) || (typeof value === "bigint" && value !== BigInt.asIntN(64, value))) {
      throw check.wrong("a scalar", "a number, a boolean or a bigint that fits i64", value);
    }
    const integer = typeof value === "bigint" ? value : undefined;
    const isFlag = typeof value === "boolean";
    return Var.at(this, this.raw.scalar(checkedDType(dtype), Number(value), integer, isFlag));
  }

  /**
   * Declares a value that stays on the graph's node from run to run, with the type of `initial`.
   * The result is what it holds when a run starts, whatever {@link Var.assign} gives it.
   */
  state(name: string, initial: TensorLike): Var {
    const checked = check.text("a state's name", name);
    return Var.at(this, this.raw.state(checked, ...parts("an initial value", initial)));
  }

  /**
   * Applies a kernel, and gives its outputs. Group 0 binds `inputs` from 0, and then the outputs,
   * which start zeroed.
   */
  kernel(kernel: Kernel, inputs: readonly Var[], call: KernelCall): Var[] {
    const graph = this.rawFor(1);
    const { workgroups, outputs } = check.options(call, ["workgroups", "outputs"]);
    const operands = indicesOf(this, "the inputs", inputs);
    const begun = new (loaded().KernelCall)(
      check.instance("the kernel", kernel, Kernel).raw,
      sizesOf("the workgroups", workgroups),
    );
    const whole = filled(begun, (whole) => {
      for (const output of check.list("the outputs", outputs, (what, it) =>
        Object.fromEntries(check.entries(what, it)),
      )) {
        if ("like" in output)
          whole.outputLike(check.size("like", check.options(output, ["like"])["like"]));
        else
          whole.output(checkedDType(output["dtype"]), sizesOf("a shape's sizes", output["shape"]));
      }
    });
    return Var.allAt(this, graph.kernel(whole, operands));
  }

  /**
   * Applies the operator that a loader makes of the blob `data`, and gives its outputs. The part of
   * `name` before any colon selects the loader; see {@link registerLoader}.
   */
  external(name: string, data: ArrayBufferLike | ArrayBufferView, inputs: readonly Var[]): Var[] {
    const operands = indicesOf(this, "the inputs", inputs);
    const outputs = this.rawFor(1).external(
      check.text("an operator's name", name),
      check.bytes("the data", data),
      operands,
    );
    return Var.allAt(this, outputs);
  }

  /**
   * The results of `ifTrue` if `condition`, which is one `bool`, and otherwise those of `ifFalse`.
   * Each is called once, now, to add operators, and a run computes only one of the two. They give
   * the same dtypes, in any shapes.
   */
  branch(condition: Var, ifTrue: () => readonly Var[], ifFalse: () => readonly Var[]): Var[] {
    const index = indicesOf(this, "the condition", [condition]);
    const arm = (what: string, build: () => readonly Var[]): ReturnType<typeof bodyOf> => {
      check.callable(what, build);
      return bodyOf(this, () => ({ carried: build() }));
    };
    const arms = [arm("ifTrue", ifTrue), arm("ifFalse", ifFalse)] as const;
    const graph = this.rawFor(1);
    return kept(this, graph.control().branch(graph.lend(index), ...arms));
  }

  /**
   * Repeats `body` up to a limit, and for as long as its condition holds. It is called once, now,
   * with the number of the iteration and the values that are carried. The results are the last of
   * those, and then each stacked value with a new first axis for the iterations.
   */
  repeat(options: RepeatOptions, body: (index: Var, carried: Var[]) => Iteration): Var[] {
    const given = check.options(options, ["limit", "condition", "initial"]);
    const limit = indicesOf(this, "the limit", listOf(given.limit));
    const condition = indicesOf(this, "the condition", listOf(given.condition));
    const initial = indicesOf(this, "the initial values", given.initial ?? []);
    check.callable("the body", body);
    const each = bodyOf(this, ([index], carried) => body(index as Var, carried));
    const graph = this.rawFor(1);
    const lists = [graph.lend(limit), graph.lend(condition), graph.lend(initial)] as const;
    return kept(this, graph.control().repeat(...lists, each));
  }

  /**
   * Applies `body` to each slice of the `sequences` along their first axes, which are equally long.
   * The results are as for {@link repeat}.
   */
  scan(
    initial: readonly Var[],
    sequences: readonly Var[],
    body: (carried: Var[], slices: Var[]) => Iteration,
  ): Var[] {
    const first = indicesOf(this, "the initial values", initial);
    const scanned = indicesOf(this, "the sequences", sequences);
    const each = bodyOf(this, check.callable("the body", body));
    const graph = this.rawFor(1);
    return kept(this, graph.control().scan(graph.lend(first), graph.lend(scanned), each));
  }

  /**
   * The gradient of `loss`, a float of one element, by each of `values`. Those may be inputs,
   * constants, states or any operator's results. The gradients are values like any other, and can be
   * differentiated again. One that the loss does not depend on is zeros.
   *
   * ```js
   * using graph = new Graph(node);
   * const w = graph.state("w", Tensor.from([1, -3]));
   * const loss = w.mul(w).sum([0]);
   * w.sgd(graph.gradients(loss, [w])[0], 0.1);
   * using step = graph.compile({ loss });
   * ```
   */
  gradients(loss: Var, values: readonly Var[], options: GradientOptions = {}): Var[] {
    const [ruled, rules] = rulesOf(this, options);
    const lists = [
      indicesOf(this, "the loss", [loss]),
      indicesOf(this, "the values", values),
    ] as const;
    const graph = this.rawFor(1);
    const lent = [graph.lend(lists[0]), graph.lend(lists[1]), graph.lend(ruled)] as const;
    return kept(this, graph.control().gradients(...lent, rules));
  }

  /**
   * Compiles what the named outputs need. The graph can be extended and compiled again, or be
   * disposed of, and earlier sequences stay valid. An object puts names like `"12"` first, so to fix
   * the order of those, give pairs.
   */
  compile(outputs: NamedVars): Sequence {
    const named = this.#named(outputs);
    return new Sequence(this.node, this.raw.compile(...named));
  }

  /**
   * What the named outputs need, as an ONNX model of up to 2 GB. Kernels and extern operators are in
   * the domain `compnode`. Options, placement and priorities are not saved.
   */
  toOnnx(outputs: NamedVars): Uint8Array<ArrayBuffer> {
    const named = this.#named(outputs);
    return this.raw.toOnnx(...named) as Uint8Array<ArrayBuffer>;
  }

  /** In Node, saves what {@link toOnnx} gives. A file at `path` is replaced atomically. */
  async saveOnnx(path: string, outputs: NamedVars): Promise<void> {
    await replaceFile(check.text("the path", path), this.toOnnx(outputs));
  }

  /**
   * Finds the first operator whose results on the graph's node differ from those on `reference` by
   * more than rounding. Both are given the reference's values as each operator's inputs.
   */
  async compare(
    outputs: NamedVars,
    reference: CompNode,
    inputs: Inputs,
    options: CompareOptions = {},
  ): Promise<Comparison> {
    checkedNode(reference);
    const { tolerance } = check.options(options, ["tolerance"]);
    const fraction = tolerance === undefined ? undefined : check.number("the tolerance", tolerance);
    const named = check.entries("the inputs", inputs);
    const wanted = this.#named(outputs);
    const comparing = this.raw.compare(...wanted, reference.raw, fraction, gathered(named));
    return (await comparing) as Comparison;
  }

  #named(outputs: NamedVars): [string[], Uint32Array] {
    const named = Array.isArray(outputs)
      ? check.list("the outputs", outputs, check.pair)
      : check.entries("the outputs", outputs);
    const indices = Uint32Array.from(named, ([, output]) => Var.indexIn(this, output));
    return [named.map(([name]) => name), indices];
  }

  /**
   * The same, told that the user's code is `depth` calls above the caller.
   * @internal
   */
  rawFor(depth: number): raw.Graph {
    this.raw.setSource(callerLine(depth + 1));
    return this.raw;
  }

  /** @internal */
  get raw(): raw.Graph {
    return this.held as raw.Graph;
  }
}

function sizesOf(what: string, sizes: unknown): string[] {
  return check.list(what, sizes, (each, size) =>
    typeof size === "string" ? size : String(check.size(each, size)),
  );
}
