import assert from "node:assert/strict";
import { test } from "node:test";
import { fileURLToPath } from "node:url";
import { runnerImport } from "vite";

// Real devices agree, so the page alone would never show that a difference is noticed.
const { agreement } = (
  await runnerImport(fileURLToPath(new URL("../src/agreement.ts", import.meta.url)))
).module;

const vector = (data, tolerance = 0.01) => ({ shape: [data.length], data, tolerance });

for (const [name, actual, expected, agrees, difference, sharedNans = 0] of [
  ["equal values", [1, -2], [1, -2], true, 0],
  ["a difference that is small beside the largest value", [100, 0.5], [100, 0], true, 0.005],
  ["the same difference among small values", [1, 0.5], [1, 0], false, 0.5],
  ["NaN and infinity on both sides", [NaN, Infinity], [NaN, Infinity], true, 0, 1],
  ["NaN on one side", [NaN, 1], [1, 1], false, Infinity],
  ["a difference beside an infinity", [Infinity, 2], [Infinity, 1], false, 1],
  ["a difference from zeros", [0, 1e-9], [0, 0], false, 1],
  ["another shape", [1, 1], [1], false, Infinity],
]) {
  test(`agreement: ${name}`, () => {
    assert.deepEqual(agreement([vector(actual)], [vector(expected)]), {
      agrees,
      difference,
      sharedNans,
    });
  });
}

test("agreement: integers too large for a float, in a second output", () => {
  const outputs = (last) => [vector([1]), vector([2n ** 60n + last], 0)];
  assert.deepEqual(agreement(outputs(1n), outputs(0n)), {
    agrees: false,
    difference: 2 ** -60,
    sharedNans: 0,
  });
});
