import type * as raw from "#raw";
import * as check from "./check.js";
import { InvalidError, UnsupportedError, WgslError } from "./errors.js";
import { Handle } from "./handle.js";
import type { Layout } from "./layout.js";
import { loaded, loadWith } from "./runtime.js";

/** The settings of {@link Kernel.fromWgsl}. */
export interface KernelOptions {
  /** The entry point. `main` by default. */
  entry?: string | undefined;
  /** The values of `override` declarations, by name. */
  constants?: Readonly<Record<string, number | boolean>> | undefined;
}

/**
 * A compute shader in WGSL that runs on any node, the CPU included.
 *
 * ```js
 * const scale = await Kernel.fromWgsl(`
 *   @group(0) @binding(0) var<uniform> factor: f32;
 *   @group(0) @binding(1) var<storage, read_write> x: array<f32>;
 *
 *   @compute @workgroup_size(64)
 *   fn main(@builtin(global_invocation_id) id: vec3u) {
 *     if id.x < arrayLength(&x) { x[id.x] *= factor; }
 *   }`);
 * using x = DeviceTensor.fromHost(node, new Tensor(new Float32Array([1, 2])));
 * node.launch(scale, [1], { factor: 3, x });
 * ```
 */
export class Kernel extends Handle {
  /** @internal */
  static override readonly name = "Kernel";
  /** The name of the entry point. */
  readonly entry: string;
  /** The invocations in a workgroup, along each axis. */
  readonly workgroupSize: readonly [number, number, number];
  readonly #layouts = new Map<string, Layout | undefined>();

  private constructor(kernel: raw.Kernel, entry: string) {
    super("kernel", kernel);
    this.entry = entry;
    this.workgroupSize = Object.freeze([...kernel.workgroupSize()] as [number, number, number]);
  }

  /** Checks `source`. A mistake in it rejects with a {@link WgslError}. */
  static async fromWgsl(source: string, options: KernelOptions = {}): Promise<Kernel> {
    const { entry = "main", constants = {} } = check.options(options, ["entry", "constants"]);
    const given = check.entries("the constants", constants);
    const names = given.map(([name]) => name);
    const values = Float64Array.from(given, ([name, value]) =>
      typeof value === "boolean" ? Number(value) : check.number(`the constant ${name}`, value),
    );
    await loadWith("compiler");
    return Kernel.build(
      check.text("a kernel's source", source),
      check.text("the entry", entry),
      names,
      values,
    );
  }

  /**
   * For code that has awaited the compiler.
   * @internal
   */
  static build(
    source: string,
    entry = "main",
    names: string[] = [],
    values = new Float64Array(),
  ): Kernel {
    try {
      return new Kernel(new (loaded().Kernel)(source, entry, names, values), entry);
    } catch (error) {
      throw located(error);
    }
  }

  /**
   * The layout of the buffer `name`, if the entry point uses one of that name.
   * @internal
   */
  layout(name: string): Layout | undefined {
    if (!this.#layouts.has(name))
      this.#layouts.set(name, this.raw.layout(name) as Layout | undefined);
    return this.#layouts.get(name);
  }

  /** @internal */
  get raw(): raw.Kernel {
    return this.held as raw.Kernel;
  }
}

function located(error: unknown): unknown {
  if (!(error instanceof InvalidError || error instanceof UnsupportedError)) return error;
  const place = /^line (\d+), column (\d+): /.exec(error.message);
  return place ? new WgslError(error, Number(place[1]), Number(place[2])) : error;
}
