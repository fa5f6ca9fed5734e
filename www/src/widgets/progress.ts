import { element } from "../dom";

/** A bar with its figures beside it. They change too often for a status, which is read aloud. */
export class Progress {
  readonly #bar = element("progress", { "aria-label": "Progress" });
  readonly #figures = element("span", { class: "quiet note" });
  readonly element = element("div", { class: "progress", hidden: true }, this.#bar, this.#figures);

  show(done: number, total: number, format: (amount: number) => string = String): void {
    Object.assign(this.#bar, { max: total, value: done });
    this.#figures.textContent = `${format(done)} of ${format(Math.max(done, total))}`;
    this.element.hidden = false;
  }

  hide(): void {
    this.element.hidden = true;
  }
}
