// A model on WebGPU, on one adapter: its time, and its dispatches.

import { countCalls } from "./calls.js";
import { ours, peer } from "./whole-runs.js";
import { type Row, type Side, type Work, alternate, compare, median } from "./work.js";

export async function measure(work: Work, rounds: number): Promise<Row[]> {
  const own = await ours(work, "relaxed", "wgpu0", "compnode");
  const peers = [
    await peer(work, "ort.webgpu", "webgpu", "C++"),
    await peer(work, "ort", "webgpu", "JSEP"),
  ].map((side) => ({ ...side, tolerance: work.peerTolerance }));
  const [timed, ...theirs] = await alternate([own, ...peers], rounds, 1, median);
  const rows = theirs.map((it) => compare(work.name, `wgpu0; peer's ${it.label}`, timed!, it));

  const count = async (side: Side): Promise<number> =>
    (await countCalls(() => side.run())).dispatches;
  const dispatches = await count(own);
  for (const side of peers) {
    const most = await count(side);
    rows.push({
      name: "  dispatches",
      on: `wgpu0; peer's ${side.label}`,
      ours: String(dispatches),
      peer: String(most),
      met: dispatches <= most,
    });
  }
  return rows;
}
