// Writes small ONNX models.

export const [F32, I32, I64, F16] = [1, 6, 7, 10];

const varint = (value) => (value < 128 ? [value] : [(value & 127) | 128, ...varint(value >> 7)]);

/** A protobuf field: a number, a string, or a message as a list of fields. */
function field(number, value) {
  if (typeof value === "number") return [number << 3, ...varint(value)];
  const bytes = typeof value === "string" ? [...Buffer.from(value)] : value.flat();
  return [(number << 3) | 2, ...varint(bytes.length), ...bytes];
}

const value = (name, type, dims) => {
  const shape = dims.map((dim) => field(1, [field(typeof dim === "string" ? 2 : 1, dim)]));
  return [field(1, name), field(2, [field(1, [field(1, type), field(2, shape)])])];
};

/** A weight: its `data` is a typed array, or the location of a separate file. */
function weight([name, { type = F32, dims, data }]) {
  const stored =
    typeof data === "string"
      ? [field(13, [field(1, "location"), field(2, data)]), field(14, 1)]
      : [field(9, [...new Uint8Array(data.buffer)])];
  return field(5, [...dims.map((it) => field(1, it)), field(2, type), field(8, name), ...stored]);
}

/** Each node is `[operator, inputs, outputs]`. The last one's outputs are the model's. */
export function modelOf(nodes, { type = F32, input = "x", dims = ["n"], weights = {} } = {}) {
  const graph = [
    ...nodes.map(([operator, inputs, outputs]) =>
      field(1, [
        ...inputs.map((it) => field(1, it)),
        ...outputs.map((it) => field(2, it)),
        field(4, operator),
      ]),
    ),
    ...Object.entries(weights).map(weight),
    field(11, value(input, type, dims)),
    ...nodes.at(-1)[2].map((name) => field(12, [field(1, name)])),
  ];
  return Buffer.from([field(1, 7), field(7, graph), field(8, [field(2, 13)])].flat());
}

/** `y = operator(input, input)`, over vectors whose length is named `dim`. */
export function binaryModel(operator, { type, input = "x", dim = "n" } = {}) {
  return modelOf([[operator, [input, input], ["y"]]], { type, input, dims: [dim] });
}
