import * as compnode from "compnode";
import { CompNode, DeviceTensor, Graph, Kernel, Model, Sequence, Tensor, Var } from "compnode";
import { equal, fails, ok } from "../expect.js";
import { doubler, f32, scaler } from "../tools.js";

const JUNK = [
  undefined,
  null,
  NaN,
  -1,
  1.5,
  2 ** 32,
  1n,
  "",
  "3",
  true,
  Symbol(),
  {},
  [],
  [[]],
  [-1],
  [null],
  new Map(),
  () => 0,
  new Float64Array(1),
  Object.create(null),
];

async function handles(node) {
  const graph = new Graph(node);
  const [x, event] = [graph.input("x", "f32", [1, 1, 2]), node.createEvent({ timing: true })];
  event.record();
  await event.hostWait();
  return {
    graph,
    x,
    event,
    buffer: node.alloc(8),
    tensor: DeviceTensor.fromHost(node, f32([1])),
    kernel: await scaler(),
    sequence: doubler(node),
  };
}

export const perNode = {
  async "any argument of a wrong type gives a typed error"(node) {
    const { graph, x, event, buffer, tensor, kernel, sequence } = await handles(node);
    const make =
      (type) =>
      (...args) =>
        new type(...args);
    const [factor, channel] = [Float32Array.of(1), graph.constant(f32([1]))];
    const calls = [
      [CompNode, "load", "cpu"],
      [await CompNode.load("cpu0"), "changeStream", 0],
      [node, "sharesMemoryWith", node],
      [node, "addCallback", () => 0],
      [node, "createEvent", { timing: true }],
      [node, "alloc", 4],
      [node, "launch", kernel, [1], { factor, x: buffer }],
      [node, "reserveMemory", 4],
      [buffer, "write", 0, factor],
      [buffer, "read", 0, 4],
      [buffer, "fill", 0, 0, 4],
      [buffer, "copyFrom", 0, buffer, 4, 8],
      [event, "deviceWaitBy", node],
      [event, "elapsedUntil", event],
      [{ make: make(Tensor) }, "make", factor, [1], "f32"],
      [Tensor, "zeros", "f32", [1]],
      [f32([1]), "reshape", [1, 1]],
      [f32([1]), "as", "f32"],
      [{ make: make(DeviceTensor) }, "make", buffer, "f32", [2]],
      [DeviceTensor, "fromHost", node, f32([1])],
      [Kernel, "fromWgsl", "@compute @workgroup_size(1) fn main() {}", { entry: "main" }],
      [{ make: make(Graph) }, "make", node],
      [graph, "input", "other", "f32", [1]],
      [graph, "constant", f32([1])],
      [graph, "kernel", kernel, [channel], { workgroups: [1], outputs: [{ like: 0 }] }],
      [graph, "compile", { x }],
      [Var, "concat", [x, x], 0],
      [graph, "scalar", "u8", 1],
      [x.cast("u8"), "add", 1],
      [channel, "matmul", channel],
      [x, "cast", "i32"],
      [x, "conv", x, { groups: 1 }],
      [x, "maxPool", [1], { strides: [1] }],
      [x, "batchNorm", channel, channel, channel, channel, 1],
      [x, "mean", [0], true],
      [x, "reshape", [2]],
      [x, "slice", 0, 0, 1, 1],
      [sequence, "run", { x: tensor }],
      [sequence, "execute", { x: f32([1]) }],
      [compnode, "resolve", "cpu"],
      [compnode, "deviceCount", "cpu"],
    ];
    let refused = 0;
    const attempt = async (target, name, args) => {
      try {
        await target[name](...args);
      } catch (error) {
        ok(
          error instanceof compnode.CompnodeError && error.code !== "internal",
          `${name}: ${error.stack}`,
        );
        refused++;
      }
    };
    for (const [target, name, ...args] of calls) {
      await target[name](...args);
      const before = refused;
      for (const [index, given] of args.entries()) {
        const keys = given?.constructor === Object ? Object.keys(given) : [];
        for (const junk of JUNK) {
          for (const arg of [junk, ...keys.map((key) => ({ ...given, [key]: junk }))])
            await attempt(target, name, args.with(index, arg));
        }
      }
      ok(refused - before >= 16 * args.length, `${name} refused only ${refused - before}`);
    }
    for (const junk of JUNK.filter((it) => typeof it !== "string" && !ArrayBuffer.isView(it))) {
      await fails(() => Sequence.fromOnnx(node, junk), "invalid");
      await fails(() => Model.fromOnnx(junk, new Uint8Array()), "invalid", /CompNode/);
    }
    equal((await sequence.run({ x: f32([4]) })).y.data, [8]);
  },

  async "a mistake says what was wanted"(node) {
    const { graph, x, sequence } = await handles(node);
    await fails(
      () => sequence.run({ x: new Float32Array(1) }),
      "invalid",
      /input "x" must be a Tensor.*Float32Array/,
    );
    await fails(
      () => sequence.run({ x: new Tensor(Int32Array.of(1)) }),
      "invalid",
      /must be f32\[n\], not i32\[1\]/,
    );
    await fails(() => sequence.run({}), "invalid", /missing input: x/);
    await fails(() => new Tensor(Uint16Array.of(1)), "invalid", /dtype of a Uint16Array.*"f16"/);
    await fails(() => f32([1, 2, 3], [2, 2]), "invalid", /takes 4 values, not 3/);
    await fails(() => Tensor.zeros("f32", [2 ** 31, 2 ** 31]), "invalid");
    await fails(() => x.maxPool([1], { stride: [2] }), "invalid", /"strides".*not "stride"/);
    await fails(() => new Graph(node).compile({ x }), "invalid", /another graph/);
    await fails(() => graph.input("x", "f32", []), "invalid", /already has/);

    for (const type of [CompNode, Kernel, Sequence, compnode.DeviceBuffer, compnode.DeviceEvent])
      await fails(() => new type("auto"), "invalid", /not made with/);
    const doomed = doubler(node);
    await fails(
      () =>
        doomed.run({
          get x() {
            doomed.dispose();
            return f32([1]);
          },
        }),
      "disposed",
    );

    const moved = f32([1]);
    structuredClone(moved.data, { transfer: [moved.data.buffer] });
    await fails(() => sequence.run({ x: moved }), "invalid", /takes 1 values, not 0/);
  },

  async "a disposed handle gives a typed error"(node) {
    const [dead, live] = [await handles(node), await handles(node)];
    const { graph, x, event, buffer, tensor, kernel, sequence } = dead;
    const reading = buffer.read();
    for (const handle of [graph, event, buffer, tensor, kernel, sequence]) {
      handle[Symbol.dispose]();
      handle.dispose();
    }
    const uses = [
      () => graph.constant(f32([1])),
      () => x.dtype,
      () => x.maxPool([1]),
      () => event.record(),
      () => live.event.elapsedUntil(event),
      () => buffer.read(),
      () => live.buffer.copyFrom(0, buffer),
      () => tensor.toHost(),
      () => live.sequence.run({ x: tensor }),
      () => node.launch(kernel, [1], {}),
      () => node.launch(live.kernel, [1], { factor: Float32Array.of(1), x: buffer }),
      () => sequence.run({ x: f32([1]) }),
      () => sequence.wait(),
    ];
    for (const use of uses) await fails(use, "disposed");
    equal([(await reading).length, (await live.sequence.run({ x: live.tensor })).y.data], [8, [2]]);
  },
};
