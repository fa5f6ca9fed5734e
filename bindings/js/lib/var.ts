import * as check from "./check.js";
import { DeviceTensor } from "./device-tensor.js";
import { InvalidError } from "./errors.js";
import type { Graph } from "./graph.js";
import { checkedNode, type CompNode } from "./node.js";
import {
  type AveragePoolOptions,
  type ConvOptions,
  type ConvTransposeOptions,
  type Interpolation,
  INTERPOLATIONS,
  PAD_MODES,
  type PadOptions,
  placeOf,
  SCATTER_MODES,
  type ScatterMode,
  type SuppressionOptions,
  WINDOW_OPTIONS,
  windowOf,
  type WindowOptions,
} from "./settings.js";
import { checkedDType, type DType } from "./tensor.js";
import type { AdamOptions, SgdOptions } from "./training.js";

/** A plain value for an operand. {@link Graph.scalar} says which dtypes each kind can take. */
export type Scalar = number | bigint | boolean;

/** @internal */
export function isScalar(value: unknown): value is Scalar {
  return typeof value === "number" || typeof value === "bigint" || typeof value === "boolean";
}

/** Where an operator came from, before any rewriting. */
export interface Origin {
  /** What errors call it: its kind, the line or the ONNX node that made it, and its tracker. */
  readonly description: string;
  /** The object of {@link Graph.withTracker}, if there was one. */
  readonly tracker: unknown;
}

/** What {@link Var.unique} gives. All but the first are lists of `i64`. */
export interface Distinct {
  /** The distinct slices, along the same axis. */
  readonly values: Var;
  /** Where each of them first comes. */
  readonly indices: Var;
  /** For each slice of the input, which of them it is. */
  readonly inverse: Var;
  /** How often each of them comes. */
  readonly counts: Var;
}

/**
 * A value in a {@link Graph}: an input, a constant or an operator's result. It lives as long as
 * its graph, and needs no disposing.
 *
 * Each operator has the meaning of its namesake in ONNX. A negative axis counts from the end, and
 * elementwise operators broadcast by NumPy's rule. Operands of another graph, and dtypes or known
 * shapes that an operator does not take, throw an error that names the line of the call.
 *
 * An elementwise operator also takes a {@link Scalar} as its other operand, in this value's dtype.
 *
 * ```js
 * using graph = new Graph(node);
 * const x = graph.input("x", "f32", [4, 3]);
 * console.log(x.sub(x.mean([-1], true)).mul(0.5).staticShape); // 4, 3
 * ```
 */
export class Var {
  /** @internal */
  static readonly name = "Var";
  /** The graph that the value is in. */
  readonly graph: Graph;
  readonly #index: number;

  private constructor(graph: Graph, index: number) {
    this.graph = graph;
    this.#index = index;
  }

  /** @internal */
  static at(graph: Graph, index: number): Var {
    return new Var(graph, index);
  }

  /** @internal */
  static allAt(graph: Graph, indices: Uint32Array): Var[] {
    return Array.from(indices, (index) => new Var(graph, index));
  }

  /** @internal */
  static indexIn(graph: Graph, value: unknown): number {
    const checked = check.instance("an operand", value, Var);
    if (checked.graph !== graph) throw new InvalidError("an operand is of another graph");
    return checked.#index;
  }

  /** Joins `parts` along `axis`. */
  static concat(parts: readonly Var[], axis: number): Var {
    const [first] = check.list("the parts", parts, (what, part) => check.instance(what, part, Var));
    if (!first) throw new InvalidError("Concat: there is nothing to join");
    return first.#apply("concat", parts.slice(1), [checkedAxis(axis)]);
  }

  /** A vector from `start` up to `limit`, in steps of `step`. All three decide a shape. */
  static range(start: Var, limit: Var, step: Var): Var {
    return check.instance("the start", start, Var).#apply("range", [limit, step]);
  }

