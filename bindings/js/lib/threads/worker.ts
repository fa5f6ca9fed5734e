// A worker's whole script. It runs the module's code that computes, over the shared memory.

import { builtIn } from "../host.js";
import { type Core, importsOf } from "../linking.js";
import { runGeneratedIn } from "./generated.js";
import {
  clockEpoch,
  type Exports,
  printFrom,
  type Report,
  returns,
  type Start,
} from "./protocol.js";
import { Shelf } from "./shelf.js";

const parent = builtIn("node:worker_threads")?.parentPort;
const report = (what: Report): void => {
  (parent ?? globalThis).postMessage(what);
};

function run({ module, memory, shelf, main, epoch }: Start): void {
  const parts = new Shelf(shelf);
  const lateness = clockEpoch() - epoch;
  const own: WebAssembly.ModuleImports = {
    memory,
    now: () => performance.now() + lateness,
    runGenerated: (...call: [number, number, number, number, number]) =>
      runGeneratedIn(exports, ...call),
    print: printFrom.bind(undefined, memory),
    // All work comes this way, and may be in any part that the first thread has loaded by now.
    contain: (work: number) => {
      for (let file; (file = parts.take());)
        new WebAssembly.Instance(new WebAssembly.Module(file), importsOf(exports));
      return returns(exports, work);
    },
    wakePage: () => {
      report("wake");
    },
    // Only the first thread holds JavaScript's values.
    __wbindgen_init_externref_table: () => undefined,
  };
  const imports: WebAssembly.Imports = {};
  for (const { module: from, name } of WebAssembly.Module.imports(module)) {
    (imports[from] ??= {})[name] = own[name] ?? refuse;
  }
  const exports = new WebAssembly.Instance(module, imports).exports as unknown as Exports & Core;
  exports.__wbindgen_start();
  report("started");
  exports.threadMain(main);
  exports.__wbindgen_thread_destroy();
}

function refuse(): never {
  throw new Error("compnode's worker cannot call JavaScript");
}

if (parent) parent.once("message", run);
else
  onmessage = ({ data }: MessageEvent<Start>) => {
    run(data);
    close();
  };
