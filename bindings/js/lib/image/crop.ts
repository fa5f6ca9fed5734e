// Taking a part of an image.

import * as check from "../check.js";
import { InvalidError } from "../errors.js";
import type { ImageSize } from "./format.js";

/** A rectangle in an image's own pixels, or the middle of it. */
export type Crop = "center" | { left: number; top: number; width: number; height: number };

/** @internal */
export function checkedCrop(crop: Crop | undefined): Crop | undefined {
  if (crop === undefined) return crop;
  if (typeof crop === "string") return check.oneOf("the crop", crop, ["center"] as const);
  check.options(crop, ["left", "top", "width", "height"]);
  return {
    left: check.integer("the crop's left", crop.left, 0),
    top: check.integer("the crop's top", crop.top, 0),
    width: check.integer("the crop's width", crop.width, 1),
    height: check.integer("the crop's height", crop.height, 1),
  };
}

/**
 * Closes `image`.
 * @internal
 */
export async function cropped(
  image: ImageBitmap,
  crop: Crop,
  wanted: { width?: number | undefined; height?: number | undefined },
): Promise<ImageBitmap> {
  try {
    const proportion = wanted.width && wanted.height ? wanted.width / wanted.height : 1;
    const { left, top, width, height } = crop === "center" ? middle(image, proportion) : crop;
    if (left + width > image.width || top + height > image.height) {
      throw new InvalidError(
        `the crop ends at ${left + width}×${top + height}, outside the image of ${image.width}×${image.height}`,
      );
    }
    return await createImageBitmap(image, left, top, width, height, { premultiplyAlpha: "none" });
  } finally {
    image.close();
  }
}

function middle(image: ImageSize, proportion: number): Exclude<Crop, string> {
  const width = Math.min(image.width, Math.round(image.height * proportion) || 1);
  const height = Math.min(image.height, Math.round(image.width / proportion) || 1);
  return { left: (image.width - width) >> 1, top: (image.height - height) >> 1, width, height };
}
