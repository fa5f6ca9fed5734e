import type * as raw from "#raw";
import * as check from "./check.js";
import { filled } from "./handle.js";
import type { CompNode } from "./node.js";
import { Runnable } from "./runnable.js";
import { loaded } from "./runtime.js";
import type { PlanSummary } from "./sequence.js";
import { parts, type TensorLike } from "./tensor.js";

/** The shapes of inputs, by name. An input whose values decide a shape is given as a tensor. */
export type Shapes = Readonly<Record<string, readonly number[] | TensorLike>>;

/**
 * The recorded commands of a sequence for one set of input shapes, and their memory. It can only
 * run, and only with inputs of those shapes. `Sequence.freeze` gives one.
 *
 * ```js
 * using graph = new Graph(node);
 * using sequence = graph.compile({ y: graph.input("x", "i32", ["n"]).neg() });
 * using frozen = sequence.freeze({ x: [2] });
 * const { y } = await frozen.run({ x: new Tensor(new Int32Array([1, 2])) });
 * ```
 */
export class FrozenSequence extends Runnable {
  /** @internal */
  static override readonly name = "FrozenSequence";
  /** @internal */
  static wrap(node: CompNode, frozen: raw.FrozenSequence): FrozenSequence {
    return new FrozenSequence(node, frozen);
  }

  /** The size of what was recorded. */
  summary(): PlanSummary {
    return (this.raw as raw.FrozenSequence).summary() as PlanSummary;
  }
}

/** @internal */
export function gatheredShapes(shapes: [string, unknown][]): raw.Shapes {
  return filled(new (loaded().Shapes)(), (all) => {
    for (const [name, shape] of shapes) {
      const what = `the input ${JSON.stringify(name)}`;
      if (Array.isArray(shape)) all.shape(name, check.sizes(what, shape));
      else all.tensor(name, ...parts(what, shape));
    }
  });
}
