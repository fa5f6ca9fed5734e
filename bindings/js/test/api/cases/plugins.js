import {
  CompNode,
  ExternOperator,
  Graph,
  loaders,
  registerLoader,
  Sequence,
  unregisterLoader,
} from "compnode";
import { equal, fails, ok } from "../expect.js";
import { compiled, f32 } from "../tools.js";

/** What `bindings/c/scale.c` does. */
class Scale extends ExternOperator {
  constructor(data) {
    super();
    this.factor = new DataView(data.buffer).getFloat32(0, true);
  }
  shapes([x]) {
    return [x];
  }
  execute([x], [y]) {
    x.as("f32").forEach((value, i) => (y.data[i] = value * this.factor));
  }
  isSame(other) {
    return this.factor === other.factor;
  }
}

async function withLoader(name, create, work) {
  await registerLoader(name, create);
  try {
    await work();
  } finally {
    ok(await unregisterLoader(name));
  }
}

/** A length-delimited field of a protocol buffer, of under 128 bytes. */
function field(tag, ...parts) {
  const bytes = parts.flatMap((it) =>
    typeof it === "string" ? [...new TextEncoder().encode(it)] : [...it],
  );
  return [(tag << 3) | 2, bytes.length, ...bytes];
}

/** A model of one `compnode::Extern`, from the floats `x` to `y`. */
function modelOf(name, data) {
  const text = (name, value) => field(5, field(1, name), field(4, value), [0xa0, 1, 3]);
  const ends = [field(1, "x"), field(2, "y"), field(4, "Extern"), field(7, "compnode")];
  const node = field(1, ...ends, text("name", name), text("data", data));
  const input = field(11, field(1, "x"), field(2, field(1, [8, 1])));
  const graph = field(7, node, input, field(12, field(1, "y")));
  return Uint8Array.from([...graph, ...field(8, field(1, "compnode"), [16, 1])]);
}

const float = (value) => new Uint8Array(Float32Array.of(value).buffer);

export const perNode = {
  async "a model's extern operator is found by its loader's name"(node) {
    const model = modelOf("scale:three", float(3));
    await fails(() => Sequence.fromOnnx(node, model), "invalid", /needs the loader "scale"/);
    await withLoader(
      "scale",
      (data) => new Scale(data),
      async () => {
        equal(await loaders(), [{ name: "scale" }]);
        await fails(() => registerLoader("scale", () => {}), "invalid", /already/);
        const sequence = await Sequence.fromOnnx(node, model);
        equal((await sequence.run({ x: f32([1, -2]) })).y.data, [3, -6]);
        sequence.dispose();
      },
    );
  },

  async "an extern operator keeps state within a graph, and is released once"(node) {
    let released = 0;
    class Tally extends ExternOperator {
      calls = 0n;
      outputCount = () => 2;
      dtypes = ([a]) => [a, "i64"];
      shapes = ([a, b]) => [[a[0] + b[0]], []];
      execute([a, b], [both, calls]) {
        both.data.set([...a.data, ...b.data]);
        calls.data[0] = ++this.calls;
      }
      release = () => released++;
    }
    await withLoader(
      "tally",
      () => new Tally(),
      async () => {
        const graph = new Graph(node);
        const x = graph.input("x", "f32", ["n"]);
        const [both, calls] = graph.external("tally", new Uint8Array(), [x.add(x), x.cast("i32")]);
        const sequence = graph.compile({ y: both.relu(), calls });
        graph.dispose();
        const runs = await Promise.all([[1, -2], [3], [4]].map((x) => sequence.run({ x: f32(x) })));
        equal(
          runs.map(({ y, calls }) => [y.data, calls.data, calls.shape]),
          [
            [[2, 0, 1, 0], [1n], []],
            [[6, 3], [2n], []],
            [[8, 4], [3n], []],
          ],
        );
        equal(released, 0);
        sequence.dispose();
        equal(released, 1);
      },
    );
  },
};

export const once = {
  async "extern operators that are the same are merged"() {
    const graph = new Graph(await CompNode.load("cpu"));
    const x = graph.input("x", "f32", [1]);
    await withLoader(
      "scale",
      (data) => new Scale(data),
      () => {
        const [a, b, c] = [2, 2, 3].map((it) => graph.external("scale", float(it), [x])[0]);
        equal(graph.compile({ a, b, c }).steps().length, 2);
      },
    );
  },

  async "a faulty extern operator fails by name"() {
    const node = await CompNode.load("cpu");
    const raise = () => {
      throw new Error("out of order");
    };
    const having = (methods) => () => Object.assign(new Scale(float(1)), methods);
    const giveAway = (_, [y]) => structuredClone(y.data.buffer, { transfer: [y.data.buffer] });
    for (const [create, code, words] of [
      [raise, "invalid", "out of order"],
      [() => ({}), "invalid", "extends ExternOperator"],
      [having({ outputCount: () => 0 }), "invalid", "0 outputs"],
      [having({ dtypes: () => ["f64"] }), "invalid", "a dtype must be"],
      [having({ shapes: () => [] }), "invalid", "0 shapes for 1"],
      [having({ shapes: () => [[-1]] }), "invalid", "not -1"],
      [having({ execute: raise }), "execution", "out of order"],
      [having({ execute: async () => {} }), "execution", "synchronous"],
      [having({ execute: giveAway }), "execution", "buffer away"],
    ]) {
      const apply = (x, graph) => graph.external("faulty", new Uint8Array(), [x])[0];
      const run = () => compiled(node, "f32", [1], apply).run({ x: f32([1]) });
      await withLoader("faulty", create, () =>
        fails(run, code, new RegExp(`the plug-in "faulty": .*${words}`)),
      );
    }
  },
};
