// Runs each JavaScript sample of the manual and of the doc comments, in a page of its own.

import assert from "node:assert/strict";
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { MODEL } from "../install/sample.js";
import { launch, root, serve } from "../support/browser.js";

// scripts/check-release points this at a former manual.
const manual = process.env.COMPNODE_TEST_MANUAL ?? root;

const within = (folder, extension) =>
  readdirSync(join(manual, folder), { recursive: true })
    .filter((name) => name.endsWith(extension))
    .map((name) => `${folder}/${name}`);

const samples = ["README.md", "bindings/js/README.md"]
  .concat(within("docs", ".md"), within("bindings/js/lib", ".ts"))
  .flatMap((file) => {
    const text = readFileSync(join(manual, file), "utf8").replace(/^ +\* ?/gm, "");
    return [...text.matchAll(/^```js\n([^]*?)^```/gm)].map(({ 1: code, index }) => ({
      place: `${file}:${text.slice(0, index).split("\n").length}`,
      code,
    }));
  });

/** Runs in the page. Makes a global of each name that a sample may take for granted. */
async function setTheScene() {
  const compnode = await import("compnode");
  const { CompNode, DeviceTensor, Graph, Tensor } = compnode;
  const node = await CompNode.load("webgpu");

  const filter = new Graph(node);
  const sequence = filter.compile({ y: filter.input("x", "f32", [1, 3, 224, 224]).sqrt() });
  const video = new OffscreenCanvas(32, 32);
  video.getContext("2d").fillRect(0, 0, 16, 16);

  const encoder = new Graph(node);
  const mask = encoder.input("attention_mask", "i64", ["batch", "tokens"]);
  const model = encoder.toOnnx({ last_hidden_state: mask.cast("f32").unsqueeze([-1]) });

  Object.assign(globalThis, compnode, {
    node,
    sequence,
    inputs: { x: Tensor.zeros("f32", [1, 3, 224, 224]) },
    video,
    canvas: document.createElement("canvas"),
    url: URL.createObjectURL(new Blob([model])),
    signal: new AbortController().signal,
    positions: DeviceTensor.fromHost(node, Tensor.zeros("f32", [3, 4])),
    pass: node.gpuDevice.createRenderBundleEncoder({ colorFormats: ["rgba8unorm"] }),
  });
}

test("the manual's samples", async (t) => {
  assert.ok(samples.length >= 15, `only ${samples.length} were found`);
  const { url, close } = await serve(root, {
    "/": `<script type="importmap">{ "imports": { "compnode": "/bindings/js/dist/index.js" } }</script>`,
    "/model.onnx": MODEL,
    ...Object.fromEntries(samples.map(({ code }, index) => [`/sample-${index}.js`, code])),
  });
  const browser = await launch();
  t.after(() => Promise.all([browser.close(), close()]));
  const page = await browser.newPage();

  for (const [index, { place, code }] of samples.entries()) {
    await t.test(place, { timeout: 120_000 }, async () => {
      await page.goto(url);
      // One that imports is a whole program.
      if (!code.startsWith("import ")) await page.evaluate(setTheScene);
      await page.evaluate(async (path) => {
        await import(path);
        await (await import("compnode")).syncAll();
      }, `/sample-${index}.js`);
    });
  }
});
