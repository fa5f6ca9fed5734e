// A model on the WebAssembly CPU: whole runs, or a decoder's tokens.

import type { Build } from "./runtimes.js";
import * as tokens from "./tokens.js";
import * as wholeRuns from "./whole-runs.js";
import { type Row, type Side, type Timed, type Work, alternate, compare, median } from "./work.js";

const PEER = "onnxruntime-web";

/** The most that two threads may take of the time of one. */
const SCALING_TARGET = 0.6;

export async function measure(work: Work, rounds: number): Promise<Row[]> {
  const { name, decoding, threads = 1, target } = work;
  const ours = (build: Build, locator: string): Promise<Side> => {
    const label = `${locator}, ${build === "relaxed" ? "relaxed SIMD" : "SIMD"}`;
    return decoding
      ? tokens.ours(work, decoding, build, locator, label)
      : wholeRuns.ours(work, build, locator, label);
  };
  const sides = [
    await (decoding
      ? tokens.peer(work, decoding, PEER)
      : wholeRuns.peer(work, "ort.wasm", "wasm", PEER)),
    await ours("relaxed", "cpu0"),
    // Chromium gets the relaxed build. The plain one has no fused multiply-add, like the peer.
    await (threads === 1 ? ours("simd", "cpu0") : ours("relaxed", `multithread${threads}`)),
  ];
  const timed = await alternate(sides, rounds, decoding?.tokens.length ?? 3, median);
  const [theirs, single, other] = timed as [Timed, Timed, Timed];
  return threads === 1
    ? [
        compare(name, single.label, single, theirs, target),
        compare(name, other.label, other, theirs),
      ]
    : [
        compare(name, other.label, other, theirs, target),
        compare("  beside our own cpu0", other.label, other, single, SCALING_TARGET),
      ];
}
