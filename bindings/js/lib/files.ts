// Local files, where there are any.

import { InvalidError, IoError, UnsupportedError } from "./errors.js";
import { builtIn } from "./host.js";

function localFiles() {
  const files = builtIn("node:fs/promises");
  if (!files) throw new Error("local files can be read only in Node 20.16 or later");
  return files;
}

/** The contents of a `file:` URL. */
export function readBytes(url: URL): Promise<Uint8Array> {
  return localFiles().readFile(url);
}

/**
 * A file by a `file:` URL, or by a path that is absolute or from the working directory. Each chunk
 * is overwritten by the next, since chunks that await collection would add to the peak of memory.
 */
export async function openFile(
  file: string | URL,
): Promise<{ stream: ReadableStream<Uint8Array>; size: number }> {
  const { size } = await localFiles().stat(file);
  const [handle, chunk] = [await localFiles().open(file), new Uint8Array(2 ** 20)];
  const source: UnderlyingDefaultSource<Uint8Array> = {
    async pull(controller) {
      let bytesRead = 0;
      try {
        ({ bytesRead } = await handle.read(chunk));
      } finally {
        if (bytesRead === 0) await handle.close();
      }
      if (bytesRead === 0) controller.close();
      else controller.enqueue(chunk.subarray(0, bytesRead));
    },
    cancel: () => handle.close(),
  };
  // With no room in its queue, the stream reads a chunk only when that is asked for.
  return { stream: new ReadableStream(source, { highWaterMark: 0 }), size };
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
  const files = builtIn("node:fs/promises");
  const paths = builtIn("node:path");
  const urls = builtIn("node:url");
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
  const files = builtIn("node:fs/promises");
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
