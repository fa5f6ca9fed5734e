// Choosing the grid and the block of a launch.

import * as check from "./check.js";
import { loadWith } from "./runtime.js";

/** A number for each of x, y and z. */
export type Axes = readonly [number, number, number];

/** The shape of a launch. An axis that is not used is 1. */
export interface LaunchGeometry {
  /** The number of workgroups along each axis. */
  readonly grid: Axes;
  /** The size of a workgroup. */
  readonly block: Axes;
}

/** What {@link planLaunch} aims at. */
export interface LaunchOptions {
  /** The most threads in a block. By default 512, or as many as the device allows. */
  readonly threads?: number;
  /** Keeps a 2-D block no wider than this, rounded up to a power of two. */
  readonly widthLimit?: number;
}

/**
 * Shapes a launch over `[length]` or `[width, height]` items so that each has a thread. Gives
 * `undefined` if there are no items, or if there is no such GPU. The CPU has no grid, and rejects.
 */
export async function planLaunch(
  locator: string,
  items: readonly number[],
  options: LaunchOptions = {},
): Promise<LaunchGeometry | undefined> {
  const { threads, widthLimit } = check.options(options, ["threads", "widthLimit"]);
  const planning = (await loadWith("extras")).planLaunch(
    check.text("a locator", locator),
    check.sizes("the numbers of items", items),
    threads === undefined ? undefined : check.size("threads", threads),
    widthLimit === undefined ? undefined : check.size("widthLimit", widthLimit),
  );
  return (await planning) as LaunchGeometry | undefined;
}
