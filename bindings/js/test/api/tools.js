// What several cases use.

import { Graph, Kernel, Tensor } from "compnode";

export const f32 = (values, shape) => new Tensor(Float32Array.from(values), shape);
export const i64 = (values, shape) => new Tensor(BigInt64Array.from(values, BigInt), shape);
export const range = (length) => Array.from({ length }, (_, i) => i);

/** A sequence of one input `x` and one output `y`. */
export function compiled(node, dtype, dims, build) {
  const graph = new Graph(node);
  const sequence = graph.compile({ y: build(graph.input("x", dtype, dims), graph) });
  graph.dispose();
  return sequence;
}

export const doubler = (node) => compiled(node, "f32", ["n"], (x) => x.add(x));

export const scaler = () =>
  Kernel.fromWgsl(`
    @group(0) @binding(0) var<uniform> factor: f32;
    @group(0) @binding(1) var<storage, read_write> x: array<f32>;
    @compute @workgroup_size(64) fn main(@builtin(global_invocation_id) id: vec3u) {
      if id.x < arrayLength(&x) { x[id.x] *= factor; }
    }`);

/** The module's memory and tables, for a test that calls this before anything is loaded. */
export function watchWasmMemory() {
  for (const name of ["instantiate", "instantiateStreaming"]) {
    const original = WebAssembly[name];
    WebAssembly[name] = async (...args) => {
      const result = await original(...args);
      const { exports } = result.instance ?? result;
      // Node's own fetch has a module too.
      if (exports.__wbindgen_externrefs) {
        globalThis.wasmMemory = exports.memory;
        globalThis.wasmTables = Object.values(exports).filter(
          (it) => it instanceof WebAssembly.Table,
        );
      }
      return result;
    };
  }
}
