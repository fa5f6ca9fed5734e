// How a tensor stands for an image, and the kernels that convert between the two on any node.

import type { DeviceBuffer } from "../buffer.js";
import * as check from "../check.js";
import { InvalidError } from "../errors.js";
import { Kernel } from "../kernel.js";
import type { CompNode } from "../node.js";

/** How the values of an `f32` tensor stand for pixels: `value = (byte / 255 - mean) / std`. */
export interface ImageFormat {
  /** The order of the axes: batch, channels, height and width. `nchw` by default. */
  layout?: "nchw" | "nhwc" | undefined;
  /** For all channels, or for each. 0 by default. */
  mean?: number | readonly number[] | undefined;
  /** For all channels, or for each. 1 by default. */
  std?: number | readonly number[] | undefined;
}

/** @internal */
export interface ImageSize {
  width: number;
  height: number;
}

/** @internal */
export interface Extent extends ImageSize {
  channels: number;
}

/**
 * RGBA bytes in a buffer.
 * @internal
 */
export interface Pixels {
  buffer: DeviceBuffer;
  bytesPerRow: number;
  /** The device that copies them to or from a texture. Without one, they pass through JavaScript. */
  device: GPUDevice | undefined;
}

const TILE = 16;

const source = (pixels: string, values: string, body: string): string => `
  struct Format { mean: vec4f, deviation: vec4f, size: vec2u, channels: u32, row: u32, planar: u32, premultiplied: u32 }
  @group(0) @binding(0) var<uniform> format: Format;
  @group(0) @binding(1) var<storage, ${pixels}> pixels: array<u32>;
  @group(0) @binding(2) var<storage, ${values}> values: array<f32>;

  fn place(at: vec2u, channel: u32) -> u32 {
    let pixel = at.y * format.size.x + at.x;
    return select(pixel * format.channels + channel, channel * format.size.x * format.size.y + pixel, format.planar == 1);
  }

  @compute @workgroup_size(${TILE}, ${TILE})
  fn main(@builtin(global_invocation_id) id: vec3u) {
    if any(id.xy >= format.size) { return; }
    ${body}
  }`;

const BODIES = {
  toValues: (): string =>
    source(
      "read",
      "read_write",
      `
    var color = unpack4x8unorm(pixels[id.y * format.row + id.x]);
    // A canvas forgets the colour of a clear pixel, so no backend may depend on it.
    if format.channels < 4 { color *= color.a; }
    if format.channels == 1 { color.r = dot(color.rgb, vec3f(0.299, 0.587, 0.114)); }
    color = (color - format.mean) / format.deviation;
    for (var channel = 0u; channel < format.channels; channel++) { values[place(id.xy, channel)] = color[channel]; }`,
    ),
  toPixels: (): string =>
    source(
      "read_write",
      "read",
      `
    var color = vec4f(1);
    for (var channel = 0u; channel < format.channels; channel++) {
      color[channel] = values[place(id.xy, channel)] * format.deviation[channel] + format.mean[channel];
    }
    if format.channels == 1 { color = vec4f(color.rrr, 1); }
    if format.premultiplied == 1 { color = vec4f(saturate(color.rgb) * saturate(color.a), color.a); }
    pixels[id.y * format.row + id.x] = pack4x8unorm(color);`,
    ),
};

const kernels: Partial<Record<keyof typeof BODIES, Kernel>> = {};

/** @internal */
export type Conversion = (pixels: Pixels, values: DeviceBuffer) => void;

/**
 * Checks `format`, and gives a function that queues the conversion.
 * @internal
 */
export function conversion(
  direction: keyof typeof BODIES,
  extent: Extent,
  format: ImageFormat,
): Conversion {
  const { width, height, channels } = extent;
  const mean = perChannel("mean", format.mean ?? 0, channels);
  const deviation = perChannel("std", format.std ?? 1, channels);
  const planar = Number(isPlanar(format));
  const kernel = (kernels[direction] ??= Kernel.build(BODIES[direction]()));
  return ({ buffer, bytesPerRow, device }, values) => {
    // A WebGPU canvas takes colours multiplied by their alpha, and `ImageData` takes them plain.
    const premultiplied = Number(device !== undefined);
    const [size, row] = [[width, height], bytesPerRow / 4];
    buffer.node.launch(kernel, [Math.ceil(width / TILE), Math.ceil(height / TILE)], {
      format: { mean, deviation, size, channels, row, planar, premultiplied },
      pixels: buffer,
      values,
    });
  };
}

/** @internal */
export function isPlanar({ layout = "nchw" }: ImageFormat): boolean {
  return check.oneOf("the layout", layout, ["nchw", "nhwc"]) === "nchw";
}

/** @internal */
export function allocatePixels(node: CompNode, { width, height }: ImageSize): Pixels {
  const fits = Math.max(width, height) <= (node.gpuDevice?.limits.maxTextureDimension2D ?? 0);
  // WebGPU copies between buffers and textures only in rows of whole 256 bytes.
  const bytesPerRow = fits ? Math.ceil(width / 64) * 256 : width * 4;
  return {
    buffer: node.alloc(bytesPerRow * height),
    bytesPerRow,
    device: fits ? node.gpuDevice : undefined,
  };
}

function perChannel(what: string, given: number | readonly number[], channels: number): number[] {
  const values =
    typeof given === "number"
      ? Array<number>(channels).fill(given)
      : check.list(what, given, check.number);
  if (values.length !== channels) {
    throw new InvalidError(`${what} has ${values.length} values for ${channels} channels`);
  }
  return [...values, 1, 1, 1].slice(0, 4);
}
