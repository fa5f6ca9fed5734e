import { element, pointerOver } from "../dom";
import { CELLS, cellsOf, FULL_INK, type Point } from "../framing";

const SIDE = 256;
const PEN = 24;

/** A square to write one digit on. */
export class DigitPad {
  readonly element = element("canvas", {
    class: "pad",
    width: SIDE,
    height: SIDE,
    role: "img",
    "aria-label": "A pad to draw a digit on. The buttons beside it choose a sample instead.",
  });
  readonly #pen = contextOf(this.element);
  #strokes: Point[][] = [];
  #showsSample = false;

  constructor(onDrawn: (cells: Float32Array) => void) {
    this.#pen.lineWidth = PEN;
    this.#pen.lineCap = this.#pen.lineJoin = "round";
    this.#pen.strokeStyle = this.#pen.fillStyle = "white";

    this.element.addEventListener("pointerdown", (event) => {
      if (this.#showsSample) this.clear();
      this.element.setPointerCapture(event.pointerId);
      this.#pen.beginPath();
      this.#strokes.push([]);
      this.#drawTo(event);
      this.#drawTo(event);
    });
    this.element.addEventListener("pointermove", (event) => {
      if (this.element.hasPointerCapture(event.pointerId)) this.#drawTo(event);
    });
    this.element.addEventListener("lostpointercapture", () => {
      onDrawn(cellsOf(this.#strokes));
    });
  }

  clear(): void {
    this.#pen.clearRect(0, 0, SIDE, SIDE);
    this.#strokes = [];
    this.#showsSample = false;
  }

  show(cells: Float32Array): void {
    this.clear();
    const side = SIDE / CELLS;
    cells.forEach((ink, index) => {
      this.#pen.globalAlpha = ink / FULL_INK;
      this.#pen.fillRect((index % CELLS) * side, Math.floor(index / CELLS) * side, side, side);
    });
    this.#pen.globalAlpha = 1;
    this.#showsSample = true;
  }

  #drawTo(event: PointerEvent): void {
    const [x, y] = pointerOver(this.element, event);
    this.#strokes.at(-1)?.push([x, y]);
    this.#pen.lineTo(x * SIDE, y * SIDE);
    this.#pen.stroke();
  }
}

function contextOf(canvas: HTMLCanvasElement): CanvasRenderingContext2D {
  const context = canvas.getContext("2d");
  if (!context) throw new Error("This browser cannot draw on a canvas.");
  return context;
}
