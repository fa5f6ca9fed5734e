import type { ResidentTensor } from "./resident-tensor.js";

/** How much of its node's memory a session's runs may take between two sweeps. */
const SWEEP_BYTES = 64 << 20;

/**
 * Keeps the outputs that nobody disposes of from piling up on a node.
 *
 * The garbage collector cannot see their size, so it is in no hurry to free them. Whenever runs have
 * taken `SWEEP_BYTES` more, those that no run has made or read since the sweep before are evicted to
 * JavaScript's heap, where it can. They still work from there. A cache that is extended in place
 * takes next to nothing, and one that is in use is never evicted.
 */
export class Residents {
  #recent = new Set<WeakRef<ResidentTensor>>();
  #older = new Set<WeakRef<ResidentTensor>>();
  readonly #references = new WeakMap<ResidentTensor, WeakRef<ResidentTensor>>();
  #bytes = 0;

  /** Notes the tensors that a run read or made, and the bytes that it took. */
  async record(tensors: readonly ResidentTensor[], bytes: number): Promise<void> {
    for (const tensor of tensors) {
      const reference = this.#references.get(tensor) ?? new WeakRef(tensor);
      this.#references.set(tensor, reference);
      this.#older.delete(reference);
      this.#recent.add(reference);
    }
    this.#bytes += Math.max(bytes, 0) + tensors.length * BOOKKEEPING_BYTES;
    if (this.#bytes >= SWEEP_BYTES) await this.#sweep();
    if (tensors.length > 0) await nextTask();
  }

  /** Evicts them all. */
  async clear(): Promise<void> {
    await this.#sweep();
    await this.#sweep();
  }

  async #sweep(): Promise<void> {
    const idle = this.#older;
    [this.#older, this.#recent, this.#bytes] = [this.#recent, new Set(), 0];
    for (const reference of idle) {
      const tensor = reference.deref();
      if (tensor?.location !== "gpu-buffer") continue;
      // If the device is lost, that is for whoever reads the tensor to hear.
      await tensor.evict().catch(() => undefined);
      await nextTask();
    }
  }
}

/** Counted for each entry, so that the sets stay bounded while runs take nothing. */
const BOOKKEEPING_BYTES = 256;

/** Weak references are cleared, and handles finalized, only between tasks. Timers are throttled. */
function nextTask(): Promise<void> {
  const { port1, port2 } = new MessageChannel();
  return new Promise((resolve) => {
    port1.onmessage = () => {
      port1.close();
      resolve();
    };
    port2.postMessage(undefined);
  });
}
