import { CompNode, Graph, Model, Sequence, Tensor } from "compnode";
import { equal, fails, ok } from "../expect.js";

const digits = (server) => `${server}assets/digits.onnx`;
const pixels = Float32Array.from({ length: 192 }, (_, i) => (i * Math.SQRT2) % 1);
const inputs = () => ({ images: new Tensor(pixels, [3, 8, 8]) });

export const perNode = {
  async "a plan follows the shapes, and a trace follows the plan"(node, { server }) {
    const sequence = await Sequence.fromOnnx(node, digits(server));
    const plan = sequence.plan({ images: [3, 8, 8] });
    equal(sequence.plan(inputs()), plan);
    const [{ arenaBytes, blocks }] = plan.memory;
    equal(blocks.find((it) => it.first === 0).bytes, pixels.byteLength);
    ok(sequence.plan({ images: [300, 8, 8] }).memory[0].arenaBytes > arenaBytes);
    await fails(() => sequence.plan({ images: [3, 8] }), "invalid", /images/);
    await fails(() => sequence.plan({ images: [-1, 8, 8] }), "invalid", /images/);

    const { outputs, spans } = await sequence.trace(inputs());
    equal(outputs.probabilities.data, (await sequence.run(inputs())).probabilities.data);
    equal(
      spans.map((it) => it.command),
      plan.commands,
    );
    equal(Math.min(...spans.map((it) => it.start)), 0);
    await fails(() => sequence.trace({}), "invalid", /missing input/);
    sequence.dispose();
  },

  async "a graph's steps, values and state are reported, and it can be compared"(node) {
    const graph = new Graph(node);
    const x = graph.input("x", "f32", [2]);
    const y = x.mul(graph.state("gain", Tensor.zeros("f32", [2])));
    const sequence = graph.compile({ y });
    equal(
      sequence.steps().map((it) => it.node),
      [node.locator],
    );
    equal(sequence.plan().memory[0].stateBytes, 8);
    ok(x.id !== y.id && y.id in sequence.toJSON().var);
    const inputs = { x: Tensor.zeros("f32", [2]) };
    const { agreed, difference } = await graph.compare({ y }, await CompNode.load("cpu"), inputs);
    ok(agreed > 0 && difference === undefined);
  },

  async "a comparison counts rounding only if told to"(node, { server }) {
    const [model, cpu] = [await Model.fromOnnx(node, digits(server)), await CompNode.load("cpu")];
    const { agreed, difference } = await model.compare(cpu, inputs());
    ok(agreed >= 5 && difference === undefined);
    await fails(() => model.compare(cpu, inputs(), { tolerance: -1 }), "invalid", /tolerance/);
    await fails(() => model.compare(cpu, inputs(), { tolerance: "0" }), "invalid", /tolerance/);

    const exact = model.compare(cpu, inputs(), { tolerance: 0 });
    model.dispose();
    const rounded = (await exact).difference;
    equal(rounded !== undefined, node.locator.startsWith("wgpu"));
    if (rounded) {
      const gap = Math.abs(rounded.value - rounded.referenceValue);
      ok(gap > 0 && gap < 1e-4 && rounded.count > 0 && rounded.label.includes(rounded.operator));
    }
  },
};
