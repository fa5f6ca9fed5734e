// The models of `scripts/python/random_models`, against ONNX Runtime, as in
// `tests/suite/random_models.rs`. Here they stress the threads in WebAssembly.
//
// `COMPNODE_TEST_MODELS` is the absolute path of another folder of them.

import assert from "node:assert/strict";
import { existsSync, readFileSync } from "node:fs";
import { join, resolve } from "node:path";
import { test } from "node:test";
import * as compnode from "compnode";
import { launch, root, serve } from "../support/browser.js";

const folder = resolve(root, "target/fixtures", process.env.COMPNODE_TEST_MODELS || "random");

/**
 * One sequence makes all of a model's runs, and its caches are fed back on the device. This also
 * runs in a page, so it uses only its arguments. Gives the faults, and how many outputs it compared.
 */
async function check({ DeviceTensor, Sequence, Tensor }, node, read, stride) {
  const ARRAYS = { f32: Float32Array, i64: BigInt64Array, bool: Uint8Array };
  const stored = (data, { dtype, shape, start, end }) =>
    new Tensor(new ARRAYS[dtype](data.slice(start, end)), shape, dtype);

  function difference(actual, expected, tolerance) {
    const [is, wanted] = [actual, expected].map((it) => `${it.dtype}[${it.shape.join(", ")}]`);
    if (is !== wanted) return `is ${is}, not ${wanted}`;
    const isNear = (a, e) => a === e || Math.abs(Number(a) - Number(e)) <= tolerance;
    const at = actual.data.findIndex((it, index) => !isNear(it, expected.data[index]));
    if (at < 0) return undefined;
    return `has ${actual.data[at]} at ${at} of ${is}, not ${expected.data[at]} ± ${tolerance.toExponential(1)}`;
  }

  async function execute(sequence, inputs) {
    try {
      return sequence.execute(inputs);
    } catch (error) {
      // On WebGPU, only `run` can wait between the stages of a graph.
      if (!node.gpuDevice || !/use `run`/.test(error.message)) throw error;
      const outputs = Object.entries(await sequence.run(inputs));
      return Object.fromEntries(
        outputs.map(([name, it]) => [name, DeviceTensor.fromHost(node, it)]),
      );
    }
  }

  const models = JSON.parse(new TextDecoder().decode(await read("index.json")));
  const chosen = models.filter((_, index) => index % stride === 0);
  const faults = [];
  let compared = 0;
  for (const { seed, runs } of chosen) {
    const results = [];
    let sequence;
    try {
      sequence = await Sequence.fromOnnx(node, await read(`${seed}.onnx`));
      const data = await read(`${seed}.bin`);
      for (const run of runs) {
        const inputs = Object.entries(run.inputs).map(([name, it]) => [
          name,
          "output" in it ? results[it.run][it.output] : stored(data, it),
        ]);
        results.push(await execute(sequence, Object.fromEntries(inputs)));
      }
      // Nothing is read until the end, so a run that changes an earlier one's result is seen too.
      for (const [index, run] of runs.entries()) {
        for (const [name, it] of Object.entries(run.outputs)) {
          const actual = await results[index][name].toHost();
          const fault = difference(actual, stored(data, it), it.tolerance);
          if (fault) throw new Error(`in run ${index}, ${name} ${fault}`);
          compared++;
        }
      }
    } catch (error) {
      faults.push(`${seed}.onnx: ${error.message}`);
    } finally {
      for (const held of [sequence, ...results.flatMap(Object.values)]) held?.dispose();
    }
  }
  return { faults, compared, models: chosen.length };
}

function report({ faults, compared, models }) {
  assert.ok(faults.length === 0, `in ${folder}:\n${faults.join("\n")}`);
  assert.ok(compared > models, `only ${compared} outputs were compared`);
}

const index = join(folder, "index.json");
// Only the default folder may be missing: `scripts/test` generates it.
const skip = !process.env.COMPNODE_TEST_MODELS && !existsSync(index) && `LEFT OUT: no ${index}`;
const options = { skip, timeout: 1_800_000 };

test("random models agree with ONNX Runtime on two threads, in Node", options, async () => {
  const node = await compnode.CompNode.load("multithread2");
  assert.equal(node.threads.count, 2, node.threads.reason);
  const read = (name) => new Uint8Array(readFileSync(join(folder, name))).buffer;
  report(await check(compnode, node, read, 1));
});

// A GPU compiles a kernel for each new fusion, which takes far longer than all else.
test("every 50th random model agrees on WebGPU, in Chromium", options, async (t) => {
  const [site, files] = [
    await serve(root, { "/": "<title>Random models</title>" }),
    await serve(folder, {}, { "access-control-allow-origin": "*" }),
  ];
  t.after(() => Promise.all([site.close(), files.close()]));
  const browser = await launch();
  t.after(() => browser.close());
  const page = await browser.newPage();
  await page.goto(site.url);
  report(
    await page.evaluate(`import("/bindings/js/dist/index.js").then(async (compnode) => {
      const read = async (name) => (await fetch("${files.url}" + name)).arrayBuffer();
      return (${check})(compnode, await compnode.CompNode.load("wgpu0"), read, 50);
    })`),
  );
});
