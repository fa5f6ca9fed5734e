import type * as raw from "#raw";
import { abortBy, type AbortOptions } from "./abort.js";
import { DeviceBuffer } from "./buffer.js";
import * as check from "./check.js";
import type { DeviceTensor } from "./device-tensor.js";
import type { Resolution } from "./devices.js";
import { DeviceEvent, type EventOptions } from "./event.js";
import { checkMadeHere, filled } from "./handle.js";
import { canReadNow } from "./host.js";
import { Kernel } from "./kernel.js";
import { encode, type PlainValue } from "./layout.js";
import { FOR_ANY_NODE, type Part } from "./parts.js";
import { load, loaded, parts } from "./runtime.js";
import { type Threads, threadsOf } from "./threads/count.js";
import { failToStart } from "./threads/workers.js";

/** What one of a kernel's buffers is bound to. A plain value is copied, and can only be read. */
export type Argument = DeviceBuffer | DeviceTensor | PlainValue;

/** The memory of one device's pool, in bytes. All CPU nodes count as one device. */
export interface MemoryStatus {
  /** Held by live buffers and sequences, with rounding. */
  readonly used: number;
  /** Taken from the device: `used`, and the cache. */
  readonly reserved: number;
  /** The most that may be reserved, if there is a limit. */
  readonly limit: number | undefined;
}

/** What a memory hook is told. */
export interface MemoryEvent {
  /** What happened. */
  readonly action: "allocated" | "freeing";
  /** To which kind of memory. Reads pass through host memory. */
  readonly side: "device" | "host";
  /** The size that was asked for. */
  readonly bytes: number;
  /** A number that tells live allocations apart. */
  readonly address: number;
}

/** What {@link CompNode.check} has found. */
export interface CheckReport {
  /** The device, its driver, and what its kernels may use. */
  readonly device: string;
  /** Each sample computation, with each of the kernels that could do it. */
  readonly cases: readonly { sample: string; candidate: string; failure: string | undefined }[];
  /** How fast the device is. */
  readonly speeds: readonly { name: string; value: number; unit: string }[];
  /** Whether no case has failed. */
  readonly hasPassed: boolean;
  /** All of it, as a report that suits a bug. */
  readonly text: string;
}

/** The object of each loaded node, by its two locators. */
const NODES = new Map<string, CompNode>();

/**
 * One ordered, asynchronous queue of work on one device.
 *
 * Queueing never waits for a GPU. The CPU does its work as that is queued, except that on a page's
 * main thread long work goes on after the call, so that the page stays responsive. A failure of
 * queued work is kept, and is thrown once: by the next `sync`, read or write.
 *
 * ```js
 * const node = await CompNode.load("auto");
 * console.log(node.locator); // wgpu0:0, or the CPU's
 * await node.sync();
 * ```
 */
export class CompNode {
  /** @internal */
  static readonly name = "CompNode";
  /** The physical locator: the device and stream that the work really runs on. */
  readonly locator: string;
  /** The locator that the node was asked for by, in the strict grammar. */
  readonly logicalLocator: string;
  /** The node's WebGPU device, unless it is a CPU node. See {@link DeviceBuffer.exportGpuBuffer}. */
  readonly gpuDevice: GPUDevice | undefined;
  /** The threads that it computes on, if it is a CPU node. */
  readonly threads: Threads | undefined;
  /** @internal */
  readonly raw!: raw.CompNode;

  private constructor(node: raw.CompNode) {
    checkMadeHere("node", node);
    this.locator = node.locator();
    this.logicalLocator = node.logicalLocator();
    this.gpuDevice = node.gpuDevice() as GPUDevice | undefined;
    this.threads = this.gpuDevice ? undefined : threadsOf(node.threadCount());
    Object.defineProperty(this, "raw", { value: node, enumerable: false });
  }

  /**
   * Loads the node that `locator` names, such as `cpu`, `webgpu` or `wgpu0:1`. `cpu` has several
   * threads where it can: see {@link threads}. `auto` is WebGPU
   * if there is a hardware adapter, and otherwise the CPU. If the adapter will not open, `auto` is
   * the CPU too, and a warning on the console says why.
   *
   * Loading it again gives the same object, unless the device has been lost or finalized. Rejects
   * with an `InvalidError` for a bad locator, and a `DeviceNotFoundError` for an absent device.
   */
  static async load(locator: string): Promise<CompNode> {
    check.text("a locator", locator);
    const likely = likelyPart(locator);
    if (likely) parts().prefetch(likely);
    const runtime = await load();
    // Opening a GPU takes its part already. If the locator is wrong, loading it says so.
    const found = (await runtime.resolve(locator).catch(() => undefined)) as Resolution | undefined;
    if (found?.physical.startsWith("wgpu")) await parts().load(["gpu"]);
    const opened = await runtime.CompNode.load(locator);
    if (await failToStart()) {
      // The locator now leads to a node that needs no workers.
      opened.free();
      return await CompNode.load(locator);
    }
    const node = CompNode.wrap(opened);
    if (!node.gpuDevice) await parts().load(["cpu"]);
    // A service worker, for one, could not fetch a part later without waiting.
    if (!canReadNow()) await node.preload();
    return node;
  }

  /** @internal */
  static wrap(node: raw.CompNode): CompNode {
    const key = `${node.logicalLocator()} ${node.locator()}`;
    const known = NODES.get(key);
    if (known?.raw.equals(node)) {
      node.free();
      return known;
    }
    const fresh = new CompNode(node);
    NODES.set(key, fresh);
    return fresh;
  }

