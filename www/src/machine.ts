import type { Devices, Threads } from "compnode";
import { Background } from "./background";
import type { ModelFiles } from "./model-files";
import type { DevicesApi } from "./workers/devices";
import DevicesWorker from "./workers/devices?worker";
import type { Sizes } from "./workers/made-up";

export interface Choice {
  /** As it was typed. */
  locator: string;
  /** The device that it led to. */
  device: string;
  /** If that is the CPU. */
  threads: Threads | undefined;
}

/** All that it takes to repeat a run with made-up inputs. */
export interface Run {
  name: string;
  files: ModelFiles;
  sizes: Sizes;
}

/** What the panels share: the devices present, the one chosen, and the run that was timed. */
export class Machine {
  readonly #listeners: ((choice: Choice) => void)[] = [];
  #choice: Choice | undefined;
  readonly #resters: ((isResting: boolean) => void)[] = [];
  #timings = 0;
  readonly #runTakers: ((run: Run) => void)[] = [];

  private constructor(
    readonly devices: Devices,
    private readonly worker: Background<DevicesApi>,
  ) {}

  static find(): Promise<Machine> {
    return new Promise((resolve, reject) => {
      const worker = new Background<DevicesApi>(DevicesWorker, reject);
      worker.api.list().then((devices) => resolve(new Machine(devices, worker)), reject);
    });
  }

  /** Rejects, and keeps the present choice, unless the locator leads to a device. */
  async choose(locator: string): Promise<void> {
    const choice = { locator, ...(await this.worker.api.resolve(locator)) };
    this.#choice = choice;
    for (const listener of this.#listeners) listener(choice);
  }

  /** Calls `listener` with each choice, starting with the present one. */
  follow(listener: (choice: Choice) => void): void {
    this.#listeners.push(listener);
    if (this.#choice) listener(this.#choice);
  }

  offerRun(run: Run): void {
    for (const taker of this.#runTakers) taker(run);
  }

  onRun(listener: (run: Run) => void): void {
    this.#runTakers.push(listener);
  }

  /** Asks background work to rest, so that it does not distort a timing. Gives the function that ends this. */
  hush(): () => void {
    const change = (by: number): void => {
      this.#timings += by;
      for (const rester of this.#resters) rester(this.#timings > 0);
    };
    change(1);
    return () => change(-1);
  }

  onHush(listener: (isResting: boolean) => void): void {
    this.#resters.push(listener);
  }
}
