import { CompNode, Model, Tensor } from "compnode";
import { equal, fails, ok } from "../expect.js";
import { doubler } from "../tools.js";

export const once = {
  async "downloads are kept if that is asked for, and they are whole models"({ server }) {
    const [node, original, asked] = [await CompNode.load("cpu"), globalThis.fetch, []];
    const load = (path, cache = true) => Model.fromOnnx(node, server + path, { cache });
    await caches.delete("compnode");
    globalThis.fetch = (url, ...rest) => (asked.push(String(url)), original(url, ...rest));
    try {
      // It has a second file, of weights.
      const path = "tests/data/external/model.onnx";
      for (const [cache, downloads] of [
        [false, 2],
        [true, 2],
        [true, 0],
        [false, 2],
      ]) {
        equal((await load(path, cache)).outputNames, ["y"]);
        equal(asked.splice(0).length, downloads);
      }
    } finally {
      globalThis.fetch = original;
    }
    await fails(() => load("absent"), "io", /404/);
    await fails(() => load("cut-short"), "io");
    await fails(() => load("README.md"), "invalid");
    equal((await (await caches.open("compnode")).keys()).length, 2);
    await fails(() => load("README.md", "yes"), "invalid", /cache must be true or false/);
  },

  async "a loop of runs on the CPU lets the page's other tasks run"() {
    const [sequence, x] = [doubler(await CompNode.load("cpu")), Tensor.zeros("f32", [4])];
    const steps = [
      () => sequence.run({ x }),
      () => sequence.execute({ x }).y.toHost(),
      () => (sequence.execute({ x }), sequence.wait()),
    ];
    for (const step of steps) {
      let hasFired = false;
      setTimeout(() => (hasFired = true));
      const deadline = performance.now() + 10_000;
      while (!hasFired && performance.now() < deadline) await step();
      ok(hasFired, `${step} never yields`);
    }
  },
};
