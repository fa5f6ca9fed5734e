// The second WebAssembly module, with the WGSL compiler, which only programs with kernels fetch.

import { readBytesNow } from "./files.js";
import { cannotLoad, fetchModule } from "./modules.js";

/** @internal */
export class Compiler {
  readonly #url: URL;
  readonly #imports: WebAssembly.Imports;
  #loading: Promise<void> | undefined;
  #isLoaded = false;

  /** Instantiating it is all there is to do: that puts its functions in the first module's table. */
  constructor(url: URL, first: object) {
    this.#url = url;
    this.#imports = { first: first as WebAssembly.ModuleImports };
  }

  get isLoaded(): boolean {
    return this.#isLoaded;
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
    if (this.#isLoaded) return;
    try {
      const bytes = readBytesNow(this.#url) as BufferSource;
      new WebAssembly.Instance(new WebAssembly.Module(bytes), this.#imports);
    } catch (cause) {
      throw cannotLoad(this.#url, cause);
    }
    this.#isLoaded = true;
  }

  async #instantiate(): Promise<void> {
    if (this.#isLoaded) return;
    const source = await fetchModule(this.#url);
    const bytes = source instanceof Uint8Array ? source : await source.arrayBuffer();
    await WebAssembly.instantiate(bytes as BufferSource, this.#imports);
    this.#isLoaded = true;
  }
}
