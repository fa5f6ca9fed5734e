import type { Remote } from "comlink";
import { Background } from "./background";
import { button } from "./dom";
import type { Machine } from "./machine";
import { Status } from "./widgets/status";

/**
 * Timed work that a panel does one piece at a time, with a status and a Stop button. Each piece has a
 * worker of its own, since WebAssembly's memory is only given back when one ends. The simulation
 * rests meanwhile, and plays on however the work ends.
 */
export class Task<Api> {
  readonly status = new Status();
  readonly stopButton = button(
    "Stop",
    () => {
      this.cancel();
      this.status.say("Stopped.");
    },
    { hidden: true },
  );
  #end: (() => void) | undefined;

  /** `onCancel` clears what unfinished work has left on the page. */
  constructor(
    private readonly machine: Machine,
    private readonly Script: new () => Worker,
    private readonly onCancel?: () => void,
  ) {}

  /** Replaces any work in progress. That goes no further than the call that it is awaiting. */
  start(work: (api: Remote<Api>) => Promise<void>): void {
    this.cancel();
    const worker = new Background<Api>(this.Script, (error) => {
      this.cancel();
      this.status.fail(error);
    });
    const resume = this.machine.hush();
    const end = (this.#end = (): void => {
      this.#end = undefined;
      this.stopButton.hidden = true;
      worker.stop();
      resume();
    });
    this.stopButton.hidden = false;
    void work(worker.api)
      .catch((error: unknown) => this.status.fail(error))
      .finally(() => this.#end === end && end());
  }

  cancel(): void {
    if (!this.#end) return;
    this.#end();
    this.onCancel?.();
  }
}
