// The second WebAssembly module, with the WGSL compiler, which only programs with kernels fetch.

import { readBytesNow } from "./host.js";
import { cannotLoad, fetchBytes } from "./modules.js";
import { fitted } from "./threads/memory.js";

/** @internal */
export class Compiler {
  readonly #url: URL;
  readonly #imports: WebAssembly.Imports;
  readonly #memory: WebAssembly.Memory;
  #loading: Promise<void> | undefined;
  #module: WebAssembly.Module | undefined;

  /** Instantiating it is all there is to do: that puts its functions in the first module's table. */
  constructor(url: URL, first: { memory: WebAssembly.Memory }) {
    this.#memory = first.memory;
    this.#url = url;
    this.#imports = { first: first };
  }

  get isLoaded(): boolean {
    return this.#module !== undefined;
  }

  /** After a failure, the next call tries again. */
  load(): Promise<void> {
    return (this.#loading ??= this.#instantiate().catch((cause: unknown) => {
      this.#loading = undefined;
      throw cannotLoad(this.#url, cause);
    }));
  }

  /** Blocks. The first module calls this before any of the compiler, in case `load` was not awaited. */
  loadNow(): void {
    if (this.#module) return;
    try {
      const module = new WebAssembly.Module(fitted(readBytesNow(this.#url), this.#memory));
      new WebAssembly.Instance(module, this.#imports);
      this.#module = module;
    } catch (cause) {
      throw cannotLoad(this.#url, cause);
    }
  }

  forWorker(): WebAssembly.Module | string {
    return this.#module ?? this.#url.href;
  }

  async #instantiate(): Promise<void> {
    if (this.#module) return;
    const file = fitted(await fetchBytes(this.#url), this.#memory);
    this.#module = (await WebAssembly.instantiate(file, this.#imports)).module;
  }
}
