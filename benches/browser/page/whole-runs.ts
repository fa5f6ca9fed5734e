// Each runtime running a model from host inputs to host outputs, with its default options.

import { type Build, openOurs, openPeer } from "./runtimes.js";
import { type Side, type Work, feed } from "./work.js";

export async function ours(
  work: Work,
  build: Build,
  locator: string,
  label: string,
): Promise<Side> {
  const { sequence, Tensor } = await openOurs(work, build, locator);
  const inputs = feed(work, Tensor);
  return side(label, async () => (await sequence.run(inputs))[work.output]?.data);
}

export async function peer(
  work: Work,
  bundle: string,
  provider: string,
  label: string,
): Promise<Side> {
  const { session, Tensor } = await openPeer(work, bundle, provider);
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
