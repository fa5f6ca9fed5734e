import assert from "node:assert/strict";
import { describe, test } from "node:test";
import { done, drag, failure, playground, press } from "./support/page.js";
import { paintWith, pixels, reaches, shows } from "./support/simulation.js";

const SIDE = 256;

for (const [device, webgpu] of [
  ["wgpu0", true],
  ["cpu", false],
]) {
  describe(`the simulation on ${device}`, () => {
    const open = playground({ webgpu });
    async function started(t, options) {
      const panel = (await open(t, { query: `?on=${device}`, ...options })).locator("#simulation");
      await done(panel, /Compiled/);
      await panel.getByText(/^Step \d/).waitFor();
      return panel;
    }

    test("plays by itself, and each example draws a picture", async (t) => {
      const panel = await started(t, { reducedMotion: "no-preference" });
      await panel.getByText(/^Step [\d,]{3,}$/).waitFor();
      await press(panel, "Pause");
      for (const example of ["Ripples", "Life", "Coral"]) {
        await panel.getByLabel("Example").selectOption(example);
        await reaches(panel, 1);
        await press(panel, "Step");
        await panel.getByText(/^Step (2|3|13)$/).waitFor();
        assert.ok(
          new Set(new Uint32Array(Uint8Array.from(await pixels(panel)).buffer)).size > 2,
          example,
        );
      }
    });

    test("Life follows its rules", async (t) => {
      const panel = await started(t);
      await press(panel, "Step");
      await reaches(panel, 13);
      await panel.getByLabel("Example").selectOption("Life");
      await reaches(panel, 1);
      const living = async () =>
        [...(await pixels(panel))]
          .filter((_, index) => index % 4 === 0)
          .map((red) => +(red === 255));
      const before = await living();
      await press(panel, "Step");
      await reaches(panel, 2);

      const expected = before.map((alive, index) => {
        const at = (x, y) => before[(((index >> 8) + y) & 255) * SIDE + ((index + x) & 255)];
        const around =
          [-1, 0, 1].flatMap((y) => [-1, 0, 1].map((x) => at(x, y))).reduce((a, b) => a + b) -
          alive;
        return +(around === 3 || (around === 2 && alive === 1));
      });
      assert.ok(expected.filter(Boolean).length > 1000);
      assert.equal((await living()).filter((alive, index) => alive !== expected[index]).length, 0);
    });

    test("an edit takes effect, and a mistake is shown at its line while the last kernel runs on", async (t) => {
      const panel = await started(t);
      await paintWith(panel, "pixels[index(p)] = vec4(1, 0, 0, 1);");
      await shows(panel, [255, 0, 0]);

      const line = await paintWith(panel, "pixels[index(p)] = nonsense; // <b>bold</b>");
      assert.match(await failure(panel), new RegExp(`line ${line}, column 22.*nonsense`));
      assert.match(await panel.locator(".wrong").textContent(), /nonsense; \/\/ <b>bold<\/b>/);
      assert.equal(await panel.locator("b").count(), 0);
      await press(panel, "Step");
      await reaches(panel, 13);

      await press(panel, "Go to the error");
      await panel.page().keyboard.type("vec4(0, 0, 1, 1); //");
      await shows(panel, [0, 0, 255]);
      await done(panel, /Compiled/);
      assert.equal(await panel.locator(".wrong").count(), 0);
    });

    test("a kernel sees the pointer while it is pressed", async (t) => {
      const panel = await started(t);
      await paintWith(
        panel,
        "pixels[index(p)] = vec4(0, f32(distance(world.pointer, vec2(64, 192)) < 2), 0, 1);",
      );
      await shows(panel, [0, 0, 0]);
      await press(panel, "Play");
      await drag(panel.locator("canvas"), [[0.25, 0.75]], () => shows(panel, [0, 255, 0]));
      await shows(panel, [0, 0, 0]);
    });

    test("a kernel that cannot be launched says why, until it is mended", async (t) => {
      const panel = await started(t);
      const editor = panel.getByLabel("WGSL source");
      const source = await editor.inputValue();
      await editor.fill(source.replaceAll("next", "later"));
      assert.match(await failure(panel), /next/);
      await editor.fill(source);
      await panel.getByText("Compiled.").waitFor();
      await press(panel, "Step");
      await reaches(panel, 13);
    });

    if (webgpu) {
      test("a mistake that only the browser's compiler sees is shown at its line too", async (t) => {
        const panel = await started(t);
        const line = await paintWith(panel, "pixels[index(p)] = vec4(f32(p.x & 1 | p.y));");
        assert.match(await failure(panel), new RegExp(`^line ${line}, column \\d+: .*parenthes`));
        assert.match(await panel.locator(".wrong").textContent(), /p\.x & 1/);
        await paintWith(panel, "pixels[index(p)] = vec4(0, 1, 0, 1);");
        await shows(panel, [0, 255, 0]);
      });
    }

    test("a loop that never ends is stopped at its line, and its text is kept", async (t) => {
      const panel = await started(t);
      const editor = panel.getByLabel("WGSL source");
      const original = await editor.inputValue();
      for (const loop of [
        "while world.step > 0 { pixels[index(p)] = vec4(1); }",
        "for (var i = 0; i < 4; i *= 1) /* { /* loop { */ */ { continue; } pixels[0] = vec4(1);",
        "loop { if world.step == 0 { break; } workgroupBarrier(); } pixels[0] = vec4(1);",
      ]) {
        const line = await paintWith(panel, loop);
        assert.match(await failure(panel), new RegExp(`^line ${line}: .*does not end.*stopped`));
        assert.equal((await panel.locator(".wrong").textContent()).trim(), loop);
        assert.equal(await panel.locator(".rate").textContent(), "");
        await editor.fill(original);
        await panel.getByText("Compiled.").waitFor();
      }

      // This one is harmless until the pointer is pressed.
      await paintWith(panel, "pixels[index(p)] = vec4(0, 1, 0, 1); while world.pointer.x > 0 {}");
      await shows(panel, [0, 255, 0]);
      await press(panel, "Play");
      await drag(panel.locator("canvas"), [[0.5, 0.5]], () => failure(panel));
      assert.match(await editor.inputValue(), /while world\.pointer/);
    });

    if (webgpu) return;

    test("a very slow frame says so, leaves the page responsive, and the next edit replaces it", async (t) => {
      const panel = await started(t);
      const work = "pixels[index(p)] += sin(pixels[index(p + i)]);".repeat(8);
      await paintWith(
        panel,
        `pixels[index(p)] = vec4(0); for (var i = 0; i < 40000; i++) { ${work} }`,
      );
      await panel.getByText("Still computing…").waitFor();
      await press(panel.page(), "Sample 7");
      await done(panel.page().locator("#digits"), /Read as 7/);

      await paintWith(panel, "pixels[index(p)] = vec4(0, 1, 0, 1);");
      await shows(panel, [0, 255, 0]);
    });
  });
}
