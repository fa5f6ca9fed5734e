// What reading and drawing images need of the browser.

import { ExecutionError, InvalidError, UnsupportedError } from "../errors.js";
import type { CompNode } from "../node.js";

/** A canvas that only this package sees. */
export function scratchCanvas(width: number, height: number): OffscreenCanvas {
  if (typeof OffscreenCanvas === "undefined")
    throw new UnsupportedError("this environment has no canvas");
  return new OffscreenCanvas(width, height);
}

export function context2d(
  canvas: HTMLCanvasElement | OffscreenCanvas,
): OffscreenCanvasRenderingContext2D {
  let context;
  try {
    context = (canvas as OffscreenCanvas).getContext("2d");
  } catch (cause) {
    throw new InvalidError("the canvas has been transferred to another thread", { cause });
  }
  if (!context) throw new InvalidError("the canvas already has a context other than 2d");
  return context;
}

/** Calls WebGPU, which would report a mistake only to the console. */
export async function checked(node: CompNode, device: GPUDevice, calls: () => void): Promise<void> {
  const filters = ["validation", "out-of-memory"] as const;
  for (const filter of filters) device.pushErrorScope(filter);
  let errors;
  try {
    calls();
  } finally {
    errors = await Promise.allSettled(filters.map(() => device.popErrorScope()));
    // A lost device reports no errors, and its canvas throws or stays blank. The node says why.
    node.alloc(0).dispose();
  }
  for (const error of errors) {
    if (error.status === "fulfilled" && error.value)
      throw new ExecutionError(`WebGPU refused an image: ${error.value.message}`);
  }
}

/** `GPUTextureUsage`, which is absent from some sets of types. */
export const TextureUsage = { COPY_SRC: 1, COPY_DST: 2, RENDER_ATTACHMENT: 16 };
