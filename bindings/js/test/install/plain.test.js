// The tarball, with no bundler.

import assert from "node:assert/strict";
import { readFile, readdir } from "node:fs/promises";
import { homedir } from "node:os";
import { join } from "node:path";
import { after, before, test } from "node:test";
import { launch, root, serve } from "../support/browser.js";
import { createProject, html, script, startWorker } from "./project.js";
import { MODEL, assertPrintedByNode, assertPrintedByPage, sample } from "./sample.js";

// The one that docs/browser.md gives.
const POLICY = "default-src 'self'; script-src 'self' 'wasm-unsafe-eval'";

const DIST = "/node_modules/compnode/dist";
const mapped = (program) =>
  html(`<script type="importmap">{ "imports": { "compnode": "${DIST}/index.js" } }</script>
    <script type="module">${program}</script>`);
const onWebGpu = sample().replace(`"auto"`, `"wgpu0"`);
// An import map does not reach into a worker.
const unmapped = (program) => program.replace(`"compnode"`, `"${DIST}/index.js"`);

let project, server, browser;

before(async () => {
  project = await createProject([], {
    "model.onnx": MODEL,
    "index.html": mapped(sample()),
    "webgpu.html": mapped(onWebGpu),
    "worker.html": script("start.js"),
    "start.js": startWorker("./worker.js"),
    "worker.js": unmapped(onWebGpu),
    "strict.html": html(`<meta http-equiv="Content-Security-Policy" content="${POLICY}">
      <script type="module" src="strict.js"></script>`),
    "strict.js": unmapped(onWebGpu),
    "blank.html": mapped(""),
  });
  server = await serve(project.folder);
  browser = await launch();
});

after(() => Promise.all([browser?.close(), server?.close(), project?.remove()]));

async function runInNode(program, ...options) {
  await project.write({ "main.js": program });
  const { stdout, stderr } = await project.run("node", ...options, "main.js");
  assert.equal(stderr, "");
  return stdout;
}

test("the sample runs in Node, from bytes and from a URL", async () => {
  for (const source of [`Uint8Array.of(${MODEL})`, `new URL("model.onnx", import.meta.url)`]) {
    assertPrintedByNode(await runInNode(sample(source)));
  }
});

test("importing on a server loads nothing and defines no global", async () => {
  const program = `
    const touched = [];
    for (const name of ["WebAssembly", "fetch", "window", "self", "document", "navigator"]) {
      Object.defineProperty(globalThis, name, { get: () => void touched.push(name) });
    }
    const before = Reflect.ownKeys(globalThis);
    const { CompNode } = await import("compnode");
    console.log(typeof CompNode, touched, Reflect.ownKeys(globalThis).filter((it) => !before.includes(it)));`;
  assert.equal(await runInNode(program), "function [] []\n");
});

test("an engine without WebAssembly gives a typed error", async () => {
  const program = `
    import { CompNode, UnsupportedError } from "compnode";
    delete globalThis.WebAssembly;
    console.log(await CompNode.load("cpu").catch((error) => error instanceof UnsupportedError));`;
  assert.equal(await runInNode(program), "true\n");
});

test("the sample runs in a module script", async () => {
  const urls = await assertPrintedByPage(browser, server.url);
  assert.ok(urls.some((url) => url.endsWith("/relaxed/compnode_bg.wasm")));
});

test("the sample runs on WebGPU, in a page and in a module worker", async () => {
  await assertPrintedByPage(browser, `${server.url}webgpu.html`, /^wgpu0/);
  await assertPrintedByPage(browser, `${server.url}worker.html`, /^wgpu0/);
});

test("the sample runs under a content security policy", async () => {
  await assertPrintedByPage(browser, `${server.url}strict.html`, /^wgpu0/);
});

/** Runs in a page or in Node. `Kernel.build` is what a call that had not awaited the compiler does. */
async function firstKernel(isAwaited) {
  const { CompNode, DeviceTensor, Kernel, Tensor } = await import("compnode");
  const node = await CompNode.load("cpu");
  const source = `@group(0) @binding(0) var<storage, read_write> x: f32;
    @compute @workgroup_size(1) fn main() { x *= 3; }`;
  const kernel = isAwaited ? await Kernel.fromWgsl(source) : Kernel.build(source);
  const x = DeviceTensor.fromHost(node, Tensor.from(2));
  node.launch(kernel, [1], { x });
  return (await x.toHost()).data[0];
}

