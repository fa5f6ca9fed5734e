import { element, pointerOver } from "../dom";
import "./chart.css";

export interface Box {
  /** Shown in the box, if it fits. */
  label: string;
  /** Shown under the chart when the box is chosen. */
  details: string;
  /** A class that `chart.css` gives a colour. */
  colour: string;
  /** As fractions of the plot. */
  left: number;
  bottom: number;
  width: number;
  height: number;
}

export interface Axis {
  title: string;
  /** The text for a fraction of the axis. */
  tick(fraction: number): string;
}

const TICKS = [0, 0.5, 1];
const HINT = "Tap a box for its details, or use the arrow keys.";
const MOVES: Record<string, number> = {
  ArrowLeft: -1,
  ArrowUp: -1,
  ArrowRight: 1,
  ArrowDown: 1,
  Home: -Infinity,
  End: Infinity,
};

function axis(side: string, it: Axis): HTMLElement {
  const ticks = TICKS.map((fraction) => element("span", {}, it.tick(fraction)));
  return element("div", { class: `axis ${side}` }, ...ticks);
}

function draw({ label, details, colour, left, bottom, width, height }: Box): HTMLElement {
  const made = element(
    "span",
    { class: `box ${colour}`, title: details },
    element("span", {}, label),
  );
  for (const [side, fraction] of Object.entries({ left, bottom, width, height }))
    made.style.setProperty(side, `${fraction * 100}%`);
  return made;
}

/** Most boxes are far smaller than a finger, so a tap takes the nearest. */
function nearest(boxes: Box[], plot: HTMLElement, event: MouseEvent): number {
  const [x, down] = pointerOver(plot, event);
  const gaps = boxes.map(({ left, bottom, width, height }) =>
    Math.hypot(
      Math.max(0, left - x, x - left - width) * plot.clientWidth,
      Math.max(0, bottom - (1 - down), 1 - down - bottom - height) * plot.clientHeight,
    ),
  );
  return gaps.indexOf(gaps.reduce((a, b) => Math.min(a, b), Infinity));
}

/** Boxes on axes. The whole plot is one stop for the Tab key. */
export function chart(kind: string, caption: string, boxes: Box[], x: Axis, y?: Axis): HTMLElement {
  const plot = element("div", {
    class: "plot",
    role: "application",
    tabindex: 0,
    "aria-label": caption,
  });
  for (const box of boxes) plot.append(draw(box));
  const details = element("p", { class: "details note", "aria-live": "polite" }, HINT);

  let chosen = -1;
  function choose(index: number): void {
    plot.children[chosen]?.classList.remove("chosen");
    chosen = Math.min(Math.max(index, 0), boxes.length - 1);
    plot.children[chosen]?.classList.add("chosen");
    details.textContent = boxes[chosen]?.details ?? HINT;
  }
  plot.addEventListener("click", (event) => choose(nearest(boxes, plot, event)));
  plot.addEventListener("keydown", (event) => {
    const move = MOVES[event.key];
    if (move === undefined) return;
    event.preventDefault();
    choose(chosen + move);
  });

  return element(
    "figure",
    { class: `chart ${kind}` },
    element("figcaption", {}, caption),
    ...(y ? [element("small", { class: "y-title" }, y.title), axis("y", y)] : []),
    plot,
    axis("x", x),
    element("small", { class: "x-title" }, x.title),
    details,
  );
}

/** What each colour stands for. */
export function legend(entries: [colour: string, text: string][]): HTMLElement {
  return element(
    "ul",
    { class: "legend", "aria-label": "Legend" },
    ...entries.map(([colour, text]) => element("li", {}, element("span", { class: colour }), text)),
  );
}
