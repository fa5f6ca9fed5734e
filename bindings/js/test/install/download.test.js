// What a page fetches to run a model.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { basename } from "node:path";
import { test } from "node:test";
import { gzipSync } from "node:zlib";
import { ISOLATED } from "../support/browser.js";
import { cases } from "./onnx.js";
import { run, visit } from "./watched.js";

const MOST_GZIPPED_BYTES = 650_000;

for (const [place, locator, headers] of [
  ["the CPU", "cpu", {}],
  ["several threads", "multithread4", ISOLATED],
  ["WebGPU", "webgpu", {}],
]) {
  for (const name of ["minilm", "minilm-int8", "resnet18"]) {
    test(`${name} on ${place} stays within the download's limit`, async (t) => {
      const { page, fetched } = await visit(t, headers);
      // The autotuner starts with the second run.
      const blocked = await page.evaluate(run, { locator, ...cases(`${name}.tsv`)[0], runs: 3 });
      assert.deepEqual(blocked, []);
      const sizes = fetched().map((it) => gzipSync(readFileSync(it)).length);
      const total = sizes.reduce((sum, size) => sum + size);
      t.diagnostic(
        `${total} bytes gzipped: ${fetched()
          .map((it) => basename(it))
          .join(", ")}`,
      );
      assert.ok(total <= MOST_GZIPPED_BYTES, `a page downloads ${total} bytes gzipped`);
    });
  }
}

/** In the page. Building and saving cannot wait for their parts. */
async function buildAndSave(preloads) {
  const { CompNode, Graph, Tensor } = await import("/node_modules/compnode/dist/index.js");
  const node = await CompNode.load("cpu");
  if (preloads) await node.preload();
  const graph = new Graph(node);
  const filters = graph.constant(Tensor.from([[[1, 1]]]));
  const y = graph.input("x", "f32", [1, 1, 3]).conv(filters);
  const outputs = await graph.compile({ y }).run({ x: Tensor.from([[[1, 2, 3]]]) });
  return { y: [...outputs.y.data], isSaved: graph.toOnnx({ y }).length > 0 };
}

test("calls that cannot wait fetch their parts on the spot, unless they were preloaded", async (t) => {
  for (const headers of [{}, ISOLATED]) {
    for (const preloads of [false, true]) {
      const { page } = await visit(t, headers);
      assert.deepEqual(await page.evaluate(buildAndSave, preloads), { y: [3, 5], isSaved: true });
      const parts = preloads ? [] : ["graphs", "spatial", "spatial-cpu", "tools"];
      const blocked = await page.evaluate(() => globalThis.blocked);
      assert.deepEqual(
        blocked,
        parts.map((it) => `${it}.wasm`),
      );
    }
  }
});

test("where nothing can block, as in a service worker, loading a node preloads", async (t) => {
  const { page } = await visit(t);
  await page.evaluate(() => delete globalThis.XMLHttpRequest);
  assert.deepEqual(await page.evaluate(buildAndSave, false), { y: [3, 5], isSaved: true });
});
