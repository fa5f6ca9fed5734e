// A model's files: fetched from Hugging Face once, when asked for, and then kept by the browser.

import { messageOf } from "./format";

export interface Listing {
  /** The name of the browser's cache for it. */
  cache: string;
  repository: string;
  /** One commit, so that what is kept never goes stale. */
  revision: string;
  /** With each one's exact size, if that is to be checked. */
  files: { path: string; bytes?: number }[];
  /** Their size in all, or about that. */
  bytes: number;
}

function fileOf(blob: Blob, path: string): File {
  return new File([blob], path.slice(path.lastIndexOf("/") + 1));
}

/** Files are always in the order of the listing, and are named without their folders. */
export class HubModel {
  constructor(readonly listing: Listing) {}

  /** The files, if all have been kept. Makes no request. */
  async kept(): Promise<File[] | undefined> {
    const { cache: cacheName, files } = this.listing;
    const found: File[] = [];
    for (const { path } of files) {
      const response = await globalThis.caches
        ?.match(this.#url(path), { cacheName })
        .catch(() => undefined);
      if (!response) return undefined;
      found.push(fileOf(await response.blob(), path));
    }
    return found;
  }

  /** Gives whether it could. A page that is not served securely has no cache, and one may be full. */
  async keep(files: File[]): Promise<boolean> {
    try {
      const cache = await caches.open(this.listing.cache);
      for (const [index, { path }] of this.listing.files.entries())
        await cache.put(this.#url(path), new Response(files[index]));
      return true;
    } catch {
      await this.forget();
      return false;
    }
  }

  async forget(): Promise<void> {
    await globalThis.caches?.delete(this.listing.cache).catch(() => false);
  }

  async download(signal: AbortSignal, onProgress: (bytes: number) => void): Promise<File[]> {
    const files: File[] = [];
    let loaded = 0;
    try {
      for (const { path, bytes } of this.listing.files) {
        const blob = await fetchWhole(this.#url(path), signal, (more) =>
          onProgress((loaded += more)),
        );
        // A wrong file must not be kept for good.
        if (bytes !== undefined && blob.size !== bytes)
          throw new Error(`${blob.size} bytes arrived, of a file of ${bytes}`);
        files.push(fileOf(blob, path));
      }
    } catch (cause) {
      throw new Error(`The model could not be downloaded: ${messageOf(cause)}`, { cause });
    }
    return files;
  }

  #url(path: string): string {
    const { repository, revision } = this.listing;
    return `https://huggingface.co/${repository}/resolve/${revision}/${path}`;
  }
}

async function fetchWhole(
  url: string,
  signal: AbortSignal,
  onChunk: (bytes: number) => void,
): Promise<Blob> {
  // The HTTP cache would hold a second copy.
  const response = await fetch(url, { signal, cache: "no-store" });
  if (!response.ok) throw new Error(`the server answered ${response.status}`);
  if (response.headers.get("content-type")?.startsWith("text/html"))
    throw new Error("a web page arrived in its place, perhaps from a proxy");
  const counter = new TransformStream<Uint8Array, Uint8Array>({
    transform(chunk, controller) {
      onChunk(chunk.length);
      controller.enqueue(chunk);
    },
  });
  return new Response(response.body?.pipeThrough(counter)).blob();
}
