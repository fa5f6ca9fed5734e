// The host's cost of replaying a model on WebGPU: from a host input until the queue has all the
// work. Waiting for the device is left out, so a software adapter will do.

import { countCalls } from "./calls.js";
import { loadOurs, loadPeer } from "./runtimes.js";
import { type Row, type Side, type Work, alternate, compare, feed } from "./work.js";

const COUNTED_RUNS = 10;

// `GPUBufferUsage`, which TypeScript's library lacks. The first is also `GPUMapMode.READ`.
const [MAP_READ, COPY_SRC, COPY_DST, STORAGE] = [0x1, 0x4, 0x8, 0x80];

export async function measure(work: Work, rounds: number): Promise<Row[]> {
  // onnxruntime-web has two WebGPU providers, one in C++ and one in JavaScript.
  const peers = [await peer(work, "ort.webgpu", "C++"), await peer(work, "ort", "JSEP")];
  const own = await ours(work);
  // A software adapter takes the page's core away in the middle of many runs, hence the fastest.
  const fastest = (times: number[]): number => Math.min(...times);
  const [timed, ...theirs] = await alternate([own, ...peers], rounds, 15, fastest);
  const rows = theirs.map((it) => compare(work.name, `wgpu0; peer's ${it.label}`, timed!, it));

  const created = await countCreated(work, own);
  for (const side of peers) {
    rows.push({
      name: `  objects made in ${COUNTED_RUNS} runs`,
      on: `wgpu0; peer's ${side.label}`,
      ours: String(created),
      peer: String(await countCreated(work, side)),
      met: created === 0,
    });
  }
  return rows;
}

/** Also makes sure that the timed part of a run really submits every operator. */
async function countCreated(work: Work, side: Side): Promise<number> {
  let total = 0;
  for (let run = 0; run < COUNTED_RUNS; run++) {
    const { created, dispatches } = await countCalls(() => side.run());
    if (dispatches < work.operators) {
      throw new Error(`${side.label} submitted ${dispatches} of ${work.operators} operators`);
    }
    total += created;
    await side.result();
  }
  return total;
}

async function ours(work: Work): Promise<Side> {
  const { CompNode, Sequence, Tensor } = await loadOurs("relaxed");
  // Fused, the operators would be far fewer dispatches than the peer's.
  const options = { "graph_opt.jit": 0 } as const;
  const sequence = await Sequence.fromOnnx(await CompNode.load("wgpu0"), `/models/${work.model}`, {
    options,
  });
  const inputs = feed(work, Tensor);
  let outputs: ReturnType<typeof sequence.execute>;
  return {
    label: "compnode",
    run: () => Promise.resolve(void (outputs = sequence.execute(inputs))),
    async result() {
      using held = outputs;
      return (await held[work.output]!.toHost()).data as Float32Array;
    },
  };
}

/** Graph capture wants fixed device buffers, so the input is written to one for each run. */
async function peer(work: Work, bundle: string, label: string): Promise<Side> {
  const { InferenceSession, Tensor, env } = await loadPeer(bundle);
  const session = await InferenceSession.create(`/models/${work.model}`, {
    // Given a bare name, the C++ provider is not told to capture.
    executionProviders: [{ name: "webgpu" }],
    graphOptimizationLevel: "disabled",
    enableGraphCapture: true,
  });
  const device = await env.webgpu.device;

  // The model has one input, and an output of the same type.
  const [name, { shape, values }] = Object.entries(work.inputs)[0]!;
  const data = Float32Array.from(values);
  const size = data.byteLength;
  const buffer = (usage: number): GPUBuffer => device.createBuffer({ size, usage });
  const [input, output] = [buffer(STORAGE | COPY_DST), buffer(STORAGE | COPY_SRC | COPY_DST)];
  const staging = buffer(MAP_READ | COPY_DST);
  const type = { dataType: "float32", dims: shape } as const;
  const inputs = { [name]: Tensor.fromGpuBuffer(input, type) };
  const outputs = { [work.output]: Tensor.fromGpuBuffer(output, type) };
  return {
    label,
    async run() {
      device.queue.writeBuffer(input, 0, data);
      await session.run(inputs, outputs);
    },
    async result() {
      const encoder = device.createCommandEncoder();
      encoder.copyBufferToBuffer(output, 0, staging, 0, size);
      // Or a replay that did nothing would pass on the last one's result.
      encoder.clearBuffer(output);
      device.queue.submit([encoder.finish()]);
      await staging.mapAsync(MAP_READ);
      const result = new Float32Array(staging.getMappedRange().slice(0));
      staging.unmap();
      return result;
    },
  };
}
