import { Background } from "../background";
import type { Frame, Pointer, Problem, SimulationApi } from "../workers/simulation";
import SimulationWorker from "../workers/simulation?worker";
import type { Example } from "./examples";

/** A frame that takes longer than this many milliseconds is slow, and an edit does not wait for it. */
const PATIENCE = 3000;

export interface Listener {
  onFrame(frame: Frame): void;
  onSlowFrame(): void;
  /** After each compilation, and when a frame fails. */
  onProblem(problem: Problem | undefined): void;
}

/**
 * Finds the place of a fault that shows only when a kernel is launched: an endless loop, or what
 * Chromium's compiler refuses and compnode's does not.
 */
function located(message: string): Problem {
  const [, loop] = /^line (\d+): /.exec(message) ?? [];
  if (loop) return { message, place: { line: Number(loop), column: 1 } };
  const [, line, column, reason] = /:(\d+):(\d+) error: (.*)/.exec(message) ?? [];
  if (!reason) return { message };
  return {
    message: `line ${line}, column ${column}: ${reason}`,
    place: { line: Number(line), column: Number(column) },
  };
}

/** Asks a worker for one frame after another, never faster than the screen or the device. */
export class Player {
  pointer: Pointer | undefined;

  #worker: Background<SimulationApi> | undefined;
  #device = "";
  #stepsPerFrame = 1;
  #source = "";
  /** What runs while the source has a mistake. */
  #fallback = "";
  #isRestartDue = false;
  #loads = 0;
  #isLoading = false;
  #playing = false;
  #failed = false;
  /** The steps of a frame that is wanted even if nothing is playing. */
  #wanted: number | undefined;
  #isDrawing = false;
  #drawnOrSlow: Promise<void> | undefined;
  #request = 0;

  constructor(private readonly listener: Listener) {}

  set playing(playing: boolean) {
    this.#playing = playing;
    this.#draw();
  }

  /** Starts over, in a new worker. */
  moveTo(device: string): void {
    this.#device = device;
    this.#replaceWorker();
    this.restart();
  }

  /** Starts over, with the user's version of an example. */
  open(example: Example, source: string): void {
    this.#stepsPerFrame = example.stepsPerFrame;
    this.#fallback = example.source;
    this.#failed = false;
    this.#source = source;
    this.restart();
  }

  restart(): void {
    this.#isRestartDue = true;
    void this.load(this.#source, false);
  }

  /** A source with a mistake restarts nothing. */
  async load(source: string, restarts: boolean): Promise<void> {
    this.#source = source;
    const load = ++this.#loads;
    // No new frame starts meanwhile, since a slow one would hold up the compiler.
    this.#isLoading = true;
    await this.#drawnOrSlow;
    if (load !== this.#loads) return;
    if (this.#isDrawing) this.#replaceWorker();

    const api = this.#worker?.api;
    if (!api) return;
    const problem = await api.compile(source);
    if (problem && load === this.#loads) await api.compile(this.#fallback);
    if (load !== this.#loads) return;
    if (!problem) this.#fallback = source;
    if (this.#isRestartDue || (restarts && !problem)) void api.restart();
    this.#isRestartDue = this.#isLoading = false;
    this.listener.onProblem(problem);
    this.#failed &&= problem !== undefined;
    this.step(0);
  }

  step(steps = this.#stepsPerFrame): void {
    this.#wanted = (this.#wanted ?? 0) + steps;
    this.#draw();
  }

  #replaceWorker(): void {
    this.#worker?.stop();
    this.#worker = new Background(SimulationWorker, (error) => this.#fail(error));
    this.#isDrawing = false;
    this.#drawnOrSlow = undefined;
  }

  #fail({ message }: Error): void {
    this.#failed = true;
    this.listener.onProblem(located(message));
  }

  #draw(): void {
    cancelAnimationFrame(this.#request);
    const steps = this.#playing ? this.#stepsPerFrame : this.#wanted;
    const isBusy = this.#isDrawing || this.#isLoading;
    if (!this.#worker || isBusy || this.#failed || steps === undefined) return;
    this.#wanted = undefined;
    this.#isDrawing = true;
    const worker = this.#worker;
    const drawn = worker.api
      .frame(this.#device, steps, this.pointer)
      .then((frame) => frame && this.listener.onFrame(frame))
      .catch((error: Error) => this.#fail(error))
      .finally(() => {
        this.#isDrawing = false;
        this.#request = requestAnimationFrame(() => this.#draw());
      });
    this.#drawnOrSlow = new Promise((resolve) => {
      const timer = setTimeout(() => {
        if (worker === this.#worker) this.listener.onSlowFrame();
        resolve();
      }, PATIENCE);
      void drawn.then(() => resolve(clearTimeout(timer)));
    });
  }
}
