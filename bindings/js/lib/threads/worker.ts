// A worker's whole script. It runs the module's code that computes, over the shared memory.

import { builtIn, readBytesNow } from "../host.js";
import { fitted } from "./memory.js";
import { type Exports, printFrom, type Report, returns, type Start } from "./protocol.js";

const parent = builtIn("node:worker_threads")?.parentPort;
const report = (what: Report): void => {
  (parent ?? globalThis).postMessage(what);
};

function run({ module, memory, parts, main }: Start): void {
  const missing = new Map(parts.entries());
  const own: WebAssembly.ModuleImports = {
    memory,
    now: () => performance.now(),
    print: printFrom.bind(undefined, memory),
    contain: (work: number) => returns(exports, work),
    wakePage: () => {
      report("wake");
    },
    loadPart: (index: number) => {
      const part = missing.get(index);
      if (part === undefined) return;
      missing.delete(index);
      const file = typeof part === "string" && fitted(readBytesNow(new URL(part)), memory);
      const first = exports as unknown as WebAssembly.ModuleImports;
      new WebAssembly.Instance(file ? new WebAssembly.Module(file) : part, { first });
    },
    // Only the first thread holds JavaScript's values.
    __wbindgen_init_externref_table: () => undefined,
  };
  const imports: WebAssembly.Imports = {};
  for (const { module: from, name } of WebAssembly.Module.imports(module)) {
    (imports[from] ??= {})[name] = own[name] ?? refuse;
  }
  const exports = new WebAssembly.Instance(module, imports).exports as unknown as Exports;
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
