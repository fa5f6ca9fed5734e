// Loading a model's file, and the separate files of its weights.

import type * as raw from "#raw";
import * as check from "./check.js";
import { beside } from "./beside.js";
import type { Contents } from "./contents.js";
import { type LoadOptions, type ModelSource, type Progress, withContents } from "./download.js";
import { IoError } from "./errors.js";
import type { CompNode } from "./node.js";
import { compiler, loaded } from "./runtime.js";

/**
 * Calls `use` with the model, which is then its to free.
 * @internal
 */
export async function withModel<T>(
  node: CompNode,
  source: ModelSource,
  options: LoadOptions,
  use: (model: raw.Model) => T,
): Promise<T> {
  const {
    externalData = {},
    cache = false,
    onProgress,
  } = check.options(options, ["externalData", "cache", "signal", "onProgress"]);
  const given = new Map(check.entries("the external data", externalData));
  const signal = options.signal ?? (source instanceof Request ? source.signal : undefined);
  if (onProgress !== undefined) check.callable("onProgress", onProgress);

  let before = 0;
  const reading = {
    signal,
    cache: check.flag("cache", cache),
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

  const file = await read(source, (contents) => new (loaded().OnnxFile)(contents));
  let target;
  try {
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
    if (file.mayHaveKernels()) await compiler().load();
    target = node.raw;
  } catch (error) {
    file.free();
    throw error;
  }
  return use(file.load(target));
}
