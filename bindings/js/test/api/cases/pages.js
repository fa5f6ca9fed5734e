import { CompNode, Model, Sequence, Tensor } from "compnode";
import { equal, fails, ok } from "../expect.js";
import { input, model, operator, output } from "../../support/onnx.js";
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

  async "a download that does not load is fetched again"({ server }) {
    const [node, original] = [await CompNode.load("cpu"), globalThis.fetch];
    const load = (more) => Sequence.fromOnnx(node, `${server}m.onnx`, { cache: true, ...more });
    const kept = async () => (await (await caches.open("compnode")).keys()).length;
    const unary = (type, from) =>
      model(operator(type, [from], "y"), input("x", [2]), output("y", [2]));
    const [external, weights] = await Promise.all(
      ["model.onnx", "data/w.bin"].map(async (name) => {
        const response = await fetch(`${server}tests/data/external/${name}`);
        return new Uint8Array(await response.arrayBuffer());
      }),
    );
    const escaping = external.slice();
    escaping[String.fromCharCode(...external).indexOf("data/w.bin")] = "/".charCodeAt(0);

    let files;
    globalThis.fetch = async (url, ...rest) => {
      const name = /(m\.onnx|w\.bin)$/.exec(url)?.[0];
      if (!name) return original(url, ...rest);
      return new Response(files[name], { status: files[name] ? 200 : 503 });
    };
    try {
      for (const [code, damaged] of [
        ["invalid", { "m.onnx": unary("Relu", "absent") }],
        ["unsupported", { "m.onnx": unary("Rulu", "x") }],
        ["invalid", { "m.onnx": escaping }],
        ["invalid", { "m.onnx": external, "w.bin": weights.subarray(0, 1) }],
      ]) {
        await caches.delete("compnode");
        files = damaged;
        await fails(load, code);
        equal(await kept(), 0);
        files = { "m.onnx": external, "w.bin": weights };
        equal((await load()).outputNames, ["y"]);
      }

      // Neither a caller's mistake nor a server's failure is the files' fault.
      await fails(() => load({ options: { absent: 1 } }), "invalid");
      equal(await kept(), 2);
      await caches.delete("compnode");
      files = { "m.onnx": external };
      await fails(load, "io", /503/);
      equal(await kept(), 1);
    } finally {
      globalThis.fetch = original;
      await caches.delete("compnode");
    }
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
