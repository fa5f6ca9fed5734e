// Getting a model and its separate weights from wherever `InferenceSession.create` was pointed.

import { type CompNode, InvalidError, IoError, type ModelSource, Sequence } from "compnode";
import type { ExternalDataFileType } from "onnxruntime-common";
import { type Signature, signatureOf } from "./signature.js";
import { Skimmer } from "./skimmer.js";

interface NodeProcess {
  getBuiltinModule?(name: "node:fs/promises"): {
    open(file: string | URL): Promise<FileHandle>;
  };
}

interface FileHandle {
  read(
    to: Uint8Array,
    at: number,
    length: number,
    position: number,
  ): Promise<{ bytesRead: number }>;
  close(): Promise<void>;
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
  const skimmer = new Skimmer();
  // compnode gets a file by its name, so that it finds the weights beside it.
  const source =
    typeof model === "string" && !isFile(model) ? await download(model, skimmer) : model;
  const sequence = await Sequence.fromOnnx(node, source, { externalData }).catch(explain);
  try {
    if (typeof source === "string") await skimFile(source, skimmer);
    else if (!(source instanceof Response)) skimmer.push(source, 0);
    return { sequence, signature: signatureOf(skimmer) };
  } catch (error) {
    sequence.dispose();
    throw error;
  }
}

/** compnode's advice for missing weights is to pass a URL, which does not find them here. */
function explain(cause: unknown): never {
  if (!(cause instanceof InvalidError) || cause.missingFile === undefined) throw cause;
  const message = `the model has weights in the separate file "${cause.missingFile}"; give it in externalData`;
  throw new InvalidError(message, { cause });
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

/** Seeks past the weights. */
async function skimFile(file: string, skimmer: Skimmer): Promise<void> {
  if (!files) throw new IoError(`cannot read ${file}: there are no files here`);
  const handle = await files.open(file.startsWith("file:") ? new URL(file) : file);
  try {
    const chunk = new Uint8Array(2 ** 16);
    while (!skimmer.isLost) {
      const { bytesRead } = await handle.read(chunk, 0, chunk.length, skimmer.position);
      if (bytesRead === 0) return;
      skimmer.push(chunk.subarray(0, bytesRead), skimmer.position);
    }
  } finally {
    await handle.close();
  }
}

/** The response, whose body passes through the skimmer as it is read. */
async function download(url: string, skimmer: Skimmer): Promise<Response> {
  const attempt = <T>(work: Promise<T>): Promise<T> =>
    work.catch((cause: unknown) => {
      throw new IoError(`cannot read ${url}: ${(cause as Error).message}`, { cause });
    });
  const { ok, status, body } = await attempt(fetch(url));
  if (!ok) throw new IoError(`cannot read ${url}: the server answered ${status}`);
  const reader = (body ?? new Blob([]).stream()).getReader();
  let start = 0;
  const skimmed = new ReadableStream<Uint8Array>({
    async pull(controller) {
      const { value } = await attempt(reader.read());
      if (value) {
        skimmer.push(value, start);
        start += value.length;
        controller.enqueue(value);
      } else controller.close();
    },
    cancel: (reason) => reader.cancel(reason),
  });
  return new Response(skimmed);
}
