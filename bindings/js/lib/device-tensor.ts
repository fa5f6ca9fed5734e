import type * as raw from "#raw";
import { DeviceBuffer } from "./buffer.js";
import * as check from "./check.js";
import { InvalidError, UnsupportedError } from "./errors.js";
import { Handle } from "./handle.js";
import { checkedNode, CompNode } from "./node.js";
import {
  byteCount,
  checkedDType,
  checkedShape,
  type DType,
  DTYPES,
  fromParts,
  parts,
  type OwnedTensor,
  type TensorLike,
} from "./tensor.js";

/**
 * A {@link DeviceBuffer} with a dtype and a shape. Disposing of either disposes of both.
 *
 * ```js
 * using x = DeviceTensor.fromHost(node, new Tensor(new Int32Array([1, 2])));
 * x.buffer.fill(0, 4);
 * console.log((await x.toHost()).data); // 1, 0
 * ```
 */
export class DeviceTensor extends Handle {
  /** @internal */
  static override readonly name = "DeviceTensor";
  /** The memory. */
  readonly buffer: DeviceBuffer;
  /** The type of the elements. */
  readonly dtype: DType;
  /** The size of each dimension, outermost first. */
  readonly shape: readonly number[];

  /** Views `buffer`, whose size must match exactly, as a row-major tensor. */
  constructor(buffer: DeviceBuffer, dtype: DType, shape: readonly number[]) {
    super("tensor", {
      free: () => {
        buffer.dispose();
      },
    });
    this.buffer = check.instance("the buffer", buffer, DeviceBuffer);
    this.dtype = checkedDType(dtype);
    this.shape = checkedShape(shape);
    const bytes = byteCount(this.dtype, this.shape);
    if (bytes !== buffer.byteLength) {
      throw new InvalidError(
        `${dtype}[${shape.join(", ")}] takes ${bytes} bytes, not ${buffer.byteLength}`,
      );
    }
  }

  /** @internal */
  static wrap(buffer: raw.Buffer, dtype: string, shape: number[]): DeviceTensor {
    return new DeviceTensor(
      new DeviceBuffer(CompNode.wrap(buffer.node()), buffer),
      dtype as DType,
      shape,
    );
  }

  /**
   * The outputs of a run on `node`, as `device_outputs` in `src/sequence.rs` describes them.
   * @internal
   */
  static wrapAll(node: CompNode, numbers: Uint32Array, ...buffers: raw.Buffer[]): DeviceTensor[] {
    let at = 0;
    const next = (): number => numbers[at++] as number;
    return buffers.map((buffer) => {
      const own = next() ? node : CompNode.wrap(buffer.node());
      const [dtype, rank, shape] = [DTYPES[next()] as DType, next(), [] as number[]];
      while (shape.length < rank) shape.push(next());
      return new DeviceTensor(new DeviceBuffer(own, buffer), dtype, shape);
    });
  }

  /** Queues a copy of `tensor` to `node`. */
  static fromHost(node: CompNode, tensor: TensorLike): DeviceTensor {
    const buffer = checkedNode(node).raw.upload(...parts("the tensor", tensor));
    return new DeviceTensor(new DeviceBuffer(node, buffer), tensor.dtype, tensor.shape);
  }

  /** Queues a copy to the host. */
  async toHost(): Promise<OwnedTensor> {
    return fromParts([this.dtype, [...this.shape], (await this.buffer.read()).buffer]);
  }

  /**
   * Copies to the host at once, first finishing the CPU's queued work. Throws an `UnsupportedError`
   * if that would mean waiting for a GPU, or for the callback that calls this.
   */
  toHostSync(): OwnedTensor {
    const bytes = this.buffer.node.gpuDevice ? undefined : this.buffer.raw.readNow();
    if (!bytes) throw new UnsupportedError("the data is not there yet; use `await toHost()`");
    return fromParts([this.dtype, [...this.shape], bytes]);
  }
}
