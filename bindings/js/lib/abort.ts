// Stopping a launch or a run.

import type * as raw from "#raw";
import * as check from "./check.js";
import { InvalidError } from "./errors.js";
import { loaded } from "./runtime.js";

/**
 * What stops a launch or a run, which then fails with an `AbortedError`. The CPU stops within a
 * kernel's loops, and between operators. WebGPU finishes what it has been given, so there a run stops
 * only between its stages.
 */
export interface AbortOptions {
  /** Milliseconds from now. */
  timeout?: number | undefined;
  /**
   * JavaScript can abort this only while it has the thread. A kernel leaves it that only on a
   * cross-origin isolated page, so elsewhere give an endless kernel a `timeout`.
   */
  signal?: AbortSignal | undefined;
}

/** One for each of the user's, so that a signal that serves many runs has one listener. */
const twins = new WeakMap<AbortSignal, raw.Abort>();

/**
 * Checks `options`. The result makes a signal for the module, which a call into it must then consume.
 * @internal
 */
export function abortBy(options: AbortOptions): () => raw.Abort | undefined {
  const { timeout, signal } = check.options(options, ["timeout", "signal"]);
  if (timeout !== undefined && !(check.number("the timeout", timeout) >= 0))
    throw new InvalidError(`the timeout must be 0 or more milliseconds, not ${timeout}`);
  if (signal === undefined)
    return () => (timeout === undefined ? undefined : new (loaded().Abort)(timeout));
  const twin = twinOf(check.instance("the signal", signal, AbortSignal));
  return () => twin.copy(timeout);
}

function twinOf(signal: AbortSignal): raw.Abort {
  const known = twins.get(signal);
  if (known) return known;
  const twin = new (loaded().Abort)();
  const abort = () => {
    twin.abort();
  };
  if (signal.aborted) abort();
  else signal.addEventListener("abort", abort, { once: true });
  twins.set(signal, twin);
  return twin;
}
