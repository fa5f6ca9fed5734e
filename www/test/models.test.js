import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { describe, test } from "node:test";
import { binaryModel, F16, F32, I64 } from "./support/onnx.js";
import { done, drop, failure, playground, press, root, rows } from "./support/page.js";

const MARKUP = `<img src=x onerror="throw 'markup ran'">`;

for (const devices of [["cpu", "wgpu0"], ["cpu"]]) {
  describe(`models on ${devices.join(" and ")}`, () => {
    const open = playground({ webgpu: devices.length > 1 });

    async function opened(t) {
      const page = await open(t);
      await done(page.locator("#digits"), /Read as 3/);
      return page;
    }

    async function assertAgreement(panel) {
      const table = await rows(panel);
      assert.deepEqual(
        table.map(([device]) => device),
        devices,
      );
      for (const [index, [, first, perRun, agreement]] of table.entries()) {
        assert.match(first, /^[\d.]+ [µm]?s$/);
        assert.match(perRun, /^[\d.]*[1-9][\d.]* [µm]?s$/);
        assert.match(agreement, index === 0 ? /^Reference$/ : /^(Identical|Within )/);
      }
    }

    test("reads the samples, with times and agreement", async (t) => {
      const panel = (await opened(t)).locator("#digits");
      for (const digit of [0, 1, 2, 4, 5, 6, 7, 8, 9]) {
        await press(panel, `Sample ${digit}`);
        await done(panel, /Read as/);
        assert.equal(await panel.getByLabel("The digit read").textContent(), String(digit));
      }
      await assertAgreement(panel);
    });

    if (devices.includes("wgpu0")) {
      test("goes on after the GPU is lost", async (t) => {
        const page = await opened(t);
        const panel = page.locator("#digits");
        const loseAtNextUse = () => {
          const { prototype } = GPUDevice;
          const original = prototype.createCommandEncoder;
          prototype.createCommandEncoder = function (...args) {
            prototype.createCommandEncoder = original;
            this.destroy();
            return original.apply(this, args);
          };
        };
        await Promise.all(page.workers().map((worker) => worker.evaluate(loseAtNextUse)));
        await press(panel, "Sample 5");
        await done(panel, /Read as 5/);
        assert.match((await rows(panel))[1].join(), /wgpu0 was lost/);
        await press(panel, "Sample 7");
        await done(panel, /Read as 7/);
        await assertAgreement(panel);
      });
    }

    test("runs a dropped file, at the sizes asked for", async (t) => {
      const page = await opened(t);
      const panel = page.locator("#model");
      await drop(page, "digits.onnx", readFileSync(join(root, "assets/digits.onnx")));
      await done(panel, /Ran on/);
      await panel.getByLabel("batch").fill("5");
      await press(panel, "Run");
      await done(panel, new RegExp(`Ran on ${devices.length} of ${devices.length}`));
      assert.deepEqual(await panel.locator("li code").allTextContents(), [
        "images: f32[batch, 8, 8]",
        "probabilities: f32[5, 10]",
      ]);
      await assertAgreement(panel);
    });

    test("makes up inputs of each kind, and shows the outputs", async (t) => {
      const page = await opened(t);
      const panel = page.locator("#model");
      // Twice √2 - 1, twice the half 0x32a0, and twice 1.
      for (const [type, sum] of [
        [F32, "0.8284"],
        [F16, "0.4141"],
        [I64, "2"],
      ]) {
        await panel
          .getByLabel("Drop an ONNX file")
          .setInputFiles({ name: "add.onnx", mimeType: "", buffer: binaryModel("Add", { type }) });
        await done(panel, /Ran on/);
        assert.equal(await panel.locator("li small").last().textContent(), sum);
        await assertAgreement(panel);
      }
    });

    test("shows names and errors as text, and goes on after a bad file", async (t) => {
      const page = await opened(t);
      const panel = page.locator("#model");
      await drop(page, `${MARKUP}.onnx`, binaryModel(MARKUP));
      assert.ok((await failure(panel)).includes(MARKUP));
      assert.equal(await panel.locator("h3 bdi").textContent(), `${MARKUP}.onnx`);
      assert.equal(await panel.locator("img").count(), 0);

      await drop(page, "notes.txt", Buffer.from("This is no model."));
      assert.match(await failure(panel), /ONNX|model/);

      await drop(page, "add.onnx", binaryModel("Add", { input: MARKUP, dim: MARKUP }));
      await done(panel, /Ran on/);
      assert.equal(
        await panel.locator("li code").first().textContent(),
        `${MARKUP}: f32[${MARKUP}]`,
      );
      assert.equal(await panel.locator("img").count(), 0);
    });

    if (devices.length > 1) return;
    test("stays responsive during a long run, which can be stopped", async (t) => {
      const page = await opened(t);
      const panel = page.locator("#model");
      await panel
        .getByLabel("Drop an ONNX file")
        .setInputFiles(join(root, "target/fixtures/resnet18.onnx"));
      await done(panel, /Ran on/);
      await panel.getByLabel("batch").fill("128");
      await press(panel, "Run");
      await done(panel, /Running/);

      await press(page, "Sample 5");
      await done(page.locator("#digits"), /Read as 5/);
      await press(panel, "Stop");
      await done(panel, /Stopped/);

      // The simulation rests while a model is timed, and must not be left resting.
      await press(page, "Play");
      await page.getByText(/^Step \d\d+$/).waitFor();
    });
  });
}
