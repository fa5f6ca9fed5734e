// The files of a language model, as Optimum and transformers.js lay them out.

import type { Listing } from "../hub";
import { modelAmong } from "../model-files";

export const SMOLLM2: Listing = {
  cache: "compnode-smollm2",
  repository: "HuggingFaceTB/SmolLM2-135M-Instruct",
  revision: "12fd25f77366fa6b3b4b768ec3050bf629380bac",
  files: ["config.json", "tokenizer_config.json", "tokenizer.json", "onnx/model_q4.onnx"].map(
    (path) => ({ path }),
  ),
  bytes: 184e6,
};

const NEEDED = ["tokenizer.json", "tokenizer_config.json"];

/** What a model still needs before it can be tried. Any separate weights show only in loading it. */
export function missingFrom(files: File[]): string[] {
  const absent = NEEDED.filter((needed) => !files.some(({ name }) => name === needed));
  return modelAmong(files) ? absent : ["the ONNX file", ...absent];
}

/** Files may come in several drops. A second model starts afresh, lest it get the first's tokenizer. */
export function withDropped(earlier: File[], dropped: File[]): File[] {
  if (modelAmong(dropped) && modelAmong(earlier)) return dropped;
  return [...earlier.filter((old) => !dropped.some(({ name }) => name === old.name)), ...dropped];
}

export function textOf(files: File[], name: string): Promise<string> | undefined {
  return files.find((file) => file.name === name)?.text();
}

/** An absent file is an empty object. */
export async function jsonOf<Fields>(files: File[], name: string): Promise<Partial<Fields>> {
  try {
    return { ...(JSON.parse((await textOf(files, name)) ?? "{}") as Partial<Fields>) };
  } catch (cause) {
    throw new Error(`${name} could not be read as JSON.`, { cause });
  }
}
