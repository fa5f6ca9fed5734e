// A model on the WebAssembly CPU: whole runs, or a decoder's tokens.

import type { Build } from "./runtimes.js";
import * as tokens from "./tokens.js";
import * as wholeRuns from "./whole-runs.js";
import { type Row, type Side, type Work, alternate, compare, median } from "./work.js";

const PEER = "onnxruntime-web";

export async function measure(work: Work, rounds: number): Promise<Row[]> {
  const { name, decoding, target } = work;
  const ours = (build: Build, locator: string, label: string): Promise<Side> =>
    decoding
      ? tokens.ours(work, decoding, build, locator, label)
      : wholeRuns.ours(work, build, locator, label);
  const sides = [
    await (decoding
      ? tokens.peer(work, decoding, PEER)
      : wholeRuns.peer(work, "ort.wasm", "wasm", PEER)),
    await ours("relaxed", "cpu0", "cpu0, relaxed SIMD"),
    await ours("simd", "cpu0", "cpu0, SIMD"),
  ];
  const runs = decoding?.tokens.length ?? 3;
  const [theirs, relaxed, plain] = await alternate(sides, rounds, runs, median);
  // Chromium gets the first build. The second has no fused multiply-add, like the peer.
  return [
    compare(name, relaxed!.label, relaxed!, theirs!, target),
    compare(name, plain!.label, plain!, theirs!),
  ];
}
