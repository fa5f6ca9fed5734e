import assert from "node:assert/strict";
import { describe, test } from "node:test";
import { done, failure, playground, press } from "./support/page.js";
import { paintWith, pixels, reaches, shows } from "./support/simulation.js";

const RED = "pixels[index(p)] = vec4(1, 0, 0, 1);";
const PHONE = { viewport: { width: 360, height: 640 }, hasTouch: true, isMobile: true };

describe("editing a simulation", () => {
  const open = playground({ webgpu: false });
  async function started(t, options) {
    const page = await open(t, options);
    const panel = page.locator("#simulation");
    await reaches(panel, 1);
    const [editor, examples] = [panel.getByLabel("WGSL source"), panel.getByLabel("Example")];
    return { page, panel, editor, examples };
  }

  test("each example keeps its edits, and has a way to the original and back", async (t) => {
    const { page, panel, editor, examples } = await started(t);
    const original = await editor.inputValue();
    await paintWith(panel, RED);
    const coral = await editor.inputValue();

    await examples.press("ArrowDown");
    assert.match(await editor.inputValue(), /wave equation/);
    await editor.press("ControlOrMeta+z");
    assert.match(await editor.inputValue(), /wave equation/);
    await paintWith(panel, "unfinished");
    const ripples = await editor.inputValue();

    await page.reload();
    assert.match(await failure(panel), /line \d+/);
    await reaches(panel, 1);
    assert.equal(await editor.inputValue(), ripples);
    await examples.press("ArrowUp");
    assert.equal(await editor.inputValue(), coral);
    await shows(panel, [255, 0, 0]);

    await press(panel, "Restore the original");
    await page.reload();
    assert.equal(await editor.inputValue(), original);
    await press(panel, "Bring back my edits");
    assert.equal(await editor.inputValue(), coral);

    // A second tab follows, so that it cannot save an older text over this one.
    const other = await page.context().newPage();
    await other.goto(page.url());
    await other.locator(".editor").getByText(RED).waitFor();
    await paintWith(panel, "pixels[index(p)] = vec4(1);");
    await other.locator(".editor").getByText("= vec4(1);").waitFor();
  });

  test("a source without `paint` leaks no kernel", async (t) => {
    const { page, panel, editor } = await started(t);
    const worker = page.workers().find((it) => it.url().includes("/simulation-"));
    // The module registers each object that it gives out, and unregisters it when that is freed.
    await worker.evaluate(() => {
      const { prototype } = FinalizationRegistry;
      const { register, unregister } = prototype;
      const kernels = (globalThis.kernels = new Set());
      prototype.register = function (target, held, token) {
        if ("workgroupSize" in target) kernels.add(token);
        return register.call(this, target, held, token);
      };
      prototype.unregister = function (token) {
        kernels.delete(token);
        return unregister.call(this, token);
      };
    });
    await editor.fill((await editor.inputValue()).replace("fn paint(", "fn draw("));
    assert.match(await failure(panel), /paint/);
    // The player compiles the last good source again, and only its two kernels may remain.
    assert.equal(await worker.evaluate(() => globalThis.kernels.size), 2);
  });

  test("edits that the browser will not store last for the page, with a warning", async (t) => {
    const refuse = () => {
      Storage.prototype.setItem = () => {
        throw new DOMException("Full", "QuotaExceededError");
      };
    };
    const { panel, editor, examples } = await started(t, {
      prepare: (context) => context.addInitScript(refuse),
    });
    await paintWith(panel, RED);
    await panel.getByText("would not store your edits").waitFor();
    await examples.selectOption("Life");
    assert.match(await editor.inputValue(), /Conway/);
    await examples.selectOption("Coral");
    assert.ok((await editor.inputValue()).includes(RED));
  });

  test("undo and redo compile, and are saved", async (t) => {
    const { panel, editor } = await started(t);
    const original = await editor.inputValue();
    await editor.press("?");
    await failure(panel);
    await editor.press("ControlOrMeta+z");
    await panel.getByText("Compiled.").waitFor();
    await editor.press("ControlOrMeta+Shift+z");
    await failure(panel);
    await editor.press("ControlOrMeta+z");
    assert.equal(await editor.inputValue(), original);
    assert.ok(await panel.getByText("Restore the original").isHidden());
  });

  test("Coral's hint grows a pattern, since an edit restarts the world unless told not to", async (t) => {
    const { panel, editor } = await started(t);
    const original = await editor.inputValue();
    const withKill = (kill) => editor.fill(original.replace("KILL = 0.062;", `KILL = ${kill};`));
    const colours = async () =>
      new Set(new Uint32Array(Uint8Array.from(await pixels(panel)).buffer)).size;

    await press(panel, "Step");
    await reaches(panel, 13);
    await withKill("0.65");
    await reaches(panel, 1);
    await press(panel, "Play");
    await panel.getByText(/^Step [\d,]{3,}$/).waitFor();
    assert.equal(await colours(), 1);
    await press(panel, "Pause");

    await withKill("0.065");
    await reaches(panel, 1);
    await press(panel, "Play");
    await panel.getByText(/^Step [\d,]{3,}$/).waitFor();
    assert.ok((await colours()) > 20);

    await press(panel, "Pause");
    await press(panel, "Restart");
    await reaches(panel, 1);
    await panel.getByLabel("Restart after each edit").uncheck();
    await press(panel, "Step");
    await reaches(panel, 13);
    await paintWith(panel, "pixels[index(p)] = vec4(f32(world.step) / 255, 0, 0, 1);");
    await shows(panel, [13, 0, 0]);
  });

  test("on a phone, an error is on screen wherever the editor is", async (t) => {
    const { page, panel } = await started(t, PHONE);
    await paintWith(panel, "nonsense");
    await failure(panel);
    // What a keyboard leaves.
    await page.setViewportSize({ width: 360, height: 320 });
    for (const block of ["start", "center", "end"]) {
      await panel.locator(".editor").evaluate((it, block) => it.scrollIntoView({ block }), block);
      const { y, height } = await panel.locator("[data-state=failed]").boundingBox();
      assert.ok(y >= 0 && y + height <= 320, `${block}: from ${y}, ${height} high`);
    }
  });

  test("on a phone, a vertical drag draws", async (t) => {
    const { page, panel } = await started(t, PHONE);
    await paintWith(
      panel,
      "pixels[index(p)] = vec4(0, f32(world.pointer.y > 0), f32(abs(world.pointer.y - 64) < 4), 1);",
    );
    await done(panel, /Compiled/);
    await press(panel, "Play");
    const canvas = panel.locator("canvas");
    await canvas.evaluate((it) => it.scrollIntoView({ block: "center" }));
    const box = await canvas.boundingBox();

    const session = await page.context().newCDPSession(page);
    for (const [index, down] of [0.85, 0.65, 0.45, 0.25].entries()) {
      await session.send("Input.dispatchTouchEvent", {
        type: index === 0 ? "touchStart" : "touchMove",
        touchPoints: [{ x: box.x + box.width / 2, y: box.y + down * box.height }],
      });
    }
    await shows(panel, [0, 255, 255]);
    assert.equal((await canvas.boundingBox()).y, box.y);
  });
});
