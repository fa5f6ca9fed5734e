// Lists the cases that fit an environment. Each file gives some to run `once`, and some `perNode`.

import { CompNode } from "compnode";
import { watchWasmMemory } from "./tools.js";

watchWasmMemory();

/** `environment` is `{ server, page, webgpu, threads }`. Gives each case's function by its name. */
export async function cases(environment) {
  const { page, webgpu } = environment;
  // Memory goes first: a leak would not show in the room that other cases have left.
  const files = [
    "memory",
    "devices",
    "tensors",
    "nodes",
    "arguments",
    "graphs",
    "products",
    "scalars",
    "caches",
    "control",
    "aborting",
    "options",
    "state",
    "training",
    "life-cycle",
    "models",
    "plugins",
    "tools",
    "misuse",
    page && "images",
    page && "pages",
    webgpu && "webgpu",
    webgpu && "recovery",
    webgpu && "opening",
  ];
  const all = {};
  for (const file of files.filter(Boolean)) {
    const { once = {}, perNode = {} } = await import(`./cases/${file}.js`);
    for (const [name, run] of Object.entries(once)) all[name] = () => run(environment);
    for (const locator of webgpu ? ["wgpu0", "cpu"] : ["auto"]) {
      for (const [name, run] of Object.entries(perNode)) {
        all[`${name}, on ${locator}`] = async () => run(await CompNode.load(locator), environment);
      }
    }
  }
  return all;
}
