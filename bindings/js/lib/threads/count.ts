// How many threads a CPU node has, and why.

import { processors } from "./imports.js";
import { areRefused, mayShareMemory } from "./workers.js";

/** The threads that a CPU node computes on. */
export interface Threads {
  /** How many there are. */
  readonly count: number;
  /**
   * Why there are no more.
   *
   * - `locator`: the locator has that many. `cpu` has one for each core, up to 8.
   * - `not-isolated`: the page is not cross-origin isolated, and so cannot share memory.
   * - `no-workers`: workers were refused, as by a Content Security Policy without `worker-src blob:`.
   * - `no-shared-memory`: the engine would not make a shared memory.
   */
  readonly reason: "locator" | "not-isolated" | "no-workers" | "no-shared-memory";
}

/** @internal */
export function threadsOf(count: number): Threads {
  if (count > 1 || processors() > 0) return { count, reason: "locator" };
  if (!mayShareMemory()) return { count, reason: "not-isolated" };
  return { count, reason: areRefused() ? "no-workers" : "no-shared-memory" };
}
