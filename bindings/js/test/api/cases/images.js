import { DeviceTensor, drawTensor, imageToTensor, Tensor } from "compnode";
import { close, equal, fails } from "../expect.js";
import { compiled, f32, i64, range } from "../tools.js";

// Rows of 70 pixels need padding on WebGPU.
const [WIDTH, HEIGHT] = [70, 3];
const pixel = (i) => [i, 255 - i, (i * 7) % 256, 255];
const BYTES = range(WIDTH * HEIGHT).flatMap(pixel);
const plane = (value) => range(WIDTH * HEIGHT).map((i) => value(pixel(i).map((it) => it / 255)));

function painted() {
  const canvas = Object.assign(document.createElement("canvas"), { width: WIDTH, height: HEIGHT });
  canvas.getContext("2d").putImageData(new ImageData(Uint8ClampedArray.from(BYTES), WIDTH), 0, 0);
  return canvas;
}

const shown = (canvas) =>
  canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height).data;
const read = async (...args) => (await imageToTensor(...args)).toHost();

/** An opaque grey image, whose byte at each place is `shade(x, y)`. */
function grey(width, height, shade) {
  const image = new ImageData(width, height);
  const words = new Uint32Array(image.data.buffer);
  for (const i of words.keys())
    words[i] = 0xff000000 + 0x010101 * shade(i % width, Math.floor(i / width));
  return image;
}

const stripes = (at) => (at % 5 < 2 ? 255 : 0);

