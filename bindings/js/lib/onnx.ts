// Loading a model's file, and the separate files of its weights.

import type * as raw from "#raw";
import * as check from "./check.js";
import { beside } from "./beside.js";
import type { CacheEntry } from "./cache.js";
import type { Contents } from "./contents.js";
import { type LoadOptions, type ModelSource, type Progress, withContents } from "./download.js";
import { InvalidError, IoError, UnsupportedError } from "./errors.js";
import type { CompNode } from "./node.js";
import { type Part, partsFor } from "./parts.js";
import { loaded, parts } from "./runtime.js";

/**
 * Calls `use` with the model, which is then its to free, once the parts that it needs are loaded.
 * `use` passes `refuse` any error that may be the files' fault, so that they do not stay cached.
 * @internal
 */
export async function withModel<T>(
  node: CompNode,
  source: ModelSource,
  options: LoadOptions,
  further: readonly Part[],
  use: (model: raw.Model, refuse: (error: unknown) => Promise<never>) => T | Promise<T>,
): Promise<T> {
  const {
    externalData = {},
    cache = false,
    onProgress,
  } = check.options(options, ["externalData", "cache", "signal", "onProgress"]);
  const given = new Map(check.entries("the external data", externalData));
  const signal = options.signal ?? (source instanceof Request ? source.signal : undefined);
  if (onProgress !== undefined) check.callable("onProgress", onProgress);

  const entries: CacheEntry[] | undefined = check.flag("cache", cache) ? [] : undefined;
  // An error does not tell whether the model or its weights are at fault, so all are discarded.
  const refuse = async (error: unknown): Promise<never> => {
    if (error instanceof InvalidError || error instanceof UnsupportedError)
      for (const entry of entries ?? []) await entry.discard();
    throw error;
  };

  let before = 0;
  const reading = {
    signal,
    entries,
    onProgress: ({ loaded, total }: Progress) =>
      onProgress?.({
        loaded: before + loaded,
        total: total === undefined ? undefined : before + total,
      }),
  };
  const read = <R>(source: ModelSource, use: (contents: Contents) => R): Promise<R> =>
    withContents(source, reading, (contents) => {
      before += contents.length;
      return use(contents);
    });

  for (const part of further) parts().prefetch(part);
  const file = await read(source, (contents) => new (loaded().OnnxFile)(contents)).catch(refuse);
  let target;
  try {
    // Their download goes on beside that of the weights.
    const loading = parts().load([...further, ...partsFor(file.operators())]);
    loading.catch(() => undefined);
    for (;;) {
      const [location, tensor] = file.nextMissing();
      if (location === undefined) break;
      const place = `the tensor ${JSON.stringify(tensor)}`;
      const data =
        (given.get(location) as ModelSource | undefined) ??
        (await beside(await source, location, place));
      await read(data, (contents) => {
        file.provide(location, contents);
      }).catch((cause: unknown) => {
        throw cause instanceof IoError
          ? new IoError(`${place}: ${cause.message}`, { cause })
          : cause;
      });
    }
    await loading;
    target = node.raw;
  } catch (error) {
    file.free();
    return refuse(error);
  }
  let model;
  try {
    model = file.load(target);
  } catch (error) {
    return refuse(error);
  }
  try {
    const needed: Part[] = model.mayHaveStages() ? ["stages"] : [];
    if (model.pads()) needed.push("padding");
    if (node.gpuDevice && model.computesHeavilyOnHost()) needed.push("cpu");
    await parts().load(needed);
  } catch (error) {
    model.free();
    throw error;
  }
  return use(model, refuse);
}
