import {
  type CompNode,
  DeviceTensor,
  DisposedError,
  InvalidError,
  type Tensor as HostTensor,
  UnsupportedError,
} from "compnode";
import { Tensor } from "onnxruntime-common";
import { fromCompnode, typeOfDType } from "./types.js";

/** onnxruntime-common publishes `Tensor` as a set of overloads, which a class cannot extend. */
const Base = Tensor as unknown as new (
  type: "float32",
  data: [],
) => Pick<Tensor, "texture" | "mlTensor" | "toDataURL" | "toImageData">;

/**
 * An output that was left on its node, so that a later run can take it with no copy.
 *
 * Its `location` is `gpu-buffer` on the CPU too, since that is what tells transformers.js to dispose
 * of it. Once its data has been read it is an ordinary tensor, whose array the caller may change.
 */
export class ResidentTensor extends Base implements Tensor {
  readonly type: Tensor.Type;
  readonly dims: readonly number[];
  readonly size: number;
  location: "gpu-buffer" | "cpu" | "none" = "gpu-buffer";

  readonly #node: CompNode;
  /** Where the elements are now, which `location` does not tell after an eviction. */
  #value: DeviceTensor | HostTensor | undefined;
  #exported: GPUBuffer | undefined;

  constructor(node: CompNode, value: DeviceTensor | HostTensor) {
    super("float32", []);
    this.type = typeOfDType(value.dtype);
    this.dims = [...value.shape];
    this.size = value.shape.reduce((product, size) => product * size, 1);
    this.#node = node;
    this.#value = value;
  }

  /** The tensor as an input of a run. transformers.js reshapes by assigning to `dims`. */
  asInput(): DeviceTensor | HostTensor {
    const value = this.#held();
    if (String(value.shape) === String(this.dims)) return value;
    return value instanceof DeviceTensor
      ? new DeviceTensor(value.buffer, value.dtype, this.dims)
      : value.reshape(this.dims);
  }

  /** Moves the elements to JavaScript's heap, unless the caller has their `GPUBuffer`. */
  async evict(): Promise<void> {
    if (!this.#exported) await this.#download();
  }

  get data(): Tensor.DataType {
    let value = this.#held();
    if (value instanceof DeviceTensor) {
      const { gpuDevice, locator } = this.#node;
      if (gpuDevice) throw new InvalidError(`the data is on ${locator}; use \`await getData()\``);
      this.#replace((value = value.toHostSync()));
    }
    this.location = "cpu";
    return fromCompnode(value).data;
  }

  async getData(releaseData = false): Promise<Tensor.DataType> {
    await this.#download();
    if (releaseData) this.#destroyExported();
    return this.data;
  }

  get gpuBuffer(): GPUBuffer {
    let value = this.#held();
    if (this.#exported) return this.#exported;
    if (!this.#node.gpuDevice || this.location === "cpu") {
      throw new UnsupportedError("the tensor is on the CPU, and has no GPUBuffer; use `data`");
    }
    if (!(value instanceof DeviceTensor)) {
      this.#replace((value = DeviceTensor.fromHost(this.#node, value)));
    }
    return (this.#exported = value.buffer.exportGpuBuffer());
  }

  reshape(dims: readonly number[]): Tensor {
    return new Tensor(this.type, this.data, dims);
  }

  dispose(): void {
    this.#replace(undefined);
    this.#destroyExported();
    this.location = "none";
  }

  #held(): DeviceTensor | HostTensor {
    if (!this.#value) throw new DisposedError("the tensor has been disposed");
    return this.#value;
  }

  #replace(value: DeviceTensor | HostTensor | undefined): void {
    if (this.#value instanceof DeviceTensor) this.#value.dispose();
    this.#value = value;
  }

  async #download(): Promise<void> {
    const value = this.#value;
    if (!(value instanceof DeviceTensor)) return;
    const copy = await value.toHost();
    // Meanwhile it may have been read, or disposed of.
    if (this.#value === value) this.#replace(copy);
  }

  #destroyExported(): void {
    this.#exported?.destroy();
    this.#exported = undefined;
  }
}