export const perNode = {
  async "images, canvases and video frames become tensors"(node) {
    const canvas = painted();
    const blob = await new Promise((resolve) => canvas.toBlob(resolve));
    const image = Object.assign(new Image(), { src: URL.createObjectURL(blob) });
    await image.decode();
    const frame = new VideoFrame(Uint8Array.from(BYTES), {
      format: "RGBA",
      codedWidth: WIDTH,
      codedHeight: HEIGHT,
      timestamp: 0,
    });
    for (const source of [
      canvas,
      blob,
      image,
      frame,
      new ImageData(shown(canvas), WIDTH),
      await createImageBitmap(canvas),
    ]) {
      const { shape, data } = await read(node, source);
      equal(shape, [1, 3, HEIGHT, WIDTH]);
      close(
        data,
        [0, 1, 2].flatMap((channel) => plane((it) => it[channel])),
      );
    }
    frame.close();
    await fails(() => read(node, frame), "invalid", /cannot be read/);
    await fails(() => read(node, new Blob(["text"])), "invalid", /cannot be read/);
  },

  async "an image is cropped before it is scaled"(node) {
    const image = grey(12, 4, (x, y) => 10 * x + y);
    const bytes = async (options) => {
      const { shape, data } = await read(node, image, { channels: 1, ...options });
      return [shape.slice(2), data.map((it) => Math.round(it * 255))];
    };
    const crop = { left: 9, top: 2, width: 3, height: 2 };
    equal(await bytes({ crop }), [
      [2, 3],
      [92, 102, 112, 93, 103, 113],
    ]);
    equal(await bytes({ crop: "center", width: 2, height: 4 }), [
      [4, 2],
      [50, 60, 51, 61, 52, 62, 53, 63],
    ]);
    equal((await bytes({ crop: "center" }))[0], [4, 4]);
    equal(await bytes({ crop: { ...crop, height: 1 }, width: 1 }), [[1, 1], [102]]);
    await fails(() => bytes({ crop: { ...crop, left: 10 } }), "invalid", /outside the image/);
    await fails(() => bytes({ crop: "middle" }), "invalid", /"center"/);
    await fails(() => bytes({ crop: null }), "invalid");
  },

  async "an image is laid out, normalised and scaled as asked"(node) {
    const interleaved = await read(node, painted(), {
      layout: "nhwc",
      channels: 4,
      mean: [0.5, 0, 0, 0],
      std: 0.5,
    });
    equal(interleaved.shape, [1, HEIGHT, WIDTH, 4]);
    close(interleaved.data, plane(([r, g, b, a]) => [2 * r - 1, 2 * g, 2 * b, 2 * a]).flat());
    close(
      (await read(node, painted(), { channels: 1 })).data,
      plane(([r, g, b]) => 0.299 * r + 0.587 * g + 0.114 * b),
    );

    const red = new ImageData(Uint8ClampedArray.from(range(32).flatMap(() => [255, 0, 0, 255])), 8);
    const small = await read(node, red, { width: 2 });
    equal(
      [small.shape, small.data],
      [
        [1, 3, 1, 2],
        [1, 1, 0, 0, 0, 0],
      ],
    );
    await fails(() => read(node, red, { mean: [0, 0] }), "invalid", /2 values for 3 channels/);
  },

  async "stripes that are too fine for the tensor become their mean"(node) {
    for (const [image, size] of [
      [grey(400, 6, stripes), { width: 23, height: 2 }],
      [grey(6, 400, (_, y) => stripes(y)), { width: 9, height: 23 }],
      [grey(300, 300, (x, y) => stripes(x + y)), { width: 16 }],
    ]) {
      const canvas = new OffscreenCanvas(image.width, image.height);
      canvas.getContext("2d").putImageData(image, 0, 0);
      for (const source of [image, canvas, await canvas.convertToBlob()]) {
        const { data } = await read(node, source, { ...size, channels: 1 });
        close(data, Array(size.width * (size.height ?? size.width)).fill(0.4), 0.04);
      }
    }
  },

  async "shrinking is bilinear, and gives clear pixels no say in the colour"(node) {
    // Halving weighs four pixels by 1, 3, 3 and 1, and three at an edge.
    const line = grey(6, 1, (x) => [0, 70, 210, 0, 140, 0][x]);
    const halved = await read(node, line, { width: 3, channels: 1 });
    close(
      halved.data,
      [60, 105, 60].map((it) => it / 255),
    );

    const pair = new ImageData(Uint8ClampedArray.of(255, 0, 0, 255, 0, 255, 0, 0), 2);
    close((await read(node, pair, { width: 1, channels: 4 })).data, [1, 0, 0, 0.5], 1 / 255);
  },

  async "a photograph that is read in strips has no seams"(node) {
    const [width, height] = [4100, 1100];
    const image = grey(width, height, (x) => (x % 1000) >> 2);
    const { data } = await read(node, image, { width: 1025, height: 1, channels: 1 });
    // Away from the ramps' ends, each output is centred on four pixels of one shade.
    const inside = range(1024).filter((x) => x % 250 > 0 && x % 250 < 249);
    close(
      inside.map((x) => data[x]),
      inside.map((x) => (x % 250) / 255),
    );
  },

  async "images and drawings are enlarged"(node) {
    const svg = `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 1 1"><rect width="1" height="1" fill="red"/></svg>`;
    const drawing = Object.assign(new Image(), { src: `data:image/svg+xml,${svg}` });
    await drawing.decode();
    for (const source of [drawing, new ImageData(Uint8ClampedArray.of(255, 0, 0, 255), 1)]) {
      const { shape, data } = await read(node, source, { width: 4, height: 4 });
      equal([shape, data], [[1, 3, 4, 4], range(48).map((i) => Number(i < 16))]);
    }
  },

  async "tensors are drawn, on one canvas"(node) {
    const canvas = document.createElement("canvas");
    for (const format of [{}, { layout: "nhwc", mean: 0.5, std: [1, 2, 3] }]) {
      const tensor = await imageToTensor(node, painted(), format);
      const drawn = drawTensor(canvas, tensor, format);
      tensor.buffer.fill(0);
      await drawn;
      equal([canvas.width, canvas.height, shown(canvas)], [WIDTH, HEIGHT, BYTES]);
    }
    await drawTensor(canvas, DeviceTensor.fromHost(node, f32([-1, 0.2, 2], [1, 3])));
    equal(shown(canvas), [0, 0, 0, 255, 51, 51, 51, 255, 255, 255, 255, 255]);
    await drawTensor(canvas, DeviceTensor.fromHost(node, f32([1, 0, 0, 0.2], [4, 1, 1])));
    equal(shown(canvas), [255, 0, 0, 51]);
    const offscreen = new OffscreenCanvas(9, 9);
    await drawTensor(offscreen, f32([0, 1, 0], [3, 1, 1]));
    equal(shown(offscreen), [0, 255, 0, 255]);
  },

  async "a drawing replaces all that the canvas had, and the latest wins"(node) {
    const canvas = new OffscreenCanvas(2, 1);
    Object.assign(canvas.getContext("2d"), { globalAlpha: 0.5 }).translate(1, 0);
    const onNode = (values) => DeviceTensor.fromHost(node, f32(values, [1, values.length]));
    const [black, white] = [
      [0, 0],
      [1, 1],
    ];
    for (const pair of [
      [onNode(black), f32(white, [1, 2])],
      [f32(black, [1, 2]), onNode(white)],
    ]) {
      await Promise.all(pair.map((tensor) => drawTensor(canvas, tensor)));
      equal(shown(canvas), Array(8).fill(255));
    }
  },

  async "an image may be wider than any texture"(node) {
    const canvas = new OffscreenCanvas(1, 1);
    for (const width of [20_000, 1]) {
      await drawTensor(canvas, DeviceTensor.fromHost(node, f32(Array(width).fill(1), [1, width])));
      equal((await read(node, canvas)).data, Array(3 * width).fill(1));
    }
  },

  async "translucent pixels are seen over black"(node) {
    const image = new ImageData(Uint8ClampedArray.of(200, 100, 50, 0, 200, 100, 50, 51), 2);
    close(
      (await read(node, image)).data,
      [0, 40, 0, 20, 0, 10].map((it) => it / 255),
      1 / 255,
    );
  },

  async "what cannot be drawn is refused"(node) {
    const canvas = document.createElement("canvas");
    for (const tensor of [
      f32([1]),
      Tensor.zeros("f32", [2, 1, 1]),
      Tensor.zeros("f32", [2, 3, 1, 1]),
      i64([1], [1, 1]),
    ]) {
      await fails(
        () => drawTensor(canvas, DeviceTensor.fromHost(node, tensor)),
        "invalid",
        /an image is f32/,
      );
    }
    await fails(() => drawTensor(canvas.getContext("2d"), f32([1], [1, 1])), "invalid", /a canvas/);
    const failing = compiled(node, "i64", [1], (x, graph) =>
      graph.constant(f32([1], [1, 1])).gather(x),
    );
    await fails(
      () => drawTensor(canvas, failing.execute({ x: i64([5]) }).y),
      "execution",
      /Gather/,
    );
    await node.sync().catch(() => {});
  },
};
