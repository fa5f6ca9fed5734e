import type * as raw from "#raw";
import * as check from "./check.js";
import type { LoadOptions, ModelSource } from "./download.js";
import { replaceFile } from "./files.js";
import { Graph } from "./graph.js";
import { Handle } from "./handle.js";
import { checkedNode, type CompNode } from "./node.js";
import { withModel } from "./onnx.js";
import { gathered } from "./runnable.js";
import type { Inputs, Sequence } from "./sequence.js";
import type { CompareOptions, Comparison } from "./tools.js";
import { Var } from "./var.js";

/**
 * An ONNX model as a {@link Graph}, to extend or to cut short before compiling.
 *
 * ```js
 * using model = await Model.fromOnnx(node, "/encoder.onnx");
 * using sequence = model.graph.compile({ pooled: model.value("last_hidden_state").mean([1]) });
 * ```
 *
 * A sequence may keep the weights in a form of its own, so dispose of the model once it is compiled.
 */
export class Model extends Handle {
  /** The model's operators. It is disposed of with the model. */
  readonly graph: Graph;
  /** The names of the model's outputs, in order. */
  readonly outputNames: readonly string[];

  private constructor(node: CompNode, model: raw.Model) {
    super("model", model);
    this.graph = new Graph(node, model.graph());
    this.outputNames = model.outputNames();
  }

  /** Loads an ONNX model for `node`. */
  static async fromOnnx(
    node: CompNode,
    source: ModelSource,
    options: LoadOptions = {},
  ): Promise<Model> {
    checkedNode(node);
    return await withModel(node, source, options, (model) => new Model(node, model));
  }

  /** The input, weight, intermediate value or output that the model calls `name`. */
  value(name: string): Var {
    return Var.at(
      this.graph,
      (this.held as raw.Model).value(check.text("a value's name", name), this.graph.raw),
    );
  }

  /** Compiles the model's own outputs. */
  compile(): Sequence {
    return this.graph.compile(this.outputNames.map((name) => [name, this.value(name)] as const));
  }

  /** As {@link Graph.toOnnx}, for the model's own outputs. Its values keep their names. */
  toOnnx(): Uint8Array<ArrayBuffer> {
    return (this.held as raw.Model).toOnnx() as Uint8Array<ArrayBuffer>;
  }

  /** As {@link Graph.saveOnnx}, for the model's own outputs. Its values keep their names. */
  async saveOnnx(path: string): Promise<void> {
    await replaceFile(check.text("the path", path), this.toOnnx());
  }

  /**
   * Finds the first operator whose results on the model's node differ from those on `reference` by
   * more than rounding. Both are given the reference's values as each operator's inputs.
   */
  async compare(
    reference: CompNode,
    inputs: Inputs,
    options: CompareOptions = {},
  ): Promise<Comparison> {
    checkedNode(reference);
    const { tolerance } = check.options(options, ["tolerance"]);
    const fraction = tolerance === undefined ? undefined : check.number("the tolerance", tolerance);
    const named = check.entries("the inputs", inputs);
    const model = this.held as raw.Model;
    return (await model.compare(reference.raw, fraction, gathered(named))) as Comparison;
  }

  override dispose(): void {
    this.graph.dispose();
    super.dispose();
  }
}
