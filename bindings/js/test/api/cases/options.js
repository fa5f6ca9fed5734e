import { CompNode, Graph, Sequence, Tensor } from "compnode";
import { equal, fails, ok } from "../expect.js";
import { f32, range } from "../tools.js";

const operators = (sequence) => sequence.steps().map((step) => step.operator);

export const once = {
  async "options are set by name, on a graph or for a model"({ server }) {
    const node = await CompNode.load("cpu");
    const graph = new Graph(node);
    const y = graph.input("x", "f32", ["n"]).relu().sqrt();
    equal(operators(graph.compile({ y })).length, 1);
    equal([graph.setOption("graph_opt.jit", 0), graph.option("graph_opt.jit")], [2, 0]);
    equal(operators(graph.compile({ y })), ["Relu", "Sqrt"]);
    await fails(() => graph.setOption("jit", 0), "invalid", /nearest is "graph_opt.jit"/);
    await fails(() => graph.setOption("log_level", 9), "invalid", /from 0 to 2/);
    await fails(() => graph.setOption("graph_opt.tensorrt", true), "unsupported");

    const load = (options) => Sequence.fromOnnx(node, `${server}assets/digits.onnx`, { options });
    ok((await load({ graph_opt_level: 0 })).steps().length > (await load({})).steps().length);
    await fails(() => load({ eager_evaluation: "1" }), "invalid", /eager_evaluation/);
  },

  async "recomputing lowers the peak, in blocks that end at marks"() {
    const graph = new Graph(await CompNode.load("cpu"));
    const values = [graph.input("x", "f32", [256])];
    for (const layer of range(36)) values.push(values[layer].cos());
    const y = values.reduceRight((sum, value) => sum.add(value).softmax(0));
    const peak = (sequence) => sequence.plan().memory[0].peakLiveBytes;
    const plain = graph.compile({ y });
    graph.setOption("enable_sublinear_memory_opt", true);
    graph.setOption("sublinear_mem_cofig.genetic_nr_iter", 2);
    equal(graph.option("sublinear_mem_config.genetic_nr_iter"), 2);
    const [saving, x] = [graph.compile({ y }), f32(range(256))];
    ok(peak(saving) < peak(plain) / 2);
    equal((await saving.run({ x })).y.data, Array.from((await plain.run({ x })).y.data));
    values[3].markSublinearEndpoint();
    equal(peak(graph.compile({ y })), peak(plain));
  },

  async "scopes annotate what their function adds"() {
    const graph = new Graph(await CompNode.load("cpu"));
    graph.setOption("graph_opt.jit", 0);
    const [x, tracker] = [graph.input("x", "f32", [1]), { toString: () => "layer 3" }];
    const first = graph.withPriority(-1, () => graph.withTracker(tracker, () => x.sqrt()));
    const [y, line] = [x.relu(), /options\.js:(\d+)/.exec(new Error().stack)[1]];
    ok(first.origin().tracker === tracker && first.origin().description.endsWith("(layer 3)"));
    equal([y.origin().description, x.origin()], [`Relu #1 at options.js:${line}`, undefined]);
    ok(x.cast("i32").origin().description.includes("options.js"));
    graph.addDependency(y, first);
    equal(operators(graph.compile({ y })), ["Sqrt", "Relu"]);

    await fails(
      () => graph.withPriority(1, () => graph.withPriority(2, () => 0)),
      "invalid",
      /already/,
    );
    equal(
      graph.withPriority(1, () => graph.dispose()),
      undefined,
    );
  },
};

export const perNode = {
  async "a graph spans the CPU and another node"(node) {
    const graph = new Graph(await CompNode.load("cpu0"));
    const x = graph.input("x", "f32", ["n"]);
    const y = graph.withNode(node, () => x.add(x)).mul(x);
    const z = y.sub(x);
    z.placeOn(node);
    const outputs = graph.compile({ y, z }).execute({ x: f32([1, 3]) });
    ok(outputs.y.buffer.node === graph.node && outputs.z.buffer.node === node);
    equal((await outputs.z.toHost()).data, [1, 15]);
  },

  async "an eager graph computes as it is built"(node) {
    const graph = new Graph(node);
    graph.setOption("eager_evaluation", true);
    const x = graph.constant(new Tensor(Int32Array.from(range(2000))));
    const value = x.mul(x).value();
    graph.dispose();
    equal(
      (await value.toHost()).data,
      range(2000).map((it) => it * it),
    );
  },
};
