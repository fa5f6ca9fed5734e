// ONNX Runtime's execution providers, as compnode's nodes.

import { CompNode, UnsupportedError } from "compnode";
import { type Backend, env, type InferenceSession, registerBackend } from "onnxruntime-common";
import { Session } from "./session.js";

const cpu: Backend = {
  // A failure here would be final, and one to download the WebAssembly need not be.
  init: () => Promise.resolve(),
  async createInferenceSessionHandler(model, options = {}) {
    const threads = options.intraOpNumThreads || env.wasm.numThreads;
    const node = await CompNode.load(threads ? `multithread${threads}` : "cpu");
    return Session.create(node, model, options);
  },
};

/** The device that `env.webgpu.device` was last given here. Any other there is the user's. */
let published: GPUDevice | undefined;

const webgpu: Backend = {
  // If this fails, onnxruntime-common says why, and tries the next provider that was asked for.
  async init() {
    await CompNode.load("webgpu");
  },
  async createInferenceSessionHandler(model, options = {}) {
    const node = await CompNode.load("webgpu");
    const wanted: unknown[] = [env.webgpu.device, ...devicesIn(options)];
    if (wanted.some((device) => device && device !== published && device !== node.gpuDevice)) {
      throw new UnsupportedError(
        "compnode cannot use your own GPUDevice; its own is env.webgpu.device, once there is a session",
      );
    }
    if (node.gpuDevice) env.webgpu.device = published = node.gpuDevice;
    return Session.create(node, model, options);
  },
};

function devicesIn({ executionProviders = [] }: InferenceSession.SessionOptions): unknown[] {
  return executionProviders.map((it) => typeof it === "object" && "device" in it && it.device);
}

/** The providers that there are, by name. */
export const PROVIDERS = { cpu, wasm: cpu, webgpu };
const ABSENT = ["coreml", "cuda", "dml", "nnapi", "qnn", "tensorrt", "webgl", "webnn", "xnnpack"];

function refuse(name: string): Promise<never> {
  const present = Object.keys(PROVIDERS).join(", ");
  return Promise.reject(new UnsupportedError(`compnode has no ${name}; it has ${present}`));
}

/** Above any of ONNX Runtime's own. */
const DEFAULT = 1000;
/** A provider with a negative priority is used only when it is named. */
const ON_REQUEST = -1;

/** Makes the providers known to `InferenceSession.create`. */
export function registerProviders(): void {
  for (const [name, backend] of Object.entries(PROVIDERS)) {
    registerBackend(name, backend, backend === cpu ? DEFAULT : ON_REQUEST);
  }
  for (const name of ABSENT) {
    const fail = () => refuse(name);
    registerBackend(name, { init: fail, createInferenceSessionHandler: fail }, ON_REQUEST);
  }
}
