import { Graph, Sequence } from "compnode";
import { equal, fails } from "../expect.js";
import { compiled, f32 } from "../tools.js";

async function yOf(sequence, x) {
  return (await sequence.run({ x: f32(x) })).y.data;
}

export const perNode = {
  async "the device decides a branch, which is saved"(node) {
    const graph = new Graph(node);
    const x = graph.input("x", "f32", ["n"]);
    const kept = x.compress(x.greater(0), 0);
    const [y] = graph.branch(
      kept.sum().greater(10),
      () => [kept.sqrt()],
      () => [kept],
    );
    const sequences = [graph.compile({ y }), await Sequence.fromOnnx(node, graph.toOnnx({ y }))];
    for (const sequence of sequences) {
      equal(await Promise.all([yOf(sequence, [9, -1, 4]), yOf(sequence, [-1, 4])]), [[3, 2], [4]]);
      equal(sequence.plan({ x: [3] }).laterStages, 2);
      sequence.dispose();
    }
    graph.dispose();
  },

  async "loops carry and stack"(node) {
    const doubling = compiled(node, "f32", [1], (x, graph) => {
      const results = graph.repeat({ condition: x.less(20), initial: [x] }, (_, [value]) => {
        const doubled = value.mul(2);
        return { carried: [doubled], stacked: [doubled], condition: doubled.less(20) };
      });
      return results[1];
    });
    equal([await yOf(doubling, [3]), await yOf(doubling, [30])], [[6, 12, 24], []]);
    const running = compiled(node, "f32", ["n"], (x, graph) => {
      const body = ([sum], [each]) => ({ carried: [sum.add(each)], stacked: [sum] });
      return graph.scan([graph.scalar("f32", 0)], [x], body)[1];
    });
    equal(await yOf(running, [1, 2, 3]), [0, 1, 3]);
    [doubling, running].forEach((it) => it.dispose());
  },

  async "values are sorted and selected"(node) {
    const boxes = (graph) => graph.constant(f32([0, 0, 2, 2, 0, 0, 2, 3, 5, 5, 6, 6], [1, 3, 4]));
    const options = { limit: 5, maxOverlap: 0.5 };
    const cases = [
      [(x) => x.topK(2).values, [7, 7]],
      [(x, graph) => x.topK(graph.scalar("i64", 2), 0, false).indices, [1n, 0n]],
      [(x) => x.nonZero(), [0n, 2n]],
      [(x) => x.unique().counts, [1n, 2n]],
      [(x) => x.unique(0, false).values, [7, 0]],
      [
        (x, it) => boxes(it).nonMaxSuppression(x.reshape([1, 1, 3]), options),
        [0n, 0n, 0n, 0n, 0n, 2n],
      ],
    ];
    for (const [build, expected] of cases) {
      const sequence = compiled(node, "f32", ["n"], build);
      equal(await yOf(sequence, [7, 0, 7]), expected);
      sequence.dispose();
    }
  },

  async "what a body throws comes out, and the graph goes on"(node) {
    const graph = new Graph(node);
    const x = graph.input("x", "f32", [1]);
    const [flag, same] = [x.greater(0), () => [x]];
    await fails(() => graph.branch(flag, same, () => [x.add(flag)]), "invalid", /differ/);
    await fails(() => graph.branch(flag, same, () => x), "invalid", /the results/);
    await fails(() => graph.repeat({}, () => ({ stacked: [x] })), "invalid", /needs a limit/);
    await fails(() => graph.scan([], [x], () => ({ stack: [x] })), "invalid", /stacked/);
    // Inside a branch, this would be left for a run to find.
    await fails(() => x.reshape([2]), "invalid", /Reshape/);
    graph.dispose();
  },
};
