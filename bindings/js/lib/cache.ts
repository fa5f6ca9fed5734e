// Keeping downloads in the browser's Cache Storage.

const NAME = "compnode";

/**
 * One file's place in the cache. A cache that is missing, full or denied only costs a download.
 * @internal
 */
export class CacheEntry {
  readonly #cache: Cache;
  readonly #request: Request;
  #stored: Promise<unknown> | undefined;

  private constructor(cache: Cache, request: Request) {
    this.#cache = cache;
    this.#request = request;
  }

  static async of(source: Request | URL | string): Promise<CacheEntry | undefined> {
    try {
      const request = source instanceof Request ? source : new Request(source);
      return new CacheEntry(await caches.open(NAME), request);
    } catch {
      return undefined;
    }
  }

  /** The kept response, or else `download`'s, which is kept if all of it arrives. */
  async fetch(download: () => Promise<Response>): Promise<Response> {
    const kept = await this.#cache.match(this.#request).catch(() => undefined);
    if (kept) return kept;
    const response = await download();
    if (response.ok)
      this.#stored = this.#cache.put(this.#request, response.clone()).catch(() => undefined);
    return response;
  }

  /** Waits until the file is stored, so that a page can be left as soon as its model is loaded. */
  async keep(): Promise<void> {
    await this.#stored;
  }

  /** For what turned out not to load, such as a login page or a damaged model. */
  async discard(): Promise<void> {
    await this.#stored;
    await this.#cache.delete(this.#request).catch(() => undefined);
  }
}
