// Reads the digits through both npm packages, and writes their probabilities as raw floats.

import { readFileSync, writeFileSync } from "node:fs";
import { CompNode, Sequence, Tensor } from "compnode";
import * as ort from "compnode-onnxruntime";

const shape = [10, 8, 8];
const images = new Float32Array(
  Uint8Array.from(readFileSync("digits-images.npy").subarray(-2560)).buffer,
);

const sequence = await Sequence.fromOnnx(await CompNode.load("cpu"), "digits.onnx");
const outputs = await sequence.run({ images: new Tensor(images, shape) });
writeFileSync("by-compnode", outputs.probabilities.data);

const session = await ort.InferenceSession.create("digits.onnx");
const results = await session.run({ images: new ort.Tensor(images, shape) });
writeFileSync("by-stand-in", results.probabilities.data);
