import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { join } from "node:path";
import { describe, test } from "node:test";
import { binaryModel } from "./support/onnx.js";
import { done, drop, failure, playground, press, root } from "./support/page.js";

const offered = (panel) =>
  panel.locator("button.device").evaluateAll((all) => all.map((it) => it.value));

describe("the page with WebGPU", () => {
  const open = playground({ webgpu: true });

  test("lists the devices, switches between them and remembers the choice", async (t) => {
    const page = await open(t);
    const panel = page.locator("#devices");
    await done(panel, /Running on cpu.*one thread, since .* cross-origin isolation/);
    assert.deepEqual(await offered(panel), ["auto", "cpu", "wgpu0"]);

    await panel.getByRole("button", { name: /^wgpu0.*software/ }).click();
    await done(panel, /Running on wgpu0/);
    await page.reload();
    await done(panel, /Running on wgpu0/);
    assert.equal(await panel.getByRole("button", { pressed: true }).getAttribute("value"), "wgpu0");

    await panel.getByLabel("Locator").fill(" WGPU0:1 ");
    await page.keyboard.press("Enter");
    await done(panel, /Running on wgpu0:1/);
  });

  test("fits a phone, whatever it is given", async (t) => {
    const page = await open(t, { viewport: { width: 320, height: 640 }, hasTouch: true });
    await done(page.locator("#digits"), /Read as/);
    const long = "x".repeat(200);
    await drop(page, `${long}.onnx`, binaryModel("Add", { input: long, dim: long }));
    await done(page.locator("#model"), /Ran on/);
    await page.getByLabel("Locator").fill(long);
    await press(page, "Use");
    await failure(page.locator("#devices"));

    const overflowing = await page.evaluate(() =>
      [document.documentElement, ...document.querySelectorAll(".panel")]
        .filter((it) => it.scrollWidth > it.clientWidth)
        .map((it) => it.id || it.tagName),
    );
    assert.deepEqual(overflowing, []);
  });
});

describe("the page with cross-origin isolation", () => {
  const open = playground({ webgpu: false, isIsolated: true });

  test("says how many threads the CPU has, and computes on them", async (t) => {
    const page = await open(t, { query: "?on=multithread3" });
    await done(page.locator("#devices"), /Running on multithread3:0, with 3 threads\./);
    await done(page.locator("#simulation"), /Compiled/);
    await done(page.locator("#digits"), /Read as/);
  });
});

describe("the page without WebGPU", () => {
  const open = playground({ webgpu: false });

  test("says why it is absent, and falls back to the CPU when the address asks for it", async (t) => {
    const page = await open(t, { query: "?on=wgpu0" });
    const panel = page.locator("#devices");
    assert.match(await failure(panel), /wgpu0/);
    assert.deepEqual(await offered(panel), ["auto", "cpu"]);
    assert.match(await panel.locator(".absent small").textContent(), /WebGPU|adapter/);
    await done(page.locator("#simulation"), /Compiled/);
  });

  test("shows a wrong locator as text, and keeps the device", async (t) => {
    const panel = (await open(t)).locator("#devices");
    await done(panel, /Running on cpu/);
    await panel.getByLabel("Locator").fill("<b>gpu</b>");
    await press(panel, "Use");
    assert.match(await failure(panel), /<b>gpu<\/b>/);
    assert.equal(await panel.locator("b").count(), 0);
    assert.equal(await panel.getByRole("button", { pressed: true }).getAttribute("value"), "auto");
  });

  test("names every control, and lets Tab reach each", async (t) => {
    const page = await open(t);
    await done(page.locator("#digits"), /Read as/);
    const controls = page.locator("a, button, input, select, textarea").filter({ visible: true });
    const count = await controls.count();
    assert.ok(count > 20);
    const named = await page.locator("body").ariaSnapshot();
    assert.doesNotMatch(named, /- (link|button|textbox|searchbox|combobox|img)(:|$| \[)/m);

    for (let index = 0; index < count; index++) {
      await page.keyboard.press("Tab");
      assert.ok(
        await controls.nth(index).evaluate((it) => it === document.activeElement),
        `control ${index}`,
      );
    }
  });

  test("scrolls to the panel in the address, and offers a way to install that exists", async (t) => {
    const page = await open(t, { query: "#search", viewport: { width: 360, height: 640 } });
    await done(page.locator("#digits"), /Read as/);
    await page.waitForFunction(() => {
      const { y } = document.getElementById("search").getBoundingClientRect();
      return y >= 0 && y < 50;
    });
    assert.ok(existsSync(join(root, await page.locator("footer code").textContent())));
  });

  test("says so when compnode cannot load", async (t) => {
    const page = await open(t, {
      prepare: (context) => context.route("**/*.wasm", (route) => route.abort()),
    });
    assert.match(await page.getByRole("alert").textContent(), /could not start.*WebAssembly/);
  });
});
