import { Graph, Model, Sequence, Tensor } from "compnode";
import { close, equal, fails, ok } from "../expect.js";
import { f32, scaler } from "../tools.js";

export const perNode = {
  async "gradients are values, and can be stopped or taken again"(node) {
    const graph = new Graph(node);
    const [x, unused] = [graph.input("x", "f32", ["n"]), graph.constant(f32([1, 1, 1]))];
    const [first, zeros] = graph.gradients(x.pow(3).add(x.stopGradient()).sum([0]), [x, unused]);
    const [second] = graph.gradients(first.sum([0]), [x]);
    const outputs = await graph.compile({ first, second, zeros }).run({ x: f32([1, -2]) });
    close([...outputs.first.data, ...outputs.second.data], [3, 12, 6, -12]);
    equal(outputs.zeros.data, [0, 0, 0]);
    await fails(() => graph.gradients(x, [x]), "invalid", /"x", must be a scalar/);
    await fails(() => graph.gradients(first, x), "invalid", /the values/);
  },

  async "an operator takes a rule of its own"(node) {
    const graph = new Graph(node);
    const [factor, x] = [graph.scalar("f32", 3), graph.input("x", "f32", [2])];
    const call = { workgroups: [1], outputs: [{ like: 0 }] };
    const [ruleless] = graph.kernel(await scaler(), [x.sum([0])], call);
    await fails(() => graph.gradients(ruleless, [x]), "unsupported", /no rule/);

    const y = x.mul(factor);
    const by = (rule) => graph.gradients(y.sum([0]), [x, factor], { rules: [[y, rule]] });
    const [dx, none] = by(({ inputs, outputs, gradients }) => [
      inputs[0].add(outputs[0]).add(gradients[0]),
      undefined,
    ]);
    const outputs = await graph.compile({ dx, none }).run({ x: f32([1, 2]) });
    equal([outputs.dx.data, outputs.none.data], [[5, 9], [0]]);
    await fails(() => by(() => []), "invalid", /0 gradients for 2 inputs/);
    await fails(() => by(() => 1), "invalid", /a rule's result/);
    await fails(() => by(() => x.reshape([3])), "invalid", /reshape/);
  },

  async "optimisers assign state"(node) {
    const graph = new Graph(node);
    const [a, b] = ["a", "b"].map((name) => graph.state(name, f32([1])));
    const loss = a.mul(a).add(b.mul(b));
    const [byA, byB] = graph.gradients(loss, [a, b]);
    await fails(() => b.adam(byB, 0.1, { betas: [0.9] }), "invalid", /two numbers/);
    a.sgd(byA, 0.1, { momentum: 0.5 });
    b.adam(byB, graph.scalar("f32", 0.25));
    const step = graph.compile({ loss });
    await step.run({});
    close((await step.state("b").toHost()).data, [0.75]);
    await step.run({});
    close((await step.state("a").toHost()).data, [0.54]);
  },

  async "a loaded model is trained and saved"(node, { server }) {
    const model = await Model.fromOnnx(node, `${server}assets/digits.onnx`);
    await fails(() => model.makeState("images"), "invalid", /no float weight/);
    const bias = model.makeState(model.weightNames.at(-1));
    const loss = model.value("probabilities").slice(1, 7, 8).log().mean([]).neg();
    bias.adam(model.graph.gradients(loss, [bias])[0], 2);
    const [step, images] = [model.graph.compile({ loss }), Tensor.zeros("f32", [1, 8, 8])];
    ok((await step.run({ images })).loss.data[0] > 1);
    for (let count = 0; count < 10; count++) await step.run({ images });

    const again = await Sequence.fromOnnx(node, (await model.trained(step)).toOnnx());
    equal(again.stateNames, []);
    ok((await again.run({ images })).probabilities.data[7] > 0.9);
  },
};
