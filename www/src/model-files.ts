/** An ONNX model, as a file or a URL, and the files that may hold its separate weights. */
export interface ModelFiles {
  model: File | string;
  weights: File[];
}

/** The name of the error for a model whose weights are not among its files. */
export const MISSING_WEIGHTS = "MissingWeightsError";

export function lacksWeights(error: unknown): boolean {
  return error instanceof Error && error.name === MISSING_WEIGHTS;
}

/** The one ONNX file among these, if there is one. */
export function modelAmong(files: File[]): File | undefined {
  const models = files.filter(({ name }) => /\.onnx$/i.test(name));
  if (models.length > 1) throw new Error("These files hold several models. Give one at a time.");
  return models[0];
}
