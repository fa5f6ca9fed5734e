import type * as raw from "#raw";
import * as check from "./check.js";
import type { LoadOptions, ModelSource } from "./download.js";
import { replaceFile } from "./files.js";
import { Graph, type NamedVars } from "./graph.js";
import { Handle } from "./handle.js";
import { checkedNode, type CompNode } from "./node.js";
import { withModel } from "./onnx.js";
import { type Inputs, Sequence } from "./sequence.js";
import type { CompareOptions, Comparison } from "./tools.js";
import { Var } from "./var.js";

/**
 * An ONNX model as a {@link Graph}, to extend or to cut short before compiling.
 *
 * ```js
 * using model = await Model.fromOnnx(node, url);
 * using sequence = model.graph.compile({ pooled: model.value("last_hidden_state").mean([1]) });
 * ```
 *
 * A sequence may keep the weights in a form of its own, so dispose of the model once it is compiled.
 */
export class Model extends Handle {
  /** @internal */
  static override readonly name = "Model";
  /** The model's operators. It is disposed of with the model. */
  readonly graph: Graph;
  /** The names of the model's outputs, in order. */
  readonly outputNames: readonly string[];
  /** The names of the float weights, in the file's order. */
  readonly weightNames: readonly string[];

  private constructor(node: CompNode, model: raw.Model) {
    super("model", model);
    this.graph = new Graph(node, model.graph());
    this.outputNames = model.outputNames();
    this.weightNames = model.weightNames();
  }

  /**
   * Loads an ONNX model for `node`. Rejects with an `IoError` if it cannot be fetched, an
   * `InvalidError` if it is damaged, and an `UnsupportedError` that lists any operators missing here.
   */
  static async fromOnnx(
    node: CompNode,
    source: ModelSource,
    options: LoadOptions = {},
  ): Promise<Model> {
    checkedNode(node);
    return await withModel(node, source, options, ["graphs"], (model) => new Model(node, model));
  }

  /** The input, weight, intermediate value or output that the model calls `name`. */
  value(name: string): Var {
    return Var.at(this.graph, this.#raw.value(check.text("a value's name", name), this.graph.raw));
  }

  /** Turns the weight `name` into a {@link Graph.state} of that name, so that it can be trained. */
  makeState(name: string): Var {
    const checked = check.text("a weight's name", name);
    return Var.at(this.graph, this.#raw.makeState(checked, this.graph.raw));
  }

  /**
   * A new model in which each weight that was made state is a weight again, with the value that it has
   * in `sequence`. It has none of what was added to the graph for training.
   */
  async trained(sequence: Sequence): Promise<Model> {
    const { raw } = check.instance("the sequence", sequence, Sequence);
    return new Model(this.graph.node, await this.#raw.trained(raw));
  }

  /** Compiles the model's own outputs. */
  compile(): Sequence {
    return this.graph.compile(this.#outputs());
  }

  /** As {@link Graph.toOnnx}, for the model's own outputs. Its values keep their names. */
  toOnnx(): Uint8Array<ArrayBuffer> {
    return this.#raw.toOnnx() as Uint8Array<ArrayBuffer>;
  }

  /** As {@link Graph.saveOnnx}, for the model's own outputs. Its values keep their names. */
  async saveOnnx(path: string): Promise<void> {
    await replaceFile(check.text("the path", path), this.toOnnx());
  }

  /** As {@link Graph.compare}, for the model's own outputs. */
  async compare(
    reference: CompNode,
    inputs: Inputs,
    options?: CompareOptions,
  ): Promise<Comparison> {
    return await this.graph.compare(this.#outputs(), reference, inputs, options);
  }

  get #raw(): raw.Model {
    return this.held as raw.Model;
  }

  #outputs(): NamedVars {
    return this.outputNames.map((name) => [name, this.value(name)] as const);
  }

  override dispose(): void {
    this.graph.dispose();
    super.dispose();
  }
}
