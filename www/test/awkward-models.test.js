import assert from "node:assert/strict";
import { describe, test } from "node:test";
import { I32, I64, modelOf } from "./support/onnx.js";
import { done, drop, dropAll, failure, playground, press } from "./support/page.js";

const withWeight = (operator, w, options) =>
  modelOf([[operator, ["x", "w"], ["y"]]], { type: w.type, weights: { w }, ...options });
const floats = (...values) => ({ dims: [values.length], data: Float32Array.from(values) });
const output = (panel) => panel.locator("li small").last().textContent();

describe("awkward models, on the CPU", () => {
  const open = playground({ webgpu: false });

  test("separate weights come with the model or after it, and integers are shown whole", async (t) => {
    const page = await open(t);
    const panel = page.locator("#model");
    await done(page.locator("#devices"), /Running/);
    const model = (type, data) => withWeight("Add", { type, dims: [1], data });

    await dropAll(panel, {
      "add.data": BigInt64Array.of(2n ** 60n).buffer,
      "add.onnx": model(I64, "add.data"),
    });
    await done(panel, /Ran on/);
    assert.equal(await output(panel), "1152921504606846977");

    await drop(page, "add.onnx", model(I32, "weights/w"));
    assert.match(await failure(panel), /separate file, "w"\. Drop or choose/);
    await drop(page, "w", Int32Array.of(1234566).buffer);
    await done(panel, /Ran on/);
    assert.equal(await output(panel), "1234567");

    await dropAll(panel, { "a.onnx": "", "b.onnx": "" });
    assert.match(await failure(panel), /one at a time/);
  });

  test("one dropped file does not stand for two of the same name", async (t) => {
    const page = await open(t);
    const panel = page.locator("#model");
    await done(page.locator("#devices"), /Running/);
    const nodes = [
      ["Add", ["x", "p"], ["sum"]],
      ["Add", ["sum", "q"], ["y"]],
    ];
    const dropWith = (...locations) => {
      const [p, q] = locations.map((data) => ({ type: I32, dims: [1], data }));
      const model = modelOf(nodes, { type: I32, weights: { p, q } });
      return dropAll(panel, { "add.onnx": model, w: Int32Array.of(10).buffer });
    };

    for (const [first, second] of [
      ["w", "a/w"],
      ["a/w", "w"],
      ["a/w", "b/w"],
    ]) {
      // These are two spellings of one file.
      await dropWith(first, `./${first}`);
      await done(panel, /Ran on/);
      assert.equal(await output(panel), "21");

      await dropWith(first, second);
      await done(panel, /Two of the model's files are named "w"/);
    }
  });

  test("sizes of 1 that fail are replaced by a guess, or else asked for", async (t) => {
    const page = await open(t);
    const panel = page.locator("#model");
    await done(page.locator("#devices"), /Running/);

    const filter = { dims: [1, 1, 3, 3], data: new Float32Array(9) };
    await drop(page, "conv.onnx", withWeight("Conv", filter, { dims: ["batch", 1, "h", "w"] }));
    await done(panel, /Ran on/);
    assert.equal(await panel.locator("li code").last().textContent(), "y: f32[1, 1, 6, 6]");

    await drop(page, "dot.onnx", withWeight("MatMul", floats(1, 2, 3), { dims: [1, "n"] }));
    assert.match(await failure(panel), /with n = 1.*enter those that the model expects/);
    await panel.getByLabel("n", { exact: true }).fill("3");
    await press(panel, "Run");
    await done(panel, /Ran on/);
  });
});

describe("awkward models, on two devices", () => {
  const open = playground({ webgpu: true });

  test("NaN is no agreement, and a quantized model's difference has a scale", async (t) => {
    const page = await open(t);
    const panel = page.locator("#model");
    const verdict = panel.locator("tbody td").last();
    await done(page.locator("#devices"), /Running/);

    await drop(page, "nan.onnx", withWeight("Add", floats(NaN, NaN)));
    await done(panel, /Ran on 2/);
    assert.match(await output(panel), /all NaN/);
    assert.equal(await verdict.textContent(), "Inconclusive: both gave 2 NaNs");
    assert.equal(await verdict.getAttribute("class"), "quiet");

    // Devices round exp differently, and this keeps only its last bits.
    const nodes = [
      ["Exp", ["x"], ["e"]],
      ["Mul", ["e", "large"], ["m"]],
      ["Floor", ["m"], ["f"]],
      ["Sub", ["m", "f"], ["bits"]],
      ["QuantizeLinear", ["bits", "step"], ["q"]],
      ["DequantizeLinear", ["q", "step"], ["y"]],
    ];
    const weights = { large: floats(2 ** 16), step: floats(1 / 255) };
    await drop(page, "quantized.onnx", modelOf(nodes, { dims: [1000], weights }));
    await done(panel, /Ran on 2/);
    assert.match(
      await verdict.textContent(),
      /^Differs by [\d.]+% of the largest value\. Quantizing/,
    );
    assert.equal(await verdict.getAttribute("class"), "quiet");
  });
});
