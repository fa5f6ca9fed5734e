import { expose, transfer } from "comlink";
import { type DeviceBuffer, CompNode, DeviceTensor, drawTensor, Kernel, WgslError } from "compnode";
import { messageOf } from "../format";
import { guardLoops, RUNAWAY } from "../simulations/loop-guard";

const SIDE = 256;
const FAR_AWAY = [-1000, -1000];

/** As fractions of the picture's width and height. */
export type Pointer = [number, number];

export interface Problem {
  message: string;
  /** Absent if the source as a whole is at fault. */
  place?: { line: number; column: number };
}

export interface Frame {
  picture: ImageBitmap;
  /** The steps since the restart. */
  step: number;
}

/** The buffers that `simulations/world.wgsl` declares. */
class World {
  step = 0;
  #cells: DeviceBuffer;
  #next: DeviceBuffer;
  readonly #runaway: DeviceBuffer;
  readonly pixels: DeviceTensor;

  constructor(readonly node: CompNode) {
    this.#cells = node.alloc(SIDE * SIDE * 8);
    this.#next = node.alloc(SIDE * SIDE * 8);
    this.#runaway = node.alloc(4);
    this.pixels = new DeviceTensor(node.alloc(SIDE * SIDE * 16), "f32", [SIDE, SIDE, 4]);
  }

  dispose(): void {
    for (const held of [this.#cells, this.#next, this.#runaway, this.pixels]) held.dispose();
  }

  restart(): void {
    this.step = 0;
    this.#cells.fill(0);
  }

  advance(update: Kernel, pointer: Pointer | undefined): void {
    this.launch(update, pointer);
    [this.#cells, this.#next] = [this.#next, this.#cells];
    this.step++;
  }

  launch(kernel: Kernel, pointer: Pointer | undefined): void {
    const world = {
      size: [SIDE, SIDE],
      pointer: pointer?.map((it) => it * SIDE) ?? FAR_AWAY,
      step: this.step,
    };
    const workgroups = kernel.workgroupSize.slice(0, 2).map((size) => Math.ceil(SIDE / size));
    this.node.launch(kernel, workgroups, {
      world,
      cells: this.#cells,
      next: this.#next,
      pixels: this.pixels,
      [RUNAWAY]: this.#runaway,
    });
  }

  /** Rejects if a loop had to be cut short. */
  async checkLoops(): Promise<void> {
    const [line] = new Uint32Array((await this.#runaway.read()).buffer);
    if (line)
      throw new Error(
        `line ${line}: this loop does not end, or runs too long, so the simulation was stopped`,
      );
  }
}

const canvas = new OffscreenCanvas(SIDE, SIDE);
let world: World | undefined;
let kernels: [update: Kernel, paint: Kernel] | undefined;

const api = {
  /** Keeps the kernels that it has if the new ones are wrong. */
  async compile(source: string): Promise<Problem | undefined> {
    try {
      // Mistakes are sought in the text as it was typed, so that their columns are right.
      (await Kernel.fromWgsl(source, { entry: "update" })).dispose();
      const guarded = guardLoops(source);
      const compiled = (entry: string): Promise<Kernel> => Kernel.fromWgsl(guarded, { entry });
      const update = await compiled("update");
      const paint = await compiled("paint").catch((error: unknown) => {
        update.dispose();
        throw error;
      });
      for (const old of kernels ?? []) old.dispose();
      kernels = [update, paint];
      return undefined;
    } catch (error) {
      if (!(error instanceof WgslError)) return { message: messageOf(error) };
      return { message: error.message, place: { line: error.line, column: error.column } };
    }
  },

  restart(): void {
    world?.restart();
  },

  /** Gives nothing until a source has compiled. A new world takes at least its first step. */
  async frame(
    device: string,
    steps: number,
    pointer: Pointer | undefined,
  ): Promise<Frame | undefined> {
    // After a device is lost, this is a new node.
    const node = await CompNode.load(device);
    if (world?.node !== node) world = new World(node);
    if (!kernels) return undefined;

    const [update, paint] = kernels;
    const until = Math.max(1, world.step + steps);
    while (world.step < until) world.advance(update, pointer);
    world.launch(paint, pointer);
    try {
      await drawTensor(canvas, world.pixels, { layout: "nhwc" });
      await world.checkLoops();
    } catch (error) {
      // What a failed kernel was to write stays failed, for whatever reads it later.
      world.dispose();
      world = undefined;
      throw error;
    }
    const picture = canvas.transferToImageBitmap();
    return transfer({ picture, step: until }, [picture]);
  },
};

export type SimulationApi = typeof api;
expose(api);
