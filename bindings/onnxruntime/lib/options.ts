// What a session's options mean here. Those that only tune ONNX Runtime are passed over.

import { type CompNode, InvalidError, UnsupportedError } from "compnode";
import { env, type InferenceSession } from "onnxruntime-common";
import type { Declaration, Signature } from "./signature.js";
import { typeOfCode } from "./types.js";

type Options = InferenceSession.SessionOptions;
export type Metadata = InferenceSession.TensorValueMetadata;

/** Throws for an option that asks for something that would not happen. */
export function checkSupported(options: Options): void {
  const requests = {
    enableProfiling: options.enableProfiling,
    optimizedModelFilePath: options.optimizedModelFilePath,
    "env.wasm.proxy": env.wasm.proxy,
  };
  for (const [name, value] of Object.entries(requests)) {
    if (value) throw new UnsupportedError(`compnode does not support ${name}`);
  }
}

/** The metadata of some inputs or outputs, with `freeDimensionOverrides` applied. */
export function describe(
  role: "input" | "output",
  values: readonly Declaration[],
  { freeDimensionOverrides = {} }: Options,
): Metadata[] {
  const sizes = new Map<number | string, number>(Object.entries(freeDimensionOverrides));
  for (const [name, size] of sizes) {
    if (Number.isSafeInteger(size) && size >= 0) continue;
    throw new InvalidError(`freeDimensionOverrides gives "${name}" ${size}, which is not a size`);
  }
  return values.map(({ name, elementType, shape }) => ({
    name,
    isTensor: true,
    type: typeOfCode(elementType, `the ${role} "${name}"`),
    shape: shape.map((dim) => sizes.get(dim) ?? dim),
  }));
}

/** The outputs that stay on the node, by `preferredOutputLocation`. */
export function residentOutputs(
  node: CompNode,
  { inputs, outputs }: Signature,
  { preferredOutputLocation: preferred = {} }: Options,
): Set<string> {
  const names = outputs.map((it) => it.name);
  const locations = new Map(
    typeof preferred === "string" ? names.map((it) => [it, preferred]) : Object.entries(preferred),
  );
  for (const location of locations.values()) {
    if (["cpu", "cpu-pinned", "gpu-buffer"].includes(location)) continue;
    throw new UnsupportedError(`compnode does not support the output location "${location}"`);
  }

  // On the CPU, a decoder's cache can stay unasked, since its `data` can still be read at once.
  const isDecoder = inputs.some((it) => it.name.startsWith("past"));
  const isCache = (name: string) => isDecoder && name.startsWith("present");
  return new Set(
    names.filter((name) =>
      locations.has(name) ? locations.get(name) === "gpu-buffer" : !node.gpuDevice && isCache(name),
    ),
  );
}
