// Where the separate files of a model's weights are, when the caller has not given them.

import { isPath, type ModelSource } from "./download.js";
import { InvalidError, IoError } from "./errors.js";
import { resolveWeights } from "./files.js";
import { isNode } from "./host.js";

/**
 * The file at `location` in the model's folder. `location` is known to be relative and to have no
 * `..`. Errors begin with `place`.
 * @internal
 */
export async function beside(
  model: Awaited<ModelSource>,
  location: string,
  place: string,
): Promise<ModelSource> {
  if (typeof model === "string" && isPath(model)) return localFile(model, location, place);
  const base = requestedUrl(model);
  if (!base) {
    const error = new InvalidError(
      `${place}: its data is in the separate file "${location}", and the URL that the model was ` +
        "requested from is not known; pass the model as a URL, or give that file in externalData",
    );
    throw Object.assign(error, { missingFile: location });
  }
  if (isNode && base.protocol === "file:") return localFile(base, location, place);

  // Nothing in a location is a query, a fragment or an escape.
  const url = new URL(location.split(/[/\\]/).map(encodeURIComponent).join("/"), base);
  // The model's query may choose a revision or grant access, and the weights need the same.
  url.search = base.search;
  if (!(model instanceof Request)) return url;
  const { headers, credentials, cache } = model;
  return new Request(url, { headers, credentials, cache });
}

/** The URL that the model was requested from, if that is known and has a folder. */
function requestedUrl(model: Awaited<ModelSource>): URL | undefined {
  let address = "";
  if (typeof model === "string" || model instanceof URL) address = new Request(model).url;
  else if (model instanceof Request) address = model.url;
  // After a redirect, a response has only its final URL. A hub redirects each file to a place of
  // its own, so whatever lies beside that URL is not this model's.
  else if (model instanceof Response && !model.redirected) address = model.url;
  return URL.canParse(".", address) ? new URL(address) : undefined;
}

async function localFile(model: string | URL, location: string, place: string): Promise<string> {
  try {
    return await resolveWeights(model, location);
  } catch (cause) {
    const { message } = cause as Error;
    throw cause instanceof InvalidError
      ? new InvalidError(`${place}: ${message}`)
      : new IoError(`${place}: cannot read ${location}: ${message}`, { cause });
  }
}
