import { CompNode, devices, formatDeviceList, Kernel, parseDeviceList, planLaunch } from "compnode";
import { equal, fails, ok } from "../expect.js";

export const once = {
  async "the listing has what each device tells, and no more"({ webgpu }) {
    const [cpu, gpu] = (await devices()).present;
    equal([cpu.label, cpu.memory, cpu.warpSize, cpu.maxGrid], ["CPU", ...Array(3)]);
    equal((await CompNode.load(cpu.locator)).locator, cpu.locator);
    if (!webgpu) return;
    const { limits } = (await CompNode.load("wgpu0")).gpuDevice;
    equal([gpu.label, gpu.memory, gpu.hardwareId], [`WGPU-0 ${gpu.name}`, ...Array(2)]);
    equal(gpu.maxGrid, Array(3).fill(limits.maxComputeWorkgroupsPerDimension));
    equal(
      [...gpu.maxBlock, gpu.maxBlockThreads],
      [
        ...["X", "Y", "Z"].map((axis) => limits[`maxComputeWorkgroupSize${axis}`]),
        limits.maxComputeInvocationsPerWorkgroup,
      ],
    );
  },

  async "device lists lead to locators and back"({ webgpu }) {
    const locators = (await devices()).present.map((it) => it.locator);
    const text = webgpu ? "0:CPU-1 1:WGPU-0" : "0:CPU-1";
    equal([await formatDeviceList(locators), await parseDeviceList(text)], [text, locators]);
    equal(await parseDeviceList(""), []);
    await fails(() => parseDeviceList("1:CPU-1"), "invalid", /bad device list/);
    await fails(() => parseDeviceList("0:ROCM-0"), "device-not-found", /rocm0/);
    await fails(() => formatDeviceList(["xpu"]), "invalid", /no particular device/);
    await fails(() => formatDeviceList("cpu0"), "invalid", /an array/);
  },

  async "a planned launch reaches each item once"({ webgpu }) {
    await fails(() => planLaunch("cpu", [8]), "unsupported", /no grid/);
    await fails(() => planLaunch("wgpu9", [1, 2, 3]), "invalid", /one or two/);
    await fails(() => planLaunch("wgpu0", [8], { limit: 1 }), "invalid", /widthLimit/);
    equal(await planLaunch("wgpu9", [8]), undefined);
    if (!webgpu) return;
    equal(await planLaunch("wgpu0", [0]), undefined);
    equal(await planLaunch("wgpu0", [1000], { threads: 128 }), {
      grid: [8, 1, 1],
      block: [128, 1, 1],
    });
    await fails(() => planLaunch("wgpu0", [2 ** 31]), "unsupported", /blocks along x/);

    const { grid, block } = await planLaunch("wgpu0", [70, 33], { widthLimit: 16 });
    equal(block[0], 16);
    const kernel = await Kernel.fromWgsl(`
      @group(0) @binding(0) var<storage, read_write> visits: array<atomic<u32>>;
      @compute @workgroup_size(${block}) fn main(@builtin(global_invocation_id) id: vec3u) {
        if id.x < 70 && id.y < 33 { atomicAdd(&visits[id.y * 70 + id.x], 1u); }
      }`);
    const node = await CompNode.load("wgpu0");
    const visits = node.alloc(4 * 70 * 33);
    node.launch(kernel, grid, { visits });
    ok(new Uint32Array((await visits.read()).buffer).every((count) => count === 1));
  },
};
