// Outputs that stay on their node: on the CPU in Node, and on WebGPU in Chromium.

import assert from "node:assert/strict";
import { after, before, describe, test } from "node:test";
import { InferenceSession, Tensor } from "compnode-onnxruntime";
import { launch, root, serve } from "../../../js/test/support/browser.js";
import { APPEND, WIDTH } from "./models.js";
import { cases } from "./residents.js";

describe("on the CPU", () => {
  for (const [name, { observe, expected }] of Object.entries(cases)) {
    test(name, async () => assert.deepEqual(await observe("cpu"), expected));
  }

  const x = new Tensor("float32", Float32Array.from(Array(WIDTH).keys()), [1, WIDTH]);
  const feeds = { x, past: new Tensor("float32", [], [0, WIDTH]) };

  test("a cache's data can be read without waiting, as in ONNX Runtime", async () => {
    const { present } = await (await InferenceSession.create(APPEND)).run(feeds);
    assert.ok(present instanceof Tensor);
    assert.throws(() => present.gpuBuffer, /has no GPUBuffer/);
    assert.deepEqual(present.data, x.data);
    assert.equal(present.location, "cpu");
    assert.deepEqual(present.reshape([WIDTH]).dims, [WIDTH]);
  });

  test("a cache is copied to the host if that is asked for", async () => {
    const session = await InferenceSession.create(APPEND, { preferredOutputLocation: "cpu" });
    assert.equal((await session.run(feeds)).present.location, "cpu");
  });
});

describe("on WebGPU", () => {
  const imports = {
    compnode: "/bindings/js/dist/index.js",
    "compnode-onnxruntime": "/bindings/onnxruntime/dist/index.js",
    "onnxruntime-common": "/node_modules/onnxruntime-common/dist/esm/index.js",
    pbf: "/node_modules/pbf/index.js",
    "tests/": "/bindings/onnxruntime/test/api/",
  };
  let server, browser, page;
  before(async () => {
    const index = `<script type="importmap">${JSON.stringify({ imports })}</script>`;
    [server, browser] = await Promise.all([serve(root, { "/": index }), launch()]);
    page = await browser.newPage();
    await page.goto(server.url);
  });
  after(() => Promise.all([browser?.close(), server?.close()]));

  for (const [name, { expected }] of Object.entries(cases)) {
    test(name, async () => {
      const observe = async (name) =>
        (await import("tests/residents.js")).cases[name].observe("webgpu");
      assert.deepEqual(await page.evaluate(observe, name), expected);
    });
  }

  test("only the outputs that are asked for stay, in a GPUBuffer of env.webgpu.device", async () => {
    const seen = await page.evaluate(async () => {
      const { env, InferenceSession, Tensor } = await import("compnode-onnxruntime");
      const session = await InferenceSession.create((await import("tests/models.js")).ARITHMETIC, {
        executionProviders: ["webgpu"],
        preferredOutputLocation: { sum: "gpu-buffer" },
      });
      const { sum, product } = await session.run({ x: new Tensor("float32", [1, 2], [1, 2]) });
      const device = await env.webgpu.device;
      const { COPY_DST, MAP_READ } = GPUBufferUsage;
      const staging = device.createBuffer({ size: 8, usage: COPY_DST | MAP_READ });
      const encoder = device.createCommandEncoder();
      encoder.copyBufferToBuffer(sum.gpuBuffer, 0, staging, 0, 8);
      device.queue.submit([encoder.finish()]);
      await staging.mapAsync(GPUMapMode.READ);
      return {
        sum: [sum.location, ...new Float32Array(staging.getMappedRange())],
        product: [product.location, ...product.data],
        error: await Promise.try(() => sum.data).catch((error) => error.message),
      };
    });
    assert.deepEqual(
      [seen.sum, seen.product],
      [
        ["gpu-buffer", 11, 22],
        ["cpu", 10, 40],
      ],
    );
    assert.match(seen.error, /use `await getData\(\)`/);
  });

  test("a GPUDevice of the caller's is refused", async () => {
    const create = page.evaluate(async () => {
      const { InferenceSession } = await import("compnode-onnxruntime");
      const device = await (await navigator.gpu.requestAdapter()).requestDevice();
      const { ARITHMETIC } = await import("tests/models.js");
      await InferenceSession.create(ARITHMETIC, {
        executionProviders: [{ name: "webgpu", device }],
      });
    });
    await assert.rejects(create, /cannot use your own GPUDevice/);
  });
});
