// Loading the two runtimes from the benchmark's server.

import type * as compnode from "compnode";
import type { Data, Work } from "./work.js";

export type Build = "relaxed" | "simd";

export async function loadOurs(build: Build): Promise<typeof compnode> {
  return (await import(`/${build}/index.js`)) as typeof compnode;
}

/** One of onnxruntime-web's bundles, kept to so many threads. */
export async function loadPeer(bundle: string, threads = 1): Promise<Peer> {
  const peer = (await import(`/peer/${bundle}.min.mjs`)) as Peer;
  peer.env.wasm.numThreads = threads;
  return peer;
}

/** A work's model, compiled by compnode with its default options. */
export async function openOurs(work: Work, build: Build, locator: string) {
  const { CompNode, Sequence, Tensor } = await loadOurs(build);
  const sequence = await Sequence.fromOnnx(await CompNode.load(locator), `/models/${work.model}`);
  return { sequence, Tensor };
}

/** A work's model, compiled by onnxruntime-web with all its optimisations. */
export async function openPeer(work: Work, bundle: string, provider: string) {
  const { InferenceSession, Tensor } = await loadPeer(bundle, work.threads);
  const options = { executionProviders: [provider], graphOptimizationLevel: "all" };
  return { session: await InferenceSession.create(`/models/${work.model}`, options), Tensor };
}

/** The part of onnxruntime-web that is used, declared so that linting need not install it. */
export interface Peer {
  env: { wasm: { numThreads: number }; webgpu: { device: GPUDevice | Promise<GPUDevice> } };
  InferenceSession: { create(url: string, options: object): Promise<PeerSession> };
  Tensor: {
    new (data: Data, shape: number[]): PeerTensor;
    fromGpuBuffer(buffer: GPUBuffer, options: { dataType: "float32"; dims: number[] }): PeerTensor;
  };
}

export type PeerTensors = Record<string, PeerTensor>;

interface PeerSession {
  inputNames: readonly string[];
  run(inputs: PeerTensors, outputs?: PeerTensors): Promise<PeerTensors>;
}

interface PeerTensor {
  data: Data;
}
