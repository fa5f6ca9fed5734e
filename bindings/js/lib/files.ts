// Local files, where there are any.

import { InvalidError, IoError, UnsupportedError } from "./errors.js";

interface NodeProcess {
  getBuiltinModule?(name: "node:fs/promises"): {
    readFile(file: string | URL): Promise<Uint8Array>;
    writeFile(
      file: string,
      data: Uint8Array,
      options: { flag: string; flush: boolean; mode: number },
    ): Promise<void>;
    stat(file: string | URL): Promise<{ mode: number; size: number; isFile(): boolean }>;
    rename(from: string, to: string): Promise<void>;
    unlink(file: string): Promise<void>;
    realpath(file: string): Promise<string>;
  };
  getBuiltinModule?(name: "node:fs"): {
    readFileSync(file: URL): Uint8Array;
    createReadStream(file: string | URL, options: { highWaterMark: number }): unknown;
  };
  getBuiltinModule?(name: "node:path"): {
    sep: string;
    dirname(path: string): string;
    isAbsolute(path: string): boolean;
    join(...parts: string[]): string;
    relative(from: string, to: string): string;
  };
  getBuiltinModule?(name: "node:url"): { fileURLToPath(url: URL): string };
}

// A bundler would try to follow an `import`, or replace a bare `process`, for the browser too.
const host = (globalThis as { process?: NodeProcess }).process;

function fileSystem() {
  return host?.getBuiltinModule?.("node:fs/promises");
}

/** Whether this is Node, or a runtime with its modules. */
export const isNode: boolean = fileSystem() !== undefined;

function localFiles() {
  const [files, streams] = [fileSystem(), host?.getBuiltinModule?.("node:fs")];
  if (!files || !streams) throw new Error("local files can be read only in Node 20.16 or later");
  return { files, streams };
}

/** The contents of a `file:` URL. */
export function readBytes(url: URL): Promise<Uint8Array> {
  return localFiles().files.readFile(url);
}

/** A file by a `file:` URL, or by a path that is absolute or from the working directory. */
export async function openFile(
  file: string | URL,
): Promise<{ stream: ReadableStream<Uint8Array>; size: number }> {
  const { files, streams } = localFiles();
  const { size } = await files.stat(file);
  const chunks = streams.createReadStream(file, { highWaterMark: 2 ** 20 });
  const Stream = ReadableStream as unknown as { from(chunks: unknown): ReadableStream<Uint8Array> };
  return { stream: Stream.from(chunks), size };
}

/** The contents of any URL, without yielding. */
export function readBytesNow(url: URL): Uint8Array {
  const files = host?.getBuiltinModule?.("node:fs");
  if (files && url.protocol === "file:") return files.readFileSync(url);
  const request = new XMLHttpRequest();
  request.open("GET", url, false);
  // A page may wait only for text, and this character set has one character for each byte.
  request.overrideMimeType("text/plain; charset=x-user-defined");
  request.send();
  if (request.status !== 200) throw new Error(`the server answered ${request.status}`);
  return Uint8Array.from(request.responseText, (it) => it.charCodeAt(0));
}

/**
 * The real path of the file that the model at `model` calls `location`.
 *
 * A model can return its weights as an output, so it must not be able to name any file that the
 * user can read. Once links are followed, the file must lie under the model's folder, or under
 * that of the model's real file, since a hub's cache links both into one folder of blobs. Nothing
 * below that folder may be hidden, in case it is a home directory.
 */
export async function resolveWeights(model: string | URL, location: string): Promise<string> {
  const files = fileSystem();
  const paths = host?.getBuiltinModule?.("node:path");
  const urls = host?.getBuiltinModule?.("node:url");
  if (!files || !paths || !urls) throw new UnsupportedError("there are no paths here");
  const refusal = (reason: string): InvalidError =>
    new InvalidError(`its data is at ${JSON.stringify(location)}, which ${reason}`);
  const isHidden = (part: string): boolean => part.startsWith(".");

  const path = typeof model === "string" ? model : urls.fileURLToPath(model);
  const folder = await files.realpath(paths.dirname(path));
  const weights = await files.realpath(paths.join(folder, ...location.split(/[/\\]/)));
  const routes = [folder, paths.dirname(await files.realpath(path))]
    .map((root) => paths.relative(root, weights))
    // On Windows, the route to another drive is absolute.
    .filter((route) => !paths.isAbsolute(route))
    .map((route) => route.split(paths.sep))
    .filter(([first]) => first !== "..");
  if (routes.length === 0) throw refusal("leads out of the model's folder");
  if (routes.every((route) => route.some(isHidden))) throw refusal("leads to a hidden file");
  // Reading a pipe would wait for ever.
  if (!(await files.stat(weights)).isFile()) throw refusal("is not a file");
  return weights;
}

/** Writes a file beside `path`, and then moves it there. */
export async function replaceFile(path: string, bytes: Uint8Array): Promise<void> {
  const files = fileSystem();
  if (!files) throw new UnsupportedError("there are no paths here; toOnnx gives the bytes");
  const aside = `${path}.${crypto.randomUUID()}`;
  try {
    const former = await files.stat(path).catch(() => undefined);
    if (former && !former.isFile()) throw new Error("this is not a file");
    await files.writeFile(aside, bytes, { flag: "wx", flush: true, mode: former?.mode ?? 0o666 });
    await files.rename(aside, path);
  } catch (cause) {
    await files.unlink(aside).catch(() => undefined);
    throw new IoError(`cannot write ${path}: ${(cause as Error).message}`, { cause });
  }
}
