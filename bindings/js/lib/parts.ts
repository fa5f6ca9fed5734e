// The further modules of WebAssembly, each of which is fetched only by the programs that use it.
// scripts/python/shrink/parts.toml says what is in them.

import { readBytesNow } from "./host.js";
import { type Core, importsOf, writeConstants } from "./linking.js";
import { cannotLoad, compile, type Compiled } from "./modules.js";
import { fitted, isShared } from "./threads/memory.js";
import { Shelf } from "./threads/shelf.js";
import { type Part, PARTS } from "./wasm/simd/parts.js";

/** @internal */
export type { Part };

/**
 * Each comes after those that it needs.
 * @internal
 */
export const ALL_PARTS = Object.keys(PARTS) as readonly Part[];

/**
 * What a call that cannot wait may need, besides its node's backend and the parts that join these.
 * @internal
 */
export const FOR_ANY_NODE = ALL_PARTS.filter(
  (it) => PARTS[it].needs.length === 0 && it !== "gpu" && it !== "compiler",
);

/** @internal */
export function partsFor(operators: readonly string[]): Part[] {
  return ALL_PARTS.filter((part) => PARTS[part].operators.some((it) => operators.includes(it)));
}

/** @internal */
export class Parts {
  /** Only where the memory is shared. */
  readonly shelf: Shelf | undefined;
  readonly #urls: Record<Part, URL>;
  readonly #memory: WebAssembly.Memory;
  readonly #fetches = new Map<Part, Promise<Compiled>>();
  readonly #wanted = new Set<Part>();
  readonly #prepared = new Set<Part>();
  readonly #loaded = new Set<Part>();
  #core: Core | undefined;

  constructor(urls: Record<Part, URL>, memory: WebAssembly.Memory) {
    this.shelf = isShared(memory) ? new Shelf() : undefined;
    this.#urls = urls;
    this.#memory = memory;
  }

  /** Must come before anything is loaded. */
  attachTo(core: Core): void {
    this.#core = core;
  }

  has(part: Part): boolean {
    return this.#loaded.has(part);
  }

  /** Starts on a download that will probably be wanted. It need not wait for the core. */
  prefetch(part: Part): void {
    if (!this.has(part)) void this.#fetch(part);
  }

  /** Fetches them side by side. After a failure, the next call tries again. */
  async load(parts: readonly Part[]): Promise<void> {
    const fetches = this.#missing(parts).map((part) => [part, this.#fetch(part)] as const);
    for (const [part, fetching] of fetches) {
      try {
        const compiled = await fetching;
        if (this.has(part)) continue;
        await WebAssembly.instantiate(compiled.module, this.#prepare(part, compiled));
        this.#loaded.add(part);
      } catch (cause) {
        throw cannotLoad(this.#urls[part], cause);
      } finally {
        this.#fetches.delete(part);
      }
    }
  }

  /** Blocks. The core calls this when it reaches a part that has not been awaited. */
  loadNow(part: Part): void {
    if (this.has(part)) return;
    for (const needed of PARTS[part].needs) this.loadNow(needed);
    this.#wanted.add(part);
    try {
      const file = fitted(readBytesNow(this.#urls[part]), this.#memory);
      const module = new WebAssembly.Module(file);
      new WebAssembly.Instance(module, this.#prepare(part, { module, file }));
      this.#loaded.add(part);
    } catch (cause) {
      throw cannotLoad(this.#urls[part], cause);
    }
  }

  #fetch(part: Part): Promise<Compiled> {
    const fetching = this.#fetches.get(part) ?? compile(this.#urls[part], this.#memory);
    this.#fetches.set(part, fetching);
    fetching.catch(() => this.#fetches.delete(part));
    return fetching;
  }

  /** With those that join one of them to another that has been wanted, as a family's CPU kernels do. */
  #missing(parts: readonly Part[]): Part[] {
    const asked = new Set(parts);
    for (const part of parts) this.#wanted.add(part);
    for (const part of ALL_PARTS) {
      const { needs } = PARTS[part];
      if (needs.some((it) => parts.includes(it)) && needs.every((it) => this.#wanted.has(it)))
        for (const it of [part, ...needs]) asked.add(it);
      if (asked.has(part)) this.#wanted.add(part);
    }
    return ALL_PARTS.filter((it) => asked.has(it) && !this.has(it));
  }

  /** Does all that must be done before a part can be called, and gives its imports. */
  #prepare(part: Part, { module, file }: Compiled): WebAssembly.Imports {
    if (!this.#core) throw new Error("the core is not loaded yet");
    if (!this.#prepared.has(part)) {
      writeConstants(module, this.#core);
      if (file) this.shelf?.put(file);
      this.#prepared.add(part);
    }
    return importsOf(this.#core);
  }
}
