import * as compnode from "compnode";
import { CompNode, config, DeviceTensor, Kernel, Tensor, WgslError } from "compnode";
import { equal, fails, ok } from "../expect.js";
import { doubler, f32, range, scaler } from "../tools.js";

const allCores = (threads) => (threads ? /^multithread\d:0$/ : /^cpu0:1023$/);

export const once = {
  async "locators parse, resolve and load"({ threads }) {
    equal(await compnode.parseLocator("wgpu1:2"), { deviceType: "wgpu", device: 1, stream: 2 });
    equal(await compnode.resolve(" WebGPU "), { logical: "wgpux:0", physical: "wgpu0:0" });
    await fails(() => compnode.parseLocator("webgpu"), "invalid");
    await fails(() => CompNode.load("gpu:1"), "invalid", /gpu1.*gpu0:1/);
    await fails(() => CompNode.load("rocm0"), "device-not-found", /devices present are/);
    const node = await CompNode.load("cpu");
    ok(node === (await CompNode.load("cpu")) && (await compnode.loadedNodes()).includes(node));
    ok(allCores(threads).test(`${node}`) && node.gpuDevice === undefined);
  },

  async "auto is the CPU unless an adapter counts as hardware"({ webgpu, threads }) {
    const { present, absent } = await compnode.devices();
    equal(
      present.map((it) => it.isSoftware),
      webgpu ? [false, true] : [false],
    );
    equal(
      absent.some((it) => it.deviceType === "wgpu"),
      !webgpu,
    );
    equal(await compnode.deviceCount("wgpu"), Number(webgpu));
    const cpu = (await CompNode.load("auto")).locator;
    ok(allCores(threads).test(cpu));

    equal(await config.setAllowSoftwareAdapters(true), false);
    equal((await CompNode.load("auto")).locator, webgpu ? "wgpu0:0" : cpu);
    equal((await compnode.resolve("gpu0")).physical, webgpu ? "wgpu0:0" : "gpu0:0");
    await config.setGpuFallback(false);
    equal((await compnode.resolve("gpu0")).physical, "gpu0:0");
    await Promise.all([config.setGpuFallback(true), config.setAllowSoftwareAdapters(false)]);
  },

  async "a node checks itself, and autotuning can be set"() {
    const { cases, speeds, hasPassed, text } = await (await CompNode.load("cpu")).check();
    ok(hasPassed && cases.length > 10 && cases.every((it) => it.failure === undefined));
    ok(speeds.length > 0 && text.includes(speeds[0].name));
    equal(await config.setAutotuning("never"), "on-hardware");
    equal(await config.setAutotuning("on-hardware"), "never");
    await fails(() => config.setAutotuning(true), "invalid");
  },

  async "xpu and device maps can be set"() {
    await config.setXpuType("rocm");
    await config.setDeviceMap("rocm", 0, 3);
    equal((await compnode.resolve("xpu0")).physical, "rocm3:0");
    equal(
      [await config.setXpuType(undefined), await config.setDeviceMap("rocm", 0, undefined)],
      ["rocm", 3],
    );
    await fails(() => config.setXpuType("cpu0"), "invalid", /not a device type/);
  },

  async "a mistake in WGSL has its line and column"() {
    const error = await fails(() => Kernel.fromWgsl("\n\nfn main() { é }"), "invalid");
    ok(error instanceof WgslError && error instanceof Error);
    equal([error.name, error.line, error.column], ["WgslError", 3, 15]);
    const texture =
      "\n@group(0) @binding(0) var t: texture_2d<f32>; @compute @workgroup_size(1) fn main() { _ = textureDimensions(t); }";
    equal((await fails(() => Kernel.fromWgsl(texture), "unsupported")).line, 2);
  },

  async "finalize ends the nodes, which load again"() {
    const node = await CompNode.load("cpu");
    const [buffer, sequence] = [node.alloc(4), doubler(node)];
    await compnode.syncAll();
    await compnode.finalize();
    await fails(() => buffer.read(), "finalized");
    await fails(() => sequence.run({ x: f32([1]) }), "finalized");
    equal((await doubler(await CompNode.load("cpu")).run({ x: f32([1]) })).y.data, [2]);
  },
};