  /**
   * Fetches all the code that calls on this node may need, but for the WGSL compiler. Without this, a
   * call that cannot wait, such as `new Graph` or `toOnnx`, fetches its part on the spot and blocks.
   */
  async preload(): Promise<void> {
    await parts().load(FOR_ANY_NODE);
  }

  /** The sibling node on another stream of the same device. */
  async changeStream(stream: number): Promise<CompNode> {
    return CompNode.wrap(await this.raw.changeStream(check.integer("the stream", stream)));
  }

  /** Whether the two nodes can use each other's buffers in kernels. */
  sharesMemoryWith(other: CompNode): boolean {
    return this.raw.sharesMemoryWith(checkedNode(other).raw);
  }

  /** Resolves when all work queued so far is done, or rejects with the first failure not yet reported. */
  async sync(): Promise<void> {
    await this.raw.sync();
  }

  /**
   * Calls `callback` after all earlier work, and holds later work back until it returns; a promise
   * that it returns holds nothing back. Settles as the callback does.
   *
   * An idle CPU node calls it at once, and a GPU only later. Work that it queues joins the end of
   * the queue as that is then, so await this promise before queueing what depends on such work.
   */
  async addCallback<T>(callback: () => T): Promise<Awaited<T>> {
    return (await this.raw.addCallback(check.callable("the callback", callback))) as Awaited<T>;
  }

  /** Creates an event for this node's queue. */
  createEvent(options: EventOptions = {}): DeviceEvent {
    const { timing = false } = check.options(options, ["timing"]);
    return new DeviceEvent(this, this.raw.createEvent(check.flag("timing", timing)));
  }

  /** Allocates `bytes` of zeroed device memory, or throws an `OutOfMemoryError`. */
  alloc(bytes: number): DeviceBuffer {
    return new DeviceBuffer(this, this.raw.alloc(check.size("the size", bytes)));
  }

  /**
   * Queues `kernel` on 1 to 3 axes of `workgroups`, with each buffer that it uses given by its
   * name in the WGSL. Everything is checked before anything is queued.
   */
  launch(
    kernel: Kernel,
    workgroups: readonly number[],
    args: Readonly<Record<string, Argument>>,
    options: AbortOptions = {},
  ): void {
    const abort = abortBy(options);
    check.instance("the kernel", kernel, Kernel);
    const sizes = check.sizes("the workgroups", workgroups);
    const named = check
      .entries("the arguments", args)
      .map(([name, value]) => [name, bufferOrBytes(kernel, name, value)] as const);
    const checked = kernel.raw;
    const bound = filled(new (loaded().Arguments)(), (bound) => {
      for (const [name, value] of named) {
        if (value instanceof DeviceBuffer) bound.buffer(name, value.raw);
        else bound.value(name, value);
      }
    });
    this.raw.launch(checked, sizes, bound, abort());
  }

  /** The state of the device's pool. */
  memoryStatus(): MemoryStatus {
    return this.raw.memoryStatus() as MemoryStatus;
  }

  /** Caps the bytes that the device's pool takes, or lifts the cap. Returns the former one. */
  setMemoryLimit(bytes: number | undefined): number | undefined {
    // A GPU can have more memory than the module can address.
    if (bytes !== undefined) check.integer("the limit", bytes, 0, Number.MAX_SAFE_INTEGER);
    return this.raw.setMemoryLimit(bytes);
  }

  /** Takes `bytes` from the device now, and keeps them in the pool. */
  reserveMemory(bytes: number): void {
    this.raw.reserveMemory(check.size("the size", bytes));
  }

  /** Returns the pool's unused memory to the device, and resolves to the number of bytes. */
  async coalesceMemory(): Promise<number> {
    return await this.raw.coalesceMemory();
  }

  /** Runs the device's kernels beside the CPU's, and measures its speed. It can take a minute. */
  async check(): Promise<CheckReport> {
    await this.preload();
    return (await this.raw.check()) as CheckReport;
  }

  /** Has `hook` told of this node's allocations and frees, in order, each in a microtask. */
  setMemoryHook(hook: (event: MemoryEvent) => void): void {
    check.callable("the hook", hook);
    // The module is in the middle of a call, and must not be entered again.
    this.raw.setMemoryHook((event: MemoryEvent) => {
      queueMicrotask(() => {
        hook(event);
      });
    });
  }

  /** Removes the memory hook. */
  clearMemoryHook(): void {
    this.raw.clearMemoryHook();
  }

  /** The physical locator. */
  toString(): string {
    return this.locator;
  }
}

/** The backend's part, if that can be told before the module is there to say. */
function likelyPart(locator: string): Part | undefined {
  if (/^(cpu|multithread)/.test(locator)) return "cpu";
  const hasWebGpu = typeof navigator === "object" && "gpu" in navigator;
  if (/^(wgpu|webgpu)/.test(locator)) return hasWebGpu ? "gpu" : undefined;
  return hasWebGpu ? undefined : "cpu";
}

function bufferOrBytes(kernel: Kernel, name: string, value: unknown): DeviceBuffer | Uint8Array {
  const buffer = (value as Partial<DeviceTensor> | undefined)?.buffer ?? value;
  if (buffer instanceof DeviceBuffer) return buffer;
  // Without a layout, either the kernel never reads the value or the launch refuses its name.
  const layout = kernel.layout(name);
  return layout ? encode(name, layout, value) : new Uint8Array();
}

/** @internal */
export function checkedNode(node: unknown): CompNode {
  return check.instance("the node", node, CompNode);
}
