// Loading the WebAssembly module on first use.

import type { Core } from "./linking.js";
import { cannotLoad, chooseBuild, compile } from "./modules.js";
import { type Part, Parts } from "./parts.js";
import { createMemory } from "./threads/memory.js";
import type { Exports } from "./threads/protocol.js";
import { mayShareMemory } from "./threads/workers.js";
// This serves both builds.
import * as raw from "./wasm/simd/compnode.js";

/** @internal */
export type Raw = typeof raw;

interface Running {
  module: WebAssembly.Module;
  memory: WebAssembly.Memory;
  exports: Exports & Core;
}

let loading: Promise<Raw> | undefined;
let first: Running | undefined;
let ownMemory: WebAssembly.Memory | undefined;
let further: Parts | undefined;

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
 * The module, with one of its parts.
 * @internal
 */
export async function loadWith(part: Part): Promise<Raw> {
  parts().prefetch(part);
  const module = await load();
  await parts().load([part]);
  return module;
}

/**
 * The module, for code that holds a handle and so knows that it is there.
 * @internal
 */
export function loaded(): Raw {
  running();
  return raw;
}

/**
 * The module's further parts. They can be fetched at any time, and loaded once it is there.
 * @internal
 */
export function parts(): Parts {
  return (further ??= new Parts(chooseBuild().parts, memory()));
}

/** @internal */
export function running(): Running {
  if (!first) throw new Error("compnode's WebAssembly module is not loaded yet");
  return first;
}

function memory(): WebAssembly.Memory {
  return (ownMemory ??= createMemory(mayShareMemory()));
}

async function instantiate(): Promise<Raw> {
  const url = chooseBuild().core;
  try {
    const { module } = await compile(url, memory());
    const options = { module_or_path: module, memory: memory() };
    const exports = (await raw.default(options)) as unknown as Exports & Core;
    first = { module, memory: exports.memory, exports };
    parts().attachTo(exports);
  } catch (cause) {
    throw cannotLoad(url, cause);
  }
  return raw;
}
