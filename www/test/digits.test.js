import assert from "node:assert/strict";
import { join } from "node:path";
import { describe, test } from "node:test";
import { CompNode, Sequence, Tensor } from "compnode";
import { runnerImport } from "vite";
import { done, drag, playground, press, root } from "./support/page.js";
import { DRAWINGS } from "./support/strokes.js";

const moved = (strokes, move) => strokes.map((stroke) => stroke.map(move));

test("the pad's model reads each style, also when it is slanted, narrow or wide", async () => {
  const { cellsOf } = (await runnerImport(join(root, "www/src/framing.ts"))).module;
  const model = await Sequence.fromOnnx(
    await CompNode.load("cpu"),
    join(root, "www/model/pad.onnx"),
  );
  const misread = [];
  for (const [digit, style, strokes] of DRAWINGS) {
    for (const [width, slant] of [
      [1, 0],
      [1, -0.2],
      [1, 0.1],
      [0.8, 0],
      [1.3, 0],
    ]) {
      const cells = cellsOf(moved(strokes, ([x, y]) => [x * width + y * slant, y]));
      const { data } = (await model.run({ images: new Tensor(cells, [1, 8, 8]) })).probabilities;
      const read = data.indexOf(Math.max(...data));
      if (read !== digit) misread.push(`a ${style} ${digit} (${width}, ${slant}) as ${read}`);
    }
  }
  assert.deepEqual(misread, []);
});

describe("the digit pad", () => {
  const open = playground({ webgpu: false });

  test("reads a drawing, however large and wherever it is", async (t) => {
    const panel = (await open(t)).locator("#digits");
    await done(panel, /Read as 3/);
    for (const [name, size, corner] of [
      ["upright 7", 1, 0],
      ["round 6", 1, 0],
      ["open 4", 0.4, 0.55],
      ["plain 1", 0.6, 0.1],
    ]) {
      const [digit, , strokes] = DRAWINGS.find(([digit, style]) => `${style} ${digit}` === name);
      for (const stroke of moved(strokes, (point) => point.map((it) => corner + it * size)))
        await drag(panel.locator("canvas"), stroke);
      assert.match(await done(panel, /Read as/), new RegExp(`Read as ${digit}`));
      await press(panel, "Clear");
    }
  });

  test("learns a correction, and still reads the samples", async (t) => {
    const panel = (await open(t)).locator("#digits");
    await done(panel, /Read as 3/);
    await press(panel, "Clear");
    await press(panel, "Teach");
    await done(panel, /Draw a digit first/);
    const [, , [stroke]] = DRAWINGS.find(([digit, style]) => digit === 7 && style === "upright");
    await drag(panel.locator("canvas"), stroke);
    await done(panel, /Read as 7/);
    for (const digit of ["1", "2"]) {
      await panel.getByLabel("It is really").selectOption(digit);
      await press(panel, "Teach");
      await done(panel, new RegExp(`Learnt in \\d+ steps. Read as ${digit}`));
    }
    for (const digit of [7, 1]) {
      await press(panel, `Sample ${digit}`);
      await done(panel, new RegExp(`^Read as ${digit}`));
    }
  });
});
