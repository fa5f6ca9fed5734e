// Getting a model's bytes from wherever they are.

import * as check from "./check.js";
import { CompnodeError, IoError } from "./errors.js";
import { isNode, readBytes, readPath } from "./files.js";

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
  /** Stops the loading, which then rejects with the signal's reason. */
  signal?: AbortSignal | null | undefined;
  /** Called as the bytes arrive. */
  onProgress?: ((progress: Progress) => void) | undefined;
}

/**
 * Calls `use` with a file's bytes. If they are at hand, that happens before this returns.
 * @internal
 */
export async function withBytes<T>(
  source: ModelSource,
  signal: AbortSignal | undefined,
  onProgress: (progress: Progress) => void,
  use: (bytes: Uint8Array) => T,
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
      const reason = cause instanceof Error ? cause.message : String(cause);
      throw new IoError(`cannot read ${nameOf(source)}: ${reason}`, { cause });
    }
  };
  const opened = check.isBinary(source)
    ? check.bytes("the model", source)
    : await attempt(() => open(source, signal));
  const bytes =
    opened instanceof Uint8Array ? opened : await collect(opened, attempt, onProgress, signal);
  signal?.throwIfAborted();
  onProgress({ loaded: bytes.length, total: bytes.length });
  return use(bytes);
}

type Attempt = <T>(work: () => Promise<T>) => Promise<T>;

interface Body {
  reader: ReadableStreamDefaultReader<Uint8Array>;
  total: number | undefined;
}

async function open(
  source: ModelSource,
  signal: AbortSignal | undefined,
): Promise<Uint8Array | Body> {
  if (source instanceof Promise) return open(await source, signal);
  if (source instanceof Blob) return { reader: source.stream().getReader(), total: source.size };
  if (source instanceof Response) return bodyOf(source);
  if (typeof source !== "string" && !(source instanceof URL) && !(source instanceof Request)) {
    throw check.wrong("a model", "bytes, a Blob, a Response or a URL", source);
  }
  const address = nameOf(source);
  if (isNode && address.startsWith("file:")) return readBytes(new URL(address));
  if (isPath(address)) return readPath(address);
  return bodyOf(await fetch(source, signal && { signal }));
}

/** @internal */
export function isPath(address: string): boolean {
  // One letter and a colon is a drive on Windows.
  return isNode && !/^[a-z][a-z\d+.-]+:/i.test(address);
}

function bodyOf({ ok, status, statusText, headers, body }: Response): Uint8Array | Body {
  if (!ok) throw new Error(`the server answered ${String(status)} ${statusText}`.trim());
  // The length of a compressed body is not the model's.
  const length = headers.has("content-encoding") ? 0 : Number(headers.get("content-length"));
  return body
    ? { reader: body.getReader(), total: length > 0 ? length : undefined }
    : new Uint8Array();
}

async function collect(
  { reader, total }: Body,
  attempt: Attempt,
  onProgress: (progress: Progress) => void,
  signal: AbortSignal | undefined,
): Promise<Uint8Array> {
  const cancel = (): void => void reader.cancel().catch(() => undefined);
  signal?.addEventListener("abort", cancel);
  try {
    const chunks: Uint8Array[] = [];
    let loaded = 0;
    for (;;) {
      const { value } = await attempt(() => reader.read());
      signal?.throwIfAborted();
      if (!value) return joined(chunks, loaded);
      chunks.push(value);
      loaded += value.length;
      // Another origin can hide that it compresses.
      onProgress({ loaded, total: total !== undefined && loaded <= total ? total : undefined });
    }
  } finally {
    signal?.removeEventListener("abort", cancel);
    cancel();
  }
}

function joined(chunks: Uint8Array[], length: number): Uint8Array {
  const whole = new Uint8Array(length);
  chunks.reduce((offset, chunk) => (whole.set(chunk, offset), offset + chunk.length), 0);
  return whole;
}

function nameOf(source: ModelSource): string {
  if (typeof source === "string" || source instanceof URL) return String(source);
  return ((source instanceof Request || source instanceof Response) && source.url) || "the model";
}
