// Loading the WebAssembly module on first use.

import { Compiler } from "./compiler.js";
import { cannotLoad, chooseBuild, fetchModule } from "./modules.js";
// This serves both builds.
import * as raw from "./wasm/simd/compnode.js";

/** @internal */
export type Raw = typeof raw;

let loading: Promise<Raw> | undefined;
let instance: Raw | undefined;
let second: Compiler | undefined;

/**
 * The module, instantiated by the first call. After a failure, the next call tries again.
 * @internal
 */
export function load(): Promise<Raw> {
  loading ??= instantiate().catch((error: unknown) => {
    loading = undefined;
    throw error;
  });
  return loading;
}

/**
 * The module, for code that holds a handle and so knows that it is there.
 * @internal
 */
export function loaded(): Raw {
  if (!instance) throw new Error("compnode's WebAssembly module is not loaded yet");
  return instance;
}

/**
 * The WGSL compiler, for code that knows that the module is there.
 * @internal
 */
export function compiler(): Compiler {
  if (!second) throw new Error("compnode's WebAssembly module is not loaded yet");
  return second;
}

async function instantiate(): Promise<Raw> {
  const urls = chooseBuild();
  try {
    const exports = await raw.default({ module_or_path: await fetchModule(urls.runtime) });
    second = new Compiler(urls.compiler, exports);
  } catch (cause) {
    throw cannotLoad(urls.runtime, cause);
  }
  raw.setCompilerLoader(() => {
    compiler().loadNow();
  });
  return (instance = raw);
}
