// Writing small ONNX files, in Node or in a page. Each function gives the bytes of one field.

const varint = (value) => (value < 128 ? [value] : [(value & 127) | 128, ...varint(value >> 7)]);
const number = (field, value) => [...varint(field << 3), ...varint(value)];
const text = (field, value) => bytes(field, [...new TextEncoder().encode(value)]);

function bytes(field, ...parts) {
  const all = parts.flat();
  return [...varint((field << 3) | 2), ...varint(all.length), ...all];
}

const [FLOAT, UINT8, INT_ATTRIBUTE] = [1, 2, 2];

/** Its attributes are integers. */
export const operator = (type, inputs, output, { domain = "", ...attributes } = {}) =>
  bytes(
    1,
    ...inputs.map((name) => text(1, name)),
    text(2, output),
    text(4, type),
    ...Object.entries(attributes).map(([name, value]) =>
      bytes(5, text(1, name), number(3, value), number(20, INT_ATTRIBUTE)),
    ),
    text(7, domain),
  );

/** From a `Float32Array` or a `Uint8Array`. */
export const weights = (name, shape, data) =>
  bytes(
    5,
    ...shape.map((size) => number(1, size)),
    number(2, data instanceof Uint8Array ? UINT8 : FLOAT),
    text(8, name),
    bytes(9, [...new Uint8Array(data.buffer)]),
  );

function floats(field, name, shape) {
  const dimensions = shape.map((size) => bytes(1, number(1, size)));
  return bytes(field, text(1, name), bytes(2, bytes(1, number(1, FLOAT), bytes(2, ...dimensions))));
}

export const input = (name, shape) => floats(11, name, shape);
export const output = (name, shape) => floats(12, name, shape);

/** The whole file, from the fields of its graph. */
export const model = (...graph) =>
  Uint8Array.from([
    ...number(1, 8),
    ...bytes(8, number(2, 17)),
    ...bytes(8, text(1, "com.microsoft"), number(2, 1)),
    ...bytes(7, ...graph),
  ]);
