// Unchanged transformers.js on the packed tarballs, beside itself on the real ONNX Runtime in Node.
// `scripts/test transformers` makes the models and the tarballs first.

import assert from "node:assert/strict";
import { readdirSync, readFileSync } from "node:fs";
import { symlink } from "node:fs/promises";
import { join } from "node:path";
import { after, before, describe, test } from "node:test";
import { createProject, script } from "../../../js/test/install/project.js";
import { launch, root, serve } from "../../../js/test/support/browser.js";

const TRANSFORMERS = "@huggingface/transformers@4.3.2";
const MODELS = join(root, "target/transformers-models");

const generation = (model) =>
  ["q8", "q4", "q4f16"].map((dtype) => ({ task: "text-generation", model, dtype }));
const recognition = (model) => ({ task: "automatic-speech-recognition", model, dtype: "fp32" });

const EMBEDDING = { task: "feature-extraction", model: "minilm", dtype: "fp32" };
const SMALL = [
  EMBEDDING,
  { task: "text-classification", model: "classifier", dtype: "fp32" },
  { task: "image-classification", model: "resnet", dtype: "fp32" },
  ...generation("tiny-llama"),
  recognition("tiny-whisper"),
];
/** These would take a software adapter too long. */
const LARGE = [...generation("smollm2"), recognition("whisper")];

const read = (...path) => readFileSync(join(...path));
const app = join(import.meta.dirname, "app");
const { version } = JSON.parse(read(root, "bindings/onnxruntime/package.json"));
const tarballs = ["compnode", "compnode-onnxruntime"].map((name) => `${name}-${version}.tgz`);
const FILES = Object.fromEntries([
  ["index.html", script("/page.js")],
  ...readdirSync(app).map((name) => [name, read(app, name)]),
  ...tarballs.map((name) => [name, read(root, "target/npm", name)]),
]);

/** The manual's sample in a language. The projects are set up as it says. */
const sample = (language) =>
  String(read(root, "docs/transformers-js.md")).split(`\`\`\`${language}\n`)[1].split("```")[0];

let real, ours, browser;
before(async () => {
  // ONNX Runtime's install script only downloads its CUDA provider.
  const packages = ["--ignore-scripts", TRANSFORMERS, "vite@8"];
  real = await createProject([...packages, `./${tarballs[1]}`], FILES);
  const manifest = JSON.stringify({ ...JSON.parse(sample("json")), type: "module" });
  ours = await createProject(packages, { ...FILES, "package.json": manifest });
  browser = await launch();
});
after(() => Promise.all([real?.remove(), ours?.remove(), browser?.close()]));

async function inNode(project, job, main = "node.js") {
  const { stdout } = await project.run("node", main, JSON.stringify(job), MODELS);
  return JSON.parse(stdout);
}

async function build(project) {
  await project.run(project.bin("vite"), "build");
  await symlink(MODELS, join(project.folder, "dist/models"));
  return serve(join(project.folder, "dist"));
}

async function inPage(server, job) {
  const page = await browser.newPage();
  try {
    const strays = [];
    await page.route(
      (url) => !url.href.startsWith(server.url),
      (route) => strays.push(route.request().url()) && route.abort(),
    );
    await page.goto(server.url);
    const result = await page.evaluate((job) => globalThis.perform(job), job);
    assert.deepEqual(strays, []);
    return result;
  } finally {
    await page.close();
  }
}

const references = new Map();

async function assertAgrees(job, { exact, close = [], versions }) {
  assert.equal(versions.compnode, version);
  if (job.dtype === "q8") {
    // Rounding activations to 8 bits turns a difference in the last bit into one of 0.06 in the
    // logits, so ONNX Runtime's own builds and optimisation levels disagree on the text. It judges
    // ours instead, token by token.
    const ranks = await inNode(real, { ...job, call: "rank", answers: Object.values(exact) });
    assert.equal(ranks.length, 24);
    assert.ok(Math.max(...ranks) < 10, `ONNX Runtime ranks the tokens ${ranks}`);
    return;
  }

  if (!references.has(job)) references.set(job, await inNode(real, job));
  const expected = references.get(job);
  assert.ok(expected.versions.node && !expected.versions.compnode);
  assert.deepEqual(exact, expected.exact);
  assert.equal(close.length, expected.close?.length ?? 0);
  const error = Math.max(0, ...close.map((it, at) => Math.abs(it - expected.close[at])));
  assert.ok(error < 1e-4, `the numbers differ by ${error}`);
}

function testJobs(jobs, perform) {
  for (const job of jobs) {
    test(`${job.task} with ${job.model} in ${job.dtype}`, async () => {
      await assertAgrees(job, await perform(job));
    });
  }

  test("generating copies no cache, and leaves nothing on the node", async () => {
    const { measures } = await perform({ ...generation("tiny-llama")[1], repeats: 3 });
    assert.deepEqual(measures[2], { bytes: measures[1].bytes, copies: 0 });
  });
}

describe("in Node", () => {
  testJobs([...SMALL, ...LARGE], (job) => inNode(ours, job));

  test("its functions on tensors", async () => assertAgrees({}, await inNode(ours, {})));

  test("a padded batch, and a cache that is kept, read and cloned", async () => {
    const job = { ...generation("tiny-llama")[1], call: "converse" };
    await assertAgrees(job, await inNode(ours, job));
  });

  test("as CommonJS", async () => {
    const tasks = String(FILES["tasks.js"]).replace(
      /^import \* as (.*) from (.*);$/m,
      `const $1 = (await import("node:module")).createRequire(import.meta.url)($2);`,
    );
    const main = String(FILES["node.js"]).replace("./tasks.js", "./required.js");
    await ours.write({ "required.js": tasks, "requiring.js": main });
    const job = SMALL.find((it) => it.dtype === "q4");
    await assertAgrees(job, await inNode(ours, job, "requiring.js"));
  });

  test("the types hold for import and for require", async () => {
    const code = `import { InferenceSession, listSupportedBackends, Tensor } from "onnxruntime-node";
      export const run = async (): Promise<Tensor | undefined> => {
        const executionProviders = listSupportedBackends().map((it) => it.name);
        const session = await InferenceSession.create("model.onnx", { executionProviders });
        return (await session.run({ x: new Tensor("float32", [1]) })).y;
      };`;
    await ours.write({ "typed.mts": code, "typed.cts": code });
    const options = ["--strict", "--noEmit", "--skipLibCheck", "--module", "nodenext"];
    await ours.run(join(root, "node_modules/.bin/tsc"), ...options, "typed.mts", "typed.cts");
  });
});

describe("in Chromium", () => {
  let server;
  before(async () => (server = await build(ours)));
  after(() => server?.close());

  test("its functions on tensors", async () => assertAgrees({}, await inPage(server, {})));

  describe("on the CPU", () => {
    testJobs([...SMALL, ...LARGE], (job) => inPage(server, { ...job, device: "wasm" }));
  });

  describe("on WebGPU", () => {
    testJobs(SMALL, (job) => inPage(server, { ...job, device: "webgpu" }));
  });

  test("by Vite's alias, with ONNX Runtime still installed", async (t) => {
    await real.write({ "vite.config.js": sample("mjs") });
    const aliased = await build(real);
    t.after(aliased.close);
    await assertAgrees(EMBEDDING, await inPage(aliased, EMBEDDING));
  });
});
