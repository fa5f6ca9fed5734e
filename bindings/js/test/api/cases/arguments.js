// Values given for a kernel's uniform and read-only buffers.

import { CompNode, DeviceTensor, Kernel, Tensor } from "compnode";
import { equal, fails } from "../expect.js";

/**
 * Gives a function that binds a value to `x`, of the WGSL `type`, and resolves to what the kernel
 * reads for each of `expressions`. So the expected layout is the device's own.
 */
async function reader(node, type, expressions, { space = "uniform", declarations = "" } = {}) {
  const kernel = await Kernel.fromWgsl(`${declarations}
    @group(0) @binding(0) var<${space}> x: ${type};
    @group(0) @binding(1) var<storage, read_write> y: array<f32>;
    @compute @workgroup_size(1) fn main() {
      ${expressions.map((it, index) => `y[${index}] = f32(${it});`).join("\n")}
    }`);
  const y = DeviceTensor.fromHost(node, Tensor.zeros("f32", [expressions.length]));
  return async (x) => {
    node.launch(kernel, [1], { x, y });
    return (await y.toHost()).data;
  };
}

const SCENE = {
  declarations: `
    struct Light { place: vec3f, kind: i32 }
    struct Scene { count: u32, turn: mat3x3f, @size(32) gain: f32, lights: array<Light, 2>, size: vec2u }`,
};

const scene = {
  count: 4e9,
  turn: [1, 2, 3, 4, 5, 6, 7, 8, 9],
  gain: 0.5,
  lights: [
    { place: [10, 11, 12], kind: -1 },
    { place: Float32Array.of(13, 14, 15), kind: -2 },
  ],
  size: [16, 17],
};

export const perNode = {
  async "plain values are laid out as their WGSL types"(node) {
    equal(await (await reader(node, "f32", ["x"]))(3), [3]);

    const members = ["count", "turn[1].x", "turn[2].z", "gain", "size.y"];
    members.push("lights[0].place.z", "lights[0].kind", "lights[1].place.x", "lights[1].kind");
    const read = await reader(
      node,
      "Scene",
      members.map((it) => `x.${it}`),
      SCENE,
    );
    const expected = [4e9, 4, 9, 0.5, 17, 12, -1, 13, -2];
    equal(await read(scene), expected);
    const turn = [0, 3, 6].map((start) => scene.turn.slice(start, start + 3));
    equal(await read({ ...scene, turn }), expected);

    const path = await reader(node, "Path", ["arrayLength(&x.points)", "x.points[1].z", "x.id"], {
      space: "storage",
      declarations: "struct Path { id: i32, points: array<vec3f> }",
    });
    equal(await path({ id: 7, points: turn }), [3, 6, 7]);
    equal(await path({ id: 7, points: Float32Array.of(1, 2, 3, 0, 4, 5, 6, 0) }), [2, 6, 7]);
    await fails(() => path({ id: 7, points: [] }), "invalid", /needs at least 32 bytes/);
  },
};

export const once = {
  // The optimised module does not bring the table that parses these, but has it computed.
  async "a kernel's decimal literals are read as JavaScript reads them"() {
    const literals = Array.from({ length: 70 }, (_, index) => `1.2345678e${index - 35}`);
    const read = await reader(await CompNode.load("cpu"), "f32", [...literals, "x"]);
    equal(await read(0), Float32Array.from([...literals, 0], Number));
  },

  async "a typed array must hold what the kernel reads"() {
    const node = await CompNode.load("cpu");
    const [float, { buffer }] = [await reader(node, "f32", ["x"]), Float32Array.of(3)];
    for (const value of [Int32Array.of(3), Float64Array.of(3), Uint16Array.of(3, 0)]) {
      const message = new RegExp(`\`x\` holds f32.*${value.constructor.name}`);
      await fails(() => float(value), "invalid", message);
    }
    for (const type of [Float32Array, DataView, Uint8Array])
      equal(await float(new type(buffer)), [3]);
    equal(await float(buffer), [3]);

    const list = (scalar) => reader(node, `array<${scalar}>`, ["x[0]"], { space: "storage" });
    const [floats, words, bytes] = [
      await list("f32"),
      await list("u32"),
      Uint8Array.of(1, 1, 0, 0),
    ];
    equal(await words(bytes), [257]);
    await fails(() => floats(bytes), "invalid", /holds f32.*Uint8Array/);
    await fails(() => words(Int32Array.of(-1)), "invalid", /holds u32.*Int32Array/);

    const mixed = await reader(node, "Scene", ["x.gain"], SCENE);
    await fails(() => mixed(new Float32Array(64)), "invalid", /holds u32 and f32 and i32/);
  },

  async "a value that does not fit its type is refused, with its place"() {
    const read = await reader(await CompNode.load("cpu"), "Scene", ["x.gain"], SCENE);
    const lights = [scene.lights[0], { place: [1, 2, "3"], kind: 0 }];
    for (const [change, message] of [
      [{ count: -1 }, /`x.count` must be an integer from 0/],
      [{ count: 1.5 }, /`x.count` must be an integer/],
      [{ gain: undefined }, /`x.gain` must be a number, not undefined/],
      [{ gain: 1e39 }, /`x.gain` must be within the range of f32/],
      [{ gian: 1 }, /a member of `x`.*"gain".*not "gian"/],
      [{ turn: Array(12).fill(0) }, /`x.turn` takes 9 numbers, not 12/],
      [{ size: 1 }, /`x.size` must be an array/],
      [{ size: [1, 2, 3] }, /`x.size` takes 2 elements, not 3/],
      [{ size: Uint32Array.of(1, 2, 3) }, /`x.size` takes 8 bytes, not 12/],
      [{ size: Float32Array.of(1, 2) }, /`x.size` holds u32/],
      [{ lights }, /`x.lights\[1\].place\[2\]` must be a number/],
    ]) {
      await fails(() => read({ ...scene, ...change }), "invalid", message);
    }
    await fails(() => read([1]), "invalid", /`x` must be a plain object/);
  },

  async "numbers are rounded to f16"() {
    const [node, f16] = [await CompNode.load("cpu"), { declarations: "enable f16;" }];
    const half = await reader(node, "f16", ["x"], f16);
    equal([await half(0.1), await half(65519)], [[0.0999755859375], [65504]]);
    await fails(() => half(65520), "invalid", /within the range of f16/);
    const matrix = await reader(node, "mat2x3h", ["x[0].z", "x[1].x"], f16);
    equal(await matrix([1, 2, 3, 4, 5, 6]), [3, 4]);
  },
};
