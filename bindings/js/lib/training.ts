// The settings of gradients and optimisers.

import type * as raw from "#raw";
import * as check from "./check.js";
import { indicesOf, kept, listOf } from "./control.js";
import type { Graph } from "./graph.js";
import type { Var } from "./var.js";

/** What a {@link GradientRule} is told of its operator. */
export interface Backward {
  /** Its inputs. */
  readonly inputs: readonly Var[];
  /** Its outputs. */
  readonly outputs: readonly Var[];
  /** The loss's gradient by each output: zeros for one that the loss does not depend on. */
  readonly gradients: readonly Var[];
}

/** Gives the loss's gradient by each input, with that input's dtype and shape, or `undefined` for zeros. */
export type GradientRule = (operator: Backward) => readonly (Var | undefined)[];

/** The settings of {@link Graph.gradients}. */
export interface GradientOptions {
  /** Rules of your own, each for the operator that computes the value beside it, such as a kernel. */
  rules?: readonly (readonly [Var, GradientRule])[];
}

/** The settings of {@link Var.sgd}. */
export interface SgdOptions {
  /** 0 by default, which is none. 0.9 is usual. */
  momentum?: number;
}

/** The settings of {@link Var.adam}. */
export interface AdamOptions {
  /** 0.9 and 0.999 by default. */
  betas?: readonly [number, number];
  /** 1e-8 by default. */
  epsilon?: number;
}

/**
 * The values that have rules, and those rules as the runtime calls them.
 * @internal
 */
export function rulesOf(
  graph: Graph,
  options: GradientOptions,
): [Uint32Array, ((inputs: raw.Vars, results: raw.Vars) => raw.Vars[])[]] {
  const given = check.options(options, ["rules"]).rules ?? [];
  const pairs = check.list("the rules", given, (what, pair) => {
    const [value, rule] = check.list(what, pair, (_, it) => it);
    return [value, check.callable("a rule", rule as GradientRule)] as const;
  });
  const adapted = (rule: GradientRule) => (first: raw.Vars, second: raw.Vars) => {
    const [inputs, outputs] = [kept(graph, first), kept(graph, second)];
    const gradients = outputs.splice(outputs.length / 2);
    const shares = check.list("a rule's result", rule({ inputs, outputs, gradients }), (what, it) =>
      indicesOf(graph, what, listOf(it)),
    );
    return shares.map((indices) => graph.raw.lend(indices));
  };
  const values = pairs.map(([value]) => value);
  return [indicesOf(graph, "the rules' values", values), pairs.map(([, rule]) => adapted(rule))];
}
