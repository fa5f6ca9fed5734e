// Joining a part to the core, as `scripts/python/shrink/split.py` has laid them out.

/**
 * The core's exports.
 * @internal
 */
export type Core = WebAssembly.ModuleImports & { memory: WebAssembly.Memory };

/**
 * What a part is instantiated with. That fills its slots in the core's table, and writes nothing to
 * memory. It imports functions by their slots, so the parts that it needs must be there first.
 * @internal
 */
export function importsOf(core: Core): WebAssembly.Imports {
  const table = tableOf(core);
  return { core, slots: new Proxy({}, { get: (_, slot): unknown => table?.get(Number(slot)) }) };
}

/**
 * What the core's function pointers index.
 * @internal
 */
export function tableOf(core: Core): WebAssembly.Table | undefined {
  return Object.entries(core).flatMap(([name, it]) =>
    name.startsWith("build") && it instanceof WebAssembly.Table ? [it] : [],
  )[0];
}

/**
 * Must come before the part can be called, on one thread. Throws if it is not this core's.
 * @internal
 */
export function writeConstants(part: WebAssembly.Module, core: Core): void {
  if (WebAssembly.Module.imports(part).some((it) => it.module === "core" && !core[it.name]))
    throw new Error("it is of another build");

  const section = (name: string): ArrayBuffer =>
    WebAssembly.Module.customSections(part, name)[0] ?? new ArrayBuffer(0);
  const [places, data] = [new DataView(section("places")), section("data")];
  const memory = new Uint8Array(core.memory.buffer);
  for (let at = 0, from = 0, to = 0; at < places.byteLength; at += 8) {
    const [gap, length] = [places.getUint32(at, true), places.getUint32(at + 4, true)];
    memory.set(new Uint8Array(data, from, length), to + gap);
    [from, to] = [from + length, to + gap + length];
  }
}
