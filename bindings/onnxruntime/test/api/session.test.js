// The API on the CPU, through both of the package's builds.

import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { mkdtemp, rm, writeFile } from "node:fs/promises";
import { createRequire } from "node:module";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { describe, test } from "node:test";
import { pathToFileURL } from "node:url";
import { promisify } from "node:util";
import * as ort from "compnode-onnxruntime";
import { serve } from "../../../js/test/support/browser.js";
import { ARITHMETIC, GATHER, identity, model, table, weighted } from "./models.js";

const require = createRequire(import.meta.url);
const run = promisify(execFile);
const { InferenceSession, Tensor } = ort;
const x = new Tensor("float32", [1, 2, 3, 4], [2, 2]);
const SUM = Float32Array.of(11, 22, 13, 24);
const PRODUCT = Float32Array.of(10, 40, 30, 80);

async function sumOf(...model) {
  const session = await InferenceSession.create(...model);
  return (await session.run({ x })).sum.data;
}

describe("the package", () => {
  for (const subpath of ["", "/all", "/jspi", "/wasm", "/webgl", "/webgpu"]) {
    test(`runs a model as compnode-onnxruntime${subpath}, imported and required`, async () => {
      const name = `compnode-onnxruntime${subpath}`;
      for (const api of [await import(name), (await import(name)).default, require(name)]) {
        const { sum } = await (await api.InferenceSession.create(ARITHMETIC)).run({ x });
        assert.ok(sum instanceof api.Tensor);
        assert.deepEqual([sum.type, sum.dims, sum.location], ["float32", [2, 2], "cpu"]);
        assert.deepEqual(sum.data, SUM);
      }
    });
  }

  test("can be loaded a second time, under another name", async () => {
    const copy = await import("../../dist/index.js?as=onnxruntime-node");
    assert.equal(copy.InferenceSession, InferenceSession);
    assert.deepEqual(await sumOf(ARITHMETIC), SUM);
  });

  test("has compnode's version, and does not claim onnxruntime-web's", () => {
    assert.equal(ort.env.versions.compnode, require("compnode/package.json").version);
    assert.equal(ort.env.versions.web, undefined);
  });
});

describe("providers", () => {
  test("cpu and wasm are the CPU", async () => {
    for (const provider of ["cpu", "wasm", { name: "cpu" }]) {
      const options = { executionProviders: [provider], intraOpNumThreads: 2 };
      assert.deepEqual(await sumOf(ARITHMETIC, options), SUM);
    }
  });

  test("one that is absent is an error, or a warning if another follows", async (t) => {
    await assert.rejects(sumOf(ARITHMETIC, { executionProviders: ["cuda"] }), /has no cuda/);
    await assert.rejects(sumOf(ARITHMETIC, { executionProviders: ["webgpu"] }), /no WebGPU/);
    const warn = t.mock.method(console, "warn", () => {});
    assert.deepEqual(await sumOf(ARITHMETIC, { executionProviders: ["webgpu", "cpu"] }), SUM);
    assert.match(warn.mock.calls[0].arguments[0], /"webgpu".*no WebGPU/);
  });
});

describe("metadata", () => {
  const tensor = (name, type, ...shape) => ({ name, isTensor: true, type, shape });

  test("is what the file declares, less the weights that it lists as inputs", async () => {
    const session = await InferenceSession.create(
      model({
        inputs: { unread: ["int64", null, 0], w: ["float32", 2], x: ["float32", "rows", 2] },
        weights: { w: [10, 20] },
        nodes: [["sum", "Add", ["x", "w"]]],
        outputs: { sum: ["float32", "as many", 2] },
      }),
    );
    assert.deepEqual([session.inputNames, session.outputNames], [["unread", "x"], ["sum"]]);
    assert.deepEqual(session.inputMetadata, [
      tensor("unread", "int64", "", 0),
      tensor("x", "float32", "rows", 2),
    ]);
    assert.deepEqual(session.outputMetadata, [tensor("sum", "float32", "as many", 2)]);

    const unread = new Tensor("int64", [], [1, 0]);
    assert.deepEqual((await session.run({ unread, x })).sum.data, SUM);
    const { sum } = await session.run({ unread, x, w: new Tensor("float32", [1, 1]) });
    assert.deepEqual(sum.data, Float32Array.of(2, 3, 4, 5));
  });

  test("freeDimensionOverrides fixes a size", async () => {
    const fixed = (rows) => [ARITHMETIC, { freeDimensionOverrides: { rows, unknown: 1 } }];
    const session = await InferenceSession.create(...fixed(2));
    assert.deepEqual(session.inputMetadata, [tensor("x", "float32", 2, 2)]);
    assert.deepEqual(session.outputMetadata[0].shape, [2, 2]);
    assert.deepEqual(await sumOf(...fixed(2)), SUM);
    await assert.rejects(sumOf(...fixed(3)), /"x" must have the shape \[3, 2\], not \[2, 2\]/);
    await assert.rejects(sumOf(...fixed(-1)), /"rows" -1, which is not a size/);
  });
});

