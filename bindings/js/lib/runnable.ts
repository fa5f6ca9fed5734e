import type * as raw from "#raw";
import { abortBy, type AbortOptions } from "./abort.js";
import * as check from "./check.js";
import { DeviceTensor } from "./device-tensor.js";
import { InvalidError } from "./errors.js";
import { disposedBy, filled, Handle } from "./handle.js";
import type { CompNode } from "./node.js";
import { loaded } from "./runtime.js";
import type { InputInfo, Inputs } from "./sequence.js";
import {
  checkedDType,
  DTYPES,
  fromParts,
  type OwnedTensor,
  parts,
  type TensorLike,
} from "./tensor.js";

/** @internal */
export type Raw = raw.Sequence | raw.FrozenSequence;

/** What a sequence can do, whether or not it is frozen. */
export abstract class Runnable extends Handle {
  /** The inputs that a run must give. */
  readonly inputs: readonly InputInfo[];
  /** The names of the outputs, in order. */
  readonly outputNames: readonly string[];
  /** The names of the states, in the order of their declaration. */
  readonly stateNames: readonly string[];
  /** A CPU node calls the output callbacks while the module still has the sequence borrowed. */
  #isQueueing = false;
  #node: CompNode;

  /** @internal */
  protected constructor(node: CompNode, sequence: Raw) {
    super("sequence", sequence);
    this.#node = node;
    this.inputs = sequence.inputs() as InputInfo[];
    this.outputNames = sequence.outputNames();
    this.stateNames = sequence.stateNames();
  }

  /** The node that it runs on. */
  get node(): CompNode {
    return this.#node;
  }

  /** @internal */
  protected moveTo(node: CompNode): void {
    this.#node = node;
  }

  /**
   * Queues a run, and resolves to its outputs on the host, by name. Rejects with an `InvalidError`
   * for an input that is missing, unknown or not as declared, and an `ExecutionError` if the run fails.
   */
  async run(inputs: Inputs, options: AbortOptions = {}): Promise<Record<string, OwnedTensor>> {
    const abort = abortBy(options);
    const outputs = await this.queue(inputs, (sequence, all) => sequence.run(all, abort()));
    return byName(outputs);
  }

  /**
   * Queues a run whose outputs stay on the device. They can be used at once: whatever reads them
   * follows the run, and fails if it failed. `using` on the result disposes of them all.
   *
   * The first failure of such a run is also thrown once, by {@link wait} or by the next `execute`.
   *
   * A decoder's cache that is fed back is extended in place, and the earlier tensor never changes.
   */
  execute(inputs: Inputs, options: AbortOptions = {}): Record<string, DeviceTensor> & Disposable {
    return this.executeInto(inputs, {}, options);
  }

  /**
   * As {@link execute}, but writes the named outputs into tensors of the caller's. Each must have
   * its output's dtype and shape and be on the device that computes it, and may be an input too.
   * The result has every output, but `using` on it leaves the caller's alone.
   */
  executeInto(
    inputs: Inputs,
    outputs: Readonly<Record<string, DeviceTensor>>,
    options: AbortOptions = {},
  ): Record<string, DeviceTensor> & Disposable {
    const abort = abortBy(options);
    const given = new Map<string, DeviceTensor>();
    for (const [name, it] of check.entries("the outputs", outputs)) {
      const what = `the output ${JSON.stringify(name)}`;
      given.set(name, check.instance(what, it, DeviceTensor));
    }
    const targets = gathered([...given]);
    try {
      const all = this.queue(inputs, (sequence, all) => sequence.execute(all, targets, abort()));
      const written = DeviceTensor.wrapAll(this.node, ...all).map((tensor, index) => {
        const name = this.outputNames[index] as string;
        const own = given.get(name);
        if (own) tensor.dispose();
        return [name, own ?? tensor] as const;
      });
      return disposedBy(Object.fromEntries(written), () => {
        for (const [name, tensor] of written) if (!given.has(name)) tensor.dispose();
      });
    } finally {
      targets.free();
    }
  }

  /** Waits for every run queued so far, and rejects with the first unreported failure of an {@link execute}. */
  async wait(): Promise<void> {
    await this.raw.wait();
  }

  /**
   * Sets how many runs may be unfinished at once, and returns the former limit: at first 1,024.
   * One more fails with a `BusyError`.
   */
  setMaxInFlight(limit: number): number {
    return this.raw.setMaxInFlight(check.size("the limit", limit));
  }

  /** Resolves once another run would be within the limit, however the earlier ones end. */
  async room(): Promise<void> {
    await this.raw.room();
  }

  /** A copy of a state as it will be after the runs queued so far. */
  state(name: string): DeviceTensor {
    const [, dtype, shape, buffer] = this.raw.state(check.text("a state's name", name));
    return DeviceTensor.wrap(buffer, dtype, shape);
  }

  /** Gives a state a value, for the runs that are queued from now on. */
  setState(name: string, value: TensorLike | DeviceTensor): void {
    this.raw.setState(gathered([[check.text("a state's name", name), value]]));
  }

  /** Gives every state its initial value, for the runs that are queued from now on. */
  resetState(): void {
    this.raw.resetState();
  }

  /** Has the next {@link wait} or {@link execute} fail with an `ExecutionError`, unless an earlier failure is still to be thrown. */
  reportError(message: string): void {
    this.raw.reportError(check.text("the message", message));
  }

  /** The milliseconds that the latest run took on the device, or 0 before any. Throws while it is in flight. */
  previousTime(): number {
    return this.raw.previousTime();
  }

  /** Returns the device memory to the pool: until the next run, or for good if the sequence is frozen. State stays. */
  clearMemory(): void {
    this.raw.clearMemory();
  }

  override dispose(): void {
    if (!this.#isQueueing) super.dispose();
    else
      queueMicrotask(() => {
        this.dispose();
      });
  }

  /** @internal */
  get raw(): Raw {
    if (this.#isQueueing) throw new InvalidError("a callback cannot use its own sequence");
    return this.held as Raw;
  }

  /** @internal */
  protected queue<T>(inputs: Inputs, queue: (sequence: Raw, inputs: raw.Inputs) => T): T {
    const named = check.entries("the inputs", inputs);
    const [sequence, all] = [this.raw, gathered(named)];
    this.#isQueueing = true;
    try {
      return queue(sequence, all);
    } finally {
      this.#isQueueing = false;
    }
  }
}

/**
 * A run's outputs on the host, from the lists in which the module gives them.
 * @internal
 */
export function byName(
  outputs: [string, string, number[], ArrayBuffer][],
): Record<string, OwnedTensor> {
  return Object.fromEntries(outputs.map(([name, ...tensor]) => [name, fromParts(tensor)]));
}

/** @internal */
export function gathered(inputs: [string, unknown][]): raw.Inputs {
  return filled(new (loaded().Inputs)(), (all) => {
    for (const [name, input] of inputs) {
      if (input instanceof DeviceTensor) {
        const [dtype, shape] = [DTYPES.indexOf(checkedDType(input.dtype)), input.shape];
        all.device(name, dtype, check.sizes("a shape's sizes", shape), input.buffer.raw);
      } else all.host(name, ...parts(`the input ${JSON.stringify(name)}`, input));
    }
  });
}
