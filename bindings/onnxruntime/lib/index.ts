/**
 * ONNX Runtime's JavaScript API, with compnode behind it.
 *
 * @module
 */

import * as common from "onnxruntime-common";
import { PROVIDERS, registerProviders } from "./providers.js";

export * from "onnxruntime-common";

/** The execution providers, as onnxruntime-node lists them. `webgpu` also needs an adapter. */
export function listSupportedBackends(): { name: string; bundled: boolean }[] {
  return Object.keys(PROVIDERS).map((name) => ({ name, bundled: true }));
}

export default { ...common, listSupportedBackends };

/** The build fills this in. */
declare const VERSION: string;

// Standing in for two packages, this one is installed twice, over one onnxruntime-common.
if (!("compnode" in common.env.versions)) {
  // `versions.web` stays unset, or transformers.js would download ONNX Runtime's WebAssembly.
  Object.assign(common.env.versions, { compnode: VERSION });
  registerProviders();
}
