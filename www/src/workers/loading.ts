import { type CompNode, InvalidError, Sequence } from "compnode";
import { MISSING_WEIGHTS, type ModelFiles } from "../model-files";

/** Compiles a model. A dropped file has no folder, so its weights are matched by name alone. */
export async function load(node: CompNode, { model, weights }: ModelFiles): Promise<Sequence> {
  const files = new Map(weights.map((file) => [file.name, file]));
  const found = new Map(files);
  const paths = new Map<string, string>();
  for (;;) {
    try {
      return await Sequence.fromOnnx(node, model, { externalData: Object.fromEntries(found) });
    } catch (error) {
      const location = error instanceof InvalidError ? error.missingFile : undefined;
      if (location === undefined) throw error;
      const name = location.replace(/^.*[/\\]/s, "");
      const file = files.get(name);
      const path = location
        .split(/[/\\]/)
        .filter((it) => it && it !== ".")
        .join("/");
      // Two locations that differ only in their folders must not get the same bytes.
      if ((paths.get(name) ?? path) !== path)
        throw new Error(`Two of the model's files are named "${name}".`, { cause: error });
      if (!file) {
        const advice = `The model's weights are in a separate file, "${name}". Drop or choose that too.`;
        throw Object.assign(new Error(advice), { name: MISSING_WEIGHTS });
      }
      paths.set(name, path);
      // If the model reads the bare name too, that is now reported as missing, and checked above.
      found.delete(name);
      found.set(location, file);
    }
  }
}