  /** A number that no other value of the graph has: its id in a sequence's JSON. */
  get id(): number {
    return this.graph.raw.id(this.#index);
  }

  /** The type of its elements. */
  get dtype(): DType {
    return this.graph.raw.dtype(this.#index) as DType;
  }

  /** Its shape, if that follows from fixed dimensions and constants alone. */
  get staticShape(): readonly number[] | undefined {
    const shape = this.graph.raw.staticShape(this.#index);
    return shape && [...shape];
  }

  /** The operator that computes it, unless it is an input, a constant or a state. */
  origin(): Origin | undefined {
    return this.graph.raw.origin(this.#index) as Origin | undefined;
  }

  /** Moves the operator that computes it to `node`, as for part of a loaded model. */
  placeOn(node: CompNode): void {
    this.graph.raw.placeOn(this.#index, checkedNode(node).raw);
  }

  /** Lets a block of recomputation end here. Once a graph has a mark, blocks end only at marks. */
  markSublinearEndpoint(): void {
    this.graph.raw.markSublinearEndpoint(this.#index);
  }

  /** The value, in a graph with `eager_evaluation`. The graph holds it too, until it is disposed of. */
  value(): DeviceTensor {
    const [shape, buffer] = this.graph.raw.value(this.#index);
    return DeviceTensor.wrap(buffer, this.dtype, shape);
  }

  /** The sum. Integers wrap. */
  add(other: Var | Scalar): Var {
    return this.#apply("add", [this.#alike(other)]);
  }

  /** The difference. Integers wrap. */
  sub(other: Var | Scalar): Var {
    return this.#apply("sub", [this.#alike(other)]);
  }

  /** The elementwise product. Integers wrap. */
  mul(other: Var | Scalar): Var {
    return this.#apply("mul", [this.#alike(other)]);
  }

  /** The quotient. Integers round towards zero, and dividing one by zero fails the run. */
  div(other: Var | Scalar): Var {
    return this.#apply("div", [this.#alike(other)]);
  }

  /** The power, in the base's dtype. */
  pow(exponent: Var | Scalar): Var {
    return this.#apply("pow", [this.#alike(exponent)]);
  }

  /** The larger of each element and zero. */
  relu(): Var {
    return this.#apply("relu");
  }

  /** The square root. */
  sqrt(): Var {
    return this.#apply("sqrt");
  }

  /** The error function. */
  erf(): Var {
    return this.#apply("erf");
  }

  /** The remainder with this value's sign, as `%` gives. An integer's by zero fails the run. */
  rem(other: Var | Scalar): Var {
    return this.#apply("rem", [this.#alike(other)]);
  }

  /** The remainder with the divisor's sign. An integer's by zero fails the run. */
  modulo(other: Var | Scalar): Var {
    return this.#apply("modulo", [this.#alike(other)]);
  }

  /** The smaller at each place, or NaN if either is. */
  minimum(other: Var | Scalar): Var {
    return this.#apply("minimum", [this.#alike(other)]);
  }

  /** The larger at each place, or NaN if either is. */
  maximum(other: Var | Scalar): Var {
    return this.#apply("maximum", [this.#alike(other)]);
  }

  /** Where the two are equal, as `bool`. No comparison holds for a NaN. */
  equal(other: Var | Scalar): Var {
    return this.#apply("equal", [this.#alike(other)]);
  }

  /** Where this is less than `other`. */
  less(other: Var | Scalar): Var {
    return this.#apply("less", [this.#alike(other)]);
  }

  /** Where this is at most `other`. */
  lessOrEqual(other: Var | Scalar): Var {
    return this.#apply("lessOrEqual", [this.#alike(other)]);
  }

  /** Where this is greater than `other`. */
  greater(other: Var | Scalar): Var {
    return this.#apply("greater", [this.#alike(other)]);
  }

  /** Where this is at least `other`. */
  greaterOrEqual(other: Var | Scalar): Var {
    return this.#apply("greaterOrEqual", [this.#alike(other)]);
  }

  /** Where both are true. */
  and(other: Var | Scalar): Var {
    return this.#apply("and", [this.#alike(other)]);
  }

  /** Where either is true. */
  or(other: Var | Scalar): Var {
    return this.#apply("or", [this.#alike(other)]);
  }

  /** Where just one is true. */
  xor(other: Var | Scalar): Var {
    return this.#apply("xor", [this.#alike(other)]);
  }

  /** Where this is false. */
  not(): Var {
    return this.#apply("not");
  }

  /** The bits that are set in both integers. */
  bitwiseAnd(other: Var | Scalar): Var {
    return this.#apply("bitwiseAnd", [this.#alike(other)]);
  }

  /** The bits that are set in either integer. */
  bitwiseOr(other: Var | Scalar): Var {
    return this.#apply("bitwiseOr", [this.#alike(other)]);
  }

  /** The bits that are set in just one of two integers. */
  bitwiseXor(other: Var | Scalar): Var {
    return this.#apply("bitwiseXor", [this.#alike(other)]);
  }

  /** An integer with every bit inverted. */
  bitwiseNot(): Var {
    return this.#apply("bitwiseNot");
  }

  /** `x << bits`. It is 0 if `bits` is negative, or is the dtype's width or more. */
  shiftLeft(bits: Var | Scalar): Var {
    return this.#apply("shiftLeft", [this.#alike(bits)]);
  }

  /** `x >> bits`, which keeps the sign. It is 0 or -1 if `bits` is negative, or the width or more. */
  shiftRight(bits: Var | Scalar): Var {
    return this.#apply("shiftRight", [this.#alike(bits)]);
  }

  /** The magnitude. Integers wrap. */
  abs(): Var {
    return this.#apply("abs");
  }

  /** The negation. Integers wrap. */
  neg(): Var {
    return this.#apply("neg");
  }

  /** -1, 0 or 1; or NaN for a NaN. */
  sign(): Var {
    return this.#apply("sign");
  }

  /** Rounds down. */
  floor(): Var {
    return this.#apply("floor");
  }

  /** Rounds up. */
  ceil(): Var {
    return this.#apply("ceil");
  }

  /** Rounds to the nearest whole number, and ties to an even one. */
  round(): Var {
    return this.#apply("round");
  }

  /** `1 / x`. */
  reciprocal(): Var {
    return this.#apply("reciprocal");
  }

  /** The exponential. */
  exp(): Var {
    return this.#apply("exp");
  }

  /** `exp(x) - 1`, accurate near zero. */
  expm1(): Var {
    return this.#apply("expm1");
  }

  /** The natural logarithm. */
  log(): Var {
    return this.#apply("log");
  }

  /** `log(1 + x)`, accurate near zero. */
  log1p(): Var {
    return this.#apply("log1p");
  }

  /** The sine of radians. */
  sin(): Var {
    return this.#apply("sin");
  }

  /** The cosine of radians. */
  cos(): Var {
    return this.#apply("cos");
  }

  /** The tangent of radians. */
  tan(): Var {
    return this.#apply("tan");
  }

  /** The arcsine, from -π/2 to π/2. */
  asin(): Var {
    return this.#apply("asin");
  }

  /** The arccosine, from 0 to π. */
  acos(): Var {
    return this.#apply("acos");
  }

  /** The arctangent, from -π/2 to π/2. */
  atan(): Var {
    return this.#apply("atan");
  }

  /** The hyperbolic sine. */
  sinh(): Var {
    return this.#apply("sinh");
  }

  /** The hyperbolic cosine. */
  cosh(): Var {
    return this.#apply("cosh");
  }

  /** The hyperbolic tangent. */
  tanh(): Var {
    return this.#apply("tanh");
  }

  /** The inverse hyperbolic sine. */
  asinh(): Var {
    return this.#apply("asinh");
  }

  /** The inverse hyperbolic cosine. */
  acosh(): Var {
    return this.#apply("acosh");
  }

  /** The inverse hyperbolic tangent. */
  atanh(): Var {
    return this.#apply("atanh");
  }

  /** `1 / (1 + exp(-x))`. */
  sigmoid(): Var {
    return this.#apply("sigmoid");
  }

  /** `log(1 + exp(x))`, without overflow. */
  softplus(): Var {
    return this.#apply("softplus");
  }

  /** `x` times the normal distribution's weight below `x`. */
  gelu(): Var {
    return this.#apply("gelu");
  }

  /** The approximation of GELU that uses `tanh`. */
  geluTanh(): Var {
    return this.#apply("geluTanh");
  }

  /** `x` times `x / 6 + 0.5` held between 0 and 1. */
  hardSwish(): Var {
    return this.#apply("hardSwish");
  }

  /** `x * slope + offset`, held between 0 and 1. */
  hardSigmoid(slope = 0.2, offset = 0.5): Var {
    const numbers = [check.number("the slope", slope), check.number("the offset", offset)];
    return this.#apply("hardSigmoid", [], numbers);
  }

  /** Multiplies the negative elements by `slope`. */
  leakyRelu(slope = 0.01): Var {
    return this.#apply("leakyRelu", [], [check.number("the slope", slope)]);
  }

  /** Multiplies the negative elements by `slopes`, which must broadcast to this shape. */
  prelu(slopes: Var | Scalar): Var {
    return this.#apply("prelu", [this.#alike(slopes)]);
  }

  /** Puts `alpha * (exp(x) - 1)` in place of each negative `x`. */
  elu(alpha = 1): Var {
    return this.#apply("elu", [], [check.number("alpha", alpha)]);
  }

  /** Raises the elements to `min`, and then lowers them to `max`. A NaN stays. */
  clip(min?: Var | Scalar, max?: Var | Scalar): Var {
    const bounds = [min, max].filter((it) => it !== undefined).map((it) => this.#alike(it));
    if (min === undefined) return max === undefined ? this : this.#apply("minimum", bounds);
    return this.#apply(max === undefined ? "maximum" : "clip", bounds);
  }

  /** Where this is NaN. */
  isNaN(): Var {
    return this.#apply("isNaN");
  }

  /** Where this is infinite, of either sign. */
  isInf(): Var {
    return this.#apply("isInf");
  }

  /**
   * `ifTrue` where this is true, and `ifFalse` elsewhere: ONNX's Where. A scalar takes the dtype of
   * the other branch. Two scalars are `f32` if either is a number, and otherwise `i64` or `bool`.
   */
  select(ifTrue: Var | Scalar, ifFalse: Var | Scalar): Var {
    const branches = [ifTrue, ifFalse];
    const dtype = branches.find((it) => it instanceof Var)?.dtype ?? dtypeOfScalars(branches);
    return this.#apply(
      "select",
      branches.map((it) => this.#alike(it, dtype)),
    );
  }

  /** Converts the elements. A float becomes an integer by truncating and saturating. */
  cast(dtype: DType): Var {
    return new Var(this.graph, this.graph.rawFor(1).cast(this.#index, checkedDType(dtype)));
  }

  /** The matrix product, with NumPy's rules for vectors and for stacks of matrices. */
  matmul(other: Var): Var {
    return this.#apply("matmul", [other]);
  }

  /**
   * The nearest elements of the zero point's dtype, each standing for `(element - zeroPoint) *
   * scale`. The two are single, or are vectors with one for each index of `axis`.
   */
  quantize(scale: Var, zeroPoint: Var, axis = 1): Var {
    return this.#apply("quantize", [scale, zeroPoint], [checkedAxis(axis)]);
  }

  /** What quantized elements stand for, in the scale's dtype. */
  dequantize(scale: Var, zeroPoint: Var, axis = 1): Var {
    return this.#apply("dequantize", [scale, zeroPoint], [checkedAxis(axis)]);
  }

  /** Quantizes `f32` to `u8` by its own range. */
  quantizeDynamically(): [elements: Var, scale: Var, zeroPoint: Var] {
    const indices = this.graph.rawFor(1).quantizeDynamically(this.#index);
    return Var.allAt(this.graph, indices) as [Var, Var, Var];
  }

  /**
   * The exact matrix product of `u8` or `i8` less their zero points, as `i32`. There may be one for
   * each row of this, and for each column of `other`.
   */
  matmulInteger(other: Var, zeroPoint?: Var, otherZeroPoint?: Var): Var {
    const zeros = [zeroPoint, otherZeroPoint];
    return this.#apply(
      "matmulInteger",
      [other, ...zeros.filter((zero) => zero !== undefined)],
      zeros.map((zero) => Number(zero !== undefined)),
    );
  }

  /** Convolves `[batch, channels, ...]` with `filters` of `[outputs, channels / groups, ...]`. */
  conv(filters: Var, options: ConvOptions = {}): Var {
    const { bias, groups = 1 } = check.options(options, [...WINDOW_OPTIONS, "bias", "groups"]);
    const operands = this.#operands(bias === undefined ? [filters] : [filters, bias]);
    return new Var(
      this.graph,
      this.graph.rawFor(1).conv(operands, check.size("groups", groups), windowOf(options)),
    );
  }

  /** The transpose of {@link conv}, with `filters` of `[channels, outputs / groups, ...]`. */
  convTranspose(filters: Var, options: ConvTransposeOptions = {}): Var {
    const known = ["strides", "dilations", "padding", "bias", "groups", "outputPadding"] as const;
    const { bias, groups = 1, outputPadding = [] } = check.options(options, known);
    const operands = this.#operands(bias === undefined ? [filters] : [filters, bias]);
    const extra = check.sizes("the output padding", outputPadding);
    return new Var(
      this.graph,
      this.graph
        .rawFor(1)
        .convTranspose(operands, check.size("groups", groups), extra, windowOf(options)),
    );
  }

  /** The largest element under a window of `size`, for `[batch, channels, ...]`. */
  maxPool(size: readonly number[], options: WindowOptions = {}): Var {
    check.options(options, WINDOW_OPTIONS);
    return new Var(
      this.graph,
      this.graph
        .rawFor(1)
        .maxPool(this.#index, check.sizes("the window's sizes", size), windowOf(options)),
    );
  }

  /**
   * As {@link maxPool}, and the `i64` offset in this tensor of each window's first maximum. That
   * is -1 where there is only padding or NaN.
   */
  maxPoolWithIndices(size: readonly number[], options: WindowOptions = {}): [Var, Var] {
    check.options(options, WINDOW_OPTIONS);
    const sizes = check.sizes("the window's sizes", size);
    const both = this.graph.rawFor(1).maxPoolWithIndices(this.#index, sizes, windowOf(options));
    return Var.allAt(this.graph, both) as [Var, Var];
  }

  /** The mean under a window of `size`, for `[batch, channels, ...]`. */
  averagePool(size: readonly number[], options: AveragePoolOptions = {}): Var {
    const { countsPadding = false } = check.options(options, [...WINDOW_OPTIONS, "countsPadding"]);
    const sizes = check.sizes("the window's sizes", size);
    const counts = check.flag("countsPadding", countsPadding);
    return new Var(
      this.graph,
      this.graph.rawFor(1).averagePool(this.#index, sizes, counts, windowOf(options)),
    );
  }

  /**
   * Resamples the last axes to `sizes`, taking elements for the centres of pixels. Sizes that are
   * computed must have one for every axis.
   */
  resize(sizes: readonly number[] | Var, interpolation: Interpolation = "nearest"): Var {
    const how = placeOf("the interpolation", interpolation, INTERPOLATIONS);
    return sizes instanceof Var
      ? this.#apply("resizeTo", [sizes], [how])
      : this.#apply("resize", [], [how, ...check.sizes("the sizes", sizes)]);
  }

  /** The mean of each channel of `[batch, channels, ...]`, with the other axes kept at size 1. */
  globalAveragePool(): Var {
    return this.#apply("globalAveragePool");
  }

  /** `(this - mean) / sqrt(variance + epsilon) * scale + bias`, per channel. */
  batchNorm(scale: Var, bias: Var, mean: Var, variance: Var, epsilon = 1e-5): Var {
    return this.#apply(
      "batchNorm",
      [scale, bias, mean, variance],
      [check.number("epsilon", epsilon)],
    );
  }

  /**
   * `(this - mean) / sqrt(variance + epsilon) × scale + bias`, with the statistics taken over the
   * axes from `axis` on. The weights broadcast.
   */
  layerNorm(scale: Var, bias?: Var, axis = -1, epsilon = 1e-5): Var {
    return this.#apply("layerNorm", bias === undefined ? [scale] : [scale, bias], [
      checkedAxis(axis),
      check.number("epsilon", epsilon),
    ]);
  }

  /** As {@link layerNorm} over each channel of `[batch, channels, ..]`, with a weight for each. */
  instanceNorm(scale: Var, bias: Var, epsilon = 1e-5): Var {
    return this.#apply("instanceNorm", [scale, bias], [check.number("epsilon", epsilon)]);
  }

  /** The mean over `axes`, or over all if there are none. */
  mean(axes: readonly number[] = [], keepDims = false): Var {
    return this.#apply("mean", [], reduced(axes, keepDims));
  }

  /** The sum over `axes`, or over all if there are none. Integers wrap. */
  sum(axes: readonly number[] = [], keepDims = false): Var {
    return this.#apply("sum", [], reduced(axes, keepDims));
  }

  /** The product over `axes`, or over all if there are none. Integers wrap. */
  product(axes: readonly number[] = [], keepDims = false): Var {
    return this.#apply("product", [], reduced(axes, keepDims));
  }

  /** The smallest over `axes` or over all, or NaN if any is. For `bool`, whether all are true. */
  min(axes: readonly number[] = [], keepDims = false): Var {
    return this.#apply("min", [], reduced(axes, keepDims));
  }

  /** The largest over `axes` or over all, or NaN if any is. For `bool`, whether any is true. */
  max(axes: readonly number[] = [], keepDims = false): Var {
    return this.#apply("max", [], reduced(axes, keepDims));
  }

  /** The square root of the sum of squares over `axes`, or over all if there are none. */
  l2Norm(axes: readonly number[] = [], keepDims = false): Var {
    return this.#apply("l2Norm", [], reduced(axes, keepDims));
  }

  /** The index along `axis` of the first NaN or else the first largest, as `i64`. */
  argMax(axis = -1, keepDims = false): Var {
    return this.#apply("argMax", [], reduced([axis], keepDims));
  }

  /** The index along `axis` of the first NaN or else the first smallest, as `i64`. */
  argMin(axis = -1, keepDims = false): Var {
    return this.#apply("argMin", [], reduced([axis], keepDims));
  }

  /** The sum of each element and those before it along `axis`. */
  cumsum(axis = -1): Var {
    return this.#apply("cumsum", [], [checkedAxis(axis)]);
  }

  /** The logarithm of {@link softmax}, which stays finite where that is zero. */
  logSoftmax(axis = -1): Var {
    return this.#apply("logSoftmax", [], [checkedAxis(axis)]);
  }

  /** Exponentials that sum to 1 along `axis`. */
  softmax(axis = -1): Var {
    return this.#apply("softmax", [], [checkedAxis(axis)]);
  }

  /** The shape, as a vector of `i64`. Arithmetic on it costs nothing at run time. */
  shape(): Var {
    return this.#apply("shape");
  }

  /**
   * The same elements under new sizes, which may be computed. One may be -1, for whatever is
   * left, and 0 keeps the size that the axis has.
   */
  reshape(sizes: readonly number[] | Var): Var {
    return sizes instanceof Var
      ? this.#apply("reshapeTo", [sizes])
      : this.#apply("reshape", [], check.integers("the sizes", sizes));
  }

  /** A matrix whose rows are the axes before `axis`, and whose columns are the rest. */
  flatten(axis = 1): Var {
    return this.#apply("flatten", [], [checkedAxis(axis)]);
  }

  /** Inserts axes of size 1, at these places in the result. */
  unsqueeze(axes: readonly number[]): Var {
    return this.#apply("unsqueeze", [], check.integers("the axes", axes));
  }

  /** Removes these axes, which must be of size 1; or, if there are none, all that are. */
  squeeze(axes: readonly number[] = []): Var {
    return this.#apply("squeeze", [], check.integers("the axes", axes));
  }

  /** Repeats the elements, as broadcasting with a tensor of these sizes would. They may be computed. */
  expand(sizes: readonly number[] | Var): Var {
    return sizes instanceof Var
      ? this.#apply("expandTo", [sizes])
      : this.#apply("expand", [], check.sizes("the sizes", sizes));
  }

  /** So many copies, end to end, along each axis. */
  tile(repeats: readonly number[]): Var {
    return this.#apply("tile", [], check.sizes("the repeats", repeats));
  }

  /** Cuts `axis` into parts of these sizes. */
  split(sizes: readonly number[], axis = 0): Var[] {
    const checked = check.sizes("the sizes", sizes);
    return this.#applyAll("split", [], [checkedAxis(axis), ...checked]);
  }

  /** Adds the `amounts` before each axis, then those after each. A negative one crops. */
  pad(amounts: readonly number[], options: PadOptions = {}): Var {
    const { mode = "constant", constant } = check.options(options, ["mode", "constant"]);
    return this.#apply("pad", constant === undefined ? [] : [constant], [
      placeOf("the mode", mode, PAD_MODES),
      ...check.integers("the amounts", amounts),
    ]);
  }

  /** Zeroes each matrix above a diagonal, counted up from the main one. */
  tril(diagonal = 0): Var {
    return this.#apply("tril", [], [check.integer("the diagonal", diagonal)]);
  }

  /** Zeroes each matrix below a diagonal, counted up from the main one. */
  triu(diagonal = 0): Var {
    return this.#apply("triu", [], [check.integer("the diagonal", diagonal)]);
  }

  /** Reorders the axes: the result's axis `i` is this one's `permutation[i]`. */
  transpose(permutation: readonly number[]): Var {
    return this.#apply("transpose", [], check.integers("the axes", permutation));
  }

  /**
   * Every `step`th element from `start` up to `end` along `axis`. Negative bounds count from the
   * end, and all are clamped, so either may be infinite. By default they span the whole axis, which
   * a negative `step` walks backwards.
   */
  slice(axis: number, start?: number, end?: number, step = 1): Var {
    const isBackwards = check.integer("the step", step) < 0;
    const [from = isBackwards ? -1 : 0, to = isBackwards ? -Infinity : Infinity] = [start, end];
    const bounds = [from, to].map((it) =>
      it === Infinity || it === -Infinity ? it : check.integer("a bound", it),
    );
    return this.#apply("slice", [], [checkedAxis(axis), ...bounds, step]);
  }

  /** Picks along `axis` by `i64` or `i32` indices. One that is out of range fails the run. */
  gather(indices: Var, axis = 0): Var {
    return this.#apply("gather", [indices], [checkedAxis(axis)]);
  }

  /** Picks an element along `axis` for each index, at the index's own place on the other axes. */
  gatherElements(indices: Var, axis = 0): Var {
    return this.#apply("gatherElements", [indices], [checkedAxis(axis)]);
  }

  /**
   * Picks a slice for each row of `indices`, which is a position on the first axes after
   * `batchAxes`. The two tensors share the batch axes.
   */
  gatherND(indices: Var, batchAxes = 0): Var {
    return this.#apply("gatherND", [indices], [check.size("batchAxes", batchAxes)]);
  }

  /**
   * A copy with a slice of `updates` for each row of `indices`, which is a position on the first
   * axes. A position may come more than once.
   */
  scatterND(indices: Var, updates: Var, mode: ScatterMode = "replace"): Var {
    return this.#apply("scatterND", [indices, updates], [placeOf("the mode", mode, SCATTER_MODES)]);
  }

  /**
   * A copy with `values` from `start` on along `axis`; on the other axes, their sizes are the same.
   * `start` is one `i64` or `i32`. If it is negative, or the values do not fit, the run fails.
   */
  replaceSlice(axis: number, start: Var, values: Var): Var {
    return this.#apply("replaceSlice", [start, values], [checkedAxis(axis)]);
  }

  /** The coordinates of the elements that are not zero, as `i64` of `[rank, count]`. */
  nonZero(): Var {
    return this.#apply("nonZero");
  }

  /** The slices along `axis` for which `condition`, a list of `bool`, is true. */
  compress(condition: Var, axis = 0): Var {
    return this.#apply("compress", [condition], [checkedAxis(axis)]);
  }

  /**
   * The `k` largest along `axis`, or else the smallest, in order. Of equal elements the first comes
   * first, and a NaN is above every number.
   */
  topK(k: Var | number, axis = -1, largest = true): { values: Var; indices: Var } {
    const settings = [checkedAxis(axis), Number(check.flag("largest", largest))];
    const [values, indices] = this.#applyAll("topK", [this.#alike(k, "i64")], settings) as [
      Var,
      Var,
    ];
    return { values, indices };
  }

  /** The distinct slices along `axis`, ascending if `sorted`, or else as they first come. */
  unique(axis = 0, sorted = true): Distinct {
    const settings = [checkedAxis(axis), Number(check.flag("sorted", sorted))];
    const all = this.#applyAll("unique", [], settings) as [Var, Var, Var, Var];
    return { values: all[0], indices: all[1], inverse: all[2], counts: all[3] };
  }

  /**
   * Of these boxes, `[batch, count, 4]` by two opposite corners, keeps the best that do not overlap
   * for each class of the `scores`, `[batch, classes, count]`. Each row of the result is a batch, a
   * class and a box, as `i64`.
   */
  nonMaxSuppression(scores: Var, options: SuppressionOptions): Var {
    const given = check.options(options, ["limit", "maxOverlap", "minScore"]);
    const settings = [
      check.size("the limit", given.limit),
      check.number("maxOverlap", given.maxOverlap),
    ];
    if (given.minScore !== undefined) settings.push(check.number("minScore", given.minScore));
    return this.#apply("nonMaxSuppression", [scores], settings);
  }

  /** Has this {@link Graph.state} hold `value` when a run ends, in place of what was assigned before. */
  assign(value: Var): void {
    this.graph.raw.assign(this.#index, Var.indexIn(this.graph, value));
  }

  /**
   * Assigns to a slice of this {@link Graph.state} in place, on top of what has been assigned so
   * far, and gives the whole of the new value. See {@link replaceSlice}.
   */
  assignSlice(axis: number, start: Var, values: Var): Var {
    return this.#apply("assignSlice", [start, values], [checkedAxis(axis)]);
  }

  /** The same value, which {@link Graph.gradients} takes for a constant. A saved file does not keep that. */
  stopGradient(): Var {
    return this.#apply("stopGradient");
  }

  /** Has every run update this {@link Graph.state} by stochastic gradient descent, as PyTorch does. */
  sgd(gradient: Var, rate: Var | number, options: SgdOptions = {}): void {
    const { momentum = 0 } = check.options(options, ["momentum"]);
    this.graph.raw.sgd(...this.#descent(gradient, rate), check.number("the momentum", momentum));
  }

  /** Has every run update this {@link Graph.state} by Adam, as PyTorch does. */
  adam(gradient: Var, rate: Var | number, options: AdamOptions = {}): void {
    const { betas = [0.9, 0.999], epsilon = 1e-8 } = check.options(options, ["betas", "epsilon"]);
    const settings = [
      ...check.list("the betas", betas, check.number),
      check.number("epsilon", epsilon),
    ];
    if (settings.length !== 3) throw check.wrong("the betas", "two numbers", betas);
    this.graph.raw.adam(...this.#descent(gradient, rate), Float32Array.from(settings));
  }

  #descent(gradient: Var, rate: Var | number): [number, number, number] {
    const index = (it: Var) => Var.indexIn(this.graph, it);
    return [this.#index, index(gradient), index(this.#alike(rate, "f32"))];
  }

  #apply(operator: string, others: readonly Var[] = [], numbers: Iterable<number> = []): Var {
    return new Var(
      this.graph,
      this.graph.rawFor(2).apply(operator, this.#operands(others), Float64Array.from(numbers)),
    );
  }

  #applyAll(operator: string, others: readonly Var[], integers: Iterable<number>): Var[] {
    const graph = this.graph.rawFor(2);
    const all = graph.applyAll(operator, this.#operands(others), Float64Array.from(integers));
    return Var.allAt(this.graph, all);
  }

  /** An operand of an elementwise method, as a value. */
  #alike(operand: unknown, dtype?: DType): Var {
    if (operand instanceof Var) return operand;
    if (!isScalar(operand)) throw check.wrong("an operand", "a Var or a scalar", operand);
    return this.graph.scalar(dtype ?? this.dtype, operand);
  }

  #operands(others: readonly Var[]): Uint32Array {
    return Uint32Array.from([this, ...others], (operand) => Var.indexIn(this.graph, operand));
  }
}

function dtypeOfScalars(scalars: readonly unknown[]): DType {
  if (scalars.some((it) => typeof it === "number")) return "f32";
  return typeof scalars[0] === "bigint" ? "i64" : "bool";
}

function checkedAxis(axis: number): number {
  return check.integer("the axis", axis);
}

function reduced(axes: readonly number[], keepDims: boolean): number[] {
  return [Number(check.flag("keepDims", keepDims)), ...check.integers("the axes", axes)];
}
