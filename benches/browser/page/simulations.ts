// The playground's simulations on one thread: their WGSL, beside the same step as a JavaScript loop.

import { loadOurs } from "./runtimes.js";
import { type Row, type Side, alternate, compare, median } from "./work.js";

const SIDE = 256;
const STEPS_IN_A_RUN = 8;
/** An ordinary step: it seeds nothing, and nobody is drawing. */
const WORLD = { size: [SIDE, SIDE], pointer: [-100, -100], step: 1 } as const;

type Step = (cells: Float32Array, next: Float32Array, world: typeof WORLD) => void;

const at = (x: number, y: number): number => 2 * ((y & (SIDE - 1)) * SIDE + (x & (SIDE - 1)));
const away = (x: number, y: number, [toX, toY]: readonly [number, number]): number =>
  Math.sqrt((x - toX) * (x - toX) + (y - toY) * (y - toY));

const around = (cells: Float32Array, x: number, y: number, part: number): number =>
  cells[at(x + 1, y) + part]! +
  cells[at(x - 1, y) + part]! +
  cells[at(x, y + 1) + part]! +
  cells[at(x, y - 1) + part]!;

const coral: Step = (cells, next, { pointer }) => {
  const [feed, kill] = [0.0545, 0.062];
  for (let y = 0; y < SIDE; y++) {
    for (let x = 0; x < SIDE; x++) {
      const here = at(x, y);
      const food = cells[here]!;
      const eater = cells[here + 1]!;
      const eaten = food * eater * eater;
      const isTouched = away(x, y, pointer) < 8;
      const grown = 0.2 * (around(cells, x, y, 0) - 4 * food) + feed * (1 - food) - eaten;
      const fed = 0.1 * (around(cells, x, y, 1) - 4 * eater) + eaten - (feed + kill) * eater;
      next[here] = isTouched ? 1 : food + grown;
      next[here + 1] = isTouched ? 0 : eater + fed;
    }
  }
};

const life: Step = (cells, next, { pointer }) => {
  for (let y = 0; y < SIDE; y++) {
    for (let x = 0; x < SIDE; x++) {
      const here = at(x, y);
      let neighbours = -cells[here]!;
      for (let down = -1; down <= 1; down++) {
        for (let right = -1; right <= 1; right++) neighbours += cells[at(x + right, y + down)]!;
      }
      let isAlive = neighbours === 3 || (neighbours === 2 && cells[here] === 1);
      if (away(x, y, pointer) < 8) isAlive = Math.random() < 0.25;
      next[here] = isAlive ? 1 : 0;
      next[here + 1] = isAlive ? 1 : cells[here + 1]! * 0.94;
    }
  }
};

const ripples: Step = (cells, next, { pointer }) => {
  const damping = 0.996;
  for (let y = 0; y < SIDE; y++) {
    for (let x = 0; x < SIDE; x++) {
      const here = at(x, y);
      const pull = around(cells, x, y, 0) - 4 * cells[here]!;
      const speed = (cells[here + 1]! + 0.3 * pull) * damping;
      const far = Math.min(away(x, y, pointer) / 5, 1);
      next[here] = (cells[here]! + speed) * damping + 0.1 * (1 - far * far * (3 - 2 * far));
      next[here + 1] = speed;
    }
  }
};

const STEPS = { coral, life, ripples };

export async function measure({ model }: { model: string }, rounds: number): Promise<Row[]> {
  const name = model as keyof typeof STEPS;
  const chance = (): number => (name === "life" ? Math.round(Math.random()) : Math.random() / 2);
  const cells = Float32Array.from({ length: 2 * SIDE * SIDE }, chance);
  const sides = [await inWgsl(name, cells), inJavaScript(STEPS[name], cells)];
  const timed = await alternate(sides, rounds, 9, (times) => median(times) / STEPS_IN_A_RUN);
  return [compare(`A step of ${name}`, "cpu0; peer: JavaScript", timed[0]!, timed[1]!)];
}

async function inWgsl(name: string, start: Float32Array<ArrayBuffer>): Promise<Side> {
  const { CompNode, DeviceTensor, Kernel, Tensor } = await loadOurs("relaxed");
  const text = async (file: string) => await (await fetch(`/simulations/${file}.wgsl`)).text();
  const kernel = await Kernel.fromWgsl((await text(name)) + (await text("world")), {
    entry: "update",
  });
  const node = await CompNode.load("cpu0");
  const upload = () => DeviceTensor.fromHost(node, new Tensor(start));
  const buffers = { world: WORLD, cells: upload(), next: upload() };
  return {
    label: "compnode",
    async run() {
      for (let step = 0; step < STEPS_IN_A_RUN; step++)
        node.launch(kernel, [SIDE / kernel.workgroupSize[0], SIDE], buffers);
      await node.sync();
    },
    result: async () => (await buffers.next.toHost()).data as Float32Array,
  };
}

function inJavaScript(step: Step, cells: Float32Array): Side {
  const next = new Float32Array(cells.length);
  return {
    label: "JavaScript",
    run() {
      for (let done = 0; done < STEPS_IN_A_RUN; done++) step(cells, next, WORLD);
      return Promise.resolve();
    },
    result: () => Promise.resolve(next),
  };
}
