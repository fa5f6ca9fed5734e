// Which local files a model may read as its weights, in Node.

import assert from "node:assert/strict";
import { mkdirSync, mkdtempSync, readFileSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { test } from "node:test";
import { pathToFileURL } from "node:url";
import { CompNode, Sequence } from "compnode";
import { root } from "../support/browser.js";
import { f32 } from "./tools.js";

const [model, weights] = ["model.onnx", "data/w.bin"].map((name) =>
  readFileSync(join(root, "tests/data/external", name)),
);

/** The model, with another location of the same length for its weights. */
const modelReading = (location) =>
  Buffer.from(model.toString("latin1").replace("data/w.bin", location), "latin1");

/** Makes a folder of files, and of links where the content is a string. Loads `m/model.onnx`. */
async function outcomes(t, tree) {
  // A hidden folder above the model's is no reason to refuse it: a hub's cache is in one.
  const folder = mkdtempSync(join(tmpdir(), ".compnode-"));
  t.after(() => rmSync(folder, { recursive: true }));
  for (const [name, content] of Object.entries(tree)) {
    const path = join(folder, name);
    mkdirSync(dirname(path), { recursive: true });
    if (typeof content === "string") symlinkSync(content, path);
    else writeFileSync(path, content);
  }
  const [node, path] = [await CompNode.load("cpu"), join(folder, "m/model.onnx")];
  const url = pathToFileURL(path);
  return [path, url, url.href, new Request(url)].map((source) => async () => {
    const sequence = await Sequence.fromOnnx(node, source);
    return [...(await sequence.run({ x: f32([10, 20]) })).y.data];
  });
}

for (const [name, tree] of Object.entries({
  "a link within the folder": { "m/model.onnx": model, "m/data/w.bin": "../w", "m/w": weights },
  "a folder that is itself a link": {
    m: "real",
    "real/model.onnx": model,
    "real/data/w.bin": weights,
  },
  "a hub's cache of links": {
    "m/model.onnx": "../blobs/1",
    "m/data/w.bin": "../../blobs/2",
    "blobs/1": model,
    "blobs/2": weights,
  },
  "a location that begins with ./": {
    "m/model.onnx": modelReading("./ab/w.bin"),
    "m/ab/w.bin": weights,
  },
})) {
  test(`weights are read through ${name}`, async (t) => {
    for (const run of await outcomes(t, tree)) assert.deepEqual(await run(), [11, 22]);
  });
}

for (const [name, message, tree] of [
  ["a link out of the folder", /leads out/, { "m/data/w.bin": "../../w", w: weights }],
  ["a linked folder outside", /leads out/, { "m/data": "../m2", "m2/w.bin": weights }],
  ["a link to a hidden file", /hidden/, { "m/data/w.bin": "../.keys/w", "m/.keys/w": weights }],
  [
    "a hidden location",
    /hidden/,
    { "m/model.onnx": modelReading(".key/w.bin"), "m/.key/w.bin": weights },
  ],
  ["a folder", /not a file/, { "m/data/w.bin/w": weights }],
]) {
  test(`${name} is refused as weights`, async (t) => {
    for (const run of await outcomes(t, { "m/model.onnx": model, ...tree }))
      await assert.rejects(run, { code: "invalid", message });
  });
}

test("missing weights are named, with their tensor", async (t) => {
  for (const run of await outcomes(t, { "m/model.onnx": model }))
    await assert.rejects(run, { code: "io", message: /"w".*data\/w.bin/ });
});
