// Telling when the CPU's work has kept a page from its user for long enough.

/** Half of the 50 ms from which a task counts as long, so that one more operator still fits. */
const PATIENCE_MS = 25;

/** When the present task first asked. */
let busySince: number | undefined;
let channel: MessageChannel | undefined;

/**
 * Whether this task should end. The first call in a task has a later one call `resume`.
 * @internal
 */
export function hasLastedLong(resume: () => void): boolean {
  const now = performance.now();
  if (busySince === undefined) {
    busySince = now;
    // A timer would be slowed to one a second in a hidden tab.
    channel ??= new MessageChannel();
    channel.port1.onmessage = () => {
      busySince = undefined;
      resume();
    };
    channel.port2.postMessage(null);
  }
  return now - busySince > PATIENCE_MS;
}
