import { CompNode, DeviceTensor, drawTensor } from "compnode";
import { equal, fails, ok } from "../expect.js";
import { compiled, doubler, f32 } from "../tools.js";

/** Draws a green triangle from `vertices` on a texture of 2 by 1, and gives the pixels. */
async function render(node, vertices) {
  const device = node.gpuDevice;
  const module = device.createShaderModule({
    code: `@vertex fn place(@location(0) at: vec2f) -> @builtin(position) vec4f { return vec4f(at, 0, 1); }
           @fragment fn paint() -> @location(0) vec4f { return vec4f(0, 1, 0, 1); }`,
  });
  const [format, attributes] = [
    "rgba8unorm",
    [{ shaderLocation: 0, offset: 0, format: "float32x2" }],
  ];
  const texture = device.createTexture({
    size: [2, 1],
    format,
    usage: GPUTextureUsage.RENDER_ATTACHMENT | GPUTextureUsage.COPY_SRC,
  });
  const [encoder, pixels] = [device.createCommandEncoder(), node.alloc(8)];
  const pass = encoder.beginRenderPass({
    colorAttachments: [{ view: texture.createView(), loadOp: "clear", storeOp: "store" }],
  });
  const vertex = { module, buffers: [{ arrayStride: 8, attributes }] };
  pass.setPipeline(
    device.createRenderPipeline({
      layout: "auto",
      vertex,
      fragment: { module, targets: [{ format }] },
    }),
  );
  pass.setVertexBuffer(0, vertices, 0, 24);
  pass.draw(3);
  pass.end();
  encoder.copyTextureToBuffer({ texture }, { buffer: pixels.exportGpuBuffer() }, [2, 1]);
  device.queue.submit([encoder.finish()]);
  return pixels.read();
}

export const once = {
  async "a page draws from an output, which outlives its handle"() {
    const node = await CompNode.load("wgpu0");
    const sequence = doubler(node);
    const x = f32([0, -4, 0, 4, -4, 0]);
    const { y } = sequence.execute({ x });
    const vertices = y.buffer.exportGpuBuffer();
    equal(await render(node, vertices), [0, 255, 0, 255, 0, 0, 0, 0]);

    y.dispose();
    await node.sync();
    for (let i = 0; i < 8; i++) sequence.execute({ x: f32([0, 0, 0, 0, 0, 0]) });
    await node.coalesceMemory();
    equal(await render(node, vertices), [0, 255, 0, 255, 0, 0, 0, 0]);
    await fails(
      async () => (await CompNode.load("cpu")).alloc(4).exportGpuBuffer(),
      "unsupported",
      /not a wgpu node/,
    );
  },

  async "outputs that stay on the device are never mapped"() {
    const node = await CompNode.load("wgpu0");
    const [original, mapped] = [GPUBuffer.prototype.mapAsync, []];
    GPUBuffer.prototype.mapAsync = function (...args) {
      mapped.push(this.size);
      return original.apply(this, args);
    };
    const sequence = compiled(node, "f32", [64, 64], (x) => x.relu());
    const first = sequence.execute({ x: f32(Array(4096).fill(1), [64, 64]) });
    await drawTensor(document.createElement("canvas"), sequence.execute({ x: first.y }).y);
    GPUBuffer.prototype.mapAsync = original;
    // Each batch maps its report, of 1 KiB. An output has 16 KiB.
    ok(mapped.length > 0 && Math.max(...mapped) <= 1024, `mapped ${mapped} bytes`);
  },

  async "a device that is lost just before or while it draws says so"() {
    const { getCurrentTexture } = GPUCanvasContext.prototype;
    for (const isDrawing of [false, true]) {
      const node = await CompNode.load("wgpu0");
      const [x, device] = [DeviceTensor.fromHost(node, f32([1], [1, 1])), node.gpuDevice];
      const canvas = document.createElement("canvas");
      await drawTensor(canvas, x);
      if (!isDrawing) device.destroy();
      GPUCanvasContext.prototype.getCurrentTexture = function () {
        device.destroy();
        return getCurrentTexture.call(this);
      };
      try {
        await fails(() => drawTensor(canvas, x), "device-lost");
      } finally {
        Object.assign(GPUCanvasContext.prototype, { getCurrentTexture });
      }
    }
  },

  async "after the device is lost, every promise rejects and the node loads again"() {
    const [node, cpu] = [await CompNode.load("wgpu0"), await CompNode.load("cpu")];
    const [sequence, x, event] = [
      doubler(node),
      DeviceTensor.fromHost(node, f32([1], [1])),
      node.createEvent(),
    ];
    await sequence.run({ x });
    event.record();
    sequence.execute({ x });
    const pending = [
      sequence.run({ x }),
      sequence.wait(),
      x.toHost(),
      event.hostWait(),
      doubler(cpu).run({ x }),
      drawTensor(document.createElement("canvas"), new DeviceTensor(x.buffer, "f32", [1, 1])),
      node.addCallback(() => 0),
      node.sync(),
    ];
    node.gpuDevice.destroy();
    await Promise.all(pending.map((promise) => fails(() => promise, "device-lost")));
    await fails(() => node.alloc(4), "device-lost");

    const again = await CompNode.load("wgpu0");
    ok(again !== node && again.gpuDevice !== node.gpuDevice);
    equal((await doubler(again).run({ x: f32([4]) })).y.data, [8]);
  },
};
