// Browsers that are older than wgpu expects, and adapters that will not open.

import { CompNode, config, finalize, resolve } from "compnode";
import { equal, fails, ok } from "../expect.js";
import { doubler, f32 } from "../tools.js";

/** Runs `test` with no device open, and with `replacement` standing in for `requestDevice`. */
async function withRequestDevice(replacement, test) {
  const { gpuDevice } = await CompNode.load("wgpu0");
  gpuDevice.destroy();
  await gpuDevice.lost;
  await finalize();

  const [{ requestDevice }, { warn }, warnings] = [GPUAdapter.prototype, console, []];
  const standIn = function (descriptor) {
    return replacement(descriptor, () => requestDevice.call(this, descriptor));
  };
  GPUAdapter.prototype.requestDevice = standIn;
  console.warn = (message) => warnings.push(message);
  const allowed = await config.setAllowSoftwareAdapters(true);
  try {
    await test(warnings);
    ok(GPUAdapter.prototype.requestDevice === standIn, "the page's own method is left in place");
  } finally {
    GPUAdapter.prototype.requestDevice = requestDevice;
    console.warn = warn;
    await config.setAllowSoftwareAdapters(allowed);
    await finalize();
  }
}

const assertDoubles = async (node) => equal((await doubler(node).run({ x: f32([4]) })).y.data, [8]);

async function assertFallsBack(warnings, reason) {
  const [node, cpu] = [await CompNode.load("auto"), await CompNode.load("cpu")];
  ok(node === cpu && node === (await CompNode.load("auto")));
  equal((await resolve("auto")).physical, cpu.locator);
  await assertDoubles(node);
  equal(warnings, [
    `compnode: \`auto\` skips wgpu0:0 and tries ${cpu.locator}: cannot open wgpu0: ${reason}`,
  ]);
  await fails(() => CompNode.load("wgpu0"), "device-not-found", new RegExp(reason));
}

export const once = {
  async "a browser is sent only the limits that it knows"() {
    const { prototype } = GPUSupportedLimits;
    const recent = Object.entries(Object.getOwnPropertyDescriptors(prototype)).filter(([name]) =>
      /In(Vertex|Fragment)Stage$/.test(name),
    );
    const olderBrowser = async ({ requiredLimits }, request) => {
      const unknown = Object.keys(requiredLimits).find((name) => !(name in prototype));
      if (unknown) throw new DOMException(`${unknown} is not a limit`, "OperationError");
      return request();
    };
    const { maxBufferSize } = (await navigator.gpu.requestAdapter()).limits;
    for (const [name] of recent) delete prototype[name];
    await withRequestDevice(olderBrowser, async (warnings) => {
      const node = await CompNode.load("auto");
      equal([node.locator, warnings], ["wgpu0:0", []]);
      equal(node.gpuDevice.limits.maxBufferSize, Math.min(maxBufferSize, 2 ** 31 - 1));
      await assertDoubles(node);
    }).finally(() => Object.defineProperties(prototype, Object.fromEntries(recent)));
  },

  async "auto takes the CPU if the adapter refuses a device, until finalize"() {
    let isBroken = true;
    const refusal = new DOMException("no device today", "OperationError");
    await withRequestDevice(
      (_, request) => (isBroken ? Promise.reject(refusal) : request()),
      async (warnings) => {
        await assertFallsBack(warnings, "OperationError: no device today");
        isBroken = false;
        await finalize();
        equal((await CompNode.load("auto")).locator, "wgpu0:0");
      },
    );
  },

  async "auto takes the CPU if the adapter gives a device that is already lost"() {
    await withRequestDevice(
      (_, request) => request().then((device) => (device.destroy(), device)),
      (warnings) => assertFallsBack(warnings, "the browser gave a lost device"),
    );
  },
};
