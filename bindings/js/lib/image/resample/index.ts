// Shrinking an image, with antialiased bilinear interpolation.
//
// The filter is separable, so one pass filters vertically and a second horizontally. Between them
// colours are premultiplied by alpha, so that a clear pixel does not tint its neighbours.

import type { CompNode } from "../../node.js";
import { allocatePixels, type ImageSize, type Pixels } from "../format.js";
import { triangleFilter } from "./filter.js";
import { resampleOnGpu } from "./gpu.js";
import { resampleOnHost } from "./host.js";

/** A large photograph is read in vertical strips of about this many pixels, to bound the memory. */
const STRIP_PIXELS = 2 ** 22;

/**
 * The pixels of `bitmap`, scaled to `size`.
 * @internal
 */
export async function resample(
  node: CompNode,
  bitmap: ImageBitmap,
  size: ImageSize,
): Promise<Pixels> {
  const scaled = allocatePixels(node, size);
  try {
    const rows = triangleFilter(bitmap.height, size.height);
    const pixelsPerColumn = Math.max(bitmap.height, size.height) * (bitmap.width / size.width);
    const stripWidth = Math.ceil(STRIP_PIXELS / pixelsPerColumn);
    for (let left = 0; left < size.width; left += stripWidth) {
      const right = Math.min(left + stripWidth, size.width);
      const columns = triangleFilter(bitmap.width, size.width, left, right);
      if (node.gpuDevice) await resampleOnGpu(bitmap, rows, columns, scaled, left);
      else resampleOnHost(bitmap, rows, columns, scaled, left);
    }
    return scaled;
  } catch (error) {
    scaled.buffer.dispose();
    throw error;
  }
}
