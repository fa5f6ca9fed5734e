// The CPU's threads, and a page that stays responsive with or without them.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { after, before, test } from "node:test";
import { ISOLATED, launch, root, serve } from "../support/browser.js";

const PACKAGE = "/bindings/js/dist/index.js";
const POLICY = "default-src 'self'; script-src 'self' 'wasm-unsafe-eval'";

// The functions below run in a page, a worker or Node, and are given the package.

async function described({ CompNode }, locators) {
  const all = [];
  for (const locator of locators) {
    const node = await CompNode.load(locator);
    all.push([node.locator, node.threads.count, node.threads.reason]);
  }
  return all;
}

/** Whether the first workgroup sees the last one's flag, for which they must run side by side. */
async function runsSideBySide({ CompNode, Kernel }, locator) {
  // A worker that starts before the compiler has been fetched must take it in later.
  const node = await CompNode.load(locator);
  const kernel = await Kernel.fromWgsl(`
    @group(0) @binding(0) var<storage, read_write> flags: array<atomic<u32>, 2>;
    @group(0) @binding(1) var<uniform> patience: u32;
    @compute @workgroup_size(1) fn main(@builtin(workgroup_id) id: vec3u) {
      if id.x == 4095 { atomicStore(&flags[0], 1u); }
      for (var i = 0u; id.x == 0 && i < patience && atomicLoad(&flags[0]) == 0; i++) {}
      if id.x == 0 { atomicStore(&flags[1], atomicLoad(&flags[0])); }
    }`);
  const flags = node.alloc(8);
  const seen = [];
  // The helpers fall asleep in between, and must wake.
  for (let round = 0; round < 3; round++) {
    flags.fill(0);
    node.launch(kernel, [4096], { flags, patience: node.threads.count > 1 ? 2e8 : 1e4 });
    seen.push((await flags.read())[4]);
    await new Promise((resolve) => setTimeout(resolve, 50));
  }
  return seen.every((it) => it === 1);
}

/** A product's bits, the error of a division by zero in every part, and the bits again. */
async function results({ CompNode, Graph, Tensor }, locator) {
  const graph = new Graph(await CompNode.load(locator));
  const [x, n] = [graph.input("x", "f32", [300, 300]), graph.input("n", "i32", [1 << 20])];
  const [product, quotient] = [{ y: x.matmul(x).softmax(-1) }, { y: n.div(n) }].map((outputs) =>
    graph.compile(outputs),
  );
  const data = Float32Array.from({ length: 300 * 300 }, (_, i) => Math.sin(i) / 9);
  const bits = async () => {
    const { y } = await product.run({ x: new Tensor(data, [300, 300]) });
    return new Uint32Array(y.data.buffer).reduce((hash, it) => (Math.imul(hash, 31) + it) | 0);
  };
  const zeros = { n: Tensor.zeros("i32", [1 << 20]) };
  return [await bits(), await quotient.run(zeros).catch((it) => it.code), await bits()];
}

/** How often a timer fires during a run of `steps` products, which are made to last half a second. */
async function turnsDuringRun({ CompNode, Graph, Tensor }, steps) {
  const node = await CompNode.load("cpu");
  for (let size = 64; ; size = Math.ceil(1.5 * size)) {
    const graph = new Graph(node);
    const x = graph.input("x", "f32", [size, size]);
    const y = Array.from({ length: steps }).reduce((y) => y.matmul(x), x);
    const [sequence, data] = [graph.compile({ y }), new Float32Array(size * size).fill(1 / size)];
    let turns = 0;
    const [timer, start] = [setInterval(() => turns++), performance.now()];
    const outputs = await sequence.run({ x: new Tensor(data, [size, size]) });
    clearInterval(timer);
    if (Math.abs(outputs.y.data.at(-1) * size - 1) > 0.01) throw new Error("it is wrong");
    if (performance.now() - start > 500) return turns;
  }
}

/** Queues far more than a page does at once, and never awaits. */
async function withoutWaiting({ CompNode, DeviceTensor, Graph, Tensor }) {
  const node = await CompNode.load("cpu");
  const graph = new Graph(node);
  const sequence = graph.compile({ y: graph.input("x", "f32", [1 << 16]).add(1) });
  const order = [];
  let x = DeviceTensor.fromHost(node, Tensor.zeros("f32", [1 << 16]));
  for (let run = 0; run < 3000; run++) {
    const { y } = sequence.execute({ x });
    x.dispose();
    x = y;
    if (run % 1000 === 999) void node.addCallback(() => order.push(run));
  }
  return [x.toHostSync().data.at(-1), order];
}

/** The error of an endless kernel, which a timer of the page's aborts. */
async function abortedByTimer({ CompNode, Kernel }) {
  const node = await CompNode.load("multithread2");
  const kernel = await Kernel.fromWgsl(`
    @group(0) @binding(0) var<storage, read_write> flag: atomic<u32>;
    @compute @workgroup_size(64) fn main() { while atomicLoad(&flag) == 0 {} }`);
  node.launch(kernel, [8], { flag: node.alloc(4) }, { signal: AbortSignal.timeout(200) });
  return node.sync().catch((it) => [it.name, it.message.includes("by its signal")]);
}

