// Large files, which reach the module in pieces.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { test } from "node:test";
import { CompNode, Sequence } from "compnode";
import { input } from "../support/onnx.js";

const MIB = 2 ** 20;

// Protocol buffers.
const varint = (n) => (n < 128 ? [n] : [(n % 128) + 128, ...varint(Math.floor(n / 128))]);
const number = (field, value) => Buffer.from([field << 3, ...varint(value)]);
const bytes = (field, ...parts) => {
  const body = Buffer.concat(parts.map((it) => Buffer.from(it)));
  return Buffer.concat([Buffer.from([(field << 3) | 2, ...varint(body.length)]), body]);
};

const [FLOAT, INT32] = [1, 6];
const entry = (key, value) => bytes(13, bytes(1, key), bytes(2, String(value)));
const separate = (offset) => [entry("location", "w.bin"), entry("offset", offset), number(14, 1)];

/** A model whose outputs are the largest elements of its weights, each `[elements, fields]`. */
function model(weights) {
  const parts = weights.flatMap(([count, data], i) => [
    bytes(1, bytes(1, `w${i}`), bytes(2, `y${i}`), bytes(4, "ReduceMax")),
    bytes(5, number(1, count), number(2, INT32), bytes(8, `w${i}`), ...data),
    bytes(12, bytes(1, `y${i}`)),
  ]);
  return Buffer.concat([number(1, 8), bytes(8, number(2, 17)), bytes(7, ...parts)]);
}

const counting = (length) => Int32Array.from({ length }, (_, i) => i);

test("weights may lie in any order, overlap, and cross from piece to piece", async () => {
  const [node, data] = [await CompNode.load("cpu"), counting(4 * MIB)];
  const ranges = [
    [3 * MIB, MIB],
    [5, 3 * MIB],
    [MIB - 1, 2],
    [5, 1],
  ];
  const inside = ([start, count]) => [bytes(9, data.slice(start, start + count).buffer)];
  for (const place of [inside, ([start]) => separate(4 * start)]) {
    const file = new Blob([model(ranges.map((it) => [it[1], place(it)]))]);
    const externalData = { "w.bin": new Blob([data]) };
    const outputs = await (await Sequence.fromOnnx(node, file, { externalData })).run({});
    assert.deepEqual(
      Object.values(outputs).map((it) => it.data[0]),
      ranges.map(([start, count]) => start + count - 1),
    );
  }
});

test("a file is never in memory twice", (t) => {
  const folder = mkdtempSync(join(tmpdir(), "compnode-"));
  t.after(() => rmSync(folder, { recursive: true }));
  const [count, data] = [32, Buffer.from(counting(2 * MIB).buffer)];
  const weights = (place) => model(Array.from({ length: count }, (_, i) => [2 * MIB, place(i)]));
  const files = {
    "whole.onnx": weights(() => [bytes(9, data)]),
    "split.onnx": weights((i) => separate(i * data.length)),
    "single.onnx": model([[count * 2 * MIB, separate(0)]]),
    "w.bin": Buffer.concat(Array(count).fill(data)),
  };
  for (const [name, contents] of Object.entries(files)) writeFileSync(join(folder, name), contents);

  for (const name of ["whole.onnx", "split.onnx", "single.onnx"]) {
    const ratio = peakOfLoading("Model", join(folder, name)) / files["w.bin"].length;
    t.diagnostic(`${name}: ${ratio.toFixed(2)} times the weights`);
    assert.ok(ratio > 0.9 && ratio < 1.3, `${name}: ${ratio}`);
  }
});

test("a large table is packed for a matmul where it lies", (t) => {
  const folder = mkdtempSync(join(tmpdir(), "compnode-"));
  t.after(() => rmSync(folder, { recursive: true }));
  // The rows are not whole vectors, so the panels need some padding.
  const [rows, depth, path] = [50_001, 1024, join(folder, "table.onnx")];
  const data = Buffer.alloc(rows * depth * 4, 0x3c);
  const transposes = bytes(5, bytes(1, "transB"), number(3, 1), Buffer.from([0xa0, 1, 2]));
  const graph = [
    bytes(1, bytes(1, "x"), bytes(1, "w"), bytes(2, "y"), bytes(4, "Gemm"), transposes),
    bytes(5, number(1, rows), number(1, depth), number(2, FLOAT), bytes(8, "w"), bytes(9, data)),
    input("x", [1, depth]),
    bytes(12, bytes(1, "y")),
  ];
  writeFileSync(path, Buffer.concat([number(1, 8), bytes(8, number(2, 17)), bytes(7, ...graph)]));
  const ratio = peakOfLoading("Sequence", path) / data.length;
  t.diagnostic(`${ratio.toFixed(2)} times the weights`);
  assert.ok(ratio > 0.9 && ratio < 1.3, String(ratio));
});

/** How much a fresh process's peak memory grows as it calls `fromOnnx` of that class. */
function peakOfLoading(kind, path) {
  const program = `
    import { readFileSync } from "node:fs";
    import { CompNode, ${kind} } from "compnode";
    // Unlike maxRSS, this leaves out what the parent had when it forked.
    const peak = () => 1024 * /VmHWM:\\s*(\\d+)/.exec(readFileSync("/proc/self/status"))[1];
    const [node, before] = [await CompNode.load("cpu"), peak()];
    await ${kind}.fromOnnx(node, process.argv[1]);
    console.log(peak() - before);`;
  const args = ["--input-type=module", "--eval", program, path];
  return Number(execFileSync(process.execPath, args, { cwd: import.meta.dirname }));
}
