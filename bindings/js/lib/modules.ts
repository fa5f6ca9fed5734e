// The files of WebAssembly: which build fits this engine, and fetching one.

import { IoError, UnsupportedError } from "./errors.js";
import { readBytes } from "./files.js";
import { isNode } from "./host.js";

/** @internal */
export function chooseBuild(): Record<"runtime" | "compiler", URL> {
  // A bundler finds the files by this exact form of `new URL`.
  if (hasInstruction(RELAXED_TRUNCATE)) {
    return {
      runtime: placed(new URL("./wasm/relaxed/compnode_bg.wasm", import.meta.url)),
      compiler: placed(new URL("./wasm/relaxed/compiler.wasm", import.meta.url)),
    };
  }
  if (hasInstruction(ABSOLUTE)) {
    return {
      runtime: placed(new URL("./wasm/simd/compnode_bg.wasm", import.meta.url)),
      compiler: placed(new URL("./wasm/simd/compiler.wasm", import.meta.url)),
    };
  }
  throw new UnsupportedError("compnode needs WebAssembly with SIMD, which is not available here");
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
export async function fetchModule(url: URL): Promise<Uint8Array | Response> {
  if (isNode && url.protocol === "file:") return readBytes(url);
  const response = await fetch(url);
  if (!response.ok) throw new Error(`the server answered ${response.status}`);
  return response;
}

/** @internal */
export async function fetchBytes(url: URL): Promise<Uint8Array> {
  const source = await fetchModule(url);
  return source instanceof Uint8Array ? source : new Uint8Array(await source.arrayBuffer());
}

/** @internal */
export function cannotLoad(url: URL, cause: unknown): IoError {
  const reason = cause instanceof Error ? cause.message : String(cause);
  return new IoError(`cannot load compnode's WebAssembly from ${url.href}: ${reason}`, { cause });
}
