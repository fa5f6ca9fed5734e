// Letting a page paint and answer its user between runs. The CPU's promises are settled as soon as
// they are made, so a loop that awaits them would never return to the event loop.

import { isNode } from "./files.js";

/** Half of the 50 ms from which a task counts as long, so that one more short run still fits. */
const PATIENCE_MS = 25;

/** When the present task first queued a run. */
let busySince: number | undefined;

/** @internal */
export function noteWork(): void {
  if (busySince !== undefined || isNode || typeof document === "undefined") return;
  busySince = performance.now();
  void nextTask().then(() => (busySince = undefined));
}

/**
 * Gives what `result` does, but in a later task if this one has gone on for long.
 * @internal
 */
export async function yielding<T>(result: Promise<T>): Promise<T> {
  const value = await result;
  if (busySince !== undefined && performance.now() - busySince > PATIENCE_MS) await nextTask();
  return value;
}

let channel: MessageChannel | undefined;
const waiting: (() => void)[] = [];

/** A timer would be slowed to one a second in a hidden tab. */
function nextTask(): Promise<void> {
  channel ??= new MessageChannel();
  channel.port1.onmessage ??= () => waiting.shift()?.();
  channel.port2.postMessage(null);
  return new Promise((resolve) => waiting.push(resolve));
}
