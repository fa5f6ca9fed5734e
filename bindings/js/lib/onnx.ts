// Loading a model's file, and the separate files of its weights.

import type * as raw from "#raw";
import * as check from "./check.js";
import { beside } from "./beside.js";
import { type LoadOptions, type ModelSource, withBytes } from "./download.js";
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
  const { externalData = {}, onProgress } = check.options(options, [
    "externalData",
    "signal",
    "onProgress",
  ]);
  const given = new Map(check.entries("the external data", externalData));
  const signal = options.signal ?? (source instanceof Request ? source.signal : undefined);
  if (onProgress !== undefined) check.callable("onProgress", onProgress);

  let before = 0;
  const read = <R>(source: ModelSource, use: (bytes: Uint8Array) => R): Promise<R> =>
    withBytes(
      source,
      signal,
      ({ loaded, total }) =>
        onProgress?.({
          loaded: before + loaded,
          total: total === undefined ? undefined : before + total,
        }),
      (bytes) => {
        before += bytes.length;
        return use(bytes);
      },
    );

  const file = await read(source, (bytes) => new (loaded().OnnxFile)(bytes));
  let target;
  try {
    for (;;) {
      const [location, tensor] = file.nextMissing();
      if (location === undefined) break;
      const place = `the tensor ${JSON.stringify(tensor)}`;
      const data =
        (given.get(location) as ModelSource | undefined) ??
        (await beside(await source, location, place));
      await read(data, (bytes) => {
        file.provide(location, bytes);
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
