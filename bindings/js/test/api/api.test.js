// Runs the cases in Node, and in Chromium with and without WebGPU.

import assert from "node:assert/strict";
import { mkdtempSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { test } from "node:test";
import { pathToFileURL } from "node:url";
import { gzipSync } from "node:zlib";
import { CompNode, imageToTensor, Model, Sequence } from "compnode";
import { ISOLATED, launch, root, serve } from "../support/browser.js";
import { cases } from "./cases.js";

const modelPath = join(root, "assets/digits.onnx");
const model = readFileSync(modelPath);
const start = (response, then) =>
  response.writeHead(200, { "content-length": model.length }).write(model.subarray(0, 2000), then);

const redirect = (location) => (_, response) => response.writeHead(302, { location }).end();

/** As a hub does, this wants a query and redirects each file to a place of its own. */
const hub = (location) => (request, response) =>
  request.url.endsWith("?revision=a%2Fb")
    ? redirect(location)(request, response)
    : response.writeHead(403).end();

const external = (name) => readFileSync(join(root, "tests/data/external", name));

async function server(t, headers) {
  const { url, close } = await serve(
    root,
    {
      "/": `<script type="importmap">{ "imports": { "compnode": "/bindings/js/dist/index.js" } }</script>`,
      "/gzipped": (_, response) =>
        response.setHeader("content-encoding", "gzip").end(gzipSync(model)),
      "/stalled": (_, response) => start(response.setHeader("cache-control", "no-store")),
      "/cut-short": (_, response) => start(response, () => response.destroy()),
      "/hub/model.onnx": hub("/blobs/1"),
      "/hub/data/w.bin": hub("/blobs/2"),
      "/blobs/1": external("model.onnx"),
      "/blobs/2": external("data/w.bin"),
      // These are some other model's weights.
      "/blobs/data/w.bin": Buffer.alloc(12),
      "/private/model.onnx": external("model.onnx"),
      "/private/data/w.bin": hub("/blobs/2"),
    },
    headers,
  );
  t.after(close);
  return url;
}

test("in Node", async (t) => {
  for (const [name, run] of Object.entries(
    await cases({ server: await server(t), page: false, webgpu: false, threads: true }),
  ))
    await t.test(name, run);

  const node = await CompNode.load("auto");
  await t.test("a model loads from a path", async () => {
    for (const source of [
      modelPath,
      pathToFileURL(modelPath),
      pathToFileURL(modelPath).href,
      model,
    ]) {
      assert.deepEqual((await Sequence.fromOnnx(node, source)).outputNames, ["probabilities"]);
    }
    await assert.rejects(Sequence.fromOnnx(node, "absent.onnx"), {
      code: "io",
      message: /absent.onnx/,
    });
  });
  await t.test("separate weights are found beside a path", async () => {
    const path = join(root, "tests/data/external/model.onnx");
    for (const source of [path, pathToFileURL(path), pathToFileURL(path).href])
      assert.deepEqual((await Sequence.fromOnnx(node, source)).outputNames, ["y"]);
  });
  await t.test("a model is saved to a path", async (t) => {
    const folder = mkdtempSync(join(tmpdir(), "compnode-"));
    t.after(() => rmSync(folder, { recursive: true }));
    const [loaded, path] = [await Model.fromOnnx(node, model), join(folder, "saved.onnx")];
    writeFileSync(path, "former");
    await loaded.saveOnnx(path);
    assert.deepEqual(new Uint8Array(readFileSync(path)), loaded.toOnnx());
    await loaded.graph.saveOnnx(path, { mean: loaded.value("probabilities").mean([0]) });
    assert.deepEqual((await Sequence.fromOnnx(node, path)).outputNames, ["mean"]);
    for (const bad of [folder, join(folder, "absent/saved.onnx")])
      await assert.rejects(loaded.saveOnnx(bad), { code: "io" });
    assert.deepEqual(readdirSync(folder), ["saved.onnx"]);
  });
  await t.test("images are refused", () =>
    assert.rejects(imageToTensor(node, new Blob()), { code: "unsupported" }),
  );
});

for (const [title, webgpu, threads] of [
  ["WebGPU", true, false],
  ["WebGPU and threads", true, true],
  ["neither", false, false],
]) {
  test(`in Chromium with ${title}`, async (t) => {
    const [url, browser] = [
      await server(t, threads ? ISOLATED : {}),
      await launch({ webgpu, args: ["--js-flags=--expose-gc"] }),
    ];
    t.after(() => browser.close());
    const [page, complaints] = [await browser.newPage(), []];
    page.on("pageerror", (error) => complaints.push(error.stack));
    page.on(
      "console",
      (message) =>
        /Invalid|validation|compnode: wgpu/.test(message.text()) && complaints.push(message.text()),
    );
    await page.goto(url);
    const names = await page.evaluate(
      async (environment) => {
        const { cases } = await import("/bindings/js/test/api/cases.js");
        return Object.keys((globalThis.cases = await cases(environment)));
      },
      { server: url, page: true, webgpu, threads },
    );
    for (const name of names)
      await t.test(name, { timeout: 300_000 }, () =>
        page.evaluate((name) => globalThis.cases[name](), name),
      );
    assert.deepEqual(complaints, []);
  });
}
