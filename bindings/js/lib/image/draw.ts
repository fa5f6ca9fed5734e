import * as check from "../check.js";
import { DeviceTensor } from "../device-tensor.js";
import { InvalidError } from "../errors.js";
import { CompNode } from "../node.js";
import { parts } from "../runtime.js";
import { checkedTensor, Tensor, type TensorLike } from "../tensor.js";
import { checked, context2d, scratchCanvas, TextureUsage } from "./canvas.js";
import {
  allocatePixels,
  conversion,
  type Extent,
  type ImageFormat,
  isPlanar,
  type Pixels,
} from "./format.js";

/** The canvas through which each device draws. */
const SURFACES = new WeakMap<GPUDevice, OffscreenCanvas>();

/** The number of the call that each canvas shows. Calls on different nodes can end in any order. */
const SHOWN = new WeakMap<object, number>();
let draws = 0;

/**
 * Draws an `f32` tensor on `canvas`, which takes the tensor's width and height. The tensor is a
 * matrix, for grey, or has 1, 3 or 4 channels, with or without a batch of one. From WebGPU, the
 * pixels do not pass through JavaScript.
 *
 * It uses the canvas's `2d` context, and resets its state, so one canvas can show tensors of any
 * node. Work queued after the call does not change what is drawn, and the latest call wins.
 */
export async function drawTensor(
  canvas: HTMLCanvasElement | OffscreenCanvas,
  tensor: DeviceTensor | TensorLike,
  format: ImageFormat = {},
): Promise<void> {
  if (!check.tagOf(canvas).includes("Canvas") || !("getContext" in canvas))
    throw check.wrong("the target", "a canvas", canvas);
  const context = context2d(canvas);
  check.options(format, ["layout", "mean", "std"]);
  const turn = ++draws;
  const paint: Paint = ({ width, height }, draw) => {
    if (turn < (SHOWN.get(canvas) ?? 0)) return;
    SHOWN.set(canvas, turn);
    if (canvas.width !== width || canvas.height !== height)
      Object.assign(canvas, { width, height });
    context.reset();
    draw(context);
  };
  if (tensor instanceof DeviceTensor && parts().has("compiler"))
    return convertAndPaint(tensor, format, paint);

  const copy = await snapshot(tensor);
  try {
    await parts().load(["compiler"]);
    await convertAndPaint(copy, format, paint);
  } finally {
    copy.dispose();
  }
}

/** A copy of what the tensor holds at the call. */
async function snapshot(tensor: DeviceTensor | TensorLike): Promise<DeviceTensor> {
  if (tensor instanceof DeviceTensor) {
    const { buffer, dtype, shape } = tensor;
    const copy = new DeviceTensor(buffer.node.alloc(buffer.byteLength), dtype, shape);
    copy.buffer.copyFrom(0, buffer);
    return copy;
  }
  const { data, shape, dtype } = checkedTensor("the tensor", tensor);
  const copy = new Tensor(data.slice(), shape, dtype);
  return DeviceTensor.fromHost(await CompNode.load("cpu"), copy);
}

type Paint = (extent: Extent, draw: (context: OffscreenCanvasRenderingContext2D) => void) => void;

async function convertAndPaint(
  tensor: DeviceTensor,
  format: ImageFormat,
  paint: Paint,
): Promise<void> {
  const [extent, { node }] = [extentOf(tensor, format), tensor.buffer];
  const convert = conversion("toPixels", extent, format);
  const pixels = allocatePixels(node, extent);
  const { buffer, device } = pixels;
  try {
    convert(pixels, tensor.buffer);
    if (device) {
      // A failure of the work behind the tensor must reject, not show as a blank image.
      await node.sync();
      await checked(node, device, () =>
        paint(extent, (context) => context.drawImage(present(device, pixels, extent), 0, 0)),
      );
    } else {
      const bytes = new Uint8ClampedArray((await buffer.read()).buffer);
      paint(extent, (context) => context.putImageData(new ImageData(bytes, extent.width), 0, 0));
    }
  } catch (error) {
    // A canvas that has failed once can stay blank.
    if (device) SURFACES.delete(device);
    throw error;
  } finally {
    buffer.dispose();
  }
}

function extentOf({ dtype, shape }: DeviceTensor, format: ImageFormat): Extent {
  const planar = isPlanar(format);
  const axes = shape.length === 4 && shape[0] === 1 ? shape.slice(1) : shape;
  const [channels, height, width] =
    axes.length === 2 ? [1, ...axes] : planar ? axes : [axes[2], ...axes];
  if (
    dtype !== "f32" ||
    axes.length > 3 ||
    !height ||
    !width ||
    (channels !== 1 && channels !== 3 && channels !== 4)
  ) {
    const expected = planar ? "[channels, height, width]" : "[height, width, channels]";
    throw new InvalidError(
      `an image is f32${expected} with 1, 3 or 4 channels, not ${dtype}[${shape.join(", ")}]`,
    );
  }
  return { width, height, channels };
}

function present(
  device: GPUDevice,
  { buffer, bytesPerRow }: Pixels,
  { width, height }: Extent,
): OffscreenCanvas {
  const surface = SURFACES.get(device) ?? scratchCanvas(width, height);
  const context = surface.getContext("webgpu") as GPUCanvasContext;
  if (!SURFACES.has(device)) {
    const usage = TextureUsage.COPY_DST | TextureUsage.RENDER_ATTACHMENT;
    context.configure({ device, format: "rgba8unorm", alphaMode: "premultiplied", usage });
    SURFACES.set(device, surface);
  }
  if (surface.width !== width || surface.height !== height)
    Object.assign(surface, { width, height });
  const encoder = device.createCommandEncoder();
  const from = { buffer: buffer.raw.borrowGpuBuffer() as GPUBuffer, bytesPerRow };
  encoder.copyBufferToTexture(from, { texture: context.getCurrentTexture() }, [width, height]);
  device.queue.submit([encoder.finish()]);
  return surface;
}
