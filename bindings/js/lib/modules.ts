// The files of WebAssembly: which build fits this engine, and fetching one.

import { IoError, messageOf, UnsupportedError } from "./errors.js";
import { readBytes } from "./files.js";
import { isNode } from "./host.js";
import { fitted, isShared } from "./threads/memory.js";
import { filesOf, type Part } from "./wasm/simd/parts.js";

/** @internal */
export function chooseBuild(): { core: URL; parts: Record<Part, URL> } {
  const isRelaxed = hasInstruction(RELAXED_TRUNCATE);
  if (!isRelaxed && !hasInstruction(ABSOLUTE))
    throw new UnsupportedError("compnode needs WebAssembly with SIMD, which is not available here");
  // A bundler finds the files by this exact form of `new URL`.
  const core = isRelaxed
    ? new URL("./wasm/relaxed/compnode_bg.wasm", import.meta.url)
    : new URL("./wasm/simd/compnode_bg.wasm", import.meta.url);
  const parts = filesOf(isRelaxed ? "relaxed" : "simd");
  for (const part of Object.keys(parts) as Part[]) parts[part] = placed(parts[part]);
  return { core: placed(core), parts };
}

/** Before version 8, Vite's development server moves a package's code and leaves its files. */
function placed(url: URL): URL {
  return new URL(url.href.replace("/.vite/deps/wasm/", "/compnode/dist/wasm/"));
}

/** `f32x4.abs` */
const ABSOLUTE = [0xfd, 0xe0, 0x01] as const;
/** `i32x4.relaxed_trunc_f32x4_s` */
const RELAXED_TRUNCATE = [0xfd, 0x81, 0x02] as const;

/** Whether the engine accepts a function that applies one instruction to a vector. */
function hasInstruction(opcode: readonly [number, number, number]): boolean {
  const header = [0x00, 0x61, 0x73, 0x6d, 1, 0, 0, 0];
  const types = [1, 6, 1, 0x60, 1, 0x7b, 1, 0x7b];
  const functions = [3, 2, 1, 0];
  const code = [10, 9, 1, 7, 0, 0x20, 0, ...opcode, 0x0b];
  const module = Uint8Array.of(...header, ...types, ...functions, ...code);
  return typeof WebAssembly === "object" && WebAssembly.validate(module);
}

/** @internal */
export interface Compiled {
  module: WebAssembly.Module;
  /** Unless it was compiled as it arrived, which is never so for a shared memory. */
  file?: Uint8Array<ArrayBuffer>;
}

/**
 * Fetches a module, and compiles it for `memory`.
 * @internal
 */
export async function compile(url: URL, memory: WebAssembly.Memory): Promise<Compiled> {
  const fromBytes = async (bytes: Uint8Array): Promise<Compiled> => {
    const file = fitted(bytes, memory);
    return { module: await WebAssembly.compile(file), file };
  };
  if (isNode && url.protocol === "file:") return fromBytes(await readBytes(url));
  const response = await fetch(url);
  if (!response.ok) throw new Error(`the server answered ${response.status}`);
  // An engine caches the machine code of what is streamed, but streams nothing of another type.
  return !isShared(memory) && response.headers.get("content-type") === "application/wasm"
    ? { module: await WebAssembly.compileStreaming(response) }
    : fromBytes(new Uint8Array(await response.arrayBuffer()));
}

/** @internal */
export function cannotLoad(url: URL, cause: unknown): IoError {
  const message = `cannot load compnode's WebAssembly from ${url.href}: ${messageOf(cause)}`;
  return new IoError(message, { cause });
}
