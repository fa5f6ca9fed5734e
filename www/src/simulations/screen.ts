import { element } from "../dom";
import type { Frame } from "../workers/simulation";

/** Shows frames, with their step and how fast the steps go by. */
export class Screen {
  readonly canvas = element("canvas", {
    role: "img",
    "aria-label": "The simulation. Drag on it to disturb it.",
  });
  readonly step = element("span", { class: "step" });
  readonly rate = element("span", { class: "rate" });
  #since = { time: -Infinity, step: 0 };

  show({ picture, step }: Frame): void {
    if (this.canvas.width !== picture.width)
      Object.assign(this.canvas, { width: picture.width, height: picture.height });
    this.canvas.getContext("bitmaprenderer")?.transferFromImageBitmap(picture);
    this.step.textContent = `Step ${step.toLocaleString("en")}`;

    const time = performance.now();
    const rate = ((step - this.#since.step) / (time - this.#since.time)) * 1000;
    if (time - this.#since.time < 1000 && rate >= 0) return;
    this.rate.textContent = rate > 0 ? `${Math.round(rate).toLocaleString("en")} steps/s` : "";
    this.#since = { time, step };
  }

  /** Shows `note` in place of a rate that no longer holds. */
  forgetRate(note = ""): void {
    this.#since.time = -Infinity;
    this.rate.textContent = note;
  }
}
