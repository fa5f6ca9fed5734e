import { AbortedError, CompNode, DeviceTensor, Graph, Kernel, Tensor } from "compnode";
import { equal, fails, ok } from "../expect.js";

/** Counts each element down to zero in twos, which an odd one never reaches. */
const COUNTDOWN = `
  @group(0) @binding(0) var<storage, read> x: array<u32>;
  @group(0) @binding(1) var<storage, read_write> out: array<f32>;
  @compute @workgroup_size(32) fn main(@builtin(global_invocation_id) id: vec3u) {
    for (var left = x[id.x]; left != 0; left -= 2) { out[id.x] += exp(f32(left) * 0); }
  }`;

async function count(node, start, options) {
  const kernel = await Kernel.fromWgsl(COUNTDOWN);
  const out = DeviceTensor.fromHost(node, new Tensor(new Float32Array(256)));
  try {
    node.launch(kernel, [8], { x: new Uint32Array(256).fill(start), out }, options);
    await node.sync();
    return (await out.toHost()).data[255];
  } finally {
    for (const handle of [kernel, out]) handle.dispose();
  }
}

export const once = {
  async "a timeout stops an endless kernel, and leaves the node usable"() {
    for (const locator of ["cpu:default", "cpu", "multithread2"]) {
      const node = await CompNode.load(locator);
      await fails(() => count(node, 7, { timeout: 200 }), "aborted", /timeout of 200 ms/);
      equal(await count(node, 8, { timeout: Infinity, signal: new AbortController().signal }), 4);
    }
    ok(new AbortedError("").code === "aborted");
  },

  async "a timeout and a signal are checked"() {
    const node = await CompNode.load("cpu");
    for (const options of [{ timeout: -1 }, { timeout: NaN }, { signal: {} }, { deadline: 1 }])
      await fails(() => count(node, 8, options), "invalid");
  },
};

export const perNode = {
  async "a signal that has aborted lets nothing be queued"(node) {
    await fails(() => count(node, 8, { signal: AbortSignal.abort() }), "aborted", /by its signal/);
    equal(await count(node, 8), 4);
  },

  async "a timeout stops a loop that never ends, and only that run"(node) {
    const graph = new Graph(node);
    const x = graph.input("x", "f32", []);
    const [y] = graph.repeat({ condition: x.greater(0), initial: [x] }, (_, [it]) => {
      const next = it.mul(3).minimum(100);
      return { carried: [next], condition: next.greater(0) };
    });
    const sequence = graph.compile({ y });
    const run = (x, options) => sequence.run({ x: Tensor.from(x, "f32") }, options);
    await fails(() => run(9, { timeout: 200 }), "aborted", /timeout/);
    equal((await run(-3)).y.data, [-3]);
    for (const handle of [sequence, graph]) handle.dispose();
  },
};
