// What must hold of outputs that stay on their node, on either backend. These run in Node and in a
// page, so each gives what it saw, for the test to compare with `expected`.

import { CompNode, DeviceTensor } from "compnode";
import { InferenceSession, Tensor } from "compnode-onnxruntime";
import { APPEND, ARITHMETIC, GATHER, identity, model, NON_ZERO, WIDTH } from "./models.js";

const MIB = 1 << 20;

const rows = (count, value) =>
  new Tensor("float32", new Float32Array(count * WIDTH).fill(value), [count, WIDTH]);
const firstOfEachRow = async (it) => [...(await it.getData()).filter((_, at) => at % WIDTH === 0)];

const resident = (model, provider) =>
  InferenceSession.create(model, {
    executionProviders: [provider],
    preferredOutputLocation: "gpu-buffer",
  });

/** As transformers.js loads a decoder: it asks for a location only on WebGPU. */
const decoder = (provider) =>
  provider === "cpu" ? InferenceSession.create(APPEND) : resident(APPEND, provider);

/** Gives a function that tells how many more bytes of the node's memory are in use than now. */
async function meter(provider) {
  const node = await CompNode.load(provider);
  const used = () => node.sync().then(() => node.memoryStatus().used);
  const start = await used();
  return async () => (await used()) - start;
}

/** How many tensors `work` copies to the host. */
async function countDownloads(work) {
  const { toHost } = DeviceTensor.prototype;
  let count = 0;
  DeviceTensor.prototype.toHost = function () {
    count++;
    return toHost.call(this);
  };
  await work().finally(() => (DeviceTensor.prototype.toHost = toHost));
  return count;
}

export const cases = {
  "a cache that is fed back is extended in place, and earlier ones stay as they were": {
    expected: { downloads: 0, grown: 0, location: "gpu-buffer", early: [0, 1, 2], last: 39 },
    async observe(provider) {
      const session = await decoder(provider);
      const caches = [rows(0, 0)];
      const extendTo = async (length) => {
        for (let at = caches.length - 1; at < length; at++) {
          caches.push((await session.run({ x: rows(1, at), past: caches[at] })).present);
        }
      };
      await extendTo(8);
      const growth = await meter(provider);
      const downloads = await countDownloads(() => extendTo(40));
      const [grown, { location }] = [Math.max(await growth(), 0), caches[40]];
      const [early, all] = await Promise.all([caches[3], caches[40]].map(firstOfEachRow));
      await session.release();
      return { downloads, grown, location, early, last: all.at(-1) };
    },
  },

  "outputs that nobody disposes of leave the node, and still work": {
    expected: { isBounded: true, continued: [0, 100], afterRelease: [79], left: 0 },
    async observe(provider) {
      const growth = await meter(provider);
      const session = await decoder(provider);
      // With room for 64 positions, each takes 4 MiB.
      const kept = [];
      let peak = 0;
      for (let at = 0; at < 80; at++) {
        kept.push((await session.run({ x: rows(1, at), past: rows(0, 0) })).present);
        peak = Math.max(peak, await growth());
      }
      const { present } = await session.run({ x: rows(1, 100), past: kept[0] });
      await session.release();
      return {
        left: Math.max(await growth(), 0),
        isBounded: peak > 32 * MIB && peak < 140 * MIB,
        continued: await firstOfEachRow(present),
        afterRelease: await firstOfEachRow(kept[79]),
      };
    },
  },

  "disposing of an output frees its memory at once": {
    expected: { freed: true, location: "none", error: "the tensor has been disposed" },
    async observe(provider) {
      const session = await decoder(provider);
      const { present } = await session.run({ x: rows(1, 0), past: rows(0, 0) });
      const growth = await meter(provider);
      present.dispose();
      const freed = (await growth()) <= -4 * WIDTH;
      const error = await session.run({ x: rows(1, 0), past: present }).catch((it) => it.message);
      await session.release();
      return { freed, location: present.location, error };
    },
  },

  "a change to an output's data, or to its dims, reaches the next run": {
    expected: { changed: [15, 42], reshaped: [11, 22] },
    async observe(provider) {
      const session = await resident(ARITHMETIC, provider);
      const { sum } = await session.run({ x: new Tensor("float32", [1, 2], [1, 2]) });
      (await sum.getData())[0] = 5;
      const changed = (await session.run({ x: sum })).sum;

      const copier = await resident(identity("float32"), provider);
      const { y } = await copier.run({ x: new Tensor("float32", [1, 2]) });
      y.dims = [1, 2];
      const reshaped = (await session.run({ x: y })).sum;
      return { changed: [...(await changed.getData())], reshaped: [...(await reshaped.getData())] };
    },
  },

  "an output can decide another model's shape": {
    expected: [2, 1],
    async observe(provider) {
      const copier = await resident(identity("int64"), provider);
      const { y: shape } = await copier.run({ x: new Tensor("int64", [2, 1]) });
      const reshape = model({
        inputs: { x: ["float32", 2], shape: ["int64", 2] },
        nodes: [["y", "Reshape", ["x", "shape"]]],
        outputs: { y: ["float32", null, null] },
      });
      const session = await resident(reshape, provider);
      return (await session.run({ x: new Tensor("float32", [1, 2]), shape })).y.dims;
    },
  },

  "a graph that runs in stages can leave its outputs on the node too": {
    expected: ["gpu-buffer", "2,6"],
    async observe(provider) {
      const session = await resident(NON_ZERO, provider);
      const { y } = await session.run({ x: new Tensor("float32", [-1, 1, 0, 2]) });
      return [y.location, String(await y.getData())];
    },
  },

  "a run that fails spoils no other": {
    expected: [10, "execution", 20],
    async observe(provider) {
      const session = await resident(GATHER, provider);
      const at = (index) =>
        session.run({ index: new Tensor("int64", [index]) }).then(
          async ({ y }) => (await y.getData())[0],
          (error) => error.code,
        );
      return Promise.all([0, 7, 1].map(at));
    },
  },
};
