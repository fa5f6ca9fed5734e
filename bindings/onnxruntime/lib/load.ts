// Getting a model and its separate weights from wherever `InferenceSession.create` was pointed.

import { type CompNode, InvalidError, IoError, type ModelSource, Sequence } from "compnode";
import type { ExternalDataFileType } from "onnxruntime-common";
import { readSignature, type Signature } from "./signature.js";

interface NodeProcess {
  getBuiltinModule?(name: "node:fs/promises"): {
    readFile(file: string | URL): Promise<Uint8Array>;
  };
}

// A bundler would try to follow an `import`, or replace a bare `process`, for the browser too.
const files = (globalThis as { process?: NodeProcess }).process?.getBuiltinModule?.(
  "node:fs/promises",
);

/** Compiles a model, given as bytes, as a URL or in Node as a path. */
export async function load(
  node: CompNode,
  model: string | Uint8Array,
  external: readonly ExternalDataFileType[] = [],
): Promise<{ sequence: Sequence; signature: Signature }> {
  const externalData = Object.fromEntries(external.flatMap(locations));
  // compnode gets a file by its name, so that it finds the weights beside it.
  const source = typeof model === "string" && !isFile(model) ? await download(model) : model;
  const sequence = await Sequence.fromOnnx(node, source, { externalData });
  try {
    const bytes = typeof source === "string" ? await read(source) : source;
    return { sequence, signature: readSignature(bytes) };
  } catch (error) {
    sequence.dispose();
    throw error;
  }
}

/** The names by which a model may refer to a file of weights, each with the file. */
function locations(file: ExternalDataFileType): [string, ModelSource][] {
  const { path, data } = typeof file === "string" ? { path: file, data: file } : file;
  if (typeof path !== "string" || !data) {
    throw new InvalidError("each of externalData must be a string, or have a path and data");
  }
  const bare = path.replace(/^\.\//, "");
  return [
    [bare, data],
    [`./${bare}`, data],
  ];
}

function isFile(address: string): boolean {
  return files !== undefined && !/^(https?|blob|data):/i.test(address);
}

async function read(file: string): Promise<Uint8Array> {
  if (!files) throw new IoError(`cannot read ${file}: there are no files here`);
  return files.readFile(file.startsWith("file:") ? new URL(file) : file);
}

async function download(url: string): Promise<Uint8Array> {
  try {
    const response = await fetch(url);
    if (!response.ok) throw new Error(`the server answered ${String(response.status)}`);
    return new Uint8Array(await response.arrayBuffer());
  } catch (cause) {
    throw new IoError(`cannot read ${url}: ${(cause as Error).message}`, { cause });
  }
}
