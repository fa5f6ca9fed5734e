// The inputs and outputs that an ONNX file declares. A compiled sequence knows less: it leaves out
// the inputs that nothing reads, and has no names for its outputs' dimensions.

import { PbfReader } from "pbf";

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

/** Reads a model that is known to be well formed. The fields' numbers are those of onnx.proto. */
export function readSignature(model: Uint8Array): Signature {
  const inputs: Declaration[] = [];
  const outputs: Declaration[] = [];
  const initializers = new Set<string>();
  const reader = new PbfReader(model);

  /** A function that reads a message, by calling the handler of each field that has one. */
  const message = (fields: Record<number, () => unknown>) => () => {
    reader.readMessage((field) => fields[field]?.(), undefined);
  };

  function valueInfo(): Declaration {
    const value: Declaration = { name: "", elementType: 0, shape: [] };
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
    message({ 1: () => (value.name = reader.readString()), 2: message({ 1: tensorType }) })();
    return value;
  }

  const graph = message({
    5: message({ 8: () => initializers.add(reader.readString()) }),
    11: () => inputs.push(valueInfo()),
    12: () => outputs.push(valueInfo()),
  });
  reader.readFields((field) => field === 7 && graph(), undefined);
  return { inputs: inputs.filter(({ name }) => !initializers.has(name)), outputs };
}
