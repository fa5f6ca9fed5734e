import { CompNode, Graph, Sequence } from "compnode";
import { equal, fails, ok } from "../expect.js";
import { doubler, f32 } from "../tools.js";

/** Destroys a node's device, as a reset of the GPU would, and waits until the browser says so. */
async function lose({ gpuDevice }) {
  gpuDevice.destroy();
  await gpuDevice.lost;
}

/** Gives the requests that `action` makes. */
async function requestsOf(action) {
  const [original, requests] = [globalThis.fetch, []];
  globalThis.fetch = (...args) => requests.push(args[0]) && original(...args);
  await action().finally(() => (globalThis.fetch = original));
  return requests;
}

const double = async (sequence, x) => (await sequence.run({ x: f32([x]) })).y.data;

export const once = {
  async "a model recovers from each loss, and downloads nothing"({ server }) {
    const url = `${server}tests/data/external/model.onnx`;
    const sequence = await Sequence.fromOnnx(await CompNode.load("wgpu0"), url);
    const x = f32([10, 20]);
    const requests = await requestsOf(async () => {
      for (let losses = 0; losses < 2; losses++) {
        const [lost, pending] = [sequence.node, sequence.run({ x })];
        sequence.execute({ x });
        lost.gpuDevice.destroy();
        await fails(() => pending, "device-lost", /wgpu0 was lost.*`recover`/);
        await sequence.recover();
        ok(sequence.node !== lost && sequence.node === (await CompNode.load("wgpu0")));
        await sequence.wait();
        for (const it of [sequence, sequence.instance()])
          equal((await it.run({ x })).y.data, [11, 22]);
      }
    });
    equal(requests, []);
  },

  async "callers that meet the same loss share one recovery"() {
    const sequence = doubler(await CompNode.load("wgpu0"));
    const patiently = (x) =>
      double(sequence, x).catch(async (error) => {
        if (error.code !== "device-lost") throw error;
        await sequence.recover();
        return double(sequence, x);
      });
    const early = [1, 2].map(patiently);
    await lose(sequence.node);
    const recovery = sequence.recover();
    await fails(() => sequence.runId(), "device-lost", /recovering/);
    equal(await Promise.all([...early, patiently(3)]), [[2], [4], [6]]);
    await recovery;

    await lose(sequence.node);
    const last = sequence.recover();
    sequence.dispose();
    await last;
    await fails(() => sequence.recover(), "disposed");
  },

  async "state that was lost must be set before the next run"() {
    const graph = new Graph(await CompNode.load("wgpu0"));
    const total = graph.state("total", f32([100]));
    const y = total.add(graph.input("x", "f32", [1]));
    total.assign(y);
    const sequence = graph.compile({ y });
    const add = async (x) => (await sequence.run({ x: f32([x]) })).y.data;
    equal(await add(1), [101]);
    const saved = await sequence.state("total").toHost();

    await lose(sequence.node);
    await sequence.recover();
    await fails(() => add(1), "invalid", /"total" must be set or reset.*loss of a device/);
    sequence.setState("total", saved);
    equal(await add(1), [102]);
  },

  async "a recovery that finds no adapter can be tried again"() {
    const sequence = doubler(await CompNode.load("wgpu0"));
    await lose(sequence.node);
    navigator.gpu.requestAdapter = async () => null;
    const refused = sequence.recover().finally(() => delete navigator.gpu.requestAdapter);
    await fails(() => refused, "device-not-found", /cannot recover/);
    await fails(() => double(sequence, 1), "device-lost");
    await sequence.recover();
    equal(await double(sequence, 4), [8]);
  },
};

export const perNode = {
  async "recovering with nothing lost changes nothing"(node) {
    const sequence = doubler(node);
    const pending = double(sequence, 1);
    await sequence.recover();
    ok(sequence.node === node);
    equal([await pending, await double(sequence, 2)], [[2], [4]]);
  },
};
