import type * as raw from "#raw";
import * as check from "./check.js";
import { Handle } from "./handle.js";
import type { CompNode } from "./node.js";

/**
 * Bytes in a device's memory, from {@link CompNode.alloc}.
 *
 * Every operation is queued on the buffer's node, and uses from several nodes take effect in the
 * order of the calls. A range that is out of bounds is an `InvalidError`.
 *
 * ```js
 * using buffer = node.alloc(4);
 * buffer.write(0, new Uint8Array([1, 2]));
 * buffer.fill(9, 2);
 * console.log(await buffer.read()); // 1, 2, 9, 9
 * ```
 */
export class DeviceBuffer extends Handle {
  /** @internal */
  static override readonly name = "DeviceBuffer";
  /** The node that allocated the buffer. */
  readonly node: CompNode;
  /** The size in bytes. */
  readonly byteLength: number;

  /** @internal */
  constructor(node: CompNode, buffer: raw.Buffer) {
    super("buffer", buffer);
    this.node = node;
    this.byteLength = buffer.len();
  }

  /** Queues a write of `data` at a byte offset. The data is copied before this returns. */
  write(offset: number, data: ArrayBufferLike | ArrayBufferView): void {
    this.raw.write(check.size("the offset", offset), check.bytes("the data", data));
  }

  /** Queues a read of the bytes from `start` up to `end`. */
  async read(start = 0, end = this.byteLength): Promise<Uint8Array<ArrayBuffer>> {
    const bytes = this.raw.read(check.size("the start", start), check.size("the end", end));
    return new Uint8Array(await bytes);
  }

  /** Queues setting the bytes from `start` up to `end` to `byte`. */
  fill(byte: number, start = 0, end = this.byteLength): void {
    this.raw.fill(
      check.size("the start", start),
      check.size("the end", end),
      check.integer("the byte", byte, 0, 255),
    );
  }

  /** Queues a copy to `offset` of the bytes from `start` up to `end` of `source`, which may be on any node. */
  copyFrom(offset: number, source: DeviceBuffer, start = 0, end?: number): void {
    const from = check.instance("the source", source, DeviceBuffer);
    this.raw.copyFrom(
      check.size("the offset", offset),
      from.raw,
      check.size("the start", start),
      check.size("the end", end ?? from.byteLength),
    );
  }

  /**
   * The memory itself, for drawing or computing with {@link CompNode.gpuDevice}. Throws an
   * `UnsupportedError` on the CPU.
   *
   * The data starts at offset 0. The `GPUBuffer` may be longer, so bind `byteLength` bytes of it.
   * It can be a storage, uniform, vertex, index or indirect buffer, and either end of a copy.
   *
   * What you submit follows the work queued here so far, unless that work waits for another node
   * or for a callback; then `await node.sync()` first.
   *
   * From now on the memory is never reused for another buffer, and outlives `dispose()` until it
   * is garbage collected or you `destroy()` it.
   */
  exportGpuBuffer(): GPUBuffer {
    return this.raw.exportGpuBuffer() as GPUBuffer;
  }

  /** @internal */
  get raw(): raw.Buffer {
    return this.held as raw.Buffer;
  }
}
