// Copying the pixels of a decoded image into a buffer on a node.

import { InvalidError, messageOf } from "../errors.js";
import type { CompNode } from "../node.js";
import { checked, context2d, scratchCanvas, TextureUsage } from "./canvas.js";
import { allocatePixels, type ImageSize, type Pixels } from "./format.js";

/**
 * The pixels of `width` columns of `bitmap`, starting from `left`.
 * @internal
 */
export async function upload(
  node: CompNode,
  bitmap: ImageBitmap,
  left = 0,
  width = bitmap.width,
): Promise<Pixels> {
  const strip = { left, width, height: bitmap.height };
  const pixels = allocatePixels(node, strip);
  try {
    if (pixels.device) await copyOnGpu(pixels.device, bitmap, strip, pixels);
    else pixels.buffer.write(0, bytesOf(bitmap, strip));
    return pixels;
  } catch (error) {
    pixels.buffer.dispose();
    throw error;
  }
}

interface Strip extends ImageSize {
  left: number;
}

/** @internal */
export function bytesOf(bitmap: ImageBitmap, { left, width, height }: Strip): Uint8ClampedArray {
  const context = context2d(scratchCanvas(width, height));
  try {
    context.drawImage(bitmap, -left, 0);
    return context.getImageData(0, 0, width, height).data;
  } catch (cause) {
    throw unreadable(cause);
  }
}

async function copyOnGpu(
  device: GPUDevice,
  bitmap: ImageBitmap,
  { left, width, height }: Strip,
  { buffer, bytesPerRow }: Pixels,
): Promise<void> {
  // The zeroing of the buffer may be held back behind a wait for another node.
  await buffer.node.sync();
  const size = [width, height];
  await checked(buffer.node, device, () => {
    const usage = TextureUsage.COPY_SRC | TextureUsage.COPY_DST | TextureUsage.RENDER_ATTACHMENT;
    const texture = device.createTexture({ size, format: "rgba8unorm", usage });
    try {
      const source = { source: bitmap, origin: [left, 0] };
      device.queue.copyExternalImageToTexture(source, { texture }, size);
      const encoder = device.createCommandEncoder();
      encoder.copyTextureToBuffer(
        { texture },
        { buffer: buffer.raw.borrowGpuBuffer() as GPUBuffer, bytesPerRow },
        size,
      );
      device.queue.submit([encoder.finish()]);
    } catch (cause) {
      throw unreadable(cause);
    } finally {
      texture.destroy();
    }
  });
}

/**
 * Not an image, not yet loaded, or from another origin.
 * @internal
 */
export function unreadable(cause: unknown): InvalidError {
  return new InvalidError(`the image cannot be read: ${messageOf(cause)}`, { cause });
}