describe("a run", () => {
  test("keeps each type", async () => {
    const samples = {
      int8: Int8Array.of(-1, 2),
      int64: BigInt64Array.of(-(2n ** 60n), 2n),
      bool: Uint8Array.of(1, 0),
      float16: Uint16Array.of(0, 0x3c00, 0xc000).subarray(1),
    };
    for (const [type, data] of Object.entries(samples)) {
      const x = new Tensor(type, data);
      const { y } = await (await InferenceSession.create(identity(type))).run({ x });
      assert.deepEqual([y.type, y.data], [type, x.data]);
    }
  });

  test("gives only what is fetched, in the caller's tensor if there is one", async () => {
    const session = await InferenceSession.create(ARITHMETIC);
    const some = await session.run({ x }, ["product"]);
    assert.deepEqual([Object.keys(some), some.product.data], [["product"], PRODUCT]);

    const sum = new Tensor("float32", new Float32Array(4), [2, 2]);
    const both = await session.run({ x }, { sum, product: null });
    assert.equal(both.sum, sum);
    assert.deepEqual([sum.data, both.product.data], [SUM, PRODUCT]);
    await assert.rejects(
      session.run({ x }, { sum: sum.reshape([4]) }),
      /must be float32\[2, 2\], not float32\[4\]/,
    );
  });

  test("that fails spoils no other", async () => {
    const session = await InferenceSession.create(GATHER);
    const at = async (index) => (await session.run({ index: new Tensor("int64", [index]) })).y;
    const [first, bad, last] = await Promise.allSettled([at(0), at(7), at(1)]);
    assert.match(bad.reason.message, /7/);
    assert.deepEqual([first.value.data[0], last.value.data[0]], [10, 20]);
  });

  test("finishes if its session is released, and no more can start", async () => {
    const session = await InferenceSession.create(ARITHMETIC);
    const [{ sum }] = await Promise.all([session.run({ x }), session.release()]);
    assert.deepEqual(sum.data, SUM);
    await assert.rejects(session.run({ x }), /has been released/);
  });

  test("says what is wrong with a feed", async () => {
    const session = await InferenceSession.create(ARITHMETIC);
    const disposed = x.reshape([2, 2]);
    disposed.dispose();
    const foreign = Tensor.fromGpuBuffer({}, { dataType: "float32", dims: [2, 2] });
    for (const [feeds, message] of [
      [{ x: [1, 2] }, /"x" must be a Tensor/],
      [{ x: disposed }, /"x" has been disposed/],
      [{ x: foreign }, /"x" is in your own gpu-buffer/],
      [{ x: new Tensor("string", ["a"]) }, /"x" has the type string/],
      [{ x: new Tensor("int32", [1, 2], [1, 2]) }, /i32/],
      [{ x, extra: x }, /"extra"/],
    ]) {
      await assert.rejects(session.run(feeds), message);
    }
  });
});

