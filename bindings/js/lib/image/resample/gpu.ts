// The two passes as kernels, so that the pixels stay on the GPU.

import type { DeviceBuffer } from "../../buffer.js";
import { Kernel } from "../../kernel.js";
import type { Pixels } from "../format.js";
import { upload } from "../upload.js";
import { type Filter, inputsOf } from "./filter.js";

const WORKGROUP = 64;

const source = (input: string, output: string, body: string): string => `
  struct Step { width: u32, taps: u32, input_row: u32, output_row: u32, input_left: u32, output_left: u32 }
  @group(0) @binding(0) var<uniform> step: Step;
  @group(0) @binding(1) var<storage> starts: array<u32>;
  @group(0) @binding(2) var<storage> weights: array<f32>;
  @group(0) @binding(3) var<storage> input: array<${input}>;
  @group(0) @binding(4) var<storage, read_write> output: array<${output}>;

  @compute @workgroup_size(${WORKGROUP})
  fn main(@builtin(global_invocation_id) id: vec3u) {
    if id.x >= step.width { return; }
    let at = id.y * step.output_row + step.output_left + id.x;
    var sum = vec4f();
    ${body}
  }`;

const VERTICAL = `
    let first = starts[id.y] * step.input_row + id.x;
    for (var tap = 0u; tap < step.taps; tap++) {
      let color = unpack4x8unorm(input[first + tap * step.input_row]);
      sum += vec4f(color.rgb, 1) * (color.a * weights[id.y * step.taps + tap]);
    }
    output[at] = sum;`;

const HORIZONTAL = `
    let first = id.y * step.input_row + starts[id.x] - step.input_left;
    for (var tap = 0u; tap < step.taps; tap++) {
      sum += input[first + tap] * weights[id.x * step.taps + tap];
    }
    output[at] = pack4x8unorm(vec4f(sum.rgb / max(sum.a, 1e-9), sum.a));`;

let kernels: { vertical: Kernel; horizontal: Kernel } | undefined;

/**
 * Writes the columns of `scaled` that `columns` is the filter for, of which `left` is the first.
 * @internal
 */
export async function resampleOnGpu(
  bitmap: ImageBitmap,
  rows: Filter,
  columns: Filter,
  scaled: Pixels,
  left: number,
): Promise<void> {
  const { vertical, horizontal } = (kernels ??= {
    vertical: Kernel.build(source("u32", "vec4f", VERTICAL)),
    horizontal: Kernel.build(source("vec4f", "u32", HORIZONTAL)),
  });
  const { node } = scaled.buffer;
  const height = rows.starts.length;
  const launch = (
    kernel: Kernel,
    filter: Filter,
    width: number,
    input: View,
    output: View,
  ): void => {
    const { taps, starts, weights } = filter;
    node.launch(kernel, [Math.ceil(width / WORKGROUP), height], {
      step: {
        width,
        taps,
        input_row: input.row,
        output_row: output.row,
        input_left: input.left,
        output_left: output.left,
      },
      starts,
      weights,
      input: input.buffer,
      output: output.buffer,
    });
  };

  const [first, width] = inputsOf(columns);
  const strip = await upload(node, bitmap, first, width);
  let between: DeviceBuffer | undefined;
  try {
    between = node.alloc(width * height * 16);
    const middle = { buffer: between, row: width, left: 0 };
    launch(vertical, rows, width, viewOf(strip, 0), middle);
    const count = columns.starts.length;
    launch(horizontal, columns, count, { ...middle, left: first }, viewOf(scaled, left));
  } finally {
    strip.buffer.dispose();
    between?.dispose();
  }
}

/** A buffer of pixels, with the length of its rows and a horizontal offset, both in pixels. */
interface View {
  buffer: DeviceBuffer;
  row: number;
  left: number;
}

function viewOf({ buffer, bytesPerRow }: Pixels, left: number): View {
  return { buffer, row: bytesPerRow / 4, left };
}
