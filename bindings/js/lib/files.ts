// Local files, where there are any.

import { IoError, UnsupportedError } from "./errors.js";

interface NodeProcess {
  getBuiltinModule?(name: "node:fs/promises"): {
    readFile(file: string | URL): Promise<Uint8Array>;
    writeFile(
      file: string,
      data: Uint8Array,
      options: { flag: string; flush: boolean; mode: number },
    ): Promise<void>;
    stat(file: string): Promise<{ mode: number; isFile(): boolean }>;
    rename(from: string, to: string): Promise<void>;
    unlink(file: string): Promise<void>;
  };
}

// A bundler would try to follow an `import`, or replace a bare `process`, for the browser too.
function fileSystem() {
  return (globalThis as { process?: NodeProcess }).process?.getBuiltinModule?.("node:fs/promises");
}

/** Whether this is Node, or a runtime with its modules. */
export const isNode: boolean = fileSystem() !== undefined;

async function read(file: string | URL): Promise<Uint8Array> {
  const files = fileSystem();
  if (!files) throw new Error("local files can be read only in Node 20.16 or later");
  const { buffer, byteOffset, byteLength } = await files.readFile(file);
  // A Node `Buffer` is one already, but its `slice` does not copy.
  return new Uint8Array(buffer, byteOffset, byteLength);
}

/** The contents of a `file:` URL. */
export function readBytes(url: URL): Promise<Uint8Array> {
  return read(url);
}

/** The contents of a file, by a path that is absolute or from the working directory. */
export function readPath(path: string): Promise<Uint8Array> {
  return read(path);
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
