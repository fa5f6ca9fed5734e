// Pages whose downloads are watched. Importing this sets up the project and the browser.

import { symlink } from "node:fs/promises";
import { join } from "node:path";
import { after, before } from "node:test";
import { launch, serve } from "../support/browser.js";
import { FIXTURES } from "./onnx.js";
import { createProject, html } from "./project.js";

const PACKAGE = "/node_modules/compnode/";

let project, browser;

before(async () => {
  project = await createProject([], { "index.html": html("") });
  await symlink(FIXTURES, join(project.folder, "models"));
  browser = await launch();
});

after(() => Promise.all([browser?.close(), project?.remove()]));

/** Gives a page, and the files of the package that the server has been asked for, by any thread. */
export async function visit(t, headers) {
  const requests = [];
  const listening = new Proxy({}, { get: (_, path) => void requests.push(path) });
  const server = await serve(project.folder, listening, headers);
  const context = await browser.newContext();
  t.after(() => Promise.all([context.close(), server.close()]));
  const page = await context.newPage();
  await page.addInitScript(() => {
    const { open } = XMLHttpRequest.prototype;
    globalThis.blocked = [];
    XMLHttpRequest.prototype.open = function (method, url, ...more) {
      globalThis.blocked.push(String(url).split("/").pop());
      open.call(this, method, url, ...more);
    };
  });
  await page.goto(server.url);
  const fetched = () =>
    requests.filter((it) => it.startsWith(PACKAGE)).map((it) => join(project.folder, it));
  return { page, fetched };
}

/** In the page. Gives the parts that it blocked for, or nothing if the model is refused. */
export async function run({ locator, model, inputs, runs = 1 }) {
  const { CompNode, Sequence, Tensor, UnsupportedError } =
    await import("/node_modules/compnode/dist/index.js");
  const tensors = inputs.map(([name, { dtype, shape, bytes }]) => {
    const tensor = Tensor.zeros(dtype, shape);
    new Uint8Array(tensor.data.buffer).set(bytes);
    return [name, tensor];
  });
  const node = await CompNode.load(locator);
  try {
    const sequence = await Sequence.fromOnnx(node, `/models/${model}`);
    for (let count = 0; count < runs; count++) await sequence.run(Object.fromEntries(tensors));
    return globalThis.blocked;
  } catch (error) {
    if (!(error instanceof UnsupportedError)) throw error;
  }
}
