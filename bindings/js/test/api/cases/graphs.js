import { CompNode, DeviceTensor, Graph, Kernel, Tensor, Var } from "compnode";
import { close, equal, fails, ok } from "../expect.js";
import { compiled, doubler, f32, i64, range, scaler } from "../tools.js";

/** Each is applied to [[1, -2, 3], [4, 5, -6]], and gives this shape and these values. */
const OPERATORS = [
  [(x) => x.sub(x.relu()).mul(x), [2, 3], [0, 4, 0, 0, 0, 36]],
  [
    (x, c) =>
      x
        .pow(c([2]))
        .sqrt()
        .div(c([2])),
    [2, 3],
    [0.5, 1, 1.5, 2, 2.5, 3],
  ],
  [(x) => x.erf().slice(1, 0, 1), [2, 1], [0.842701, 1]],
  [(x) => x.abs().log().exp().round().neg().mul(x.sign()), [2, 3], [-1, 2, -3, -4, -5, 6]],
  [(x) => x.reciprocal().floor().sub(x.reciprocal().ceil()), [2, 3], [0, -1, -1, -1, -1, -1]],
  ...[
    ["sin", 0.841471, -0.909297],
    ["cos", 0.540302, -0.416147],
    ["tanh", 0.761594, -0.964028],
    ["tan", 1.557408, 2.18504],
    ["atan", 0.785398, -1.107149],
    ["sinh", 1.175201, -3.62686],
    ["cosh", 1.543081, 3.762196],
    ["asinh", 0.881374, -1.443635],
    ["expm1", 1.718282, -0.864665],
    ["sigmoid", 0.731059, 0.119203],
    ["softplus", 1.313262, 0.126928],
    ["gelu", 0.841345, -0.0455],
    ["geluTanh", 0.841192, -0.045402],
    ["hardSwish", 2 / 3, -1 / 3],
    ["hardSigmoid", 0.7, 0.1],
    ["leakyRelu", 1, -0.02],
    ["elu", 1, -0.864665],
  ].map(([name, ...values]) => [(x) => x.slice(0, 0, 1).slice(1, 0, 2)[name](), [1, 2], values]),
  ...[
    ["asin", 0.5],
    ["acos", 0.5],
    ["acosh", 2],
    ["atanh", 0.5],
    ["log1p", 0.5],
  ].map(([name, it]) => [(_, c) => c([it])[name](), [1], [Math[name](it)]]),
  [(x) => x.relu().reciprocal().isInf().cast("f32"), [2, 3], [0, 1, 0, 0, 0, 1]],
  [(x) => x.cast("i32").bitwiseNot(), [2, 3], [-2, 1, -4, -5, -6, 5]],
  ...[
    ["bitwiseAnd", [0, 2, 2, 0, 0, 2]],
    ["bitwiseOr", [3, -2, 3, 6, 7, -6]],
    ["bitwiseXor", [3, -4, 1, 6, 7, -8]],
    ["shiftLeft", [4, -8, 12, 16, 20, -24]],
    ["shiftRight", [0, -1, 0, 1, 1, -2]],
  ].map(([name, values]) => [(x) => x.cast("i32")[name](2), [2, 3], values]),
  ...[
    ["rem", [1, -2, 0, 1, 2, 0]],
    ["modulo", [1, 1, 0, 1, 2, 0]],
    ["minimum", [1, -2, 3, 3, 3, -6]],
    ["maximum", [3, 3, 3, 4, 5, 3]],
    ["prelu", [1, -6, 3, 4, 5, -18]],
    ["equal", [0, 0, 1, 0, 0, 0]],
    ["less", [1, 1, 0, 0, 0, 1]],
    ["lessOrEqual", [1, 1, 1, 0, 0, 1]],
    ["greater", [0, 0, 0, 1, 1, 0]],
    ["greaterOrEqual", [0, 0, 1, 1, 1, 0]],
  ].map(([name, values]) => [(x, c) => x[name](c([3])).cast("f32"), [2, 3], values]),
  ...[
    ["and", [1, 0, 3, 0, 0, 0]],
    ["or", [1, -2, 3, 4, 5, -6]],
    ["xor", [0, -2, 0, 4, 5, -6]],
  ].map(([name, values]) => [
    (x, c) => {
      const [small, hasRoot] = [x.less(c([4])), x.sqrt().isNaN().not()];
      return small[name](hasRoot).select(x, c([0]));
    },
    [2, 3],
    values,
  ]),
  [(x, c) => x.clip(c([-3]), c([4])).clip(undefined, c([3])), [2, 3], [1, -2, 3, 3, 3, -3]],
  [(x) => x.cast("i32").slice(1, -1, -Infinity, -2), [2, 2], [3, 1, -6, 4]],
  [(x) => x.slice(0, -1, undefined, -1), [2, 3], [4, 5, -6, 1, -2, 3]],
  [(x) => x.slice(1, undefined, undefined, -1), [2, 3], [3, -2, 1, -6, 5, 4]],
  [(x) => x.slice(1, undefined, 0, -1), [2, 2], [3, -2, -6, 5]],
  [(x) => x.slice(1, undefined, 2), [2, 2], [1, -2, 4, 5]],
  [(x) => x.matmul(x.transpose([1, 0])), [2, 2], [14, -24, -24, 77]],
  [
    (x, c) => {
      const [scales, zeros] = [c([2, 0.5]), c([1, 10]).cast("u8")];
      return x.quantize(scales, zeros, 0).dequantize(scales, zeros, 0);
    },
    [2, 3],
    [0, -2, 4, 4, 5, -5],
  ],
  [
    (x, c) => {
      const [bytes, scale, zero] = x.clip(c([-2]), c([3])).quantizeDynamically();
      return bytes
        .matmulInteger(c([1, 2, 3]).cast("i8"), zero)
        .cast("f32")
        .mul(scale);
    },
    [2],
    [6, 3],
  ],
  [
    (x, c) => x.cast("i8").matmulInteger(c([1, 2, 3]).cast("u8"), undefined, c([1]).cast("u8")),
    [2],
    [4, -7],
  ],
  [(x) => x.mean([0], true), [1, 3], [2.5, 1.5, -1.5]],
  [(x) => x.mean(), [], [5 / 6]],
  [(x) => x.sum([1]).add(x.product([-1])), [2], [-4, -117]],
  [(x) => x.max([0], true).sub(x.min()), [1, 3], [10, 11, 9]],
  [(x) => x.l2Norm(), [], [Math.sqrt(91)]],
  [(x) => x.gatherElements(x.graph.constant(i64([2, 0], [2, 1])), 1), [2, 1], [3, 4]],
  [(x) => x.gatherND(x.graph.constant(i64([1, -1], [2, 1])), 1), [2], [-2, -6]],
  ...Object.entries({ replace: 2, add: 12, mul: 42, max: 7, min: 2, mean: 4 }).map(([mode, it]) => [
    (x, c) => x.scatterND(x.graph.constant(i64([0, 2, 0, 2], [2, 2])), c([7, 2]), mode),
    [2, 3],
    [1, -2, it, 4, 5, -6],
  ]),
  [(_, c) => Var.range(c([1]), c([6]), c([2])), [3], [1, 3, 5]],
  [(x) => x.split([1, 2], 1)[0].squeeze().tile([2]), [4], [1, 4, 1, 4]],
  [
    (x) => x.split([1, 1])[1].expand([1, 1, 1]).squeeze([0]).expand(x.shape()),
    [2, 3],
    [4, 5, -6, 4, 5, -6],
  ],
  [(x) => x.tril().add(x.triu(2)), [2, 3], [1, 0, 3, 4, 5, 0]],
  [(x, c) => x.pad([-1, 1, 0, 0], { constant: c([9]) }), [1, 4], [9, 4, 5, -6]],
  ...Object.entries({ constant: 0, edge: 4, reflect: 5, wrap: -6 }).map(([mode, it]) => [
    (x) => x.pad([-1, 1, 0, 0], { mode }),
    [1, 4],
    [it, 4, 5, -6],
  ]),
  ...Object.entries({ nearest: [1, 3], linear: [0.25, 1.75], cubic: [0.144531, 1.761719] }).map(
    ([how, values]) => [(x) => x.slice(0, 0, 1).resize([2], how), [1, 2], values],
  ),
  [(x) => x.resize(x.graph.constant(i64([1, 3])), "linear"), [1, 3], [2.5, 1.5, -1.5]],
  [(x) => x.unsqueeze([0]).maxPoolWithIndices([2])[1].cast("f32"), [1, 2, 2], [0, 2, 4, 4]],
  [
    (x) =>
      x.unsqueeze([0]).averagePool([2], { strides: [2], padding: [0, 1], countsPadding: true }),
    [1, 2, 2],
    [-0.5, 1.5, 4.5, -3],
  ],
  [
    (x, c) =>
      x
        .unsqueeze([0])
        .convTranspose(c([1, 1], [2, 1, 1]), { bias: c([10]), strides: [2], outputPadding: [1] }),
    [1, 1, 6],
    [15, 10, 13, 10, 7, 10],
  ],
  [(x) => Var.concat([x.argMax(), x.argMin(0)], 0).cast("i32"), [5], [2, 1, 0, 0, 1]],
  [(x) => x.cumsum(), [2, 3], [1, -1, 2, 4, 9, 3]],
  [(x) => x.slice(0, 1).slice(1, 0, 2).logSoftmax(), [1, 2], [-1.313262, -0.313262]],
  [(x) => x.slice(0, 1).slice(1, 0, 2).softmax(), [1, 2], [0.268941, 0.731059]],
  [(x) => x.unsqueeze([0, -1]).flatten(2).reshape([-1, 2]), [3, 2], [1, -2, 3, 4, 5, -6]],
  [(x) => x.flatten(0).reshape(x.shape()), [2, 3], [1, -2, 3, 4, 5, -6]],
  [(x) => x.gather(x.graph.constant(i64([2, 0])), 1), [2, 2], [3, 1, -6, 4]],
  [(x) => Var.concat([x.slice(1, 2), x.relu()], 1), [2, 4], [3, 1, 0, 3, -6, 4, 5, 0]],
  [(x) => x.unsqueeze([0]).globalAveragePool(), [1, 2, 1], [2 / 3, 1]],
  [
    (x) => x.unsqueeze([0]).maxPool([2], { strides: [2], ceilMode: true }),
    [1, 2, 2],
    [1, 3, 5, -6],
  ],
  [(x) => x.unsqueeze([0]).maxPool([2], { padding: "same-lower" }), [1, 2, 3], [1, 1, 3, 4, 5, 5]],
  [(x) => x.unsqueeze([0]).maxPool([2], { padding: "same-upper" }), [1, 2, 3], [1, 3, 3, 5, 5, -6]],
  [
    (x, c) =>
      x.unsqueeze([0]).conv(c([1, 1, 1, -1], [2, 1, 2]), {
        bias: c([10, 20]),
        groups: 2,
        dilations: [2],
        padding: [1, 0],
      }),
    [1, 2, 2],
    [8, 14, 15, 30],
  ],
  [
    (x, c) => x.unsqueeze([0]).batchNorm(c([2, 1]), c([0, 1]), c([1, 0]), c([3, 0]), 1),
    [1, 2, 3],
    [0, -3, 2, 5, 6, -5],
  ],
  [(x, c) => x.slice(0, 0, 1).layerNorm(c([1, 2, 3])), [1, 3], [0.162221, -2.59554, 3.406646]],
  [
    (x, c) =>
      x
        .slice(0, 0, 1)
        .unsqueeze([0])
        .instanceNorm(c([2]), c([1])),
    [1, 1, 3],
    [1.324442, -1.59554, 3.271097],
  ],
];

