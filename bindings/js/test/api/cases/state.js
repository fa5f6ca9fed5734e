import { DeviceTensor, Graph, Sequence } from "compnode";
import { equal, fails } from "../expect.js";
import { f32, i64 } from "../tools.js";

/** Counts its runs in `count`, and writes `x` to `log` at that count. */
function logger(node) {
  const graph = new Graph(node);
  const count = graph.state("count", i64([0], []));
  const log = graph.state("log", f32([0, 0, 0, 0]));
  const all = log.assignSlice(0, count, graph.input("x", "f32", ["n"]));
  count.assign(count.add(graph.constant(i64([1], []))));
  return [graph, { all }];
}

const read = async (sequence, name) => (await sequence.state(name).toHost()).data;

export const perNode = {
  async "state advances once per run, and is read, set and reset"(node) {
    const [graph, outputs] = logger(node);
    const sequence = graph.compile(outputs);
    equal(sequence.stateNames, ["count", "log"]);
    sequence.prepare([{ x: [1] }, { x: [2] }]);
    void sequence.run({ x: f32([1]) });
    sequence.clearMemory();
    equal((await sequence.run({ x: f32([2, 3]) })).all.data, [1, 2, 3, 0]);
    const frozen = sequence.freeze({ x: [1] });
    equal((await frozen.run({ x: f32([4]) })).all.data, [1, 2, 4, 0]);
    equal(await read(sequence, "count"), [2n]);

    sequence.setState("log", DeviceTensor.fromHost(node, f32([9, 9, 9, 9])));
    sequence.setState("count", i64([3], []));
    equal((await sequence.run({ x: f32([5]) })).all.data, [9, 9, 9, 5]);
    await fails(() => sequence.run({ x: f32([6]) }), "execution", /does not fit/);
    await fails(() => sequence.state("log"), "execution", /set or reset/);
    sequence.resetState();
    equal(await read(sequence, "log"), [0, 0, 0, 0]);
    await fails(() => sequence.setState("log", f32([1])), "invalid", /f32\[4\]/);
    await fails(() => outputs.all.assign(outputs.all), "invalid", /only a state/);

    const loaded = await Sequence.fromOnnx(node, graph.toOnnx(outputs));
    await loaded.run({ x: f32([7]) });
    equal((await loaded.run({ x: f32([8]) })).all.data, [7, 8, 0, 0]);
  },

  async "an instance has its own state and its own room"(node) {
    const [graph, outputs] = logger(node);
    const first = graph.compile(outputs);
    await first.run({ x: f32([1]) });
    const second = first.instance();
    first.dispose();
    equal(second.setMaxInFlight(1), 1024);
    second.execute({ x: f32([2]) });
    // The CPU has finished by now.
    if (node.locator.startsWith("wgpu")) await fails(() => second.execute({ x: f32([0]) }), "busy");
    await second.room();
    equal((await second.run({ x: f32([3]) })).all.data, [2, 3, 0, 0]);
    await fails(() => second.prepare([{ x: [1, 1] }]), "invalid", /"x" must be/);
  },
};
