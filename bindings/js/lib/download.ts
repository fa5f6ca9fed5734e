// Getting a model's bytes from wherever they are.

import { CacheEntry } from "./cache.js";
import * as check from "./check.js";
import { borrowed, type Contents, Download } from "./contents.js";
import { CompnodeError, IoError, messageOf } from "./errors.js";
import { openFile } from "./files.js";
import { isNode } from "./host.js";

/** A model's bytes, or where to get them. In Node, a string may also be a file's path. */
export type ModelSource =
  ArrayBufferLike | ArrayBufferView | Blob | Response | Promise<Response> | Request | URL | string;

/** How far a model has been read. */
export interface Progress {
  /** The bytes so far. */
  readonly loaded: number;
  /** The size of the files met so far, if it is known. It is in the last report. */
  readonly total: number | undefined;
}

/** The settings for loading a model. */
export interface LoadOptions {
  /**
   * The separate files that hold the model's weights, by the locations that it gives them. One that
   * is not here is looked for beside the model, if that came from a path or a known URL. A
   * `Response` that was redirected no longer tells which URL was requested.
   */
  externalData?: Readonly<Record<string, ModelSource>> | undefined;
  /**
   * Keeps what is fetched from a URL in the browser's Cache Storage, and takes it from there next
   * time, without asking the server. Node and pages that are not secure have no such storage.
   */
  cache?: boolean | undefined;
  /** Stops the loading, which then rejects with the signal's reason. */
  signal?: AbortSignal | null | undefined;
  /** Called as the bytes arrive. */
  onProgress?: ((progress: Progress) => void) | undefined;
}

interface Reading {
  signal: AbortSignal | undefined;
  /** If downloads are cached, this collects their entries, for the caller to discard if damaged. */
  entries: CacheEntry[] | undefined;
  onProgress: (progress: Progress) => void;
}

/**
 * Calls `use` with a file's bytes. If they are at hand, that happens before this returns.
 * @internal
 */
export async function withContents<T>(
  source: ModelSource,
  { signal, entries, onProgress }: Reading,
  use: (contents: Contents) => T,
): Promise<T> {
  if (signal !== undefined)
    check.instance("the signal", signal, AbortSignal, "signal of an AbortController");
  signal?.throwIfAborted();

  /** Gives a failure of the transport its type. */
  const attempt: Attempt = async (work) => {
    try {
      return await work();
    } catch (cause) {
      signal?.throwIfAborted();
      if (cause instanceof CompnodeError) throw cause;
      throw new IoError(`cannot read ${nameOf(source)}: ${messageOf(cause)}`, { cause });
    }
  };
  const finish = (contents: Contents): T => {
    signal?.throwIfAborted();
    onProgress({ loaded: contents.length, total: contents.length });
    return use(contents);
  };
  if (check.isBinary(source)) return finish(borrowed(check.bytes("the model", source)));

  const entry = entries && isAddress(source) ? await CacheEntry.of(source) : undefined;
  if (entry) entries?.push(entry);
  const body = await attempt(() => open(source, signal, entry));
  const download = await collect(body, attempt, onProgress, signal);
  await entry?.keep();
  try {
    return finish(download);
  } finally {
    download.release(Infinity);
  }
}

type Attempt = <T>(work: () => Promise<T>) => Promise<T>;

interface Body {
  reader: ReadableStreamDefaultReader<Uint8Array>;
  total: number | undefined;
}

async function open(
  source: ModelSource,
  signal: AbortSignal | undefined,
  entry?: CacheEntry,
): Promise<Body> {
  if (source instanceof Promise) {
    const settled = await source;
    // A promise of bytes is refused below, as the promise that it is.
    if (!check.isBinary(settled)) return open(settled, signal);
  }
  if (source instanceof Blob) return { reader: source.stream().getReader(), total: source.size };
  if (source instanceof Response) return bodyOf(source);
  if (!isAddress(source))
    throw check.wrong("a model", "bytes, a Blob, a Response or a URL", source);
  const address = nameOf(source);
  const file =
    isNode && address.startsWith("file:") ? new URL(address) : isPath(address) && address;
  if (file !== false) {
    const { stream, size } = await openFile(file);
    return { reader: stream.getReader(), total: size };
  }
  const download = (): Promise<Response> => fetch(source, signal && { signal });
  return bodyOf(await (entry ? entry.fetch(download) : download()));
}

function isAddress(source: ModelSource): source is Request | URL | string {
  return typeof source === "string" || source instanceof URL || source instanceof Request;
}

/** @internal */
export function isPath(address: string): boolean {
  // One letter and a colon is a drive on Windows.
  return isNode && !/^[a-z][a-z\d+.-]+:/i.test(address);
}

function bodyOf({ ok, status, statusText, headers, body }: Response): Body {
  if (!ok) throw new Error(`the server answered ${status} ${statusText}`.trim());
  // The length of a compressed body is not the model's.
  const length = headers.has("content-encoding") ? 0 : Number(headers.get("content-length"));
  return {
    reader: (body ?? new Blob([]).stream()).getReader(),
    total: length > 0 ? length : undefined,
  };
}

async function collect(
  { reader, total }: Body,
  attempt: Attempt,
  onProgress: (progress: Progress) => void,
  signal: AbortSignal | undefined,
): Promise<Download> {
  const cancel = (): void => void reader.cancel().catch(() => undefined);
  signal?.addEventListener("abort", cancel);
  try {
    const download = new Download();
    for (;;) {
      const { value } = await attempt(() => reader.read());
      signal?.throwIfAborted();
      if (!value) return download;
      download.append(value);
      const loaded = download.length;
      // Another origin can hide that it compresses.
      onProgress({ loaded, total: total !== undefined && loaded <= total ? total : undefined });
    }
  } finally {
    signal?.removeEventListener("abort", cancel);
    cancel();
  }
}

function nameOf(source: ModelSource): string {
  if (typeof source === "string" || source instanceof URL) return String(source);
  return ((source instanceof Request || source instanceof Response) && source.url) || "the model";
}