let browser, servers;
before(async () => {
  const routes = { "/": `<link rel="icon" href="data:,">` };
  const withPolicy = (policy) => ({ ...ISOLATED, "content-security-policy": policy });
  browser = await launch({ webgpu: false });
  servers = {
    plain: await serve(root, routes),
    isolated: await serve(root, routes, ISOLATED),
    strict: await serve(root, routes, withPolicy(POLICY)),
    allowing: await serve(root, routes, withPolicy(`${POLICY}; worker-src blob:`)),
  };
});
after(() => Promise.all([browser, ...Object.values(servers)].map((it) => it.close())));

const call = (from, action, argument) =>
  `import("${from}").then((it) => (${action})(it, ${JSON.stringify(argument)}))`;

async function inPage(server, action, argument) {
  const page = await browser.newPage();
  await page.goto(servers[server].url);
  return page.evaluate(call(PACKAGE, action, argument)).finally(() => page.close());
}

function inWorker(action, argument) {
  const source = call(new URL(PACKAGE, servers.isolated.url), action, argument);
  const start = (_, source) =>
    new Promise((resolve) => {
      const script = `${source}.catch(String).then((it) => postMessage(it))`;
      const worker = new Worker(URL.createObjectURL(new Blob([script])));
      worker.onmessage = ({ data }) => resolve(data);
    });
  return inPage("isolated", start, source);
}

/** The process must end by itself. */
function inNode(action, argument, ...flags) {
  const program = `console.log(JSON.stringify(await ${call("compnode", action, argument)}))`;
  const args = [...flags, "--input-type=module", "--eval", program];
  const options = { cwd: import.meta.dirname, timeout: 120_000, stdio: "pipe" };
  return JSON.parse(execFileSync(process.execPath, args, options));
}

const THREADED = {
  Node: inNode,
  "an isolated page": (...all) => inPage("isolated", ...all),
  "an isolated page's worker": inWorker,
  "a page whose policy allows workers": (...all) => inPage("allowing", ...all),
};

for (const [place, run] of Object.entries(THREADED)) {
  test(`there are threads in ${place}`, async () => {
    const [all, ...others] = await run(described, ["cpu", "multithread3", "cpu1"]);
    assert.deepEqual(all, [`multithread${all[1]}:0`, all[1], "locator"]);
    assert.deepEqual(others, [
      ["multithread3:0", 3, "locator"],
      ["cpu0:1023", 1, "locator"],
    ]);
    assert.equal(await run(runsSideBySide, "multithread2"), true);
    assert.equal(await run(runsSideBySide, "cpu0"), false);

    const [bits] = await inPage("plain", results, "cpu0");
    const [alone] = await run(results, "cpu0");
    assert.deepEqual(await run(results, "multithread3"), [alone, "execution", alone]);
    // Node 20 has no fused multiply-add.
    if (run !== inNode) assert.equal(alone, bits);
  });
}

test("a node that can have no threads says why, and works", async () => {
  const permission = process.allowedNodeEnvironmentFlags.has("--permission") ? "" : "experimental-";
  const flags = [`--${permission}permission`, "--allow-fs-read=*"];
  for (const [run, reason] of [
    [(...all) => inPage("plain", ...all), "not-isolated"],
    [(...all) => inPage("strict", ...all), "no-workers"],
    [(...all) => inNode(...all, ...flags), "no-workers"],
  ]) {
    const threadless = ["cpu0:1023", 1, reason];
    assert.deepEqual(await run(described, ["multithread4", "cpu"]), [threadless, threadless]);
    assert.equal((await run(results, "multithread4"))[1], "execution");
  }
});

test("finalizing ends a node's workers", async () => {
  const page = await browser.newPage();
  await page.goto(servers.isolated.url);
  await page.evaluate(call(PACKAGE, described, ["multithread3"]));
  // Two helpers, and the one that stands in for the page.
  assert.equal(page.workers().length, 3);
  await page.evaluate(call(PACKAGE, (it) => it.finalize()));
  while (page.workers().length > 1) await page.waitForTimeout(20);
  assert.equal(await page.evaluate(call(PACKAGE, runsSideBySide, "multithread3")), true);
});

test("a page has its turns during a run, and with workers during one operator", async () => {
  for (const [server, steps] of [
    ["plain", 100],
    ["strict", 100],
    ["isolated", 1],
  ])
    assert.ok((await inPage(server, turnsDuringRun, steps)) >= 5, server);
});

test("an isolated page can abort an endless kernel by a signal", async () => {
  assert.deepEqual(await inPage("isolated", abortedByTimer), ["AbortedError", true]);
});

test("work that is never awaited is done in order, and never refused", async () => {
  for (const server of ["plain", "isolated"])
    assert.deepEqual(await inPage(server, withoutWaiting), [3000, [999, 1999, 2999]]);
});
