// The first program that a user writes, its model, and what it must print.

import assert from "node:assert/strict";
import { input, model, operator, output, weights } from "../support/onnx.js";

export const IMPORT = `import { CompNode, Sequence, Tensor } from "compnode";`;

export const BODY = `
const node = await CompNode.load("auto");
const sequence = await Sequence.fromOnnx(node, bytesOrUrl);
const { y } = await sequence.run({ x: new Tensor(new Float32Array([5, 2, 1, 4]), [2, 2]) });
console.log(node.locator, y.shape, y.data); // y.data is a typed array that the caller owns
`;

/** The whole program, with `bytesOrUrl` set to an expression. */
export const sample = (source = `"/model.onnx"`) =>
  `${IMPORT}\nconst bytesOrUrl = ${source};${BODY}`;

/** `y = relu(x · [1, -1])`, as ONNX. */
export const MODEL = model(
  operator("MatMul", ["x", "w"], "product"),
  operator("Relu", ["product"], "y"),
  weights("w", [2, 1], Float32Array.of(1, -1)),
  input("x", [2, 2]),
  output("y", [2, 1]),
);

/** What `auto` picks where the only adapter is software. */
const CPU = /^(cpu|multithread)/;

export function assertPrintedByNode(output) {
  assert.match(output, CPU);
  assert.match(output, /^\S+ \[ 2, 1 \] Float32Array\(2\) \[ 3, 0 \]\n$/);
}

/** Visits a page that runs the sample, itself or in a worker. Gives the URLs that it fetched. */
export async function assertPrintedByPage(browser, url, device = CPU) {
  const context = await browser.newContext();
  try {
    const responses = [];
    context.on("response", (response) => responses.push(response));
    const page = await context.newPage();
    const printed = new Promise((resolve, reject) => {
      page.on("pageerror", reject);
      page.on("console", (message) => {
        if (message.type() === "error") reject(new Error(message.text()));
        if (message.type() === "log" && message.args().length === 3) resolve(message.args());
      });
    });
    const [values] = await Promise.all([printed, page.goto(url)]);
    const [locator, shape, data] = await Promise.all(values.map((it) => it.jsonValue()));
    assert.match(locator, device);
    assert.deepEqual([shape, data], [[2, 1], Float32Array.of(3, 0)]);

    const modules = responses.filter((it) => it.url().endsWith(".wasm"));
    assert.equal(modules.length, 2, "only the core and one backend are downloaded, of one build");
    return responses.map((it) => it.url());
  } finally {
    await context.close();
  }
}