export const perNode = {
  async "each operator gives its values"(node) {
    const graph = new Graph(node);
    const x = graph.input("x", "f32", ["rows", 3]);
    const built = OPERATORS.map(([build]) => build(x, (...args) => graph.constant(f32(...args))));
    const outputs = await graph.compile({ ...built }).run({ x: f32([1, -2, 3, 4, 5, -6], [2, 3]) });
    OPERATORS.forEach(([, shape, values], index) => {
      equal(outputs[index].shape, shape);
      close(outputs[index].data, values);
    });
  },

  async "a sequence describes itself"(node) {
    const graph = new Graph(node);
    const [x, fixed] = [graph.input("x", "f32", ["n", null, 1]), graph.input("unused", "i8", [2])];
    equal([x.staticShape, fixed.staticShape, fixed.dtype], [undefined, [2], "i8"]);
    const sequence = graph.compile({ ["__proto__"]: x.relu() });
    equal(sequence.inputs, [{ name: "x", dtype: "f32", dims: ["n", null, 1] }]);
    equal(
      [sequence.outputNames, sequence.latestPlan(), sequence.previousTime()],
      [["__proto__"], undefined, 0],
    );
    equal(Object.keys(await sequence.run({ x: f32([-1], [1, 1, 1]) })), ["__proto__"]);
    equal(
      [sequence.runId(), sequence.steps()[0].operator, sequence.latestPlan().commands],
      [1, "Relu", 1],
    );
    equal(
      graph.compile([
        ["y", x],
        ["12", x],
      ]).outputNames,
      ["y", "12"],
    );
    const { used } = node.memoryStatus();
    sequence.clearMemory();
    ok(node.memoryStatus().used < used);
  },

  async "a kernel is an operator whose sizes follow its inputs"(node) {
    const kernel = await Kernel.fromWgsl(`
      @group(0) @binding(0) var<storage> x: array<f32>;
      @group(0) @binding(1) var<storage, read_write> negated: array<f32>;
      @group(0) @binding(2) var<storage, read_write> last: array<u32>;
      @compute @workgroup_size(4) fn main(@builtin(global_invocation_id) id: vec3u) {
        if id.x < arrayLength(&x) { negated[id.x] = -x[id.x]; }
        if id.x == 0 { last[arrayLength(&last) - 1] = 1; }
      }`);
    const graph = new Graph(node);
    const [negated, last] = graph.kernel(kernel, [graph.input("x", "f32", ["n"])], {
      workgroups: ["div_ceil(elements(0), 4)"],
      outputs: [{ like: 0 }, { dtype: "u32", shape: [1, "dim(0, 0) - 3"] }],
    });
    const outputs = await graph.compile({ negated, last }).run({ x: f32([1, 2, 3, 4, 5]) });
    equal(
      [outputs.negated.data, outputs.last.shape, outputs.last.as("u32")],
      [
        [-1, -2, -3, -4, -5],
        [1, 2],
        [0, 1],
      ],
    );
  },

  async "overlapping runs each get their own result"(node) {
    const [sequence, x] = [doubler(node), new Float32Array(8)];
    const runs = range(50).map((i) => sequence.run({ x: f32(x.fill(i).subarray(0, 1 + (i % 7))) }));
    sequence.dispose();
    for (const [i, { y }] of (await Promise.all(runs)).entries())
      equal(y.data, Array(1 + (i % 7)).fill(2 * i));
  },

  async "outputs stay on the device and feed the next run"(node) {
    const sequence = doubler(node);
    let x = DeviceTensor.fromHost(node, f32([1, 3]));
    for (let i = 0; i < 10; i++) {
      const { y } = sequence.execute({ x });
      x.dispose();
      x = y;
    }
    await sequence.wait();
    equal(
      [x.buffer.node.locator, (await doubler(await CompNode.load("cpu")).run({ x })).y.data],
      [node.locator, [2048, 6144]],
    );

    const outputs = sequence.execute({ x });
    outputs[Symbol.dispose]();
    await fails(() => outputs.y.toHost(), "disposed");
  },

  async "outputs are written into the caller's tensors"(node) {
    const [sequence, x] = [doubler(node), DeviceTensor.fromHost(node, f32([1, 3]))];
    for (let i = 0; i < 3; i++) {
      const outputs = sequence.executeInto({ x }, { y: x });
      ok(outputs.y === x);
      outputs[Symbol.dispose]();
    }
    await fails(() => sequence.executeInto({ x: f32([1]) }, { y: x }), "invalid", /"y".*f32\[1\]/);
    await fails(() => sequence.executeInto({ x }, { z: x }), "invalid", /no output "z"/);
    await fails(() => sequence.executeInto({ x }, { y: f32([0, 0]) }), "invalid", /DeviceTensor/);
    equal((await x.toHost()).data, [8, 24]);
  },

  async "a failed run rejects alone"(node) {
    const sequence = compiled(node, "i64", [1], (x, graph) =>
      graph.constant(f32([5, 6])).gather(x),
    );
    const [bad, good] = [sequence.run({ x: i64([2]) }), sequence.run({ x: i64([1]) })];
    await fails(() => bad, "execution", /Gather/);
    equal((await good).y.data, [6]);
    sequence.execute({ x: i64([2]) });
    await fails(() => sequence.wait(), "execution");
  },

  async "results and uploads survive the growth of the module's memory"(node) {
    const [sequence, x, buffer] = [doubler(node), f32([1, 2]), node.alloc(8)];
    const [held, pending] = [await sequence.run({ x }), sequence.run({ x })];
    const uploaded = DeviceTensor.fromHost(node, x);
    buffer.write(0, x.data);
    const [bytes, reading] = [await buffer.read(), buffer.read()];
    x.data.fill(0);
    const before = globalThis.wasmMemory.buffer.byteLength;
    (await CompNode.load("cpu")).alloc(before).dispose();
    ok(globalThis.wasmMemory.buffer.byteLength > before);
    for (const { y } of [held, await pending, await sequence.run({ x: uploaded })])
      equal(y.data, [2, 4]);
    for (const read of [bytes, await reading]) equal(new Float32Array(read.buffer), [1, 2]);
  },

  async "a subarray is its own elements, wherever data is given"(node) {
    const middle = (...values) => Float32Array.of(9, ...values, 9).subarray(1, -1);
    const graph = new Graph(node);
    const y = graph
      .input("x", "f32", [2])
      .add(graph.constant(new Tensor(middle(10, 20))))
      .add(graph.state("s", new Tensor(middle(100, 200))));
    const [sequence, x] = [graph.compile({ y }), new Tensor(middle(1, 2))];
    equal((await sequence.run({ x })).y.data, [111, 222]);
    sequence.setState("s", new Tensor(middle(300, 400)));
    equal((await sequence.run({ x })).y.data, [311, 422]);

    const onDevice = DeviceTensor.fromHost(node, x);
    onDevice.buffer.write(4, middle(5));
    node.launch(await scaler(), [1], { factor: middle(3), x: onDevice });
    equal((await onDevice.toHost()).data, [3, 15]);
  },
};
