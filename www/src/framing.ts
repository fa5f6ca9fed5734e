// Turns pen strokes into what the digit model was trained on: a 32 × 32 bitmap that the digit fills
// from top to bottom, with the pixels counted in blocks of 4 × 4.

export type Point = [x: number, y: number];

/** The model reads 8 × 8 cells, each with ink from 0 to 16. */
export const CELLS = 8;
export const FULL_INK = 16;

const SIDE = 32;
const BLOCK = SIDE / CELLS;
/** In pixels. They give a digit about the ink and the width of the average training digit. */
const PEN = 5.5;
const WIDEST = 20;

/** The middle and the length of the range that the values cover. */
function extent(values: number[]): [middle: number, length: number] {
  const least = values.reduce((a, b) => Math.min(a, b), Infinity);
  const most = values.reduce((a, b) => Math.max(a, b), -Infinity);
  return [(least + most) / 2, Math.max(most - least, Number.EPSILON)];
}

function distance([x, y]: Point, [fromX, fromY]: Point, [toX, toY]: Point): number {
  const [dx, dy] = [toX - fromX, toY - fromY];
  const along = ((x - fromX) * dx + (y - fromY) * dy) / (dx * dx + dy * dy || 1);
  const nearest = Math.min(1, Math.max(0, along));
  return Math.hypot(x - fromX - nearest * dx, y - fromY - nearest * dy);
}

/** The strokes are scaled before they are inked, so a small digit has the same pen as a large one. */
export function cellsOf(strokes: Point[][]): Float32Array {
  const [middleX, width] = extent(strokes.flat().map(([x]) => x));
  const [middleY, height] = extent(strokes.flat().map(([, y]) => y));
  const scaleY = (SIDE - PEN) / height;
  const scaleX = Math.min(scaleY, (WIDEST - PEN) / width);
  const framed = strokes.map((stroke) =>
    stroke.map(([x, y]): Point => [
      SIDE / 2 + (x - middleX) * scaleX,
      SIDE / 2 + (y - middleY) * scaleY,
    ]),
  );
  const isInked = (pixel: Point): boolean =>
    framed.some((stroke) =>
      stroke.some((from, index) => distance(pixel, from, stroke[index + 1] ?? from) <= PEN / 2),
    );

  const cells = new Float32Array(CELLS * CELLS);
  for (let y = 0.5; y < SIDE; y++) {
    for (let x = 0.5; x < SIDE; x++) {
      const index = Math.floor(y / BLOCK) * CELLS + Math.floor(x / BLOCK);
      if (isInked([x, y])) cells[index] = (cells[index] ?? 0) + 1;
    }
  }
  return cells;
}
