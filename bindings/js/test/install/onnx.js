// Reading the cases that scripts/python/fixtures.py writes.

import { readFileSync } from "node:fs";
import { join } from "node:path";
import { root } from "../support/browser.js";

export const FIXTURES = join(root, "target/fixtures");

/** The values of one field of a protocol buffer: numbers, or bytes. */
function field(message, wanted) {
  let at = 0;
  const varint = () => (message[at] < 128 ? message[at++] : message[at++] - 128 + 128 * varint());
  const take = (length) => message.subarray(at, (at += length));
  const readers = { 0: varint, 1: () => take(8), 2: () => take(varint()), 5: () => take(4) };
  const values = [];
  while (at < message.length) {
    const key = varint();
    const value = readers[key % 8]();
    if (key >> 3 === wanted) values.push(value);
  }
  return values;
}

const DTYPES = { 1: "f32", 2: "u8", 3: "i8", 5: "i16", 6: "i32", 7: "i64", 9: "bool", 10: "f16" };

function tensor(path) {
  const message = readFileSync(join(FIXTURES, path));
  const [[code], [bytes = []]] = [field(message, 2), field(message, 9)];
  return { dtype: DTYPES[code], shape: field(message, 1), bytes: Uint8Array.from(bytes) };
}

/** The cases of a list that have plain inputs, each as `{ model, inputs }`. */
export function cases(list) {
  const lines = readFileSync(join(FIXTURES, list), "utf8").split("\n").filter(Boolean);
  return lines.flatMap((line) => {
    const [model, cell] = line.split("\t");
    const named = cell
      .split(" ")
      .filter(Boolean)
      .map((it) => it.split("="));
    const inputs = named.map(([name, path]) => [name, tensor(path)]);
    return inputs.every(([, it]) => it.dtype) ? [{ model, inputs }] : [];
  });
}

/** The distinct operators in a model's main graph, as one text. */
export function operatorsOf({ model }) {
  const [graph] = field(readFileSync(join(FIXTURES, model)), 7);
  const names = field(graph, 1).map((node) => `${field(node, 7)}:${field(node, 4)}`);
  return [...new Set(names)].sort().join();
}
