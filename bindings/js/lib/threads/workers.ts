// Starting workers, and knowing why there can be none.

import { builtIn, isNode } from "../host.js";
import type { Report, Start } from "./protocol.js";

/** The text of `worker.ts`. As a file, it would need help from every bundler, and could not come from a CDN. */
declare const WORKER_SCRIPT: string;

/** @internal */
export function mayShareMemory(): boolean {
  return isNode || (globalThis.crossOriginIsolated as unknown) === true;
}

const starting = new Set<Promise<void>>();
let hasBeenRefused = false;
let scriptUrl: string | undefined;

/**
 * `wake` is called whenever the worker asks.
 * @internal
 */
export function startWorker(start: Start, wake: () => void): void {
  const started = new Promise<void>((resolve, reject) => {
    const NodeWorker = builtIn("node:worker_threads")?.Worker;
    if (NodeWorker) {
      // The program's own flags, such as `--input-type` and `--import`, are not for this script.
      const worker = new NodeWorker(WORKER_SCRIPT, { eval: true, execArgv: [] });
      worker.once("error", reject).once("message", () => {
        // It must not keep the process alive.
        worker.unref();
        resolve();
      });
      worker.postMessage(start);
    } else {
      scriptUrl ??= URL.createObjectURL(new Blob([WORKER_SCRIPT], { type: "text/javascript" }));
      const worker = new Worker(scriptUrl, { name: "compnode" });
      worker.onmessage = ({ data }: MessageEvent<Report>) => {
        if (data === "started") resolve();
        else wake();
      };
      worker.onerror = reject;
      worker.postMessage(start);
    }
  });
  const settled = started.catch(() => void (hasBeenRefused = true));
  starting.add(settled);
  void settled.then(() => starting.delete(settled));
}

/**
 * Waits for the workers that are starting, and says whether one of them was refused.
 * @internal
 */
export async function failToStart(): Promise<boolean> {
  const isWaiting = starting.size > 0;
  await Promise.all(starting);
  return isWaiting && hasBeenRefused;
}

/** @internal */
export function areRefused(): boolean {
  return hasBeenRefused;
}
