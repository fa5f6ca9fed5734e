import { DeviceTensor, Tensor } from "compnode";
import { equal, ok } from "../expect.js";
import { doubler, f32, range } from "../tools.js";

/** Collects garbage in a task of its own: V8 keeps whatever a stale word on the stack points to. */
async function collect() {
  await globalThis.gc({ type: "major", execution: "async" });
  await new Promise((resolve) => setTimeout(resolve, 10));
}

/** Counts the bytes of the `GPUBuffer`s that are made from now on and not destroyed. */
function watchGpuMemory({ gpuDevice }) {
  const live = new Set();
  if (gpuDevice) {
    gpuDevice.createBuffer = (descriptor) => {
      const buffer = GPUDevice.prototype.createBuffer.call(gpuDevice, descriptor);
      buffer.destroy = () => live.delete(buffer) && GPUBuffer.prototype.destroy.call(buffer);
      live.add(buffer);
      return buffer;
    };
  }
  return () => [...live].reduce((sum, buffer) => sum + buffer.size, 0);
}

export const perNode = {
  async "many replays leave memory flat"(node) {
    const [sequence, gpuBytes] = [doubler(node), watchGpuMemory(node)];
    const frozen = sequence.freeze({ x: [1000] });
    const runs = async (count) => {
      for (let done = 0; done < count; done += 30) {
        const x = new Float32Array(1002).fill(done);
        const triples = range(10).map(async (i) => {
          const outputs = sequence.execute({ x: new Tensor(x.subarray(i % 3)) });
          const { y } = await sequence.run({ x: outputs.y }).finally(() => outputs.y.dispose());
          return frozen.run({ x: new Tensor(y.data.subarray(0, 1000)) });
        });
        for (const { y } of await Promise.all(triples)) equal(y.data[999], 8 * done);
      }
      return {
        wasm: globalThis.wasmMemory.buffer.byteLength,
        references: globalThis.wasmTables.map((table) => table.length),
        gpu: gpuBytes(),
        pool: node.memoryStatus(),
      };
    };
    // In a task that has been long, a page leaves all 30 for later, which takes the most memory.
    await frozen.run({ x: Tensor.zeros("f32", [1000]) });
    for (const end = performance.now() + 50; performance.now() < end;);
    const warm = await runs(1000);
    ok(warm.references.length > 0);
    equal(await runs(node.gpuDevice ? 10_000 : 50_000), warm);
  },

  async "forgotten handles are reclaimed"(node) {
    const { used } = node.memoryStatus();
    await (async () => {
      const x = DeviceTensor.fromHost(node, f32(range(1 << 18)));
      node.alloc(1 << 20);
      await doubler(node).execute({ x }).y.toHost();
    })();
    ok(node.memoryStatus().used > used);
    for (let tries = 0; tries < 200 && node.memoryStatus().used > used; tries++) await collect();
    ok(node.memoryStatus().used <= used, "the memory is still in use");
  },
};
