// The CPU's kernels as the package has them: compiled for size, and in Chromium with relaxed SIMD.
// All the numbers are small integers, so every result is exact.

import { CompNode, Sequence, Tensor } from "compnode";
import { input, model, operator, output, weights } from "../../support/onnx.js";
import { equal } from "../expect.js";
import { compiled, f32, range } from "../tools.js";

/** Between them, these leave every remainder of a tile's rows and of a panel's vectors. */
const [ROWS, COLUMNS] = [
  [1, 2, 3, 4, 7, 13],
  [3, 8, 12, 16, 52, 85],
];

/** Scattered from `low` to `high`. Every fourth is one of those two. */
const integers = (length, low, high) =>
  range(length).map((i) => {
    const hash = Math.imul(i + 1, 0x9e3779b1) >>> 16;
    return i % 4 ? low + (hash % (high - low + 1)) : [low, high][hash % 2];
  });

/** `right` gives an element by its depth and its column. */
const product = (left, right, [rows, depth, columns]) =>
  range(rows * columns).map((at) => {
    const [row, column] = [Math.floor(at / columns), at % columns];
    return range(depth).reduce((sum, k) => sum + left[row * depth + k] * right(k, column), 0);
  });

async function check(sequence, x, expected) {
  equal((await sequence.run({ x })).y.data, expected);
  sequence.dispose();
}

async function forEachShape(test) {
  const node = await CompNode.load("cpu");
  for (const rows of ROWS) for (const columns of COLUMNS) await test(node, rows, columns);
}

export const once = {
  "a clipped matmul of floats is exact in tiles of every size": () =>
    forEachShape((node, rows, columns) => {
      const depth = 300;
      const [x, w] = [integers(rows * depth, -9, 9), integers(depth * columns, -5, 5)];
      const sums = product(x, (k, column) => w[k * columns + column], [rows, depth, columns]);
      const sequence = compiled(node, "f32", [rows, depth], (x, graph) =>
        x.matmul(graph.constant(f32(w, [depth, columns]))).clip(-400, 500),
      );
      const expected = sums.map((it) => Math.min(Math.max(it, -400), 500));
      return check(sequence, f32(x, [rows, depth]), expected);
    }),

  "a matmul of bytes does not saturate": () =>
    forEachShape((node, rows, columns) => {
      const depth = 70;
      const [x, w] = [integers(rows * depth, 0, 255), integers(depth * columns, -128, 127)];
      const zeros = integers(columns, -3, 3);
      const right = (k, column) => w[k * columns + column] - zeros[column];
      const sequence = compiled(node, "u8", [rows, depth], (x, graph) => {
        const signed = (values, shape) => graph.constant(new Tensor(Int8Array.from(values), shape));
        return x.matmulInteger(signed(w, [depth, columns]), undefined, signed(zeros));
      });
      const given = new Tensor(Uint8Array.from(x), [rows, depth]);
      return check(sequence, given, product(x, right, [rows, depth, columns]));
    }),

  // Each block of activations reaches 127, so rounding them to bytes loses nothing.
  "4-bit weights give the same with activations as floats and as bytes": () =>
    forEachShape(async (node, rows, columns) => {
      const [depth, block, blocks] = [96, 32, 3];
      const x = integers(rows * depth, -127, 127);
      const pairs = Uint8Array.from(integers((columns * depth) / 2, 0, 255));
      const scales = Float32Array.from(integers(columns * blocks, 1, 4));
      const right = (k, column) => {
        const at = column * depth + k;
        return (((pairs[at >> 1] >> ((at % 2) * 4)) & 15) - 8) * scales[Math.floor(at / block)];
      };
      const expected = product(x, right, [rows, depth, columns]);
      for (const level of [0, 4]) {
        const sizes = { K: depth, N: columns, bits: 4, block_size: block };
        const attributes = { domain: "com.microsoft", accuracy_level: level, ...sizes };
        const file = model(
          operator("MatMulNBits", ["x", "pairs", "scales"], "y", attributes),
          weights("pairs", [columns, blocks, block / 2], pairs),
          weights("scales", [scales.length], scales),
          input("x", [rows, depth]),
          output("y", [rows, columns]),
        );
        await check(await Sequence.fromOnnx(node, file), f32(x, [rows, depth]), expected);
      }
    }),
};
