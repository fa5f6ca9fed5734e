import { FrozenSequence } from "compnode";
import { equal, fails, ok } from "../expect.js";
import { compiled, doubler, f32, i64 } from "../tools.js";

const lookup = (node) =>
  compiled(node, "i64", [1], (x, graph) => graph.constant(f32([10, 20])).gather(x, 0));

export const perNode = {
  async "a frozen sequence outlives its sequence, and checks its shapes"(node) {
    const sequence = doubler(node);
    await fails(() => sequence.freeze(), "invalid", /x: f32\[n\]/);
    await fails(() => sequence.freeze({ x: "wide" }), "invalid");
    const frozen = sequence.freeze({ x: [2] });
    sequence.dispose();
    ok(frozen instanceof FrozenSequence && !("steps" in frozen));
    equal((await frozen.run({ x: f32([1, 2]) })).y.data, [2, 4]);
    ok(frozen.summary().commands === 1 && frozen.summary().arenaBytes >= 8);
    await fails(() => frozen.run({ x: f32([1]) }), "invalid", /frozen as f32\[2\]/);
    frozen.clearMemory();
    await fails(() => frozen.run({ x: f32([1, 2]) }), "invalid", /cleared/);
  },

  async "output callbacks see good runs only, and can fail a run"(node) {
    const [sequence, seen] = [lookup(node), []];
    await fails(() => sequence.onOutput("z", () => 0), "invalid", /no output "z"/);
    sequence.onOutput("y", (y) => {
      if (y.data[0] === 10) throw new Error("too small");
      seen.push(y.data[0]);
    });
    await sequence.run({ x: i64([1]) });
    await fails(() => sequence.run({ x: i64([2]) }), "execution", /index 2/);
    await fails(() => sequence.run({ x: i64([0]) }), "execution", /too small/);
    sequence.execute({ x: i64([1]) });
    await sequence.wait();
    equal(seen, [20, 20]);

    sequence.onOutput("y", () => sequence.dispose());
    equal((await sequence.run({ x: i64([1]) })).y.data, [20]);
    await fails(() => sequence.runId(), "disposed");
  },

  async "the first reported error is thrown once"(node) {
    const sequence = lookup(node);
    sequence.reportError("first");
    sequence.reportError("second");
    await fails(() => sequence.wait(), "execution", /first/);
    await sequence.wait();
  },

  async "a fake run gives nothing, once"(node) {
    const sequence = lookup(node);
    sequence.fakeNextExec();
    equal(await sequence.run({ x: i64([9]) }), {});
    equal((await sequence.run({ x: i64([0]) })).y.data, [10]);
  },

  "a sequence describes itself"(node) {
    equal(doubler(node).staticSources(), [
      { input: { name: "x", dtype: "f32", dims: ["n"] }, needsValues: false },
    ]);
    const { operator, comp_seq: order } = JSON.parse(JSON.stringify(lookup(node)));
    equal(operator[order[0]].type, "Gather");
  },
};