export const perNode = {
  async "buffers are written, filled, copied and read"(node) {
    const [a, b] = [node.alloc(8), (await CompNode.load("cpu")).alloc(4)];
    a.write(1, Uint8Array.of(9, 1, 2, 3, 9).subarray(1, 4));
    a.fill(7, 6);
    b.copyFrom(1, a, 2, 4);
    a.copyFrom(4, b, 2);
    equal(
      [await a.read(), await b.read(1, 3), a.byteLength],
      [[0, 1, 2, 3, 3, 0, 7, 7], [2, 3], 8],
    );
    await fails(() => a.write(6, new Uint8Array(3)), "invalid", /do not fit/);
  },

  async "every dtype comes back in its own array"(node) {
    const tensors = [
      new Tensor(Float32Array.of(1.5, -0, NaN)),
      new Tensor(Uint16Array.of(0x3c00, 1, 2), [3], "f16"),
      new Tensor(Uint16Array.of(0x3f80, 1, 2), [3], "bf16"),
      new Tensor(BigInt64Array.of(2n ** 62n + 1n, -1n), [2, 1]),
      new Tensor(Int32Array.of(-(2 ** 31)), []),
      new Tensor(Uint32Array.of(2 ** 32 - 1)),
      new Tensor(Int16Array.of(-5, 6, 7)),
      new Tensor(Int8Array.of(-5)),
      new Tensor(Uint8ClampedArray.of(255, 2)),
      new Tensor(Uint8Array.of(1, 0, 1), [3], "bool"),
      Tensor.zeros("f32", [2, 0]),
    ];
    equal(tensors.map((it) => it.dtype).join(), "f32,f16,bf16,i64,i32,u32,i16,i8,u8,bool,f32");
    for (const tensor of tensors) {
      const back = await DeviceTensor.fromHost(node, structuredClone(tensor)).toHost();
      equal(back, tensor);
      ok(back.data.constructor === tensor.as(tensor.dtype).constructor);
    }
  },

  async "a kernel runs on buffers, tensors and values"(node) {
    const [kernel, x] = [await scaler(), DeviceTensor.fromHost(node, f32(range(100)))];
    equal([kernel.entry, kernel.workgroupSize], ["main", [64, 1, 1]]);
    node.launch(kernel, [2], { factor: Float32Array.of(3), x });
    node.launch(kernel, [2], { factor: Float32Array.of(2).buffer, x: x.buffer });
    equal(
      (await x.toHost()).data,
      range(100).map((it) => it * 6),
    );
    await fails(() => node.launch(kernel, [1], { x }), "invalid", /nothing is given for `factor`/);
  },

  async "a kernel takes an entry point and constants"(node) {
    const source = `override n: u32; override on = false;
      @group(0) @binding(0) var<storage, read_write> out: u32;
      @compute @workgroup_size(1) fn other() { out = select(0, n, on); }`;
    const out = node.alloc(4);
    node.launch(
      await Kernel.fromWgsl(source, { entry: "other", constants: { n: 7, on: true } }),
      [1],
      { out },
    );
    equal(await out.read(), [7, 0, 0, 0]);
  },

  async "events and callbacks keep their order"(node) {
    const other = await (await CompNode.load("cpu0")).changeStream(1);
    const [start, end, order] = [
      node.createEvent({ timing: true }),
      node.createEvent({ timing: true }),
      [],
    ];
    await fails(() => start.finished(), "invalid", /never recorded/);
    start.record();
    const first = node.addCallback(() => order.push("first"));
    end.record();
    end.deviceWaitBy(other);
    await other.addCallback(() => order.push("second"));
    await end.hostWait();
    equal([order, await first, end.finished()], [["first", "second"], 1, true]);
    ok(start.elapsedUntil(end) >= 0);
  },

  async "a callback can queue work, and its exception rejects only its own promise"(node) {
    const [buffer, thrown] = [node.alloc(1), new RangeError()];
    const rejection = node.addCallback(() => {
      buffer.fill(5);
      throw thrown;
    });
    ok((await rejection.catch((it) => it)) === thrown);
    equal(await buffer.read(), [5]);
  },

  async "the pool has a limit, a reserve and a hook"(node) {
    await node.coalesceMemory();
    const [before, events] = [node.memoryStatus(), []];
    node.setMemoryHook(({ action, side, bytes }) =>
      events.push([action, side, bytes, node.memoryStatus().limit]),
    );
    node.alloc(1000).dispose();
    node.clearMemoryHook();
    await node.sync();
    equal(events, [
      ["allocated", "device", 1000, undefined],
      ["freeing", "device", 1000, undefined],
    ]);

    node.reserveMemory(8 << 20);
    ok(node.memoryStatus().reserved >= before.reserved + (8 << 20));
    ok((await node.coalesceMemory()) >= 8 << 20);
    node.setMemoryLimit(2 ** 33);
    equal(node.setMemoryLimit(0), 2 ** 33);
    await fails(() => node.alloc(64 << 20), "out-of-memory");
    equal(node.setMemoryLimit(undefined), 0);
    await fails(() => node.alloc(2 ** 32 - 1), "out-of-memory");
    equal(await node.alloc(2).read(), [0, 0]);
  },
};
