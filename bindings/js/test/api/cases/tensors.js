import { CompNode, DeviceTensor, Graph, Tensor } from "compnode";
import { equal, fails, ok } from "../expect.js";
import { doubler, f32 } from "../tools.js";

export const once = {
  async "nested arrays become a tensor"() {
    equal(Tensor.from([[1.5], [-2]]), f32([1.5, -2], [2, 1]));
    equal(Tensor.from(3), f32([3], []));
    equal(Tensor.from([[], []]).shape, [2, 0]);
    equal(Tensor.from([1, 2n ** 62n], "i64").data, [1n, 2n ** 62n]);
    equal(Tensor.from([true, false, 1], "bool").data, [1, 0, 1]);
    equal(Tensor.from([-128, 127], "i8").data, [-128, 127]);
    equal(Tensor.from([2 ** 32 - 1], "u32").data, [2 ** 32 - 1]);

    await fails(() => Tensor.from([[1], [2, 3]]), "invalid", /depth 1 must all have 1 items/);
    await fails(() => Tensor.from([1, [2]]), "invalid", /must be a number/);
    await fails(() => Tensor.from(Array(2)), "invalid", /not undefined/);
    const endless = [];
    endless.push(endless);
    await fails(() => Tensor.from(endless), "invalid");
    const misfits = { i8: 128, u8: -1, i32: 0.5, i64: 2 ** 53, bool: 2, f16: "1" };
    for (const [dtype, value] of [...Object.entries(misfits), ["i64", 2n ** 63n]])
      await fails(() => Tensor.from([value], dtype), "invalid", new RegExp(`element of ${dtype}`));
  },

  async "numbers are rounded to 16 bits as Cast rounds them"() {
    // Every exponent, with the fractions at, beside and between the ties of both formats.
    const fractions = [0, 0xfff, 0x1000, 0x1001, 0x3000, 0x8000, 0x8001, 0x18000, 0x7ff000];
    const words = Array.from({ length: 512 }, (_, high) =>
      fractions.map((it) => (high << 23) | it),
    );
    const values = new Float32Array(Int32Array.from(words.flat()).buffer).filter((it) => it === it);
    const graph = new Graph(await CompNode.load("cpu"));
    const x = graph.input("x", "f32", [values.length]);
    const sequence = graph.compile({ f16: x.cast("f16"), bf16: x.cast("bf16") });
    for (const [dtype, cast] of Object.entries(await sequence.run({ x: new Tensor(values) })))
      equal(Tensor.from([...values], dtype), cast);
    equal([Tensor.from(NaN, "f16").data, Tensor.from(NaN, "bf16").data], [[0x7e00], [0x7fc0]]);
  },

  async "a Float16Array is an f16 tensor's data"({ page }) {
    // Node has the class only from version 24.
    ok(!page || globalThis.Float16Array);
    const bits = Uint16Array.of(0, 0x3c00, 0xc000);
    const halves = globalThis.Float16Array
      ? new Float16Array(bits.buffer, 2)
      : Object.defineProperty(bits.subarray(1), Symbol.toStringTag, { value: "Float16Array" });
    const tensor = new Tensor(halves);
    equal(tensor, Tensor.from([1, -2], "f16"));
    ok(tensor.data.buffer === bits.buffer);
    await fails(() => new Tensor(halves, [2], "bf16"), "invalid", /Float16Array.*"f16"/);
  },

  async "a forgotten await is called that"() {
    const pending = CompNode.load("cpu");
    const [sequence, x] = [doubler(await pending), f32([1])];
    for (const mistake of [
      () => new Graph(pending),
      () => DeviceTensor.fromHost(pending, x),
      () => sequence.run({ x: Promise.resolve(x) }),
      () => sequence.run(Promise.resolve({ x })),
    ])
      await fails(mistake, "invalid", /Promise; is an `await` missing\?/);
  },
};
