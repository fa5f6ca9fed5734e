import assert from "node:assert/strict";
import { describe, test } from "node:test";
import { modelOf } from "./support/onnx.js";
import { done, drop, playground, press, stall } from "./support/page.js";

const titles = (panel, chart) =>
  panel.locator(`.${chart} .box`).evaluateAll((all) => all.map((it) => it.title));

describe("inside a run on a GPU", () => {
  const open = playground({ webgpu: true });

  test("draws the digit model's timeline and memory on the chosen device, with details by tap and key", async (t) => {
    const page = await open(t, { hasTouch: true });
    const [devices, panel] = [page.locator("#devices"), page.locator("#inside")];
    await done(devices, /Running on cpu/);
    await devices.getByRole("button", { name: /^wgpu0/ }).click();
    await done(devices, /Running on wgpu0/);
    await press(panel, "Trace");
    const status = await done(panel, /Traced \d+ commands on wgpu0/);

    const spans = await titles(panel, "timeline");
    assert.equal(spans.length, Number(status.match(/\d+/)[0]));
    assert.match(spans[0], /^images: /);
    assert.match(spans.at(-1), /^probabilities: /);
    const blocks = await titles(panel, "memory");
    assert.match(blocks[0], /^images: 131 kB, live from command 1 /);

    assert.match(await panel.getByRole("list", { name: "Legend" }).textContent(), /Gemm|MatMul/);
    const ticks = (axis) => panel.locator(`${axis} span`).allTextContents();
    assert.match((await ticks(".timeline .axis.x")).join(), /^0 µs(,[\d,.]+ [µm]?s){2}$/);
    assert.match((await ticks(".memory .axis.y")).join(), /^0 bytes,[\d.]+ kB,[\d.]+ kB$/);
    assert.ok(await panel.locator(".memory .box").getByText("images").isVisible());

    await panel.locator(".memory .box").first().tap();
    assert.equal(await panel.locator(".memory .details").textContent(), blocks[0]);
    for (const [key, expected] of [
      ["End", spans.at(-1)],
      ["ArrowLeft", spans.at(-2)],
    ]) {
      await panel.locator(".timeline .plot").press(key);
      assert.equal(await panel.locator(".timeline .details").textContent(), expected);
    }
  });
});

describe("inside a run of a dropped model", () => {
  const open = playground({ webgpu: false });

  test("traces the run that was timed, can be stopped, and goes back to the digit model", async (t) => {
    const page = await open(t);
    const [model, panel] = [page.locator("#model"), page.locator("#inside")];
    const input = '"><img src=x>';
    await done(page.locator("#digits"), /Read as/);
    const sum = modelOf([["Add", [input, input], ["y"]]], { input, dims: ["rows", "columns"] });
    await drop(page, "<b>sum.onnx", sum);
    await done(model, /Ran on/);
    await model.getByLabel("rows").fill("5");
    await model.getByLabel("columns").fill("50");
    await press(model, "Run");
    await done(model, /Ran on/);

    const choice = panel.getByLabel("Run to trace");
    assert.equal(await choice.inputValue(), "<b>sum.onnx, with rows = 5, columns = 50");
    await press(panel, "Trace");
    await done(panel, /Traced 3 commands/);
    assert.ok((await titles(panel, "memory"))[0].startsWith(`${input}: 1 kB`));
    assert.equal(await panel.locator("img, b").count(), 0);

    await stall(page, "comparison", () => press(panel, "Trace"));
    await press(panel, "Stop");
    await done(panel, /Stopped/);

    // A trace that replaces another must not leave the simulation resting.
    await choice.selectOption({ index: 1 });
    await stall(page, "comparison", () => press(panel, "Trace"));
    await press(panel, "Trace");
    await done(panel, /Traced/);
    assert.match((await titles(panel, "timeline"))[0], /^images: /);
    await press(page, "Play");
    await page.getByText(/^Step \d\d+$/).waitFor();
  });
});
