// The settings of operators.

import type * as raw from "#raw";
import * as check from "./check.js";
import { loaded } from "./runtime.js";
import type { Var } from "./var.js";

/** How a convolution's or a pool's window moves over 1 to 3 spatial axes. */
export interface WindowOptions {
  /** The step along each axis. 1 by default. */
  strides?: readonly number[] | undefined;
  /** The distance between the window's taps along each axis. 1 by default. */
  dilations?: readonly number[] | undefined;
  /**
   * The amounts before each axis and then after each; or enough for `ceil(input / stride)`
   * positions, with an odd element after (`same-upper`) or before (`same-lower`).
   */
  padding?: readonly number[] | "same-upper" | "same-lower" | undefined;
  /** Whether a last window that overhangs the padding still counts. */
  ceilMode?: boolean | undefined;
}

/** The settings of {@link Var.conv}. */
export interface ConvOptions extends WindowOptions {
  /** One value for each output channel. */
  bias?: Var | undefined;
  /** The number of groups that the channels are split into. 1 by default. */
  groups?: number | undefined;
}

/** The settings of {@link Var.convTranspose}. The padding is taken off the result. */
export interface ConvTransposeOptions extends Omit<ConvOptions, "ceilMode"> {
  /** What to add after each spatial axis of the result. */
  outputPadding?: readonly number[] | undefined;
}

/** The settings of {@link Var.averagePool}. */
export interface AveragePoolOptions extends WindowOptions {
  /** Whether padding counts as zeros, rather than being left out. */
  countsPadding?: boolean | undefined;
}

/** The settings of {@link Var.pad}. */
export interface PadOptions {
  /**
   * What follows `1 2 3`: `0 0` (`constant`, the default), `3 3` (`edge`), `2 1` (`reflect`) or
   * `1 2` (`wrap`).
   */
  mode?: "constant" | "edge" | "reflect" | "wrap" | undefined;
  /** One element, for the mode `constant` to use in place of zero. */
  constant?: Var | undefined;
}

/** What {@link Var.scatterND} makes of an element and its updates. `replace` takes the last. */
export type ScatterMode = "replace" | "add" | "mul" | "max" | "min" | "mean";

/** How {@link Var.resize} finds a value between elements. */
export type Interpolation = "nearest" | "linear" | "cubic";

// In the order of the module's own lists.
/** @internal */
export const PAD_MODES = ["constant", "edge", "reflect", "wrap"] as const;
/** @internal */
export const SCATTER_MODES = ["replace", "add", "mul", "max", "min", "mean"] as const;
/** @internal */
export const INTERPOLATIONS = ["nearest", "linear", "cubic"] as const;

/** @internal */
export const WINDOW_OPTIONS = ["strides", "dilations", "padding", "ceilMode"] as const;

/** @internal */
export function placeOf(what: string, value: unknown, choices: readonly string[]): number {
  return choices.indexOf(check.oneOf(what, value, choices));
}

/** @internal */
export function windowOf({
  strides = [],
  dilations = [],
  padding = [],
  ceilMode = false,
}: WindowOptions): raw.Window {
  const same =
    typeof padding === "string"
      ? check.oneOf("the padding", padding, ["same-upper", "same-lower"])
      : undefined;
  return new (loaded().Window)(
    check.sizes("the strides", strides),
    check.sizes("the dilations", dilations),
    check.sizes("the paddings", same ? [] : padding),
    same,
    check.flag("ceilMode", ceilMode),
  );
}

/** Which boxes non-maximum suppression keeps. */
export interface SuppressionOptions {
  /** The most for each class. */
  limit: number;
  /** The greatest intersection over union that a box may have with a better one. */
  maxOverlap: number;
  /** The score that a box must exceed. */
  minScore?: number;
}
