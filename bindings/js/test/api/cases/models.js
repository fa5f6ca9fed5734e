import { CompNode, Graph, Kernel, Model, Sequence, Tensor } from "compnode";
import { close, equal, fails, ok } from "../expect.js";
import { f32, range } from "../tools.js";

const fetchBytes = async (url) => new Uint8Array(await (await fetch(url)).arrayBuffer());

/** The data of a `.npy` file of format 1. */
async function npyData(url) {
  const bytes = await fetchBytes(url);
  return bytes.slice(10 + bytes[8] + 256 * bytes[9]);
}

async function digits(server) {
  const [images, labels] = await Promise.all(
    ["images", "labels"].map((it) => npyData(`${server}assets/digits-${it}.npy`)),
  );
  return {
    images: new Tensor(new Float32Array(images.buffer), [10, 8, 8]),
    labels: Array.from(new BigInt64Array(labels.buffer), Number),
  };
}

async function assertReadsDigits(sequence, server) {
  const { images, labels } = await digits(server);
  const { data } = (await sequence.run({ images })).probabilities;
  const best = (row) => row.indexOf(Math.max(...row));
  equal(
    range(labels.length).map((i) => best(data.subarray(i * 10, i * 10 + 10))),
    labels,
  );
}

export const once = {
  async "a model loads from every kind of source, with progress"({ server }) {
    const [node, url] = [await CompNode.load("cpu"), `${server}assets/digits.onnx`];
    const bytes = await fetchBytes(url);
    const padded = Uint8Array.from([1, 2, 3, ...bytes, 4]);
    const sources = [
      url,
      new URL(url),
      new Request(url),
      await fetch(url),
      fetch(url),
      new Blob([bytes]),
      bytes.buffer,
      padded.subarray(3, -1),
      `${server}gzipped`,
    ];
    for (const source of sources) {
      const reports = [];
      await assertReadsDigits(
        await Sequence.fromOnnx(node, source, { onProgress: (it) => reports.push(it) }),
        server,
      );
      equal(reports.at(-1), { loaded: bytes.length, total: bytes.length });
      ok(reports.every(({ total }) => total === undefined || total === bytes.length));
    }
    const loading = Sequence.fromOnnx(node, bytes, { signal: null });
    bytes.fill(0);
    await assertReadsDigits(await loading, server);
  },

  async "separate weights are found beside the model, or given"({ server }) {
    const [node, folder] = [await CompNode.load("cpu"), `${server}tests/data/external/`];
    const [url, location] = [`${folder}model.onnx`, "data/w.bin"];
    const [model, weights] = [await fetchBytes(url), await fetchBytes(folder + location)];
    const check = async (source, options) => {
      const sequence = await Sequence.fromOnnx(node, source, options);
      equal((await sequence.run({ x: f32([10, 20], [2]) })).y.data, [11, 22]);
    };
    for (const source of [`${url}?a/b`, new URL(url), new Request(url), fetch(url)]) {
      const [reports, total] = [[], model.length + weights.length];
      await check(source, { onProgress: (it) => reports.push(it) });
      equal(reports.at(-1), { loaded: total, total });
    }
    for (const data of [weights, new Blob([weights]), folder + location])
      await check(model, { externalData: { [location]: data } });

    const given = (data) => Model.fromOnnx(node, model, { externalData: { [location]: data } });
    const alone = () => Model.fromOnnx(node, model);
    equal((await fails(alone, "invalid", /"w".*data\/w.bin.*externalData/)).missingFile, location);
    await fails(() => given(weights.subarray(1)), "invalid", /"w".*has only 11/);
    await fails(() => given(`${folder}absent`), "io", /"w".*absent.*404/);
    const at = String.fromCharCode(...model).indexOf(location);
    for (const start of ["../", "/"]) {
      const leaving = model.slice();
      leaving.set(new TextEncoder().encode(start), at);
      await fails(() => Model.fromOnnx(node, leaving), "invalid", /"w".*within the model's folder/);
    }
  },

  async "separate weights are sought beside the URL that was requested, with its query"({
    server,
  }) {
    const node = await CompNode.load("cpu");
    const [redirected, direct] = ["hub", "private"].map(
      (it) => `${server}${it}/model.onnx?revision=a%2Fb`,
    );
    const check = async (source, options) => {
      const sequence = await Sequence.fromOnnx(node, source, options);
      equal((await sequence.run({ x: f32([10, 20]) })).y.data, [11, 22]);
    };
    await fails(() => check(fetch(redirected)), "invalid", /"w".*as a URL.*externalData/);
    await check(fetch(redirected), { externalData: { "data/w.bin": `${server}blobs/2` } });
    for (const source of [
      `${redirected}#part`,
      new URL(redirected),
      new Request(redirected),
      fetch(direct),
    ])
      await check(source);
  },

  async "a failed download is a typed error"({ server }) {
    const node = await CompNode.load("cpu");
    await fails(() => Sequence.fromOnnx(node, `${server}absent.onnx`), "io", /absent.onnx.*404/);
    await fails(() => Sequence.fromOnnx(node, `${server}cut-short`), "io", /cut-short/);
    await fails(() => Model.fromOnnx(node, `${server}README.md`), "invalid", /not an ONNX model/);
    await fails(() => Sequence.fromOnnx(node, new Uint8Array()), "invalid", /not an ONNX model/);
    const unawaited = fetchBytes(`${server}assets/digits.onnx`);
    await fails(() => Sequence.fromOnnx(node, unawaited), "invalid", /`await` missing/);
    const used = await fetch(`${server}assets/digits.onnx`);
    await used.arrayBuffer();
    await fails(() => Sequence.fromOnnx(node, used), "io");
  },

  async "other files are called what they are"({ server }) {
    const [node, url] = [await CompNode.load("cpu"), `${server}tests/data/external/model.onnx`];
    const pointer = new Blob(["version https://git-lfs.github.com/spec/v1\n"]);
    const [page, weights] = [`${server}www/index.html`, new Blob(["\x02\0\0\0\0\0\0\0{}"])];
    await fails(() => Sequence.fromOnnx(node, pointer), "invalid", /a Git LFS pointer/);
    await fails(() => Sequence.fromOnnx(node, page), "invalid", /an HTML page/);
    await fails(() => Model.fromOnnx(node, weights), "invalid", /a safetensors file/);
    for (const data of [pointer, page]) {
      const options = { externalData: { "data/w.bin": data } };
      await fails(() => Model.fromOnnx(node, url, options), "invalid", /w.bin.*(LFS|HTML)/);
    }
  },

  async "a model's names mean nothing to JavaScript"() {
    const node = await CompNode.load("cpu");
    const [graph, names] = [new Graph(node), ["__proto__", "then", "constructor", "toJSON"]];
    const x = graph.input("toString", "f32", ["__proto__"]);
    const saved = graph.toOnnx(names.map((name) => [name, x.relu()]));
    const [sequence, inputs] = [await Sequence.fromOnnx(node, saved), { toString: f32([2], [1]) }];
    await fails(() => sequence.run({}), "invalid", /missing input: toString/);
    const [outputs, trace] = [await sequence.run(inputs), await sequence.trace(inputs)];
    for (const each of [outputs, trace.outputs, sequence.execute(inputs)]) {
      equal(Object.keys(each), names);
      ok(Object.getPrototypeOf(each) === Object.prototype);
    }
    for (const name of names) equal(outputs[name].data, [2]);
    const listed = Object.values(sequence.toJSON().var).flatMap((it) => it.output);
    equal(listed.sort(), names.sort());
  },

  async "loading stops when its signal is aborted"({ server }) {
    const [node, reason] = [await CompNode.load("cpu"), new Error("enough")];
    const request = new Request(`${server}stalled`, { signal: AbortSignal.abort(reason) });
    ok((await Sequence.fromOnnx(node, request).catch((it) => it)) === reason);
    for (const source of [`${server}stalled`, await fetch(`${server}stalled`)]) {
      const controller = new AbortController();
      const options = {
        signal: controller.signal,
        onProgress: () => setTimeout(() => controller.abort(reason)),
      };
      ok((await Sequence.fromOnnx(node, source, options).catch((it) => it)) === reason);
    }
    ok(
      (await Model.fromOnnx(node, new Uint8Array(), { signal: AbortSignal.abort(reason) }).catch(
        (it) => it,
      )) === reason,
    );
  },
};

export const perNode = {
  async "graphs and models are saved"(node, { server }) {
    const model = await Model.fromOnnx(node, `${server}assets/digits.onnx`);
    await assertReadsDigits(await Sequence.fromOnnx(node, model.toOnnx()), server);

    const kernel = await Kernel.fromWgsl(`
      @group(0) @binding(0) var<storage> x: array<f32>;
      @group(0) @binding(1) var<storage, read_write> y: array<f32>;
      @compute @workgroup_size(1) fn main(@builtin(global_invocation_id) id: vec3u) {
        y[id.x] = x[id.x] + 1;
      }`);
    const graph = new Graph(node);
    const x = graph.input("x", "f32", ["n"]);
    const call = { workgroups: ["elements(0)"], outputs: [{ like: 0 }] };
    const [y] = graph.kernel(kernel, [x.relu()], call);
    const saved = await Sequence.fromOnnx(node, graph.toOnnx({ y }));
    equal((await saved.run({ x: f32([-2, 2], [2]) })).y.data, [1, 3]);
    await fails(() => graph.toOnnx({ x: y }), "invalid", /name of an input/);
  },

  async "a model is extended as a graph"(node, { server }) {
    const model = await Model.fromOnnx(node, `${server}assets/digits.onnx`);
    const probabilities = model.value("probabilities");
    const [own, extended] = [
      model.compile(),
      model.graph.compile({ probabilities, mean: probabilities.mean([0]) }),
    ];
    await fails(() => model.value("logits?"), "invalid", /outputs are: probabilities/);
    model.dispose();
    await fails(() => probabilities.relu(), "disposed", /graph/);

    await assertReadsDigits(own, server);
    const outputs = await extended.run({ images: (await digits(server)).images });
    const column = (j) =>
      range(10).reduce((sum, i) => sum + outputs.probabilities.data[i * 10 + j], 0);
    close(
      outputs.mean.data,
      range(10).map((j) => column(j) / 10),
    );
  },
};
