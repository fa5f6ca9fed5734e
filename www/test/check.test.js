import assert from "node:assert/strict";
import { describe, test } from "node:test";
import { done, playground, press, stall } from "./support/page.js";

describe("checking a device", () => {
  const open = playground({ webgpu: true });

  test("can be stopped, and gives a report to copy", async (t) => {
    const page = await open(t, {
      query: "?on=wgpu0",
      permissions: ["clipboard-read", "clipboard-write"],
    });
    const [devices, check] = [page.locator("#devices"), page.locator(".device-check")];
    await done(devices, /Running on wgpu0/);

    await stall(page, "check", () => press(check, "Check this device"));
    await done(check, /Checking wgpu0/);
    await press(check, "Stop");
    await done(check, /Stopped/);
    assert.ok(await check.getByLabel("Report").isHidden());

    await devices.getByRole("button", { name: /^cpu/ }).click();
    await done(devices, /Running on cpu/);
    await press(check, "Check this device");
    await done(check, /^cpu.* passed/);
    const report = await check.getByLabel("Report").inputValue();
    assert.match(
      report,
      /^compnode .* on \S+ WebAssembly \(.*\n([1-9]\d*) of \1 cases agree.*Chrome/s,
    );
    await press(check, "Copy the report");
    await done(check, /Copied/);
    assert.equal(await page.evaluate(() => navigator.clipboard.readText()), report);
  });
});
