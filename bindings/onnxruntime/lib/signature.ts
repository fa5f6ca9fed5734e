// The inputs and outputs that an ONNX file declares. A compiled sequence knows less: it leaves out
// the inputs that nothing reads, and has no names for its outputs' dimensions.

import { UnsupportedError } from "compnode";
import { PbfReader } from "pbf";
import type { Skimmer } from "./skimmer.js";

/** An input or an output. */
export interface Declaration {
  name: string;
  /** A `TensorProto.DataType`, or 0 for what is not a tensor. */
  elementType: number;
  /** As in ONNX Runtime, an open dimension with no name is "", and an open rank is no dimensions. */
  shape: (number | string)[];
}

/** What a run must give, and what it gets. */
export interface Signature {
  inputs: Declaration[];
  outputs: Declaration[];
}

/** For a model that is known to be well formed, and that the skimmer has been through. */
export function signatureOf({ inputs, outputs, initializers, isLost }: Skimmer): Signature {
  if (isLost) throw new UnsupportedError("cannot find the inputs and outputs in the model's file");
  const decoder = new TextDecoder();
  const weights = new Set(initializers.map((name) => decoder.decode(new Uint8Array(name))));
  return {
    inputs: inputs.map(declaration).filter(({ name }) => !weights.has(name)),
    outputs: outputs.map(declaration),
  };
}

/** Decodes a `ValueInfoProto`. The fields' numbers are those of onnx.proto. */
function declaration(bytes: number[]): Declaration {
  const value: Declaration = { name: "", elementType: 0, shape: [] };
  const reader = new PbfReader(new Uint8Array(bytes));

  /** A function that reads a message, by calling the handler of each field that has one. */
  const message = (fields: Record<number, () => unknown>) => () => {
    reader.readMessage((field) => fields[field]?.(), undefined);
  };
  const dimension = (): void => {
    let size: number | string = "";
    message({
      1: () => {
        const fixed = reader.readVarint(true);
        if (fixed >= 0) size = fixed;
      },
      2: () => (size = reader.readString()),
    })();
    value.shape.push(size);
  };
  const tensorType = message({
    1: () => (value.elementType = reader.readVarint()),
    2: message({ 1: dimension }),
  });
  reader.readFields((field) => {
    if (field === 1) value.name = reader.readString();
    if (field === 2) message({ 1: tensorType })();
  }, undefined);
  return value;
}
