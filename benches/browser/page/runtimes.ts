// Loading the two runtimes from the benchmark's server.

import type * as compnode from "compnode";
import type { Data } from "./work.js";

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
