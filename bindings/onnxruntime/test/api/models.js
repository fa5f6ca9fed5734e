// Small ONNX files for the tests. The fields' numbers are those of onnx.proto.

import { PbfWriter } from "pbf";

const CODES = { float32: 1, int8: 3, int64: 7, bool: 9, float16: 10, float64: 11 };

/** Encodes `[field, value]` pairs, where a value is a number, a string or bytes. */
function message(...fields) {
  const writer = new PbfWriter();
  for (const [field, value] of fields) {
    if (typeof value === "number") writer.writeVarintField(field, value);
    else if (typeof value === "string") writer.writeStringField(field, value);
    else writer.writeBytesField(field, value);
  }
  return writer.finish();
}

const each = (field, values) => values.map((value) => [field, value]);

function valueInfo([name, [type, ...shape]]) {
  const dims = shape.map((dim) => (dim === null ? message() : message([dim.length ? 2 : 1, dim])));
  const tensorType = message([1, CODES[type]], [2, message(...each(1, dims))]);
  return message([1, name], [2, message([1, tensorType])]);
}

function node([output, operator, inputs, integers = {}]) {
  const attribute = ([name, value]) => message([1, name], [3, value], [20, 2]);
  const attributes = Object.entries(integers).map(attribute);
  return message(...each(1, inputs), [2, output], [4, operator], ...each(5, attributes));
}

/** Floats that are in the model, or two that are in the file at a location. */
function weight([name, source]) {
  const data =
    typeof source === "string"
      ? [
          [13, message([1, "location"], [2, source])],
          [14, 1],
        ]
      : [[9, new Uint8Array(new Float32Array(source).buffer)]];
  const length = typeof source === "string" ? 2 : source.length;
  return message([1, length], [2, CODES.float32], [8, name], ...data);
}

/** A value is `[type, ...shape]`, and a node `[output, operator, inputs, attributes]`. */
export function model({ inputs, nodes, outputs, weights = {} }) {
  const graph = message(
    ...each(1, nodes.map(node)),
    ...each(5, Object.entries(weights).map(weight)),
    ...each(11, Object.entries(inputs).map(valueInfo)),
    ...each(12, Object.entries(outputs).map(valueInfo)),
  );
  return message([1, 8], [7, graph], [8, message([2, 17])]);
}

const ROWS = ["float32", "rows", 2];

export const weighted = (w) =>
  model({
    inputs: { x: ROWS },
    weights: { w },
    nodes: [
      ["sum", "Add", ["x", "w"]],
      ["product", "Mul", ["x", "w"]],
    ],
    outputs: { sum: ROWS, product: ROWS },
  });

export const ARITHMETIC = weighted([10, 20]);

export const identity = (type) =>
  model({
    inputs: { x: [type, "n"] },
    nodes: [["y", "Identity", ["x"]]],
    outputs: { y: [type, "n"] },
  });

const gather = (table) =>
  model({
    inputs: { index: ["int64", 1] },
    weights: { table },
    nodes: [["y", "Gather", ["table", "index"]]],
    outputs: { y: ["float32", 1] },
  });

/** Fails while it runs, for an index that is out of range. */
export const GATHER = gather([10, 20]);

export const table = (length) => gather(new Float32Array(length).fill(1));

/** The size of its result depends on what the device computes, so it runs in stages. */
export const NON_ZERO = model({
  inputs: { x: ["float32", "n"] },
  nodes: [
    ["positive", "Relu", ["x"]],
    ["indices", "NonZero", ["positive"]],
    ["y", "Add", ["indices", "indices"]],
  ],
  outputs: { y: ["int64", 1, "found"] },
});

/** The floats in one position of `APPEND`'s cache. */
export const WIDTH = 1 << 14;

/** All that a decoder does to its cache. */
export const APPEND = model({
  inputs: { x: ["float32", "new", WIDTH], past: ["float32", "length", WIDTH] },
  nodes: [["present", "Concat", ["past", "x"], { axis: 0 }]],
  outputs: { present: ["float32", "total", WIDTH] },
});
