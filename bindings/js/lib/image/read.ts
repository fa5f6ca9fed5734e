import * as check from "../check.js";
import { DeviceTensor } from "../device-tensor.js";
import { UnsupportedError } from "../errors.js";
import { checkedNode, type CompNode } from "../node.js";
import { parts } from "../runtime.js";
import { context2d, scratchCanvas } from "./canvas.js";
import { checkedCrop, type Crop, cropped } from "./crop.js";
import { conversion, type ImageFormat, type ImageSize, isPlanar, type Pixels } from "./format.js";
import { resample } from "./resample/index.js";
import { unreadable, upload } from "./upload.js";

/** What {@link imageToTensor} reads. */
export type ImageSource =
  | Blob
  | HTMLCanvasElement
  | HTMLImageElement
  | HTMLVideoElement
  | ImageBitmap
  | ImageData
  | OffscreenCanvas
  | SVGImageElement
  | VideoFrame;

/** The settings of {@link imageToTensor}. */
export interface ImageOptions extends ImageFormat {
  /** The width to scale to. With only one of the two sizes, the other keeps the proportion. */
  width?: number | undefined;
  /** The height to scale to. */
  height?: number | undefined;
  /**
   * The part of the source to take, before scaling. `center` is the largest part in the middle that
   * has the proportion of `width` to `height`, or is square if either is left out.
   */
  crop?: Crop | undefined;
  /** 1 for luma or 3 for RGB, each as seen over black, or 4 for RGBA. 3 by default. */
  channels?: 1 | 3 | 4 | undefined;
}

/**
 * Makes an `f32` tensor on `node`, with a batch of one, from an image, a canvas, a video's current
 * frame, a `VideoFrame`, an `ImageData` or an image file in a `Blob`. On WebGPU, the pixels do not
 * pass through JavaScript. Shrinking is antialiased: every pixel of the source counts.
 *
 * ```js
 * using x = await imageToTensor(node, video, { width: 224, height: 224, mean: 0.5, std: 0.5 });
 * ```
 */
export async function imageToTensor(
  node: CompNode,
  source: ImageSource,
  options: ImageOptions = {},
): Promise<DeviceTensor> {
  checkedNode(node);
  check.options(options, ["layout", "mean", "std", "width", "height", "crop", "channels"]);
  const channels = check.oneOf("channels", options.channels ?? 3, [1, 3, 4]);
  const wanted = { width: checkedSide("width", options), height: checkedSide("height", options) };
  const { bitmap, size } = await decode(source, wanted, checkedCrop(options.crop));
  const { width, height } = size;
  let pixels: Pixels | undefined;
  try {
    await parts().load(["compiler"]);
    const convert = conversion("toValues", { width, height, channels }, options);
    pixels = await (shrinks(bitmap, size) ? resample(node, bitmap, size) : upload(node, bitmap));

    const shape = isPlanar(options) ? [1, channels, height, width] : [1, height, width, channels];
    const tensor = new DeviceTensor(node.alloc(channels * height * width * 4), "f32", shape);
    convert(pixels, tensor.buffer);
    return tensor;
  } finally {
    pixels?.buffer.dispose();
    bitmap.close();
  }
}

type WantedSize = Pick<ImageOptions, "width" | "height">;

function checkedSide(side: keyof WantedSize, { [side]: length }: WantedSize): number | undefined {
  return length === undefined ? length : check.integer(`the ${side}`, length, 1);
}

/**
 * Gives the image and the size of its tensor. The browser does any enlarging, but an image that is
 * to shrink comes whole: browsers skip pixels as they shrink one, whatever quality is asked for.
 */
async function decode(
  source: ImageSource,
  wanted: WantedSize,
  crop: Crop | undefined,
): Promise<{ bitmap: ImageBitmap; size: ImageSize }> {
  if (typeof createImageBitmap === "undefined")
    throw new UnsupportedError("this environment cannot decode images");
  const element = check.tagOf(source).endsWith("ImageElement") && (source as HTMLImageElement);
  const uncropped = await bitmapOf(source).catch((error: unknown) => {
    // An SVG drawing that has loaded but has no size of its own can only be drawn.
    if (element && element.complete && element.naturalWidth > 0)
      return drawn(element, crop ? {} : wanted);
    throw error;
  });
  const whole = crop ? await cropped(uncropped, crop, wanted) : uncropped;
  const size = completed(wanted, whole);
  const enlarges = !shrinks(whole, size) && shrinks(size, whole);
  if (!enlarges) return { bitmap: whole, size };
  try {
    // An element may hold a vector drawing, which stays sharp if it is decoded at the final size.
    return { bitmap: await bitmapOf(element && !crop ? element : whole, size), size };
  } finally {
    whole.close();
  }
}

async function bitmapOf(source: ImageSource, size: WantedSize = {}): Promise<ImageBitmap> {
  try {
    return await createImageBitmap(source, {
      premultiplyAlpha: "none",
      resizeQuality: "high",
      resizeWidth: size.width,
      resizeHeight: size.height,
    });
  } catch (cause) {
    throw unreadable(cause);
  }
}

function drawn(image: HTMLImageElement, wanted: WantedSize): Promise<ImageBitmap> {
  const { naturalWidth, naturalHeight } = image;
  const { width, height } = completed(wanted, { width: naturalWidth, height: naturalHeight });
  const canvas = scratchCanvas(width, height);
  context2d(canvas).drawImage(image, 0, 0, width, height);
  return bitmapOf(canvas);
}

/** Fills in a missing side so as to keep the proportion, rounding up as `createImageBitmap` does. */
function completed({ width, height }: WantedSize, own: ImageSize): ImageSize {
  return {
    width: width ?? Math.ceil((own.width * (height ?? own.height)) / own.height),
    height: height ?? Math.ceil((own.height * (width ?? own.width)) / own.width),
  };
}

function shrinks(from: ImageSize, to: ImageSize): boolean {
  return to.width < from.width || to.height < from.height;
}