describe("loading", () => {
  const data = new Uint8Array(Float32Array.of(10, 20).buffer);

  test("takes externalData as bytes or a Blob, with or without a leading ./", async () => {
    for (const [location, file] of [
      ["w.bin", { path: "./w.bin", data }],
      ["./w.bin", { path: "w.bin", data: data.buffer }],
      ["w.bin", { path: "w.bin", data: new Blob([data]) }],
    ]) {
      assert.deepEqual(await sumOf(weighted(location), { externalData: [file] }), SUM);
    }
    await assert.rejects(sumOf(weighted("w.bin")), /w\.bin/);
    await assert.rejects(sumOf(ARITHMETIC, { externalData: [{ data }] }), /a path and data/);
  });

  test("takes a file, with its weights beside it, or a URL", async (t) => {
    const folder = await mkdtemp(join(tmpdir(), "compnode-"));
    const { url, close } = await serve(folder);
    t.after(() => Promise.all([close(), rm(folder, { recursive: true })]));
    const path = join(folder, "model.onnx");
    await writeFile(path, weighted("w.bin"));
    await writeFile(join(folder, "w.bin"), data);

    assert.deepEqual(await sumOf(path), SUM);
    assert.deepEqual(await sumOf(pathToFileURL(path).href), SUM);
    const externalData = [{ path: "w.bin", data: `${url}w.bin` }];
    assert.deepEqual(await sumOf(`${url}model.onnx`, { externalData }), SUM);
    await assert.rejects(sumOf(`${url}model.onnx`), /"w\.bin"; give it in externalData$/);
    await assert.rejects(sumOf(`${url}absent.onnx`), /absent\.onnx: the server answered 404/);
    await assert.rejects(sumOf(join(folder, "absent.onnx")), /absent\.onnx/);
  });

  test("finds the inputs and outputs however a download is cut", async (t) => {
    const file = model({
      inputs: { x: ["float32", "rows", 2], w: ["float32", 2] },
      weights: { w: [10, 20] },
      nodes: [["sum", "Add", ["x", "w"]]],
      outputs: { sum: ["float32", "rows", 2] },
    });
    const chunks = Array.from(file, (byte) => Uint8Array.of(byte));
    t.mock.method(globalThis, "fetch", async () => new Response(ReadableStream.from(chunks)));
    const session = await InferenceSession.create("http://localhost/model.onnx");
    const type = { isTensor: true, type: "float32", shape: ["rows", 2] };
    assert.deepEqual(session.inputMetadata, [{ name: "x", ...type }]);
    assert.deepEqual(session.outputMetadata, [{ name: "sum", ...type }]);
  });

  test("refuses a download that breaks off, or is no model", async (t) => {
    const { url, close } = await serve(tmpdir(), {
      "/page.onnx": "<!doctype html><title>Not found</title>",
      "/cut.onnx": (_, response) =>
        response.write(ARITHMETIC.subarray(0, 20), () => response.destroy()),
    });
    t.after(close);
    await assert.rejects(sumOf(`${url}page.onnx`), { code: "invalid" });
    await assert.rejects(sumOf(`${url}cut.onnx`), { code: "io", message: /cut\.onnx/ });
  });

  const isLinux = process.platform === "linux";
  test("never has a file in memory twice", { skip: !isLinux }, async (t) => {
    const folder = await mkdtemp(join(tmpdir(), "compnode-"));
    const { url, close } = await serve(folder);
    t.after(() => Promise.all([close(), rm(folder, { recursive: true })]));
    const [path, file] = [join(folder, "model.onnx"), table(2 ** 26)];
    await writeFile(path, file);
    const program = `
      import { readFileSync } from "node:fs";
      import { InferenceSession } from "compnode-onnxruntime";
      const peak = () => 1024 * /VmHWM:\\s*(\\d+)/.exec(readFileSync("/proc/self/status"))[1];
      await InferenceSession.create(Uint8Array.of(${GATHER.join()}));
      const before = peak();
      await InferenceSession.create(process.argv[1]);
      console.log(peak() - before);`;
    for (const source of [path, `${url}model.onnx`]) {
      const args = ["--input-type=module", "--eval", program, source];
      const { stdout } = await run(process.execPath, args, { cwd: import.meta.dirname });
      const ratio = Number(stdout) / file.length;
      t.diagnostic(`${source}: ${ratio.toFixed(2)} times the file`);
      assert.ok(ratio > 0.9 && ratio < 1.3, `${source}: ${ratio}`);
    }
  });

  test("says what is not supported", async () => {
    const unknown = model({
      inputs: { x: ["float32", 1] },
      nodes: [["y", "Invented", ["x"]]],
      outputs: { y: ["float32", 1] },
    });
    const narrowing = model({
      inputs: { x: ["float64", 1] },
      nodes: [["y", "Cast", ["x"], { to: 1 }]],
      outputs: { y: ["float32", 1] },
    });
    for (const [model, options, message] of [
      [unknown, {}, /Invented/],
      [narrowing, {}, /"x" has ONNX's element type 11/],
      [ARITHMETIC, { enableProfiling: true }, /enableProfiling/],
      [ARITHMETIC, { optimizedModelFilePath: "out.onnx" }, /optimizedModelFilePath/],
      [ARITHMETIC, { preferredOutputLocation: "ml-tensor" }, /ml-tensor/],
    ]) {
      await assert.rejects(InferenceSession.create(model, options), {
        code: "unsupported",
        message,
      });
    }
    const session = await InferenceSession.create(ARITHMETIC);
    assert.throws(() => session.startProfiling(), /profiling/);
    await assert.rejects(session.run({ x }, { terminate: true }), /terminate/);
  });
});
