import { Graph, Tensor } from "compnode";
import { equal, fails } from "../expect.js";
import { compiled, f32, i64 } from "../tools.js";

export const perNode = {
  async "a scalar takes the dtype of the other operand"(node) {
    const [floats, bytes] = [f32([-1, 4]), new Tensor(Uint8Array.of(3, 250))];
    const cases = [
      [floats, (x) => x.add(1).mul(0.5).sub(2n).div(-1).pow(2), "f32", [4, 0.25]],
      [floats, (x) => x.clip(0, 3).prelu(2).minimum(Infinity), "f32", [0, 3]],
      [floats, (x) => x.clip(undefined, 3).clip(-0.5), "f32", [-0.5, 3]],
      [floats, (x) => x.greater(0).xor(true), "bool", [1, 0]],
      [floats, (x) => x.less(0).select(0, -Infinity), "f32", [0, -Infinity]],
      [floats, (x) => x.less(0).select(1n, 2n), "i64", [1n, 2n]],
      [bytes, (x) => x.equal(3).select(255, x.rem(7)), "u8", [255, 5]],
      [bytes, (x, graph) => graph.scalar("u8", 255).sub(x), "u8", [252, 5]],
      [i64([0]), (x) => x.add(2n ** 63n - 1n), "i64", [2n ** 63n - 1n]],
    ];
    for (const [x, build, dtype, expected] of cases) {
      const sequence = compiled(node, x.dtype, ["n"], build);
      const { y } = await sequence.run({ x });
      equal([y.dtype, y.data], [dtype, expected]);
      sequence.dispose();
    }
  },

  async "a scalar that its dtype cannot hold is refused"(node) {
    const graph = new Graph(node);
    const [bytes, halves, longs] = ["u8", "f16", "i64"].map((it) => graph.input(it, it, [2]));
    await fails(() => bytes.mul(0.5), "invalid", /0\.5 does not fit u8/);
    await fails(() => bytes.clip(0, 300), "invalid", /300.* does not fit u8/);
    await fails(() => bytes.add(true), "invalid", /true does not fit u8/);
    await fails(() => halves.add(1e10), "invalid", /does not fit f16/);
    await fails(() => longs.add(2n ** 63n), "invalid", /fits i64, not 9223372036854775808n/);
    await fails(() => longs.add("1"), "invalid", /a Var or a scalar, not "1"/);
    await fails(() => graph.scalar("f32", null), "invalid", /not null/);
    graph.dispose();
  },
};
