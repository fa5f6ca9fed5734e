// A model on the WebAssembly CPU.

import { ours, peer } from "./whole-runs.js";
import { type Row, type Work, alternate, compare, median } from "./work.js";

/** Chromium gets the first build. The second has no fused multiply-add, like the peer. */
const TARGETS = [0.7, 1];

export async function measure(work: Work, rounds: number): Promise<Row[]> {
  const sides = [
    await peer(work, "ort.wasm", "wasm", "onnxruntime-web"),
    await ours(work, "relaxed", "cpu0", "cpu0, relaxed SIMD"),
    await ours(work, "simd", "cpu0", "cpu0, SIMD"),
  ];
  const [theirs, ...builds] = await alternate(sides, rounds, 3, median);
  return builds.map((it, index) => compare(work.name, it.label, it, theirs!, TARGETS[index]));
}