test("the first kernel fetches the compiler, and tries again after a failure", async (t) => {
  const path = `${DIST}/wasm/relaxed/compiler.wasm`;
  const module = await readFile(join(project.folder, path));
  const renamed = module.toString("latin1").replaceAll(/build[0-9a-f]{8}_/g, "build00000000_");
  const ofAnotherBuild = Buffer.from(renamed, "latin1");
  for (const isAwaited of [true, false]) {
    const answers = [(response) => response.end(module)];
    if (isAwaited) answers.unshift((response) => response.end(ofAnotherBuild));
    const flaky = await serve(project.folder, { [path]: (_, it) => answers.shift()(it) });
    t.after(flaky.close);
    const page = await browser.newPage();
    await page.goto(`${flaky.url}blank.html`);
    if (isAwaited)
      await assert.rejects(page.evaluate(firstKernel, true), /IoError.*compiler\.wasm/);
    assert.equal(await page.evaluate(firstKernel, isAwaited), 6);
    assert.equal(await page.evaluate(firstKernel, true), 6);
    assert.equal(answers.length, 0);
    assert.equal(await runInNode(`console.log(await (${firstKernel})(${isAwaited}))`), "6\n");
  }
});

test("messages name the classes after an application has been minified", async () => {
  await project.write({
    "mistake.js": `import { Graph, Tensor } from "compnode";
      try { new Graph(Tensor.from(1)); } catch (error) { console.log(error.message); }`,
  });
  const rolldown = join(root, "node_modules/.bin/rolldown");
  await project.run(rolldown, "mistake.js", "--minify", "--file", "minified.js");
  const { stdout } = await project.run("node", "minified.js");
  assert.match(stdout, /must be a CompNode, not an instance of Tensor\n/);
});

test("a module that does not arrive gives a typed error, and is fetched again", async (t) => {
  const path = `${DIST}/wasm/relaxed/compnode_bg.wasm`;
  const module = await readFile(join(project.folder, path));
  const answers = [
    (response) => response.writeHead(503).end(),
    (response) => response.writeHead(200, { "content-type": "text/html" }).end(html("")),
    // Not every server knows the type.
    (response) => response.writeHead(200, { "content-type": "text/plain" }).end(module),
  ];
  const flaky = await serve(project.folder, { [path]: (_, response) => answers.shift()(response) });
  t.after(flaky.close);
  const page = await browser.newPage();
  await page.goto(`${flaky.url}blank.html`);
  const attempt = () =>
    page.evaluate(async () => {
      const { CompNode, IoError } = await import("compnode");
      const failed = (error) => `${error instanceof IoError}: ${error.message}`;
      return CompNode.load("cpu").then(() => "loaded", failed);
    });
  assert.match(await attempt(), /^true: .*compnode_bg\.wasm.*503/);
  assert.match(await attempt(), /^true: .*compnode_bg\.wasm/);
  assert.equal(await attempt(), "loaded");
});

test("the types hold under --strict, with a page's library, a worker's or Node's", async () => {
  await project.write({
    "typed.ts": `${sample()}
      // @ts-expect-error: proves that the types were found
      await CompNode.load(1);`,
  });
  const tsc = [join(root, "node_modules/.bin/tsc"), "--strict", "--noEmit", "--module", "nodenext"];
  const node = ["--types", "node", "--typeRoots", join(root, "node_modules/@types")];
  for (const libraries of [["es2022,dom"], ["es2022,webworker"], ["es2022", ...node]]) {
    await project.run(...tsc, "--lib", ...libraries, "typed.ts");
  }
});

test("the files have no `any` and no path of the machine that built them", async () => {
  const folder = join(project.folder, DIST);
  const names = (await readdir(folder, { recursive: true })).filter((name) => name.includes("."));
  assert.ok(names.includes("index.d.ts"));
  for (const name of names) {
    const contents = await readFile(join(folder, name), "latin1");
    for (const path of [root, `${homedir()}/.`, "/registry/src/"]) {
      assert.ok(!contents.includes(path), `${name} has ${path}`);
    }
    if (name.endsWith(".d.ts")) {
      assert.doesNotMatch(contents.replace(/\/\*[^]*?\*\//g, ""), /\bany\b|#raw/, name);
    }
  }
});
