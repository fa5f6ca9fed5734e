import type * as raw from "#raw";
import * as check from "./check.js";
import type { Graph } from "./graph.js";
import { Var } from "./var.js";

/** What one iteration of {@link Graph.repeat} or {@link Graph.scan} gives. */
export interface Iteration {
  /** What the next iteration starts with, in the order and the dtypes of the initial values. */
  carried?: readonly Var[];
  /** Values to keep from every iteration, each of which must keep its shape. */
  stacked?: readonly Var[];
  /** One `bool` that says whether to go on. Without it, the loop runs to its limit. */
  condition?: Var;
}

/** How {@link Graph.repeat} starts. */
export interface RepeatOptions {
  /** The most iterations, as one `i64`. */
  limit?: Var;
  /** One `bool` that says whether to start at all. */
  condition?: Var;
  /** What is carried into the first iteration. */
  initial?: readonly Var[];
}

/**
 * The numbers in `graph` of a list of its values.
 * @internal
 */
export function indicesOf(graph: Graph, what: string, vars: unknown): Uint32Array {
  return Uint32Array.from(check.list(what, vars, (_, each) => Var.indexIn(graph, each)));
}

/** @internal */
export function listOf(optional: unknown): unknown[] {
  return optional === undefined ? [] : [optional];
}

/** @internal */
export function kept(graph: Graph, vars: raw.Vars): Var[] {
  return Var.allAt(graph, graph.raw.keepAll(vars));
}

/**
 * A body as the runtime calls it.
 * @internal
 */
export function bodyOf(
  graph: Graph,
  body: (first: Var[], second: Var[]) => Iteration,
): (first: raw.Vars, second: raw.Vars) => raw.Vars[] {
  return (first, second) => {
    const result = body(kept(graph, first), kept(graph, second));
    const { carried, stacked, condition } = check.options(result, [
      "carried",
      "stacked",
      "condition",
    ]);
    const lists = [carried ?? [], stacked ?? [], listOf(condition)];
    const all = lists.map((list) => indicesOf(graph, "the results", list));
    return all.map((indices) => graph.raw.lend(indices));
  };
}
