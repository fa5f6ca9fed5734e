// The two passes in JavaScript. The CPU's pixels come through it anyway, and these loops are much
// faster than the kernels are on the CPU's executor.

import type { Pixels } from "../format.js";
import { bytesOf } from "../upload.js";
import { type Filter, inputsOf } from "./filter.js";

/**
 * Writes the columns of `scaled` that `columns` is the filter for, of which `left` is the first.
 * @internal
 */
export function resampleOnHost(
  bitmap: ImageBitmap,
  rows: Filter,
  columns: Filter,
  scaled: Pixels,
  left: number,
): void {
  const [first, width] = inputsOf(columns);
  const pixels = new Uint32Array(
    bytesOf(bitmap, { left: first, width, height: bitmap.height }).buffer,
  );
  const sums = new Float32Array(4 * width);
  const output = new Uint8ClampedArray(4 * columns.starts.length);
  for (const [y, start] of rows.starts.entries()) {
    sums.fill(0);
    for (let tap = 0; tap < rows.taps; tap++) {
      const row = pixels.subarray((start + tap) * width, (start + tap + 1) * width);
      addRow(sums, row, rows.weights[y * rows.taps + tap] ?? 0);
    }
    filterRow(output, sums, columns, first);
    scaled.buffer.write(y * scaled.bytesPerRow + 4 * left, output);
  }
}

/** Adds a row of RGBA pixels to `sums`, premultiplied and weighted. */
function addRow(sums: Float32Array, row: Uint32Array, weight: number): void {
  for (let x = 0, at = 0; x < row.length; x++, at += 4) {
    const pixel = row[x] ?? 0;
    const alpha = (pixel >>> 24) * weight;
    sums[at] = (sums[at] ?? 0) + (pixel & 255) * alpha;
    sums[at + 1] = (sums[at + 1] ?? 0) + ((pixel >>> 8) & 255) * alpha;
    sums[at + 2] = (sums[at + 2] ?? 0) + ((pixel >>> 16) & 255) * alpha;
    sums[at + 3] = (sums[at + 3] ?? 0) + alpha;
  }
}

/** Filters `sums`, which begins at the column `first`, into pixels that are not premultiplied. */
function filterRow(
  output: Uint8ClampedArray,
  sums: Float32Array,
  { taps, starts, weights }: Filter,
  first: number,
): void {
  const filtered = (x: number, channel: number): number => {
    const at = 4 * ((starts[x] ?? 0) - first) + channel;
    let sum = 0;
    for (let tap = 0; tap < taps; tap++)
      sum += (sums[at + 4 * tap] ?? 0) * (weights[x * taps + tap] ?? 0);
    return sum;
  };
  for (let x = 0; x < starts.length; x++) {
    const alpha = filtered(x, 3);
    for (let channel = 0; channel < 3; channel++)
      output[4 * x + channel] = alpha > 0 ? filtered(x, channel) / alpha : 0;
    output[4 * x + 3] = alpha;
  }
}
