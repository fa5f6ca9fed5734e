// Each runtime running a model from host inputs to host outputs, with its default options.

import { type Build, loadOurs, loadPeer } from "./runtimes.js";
import { type Side, type Work, feed } from "./work.js";

export async function ours(
  work: Work,
  build: Build,
  locator: string,
  label: string,
): Promise<Side> {
  const { CompNode, Sequence, Tensor } = await loadOurs(build);
  const sequence = await Sequence.fromOnnx(await CompNode.load(locator), `/models/${work.model}`);
  const inputs = feed(work, Tensor);
  return side(label, async () => (await sequence.run(inputs))[work.output]?.data);
}

export async function peer(
  work: Work,
  bundle: string,
  provider: string,
  label: string,
): Promise<Side> {
  const { InferenceSession, Tensor } = await loadPeer(bundle, work.threads);
  const options = { executionProviders: [provider], graphOptimizationLevel: "all" };
  const session = await InferenceSession.create(`/models/${work.model}`, options);
  const inputs = feed(work, Tensor);
  return side(label, async () => (await session.run(inputs))[work.output]?.data);
}

function side(label: string, run: () => Promise<unknown>): Side {
  let output: unknown;
  return {
    label,
    run: async () => void (output = await run()),
    result: () => Promise.resolve(output as Float32Array),
  };
}
