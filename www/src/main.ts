import { element } from "./dom";
import { messageOf } from "./format";
import { Machine } from "./machine";
import type { Panel } from "./panel";
import { chat } from "./panels/chat";
import { devices } from "./panels/devices";
import { digits } from "./panels/digits";
import { inside } from "./panels/inside";
import { model } from "./panels/model";
import { search } from "./panels/search";
import { simulation } from "./panels/simulation";

const PANELS: Panel[] = [devices, simulation, digits, model, inside, search, chat];

function section(panel: Panel, machine: Machine): HTMLElement {
  const { id, title, summary, narrow } = panel;
  return element(
    "section",
    { id, class: narrow ? "panel narrow" : "panel", "aria-labelledby": `${id}-title` },
    element("hgroup", {}, element("h2", { id: `${id}-title` }, title), element("p", {}, summary)),
    ...panel.build(machine),
  );
}

/**
 * The browser looked for the address's fragment before the panels were there. They also grow as
 * their first results come, so it is followed until the user does something.
 */
function followFragment(): void {
  const target = document.getElementById(location.hash.slice(1));
  if (!target) return;
  const observer = new ResizeObserver(() => target.scrollIntoView());
  observer.observe(document.body);
  for (const type of ["wheel", "pointerdown", "keydown", "click", "dragenter"])
    addEventListener(type, () => observer.disconnect(), { once: true, capture: true });
}

const main = document.querySelector("main");
try {
  const machine = await Machine.find();
  main?.append(...PANELS.map((panel) => section(panel, machine)));
  document
    .querySelector("nav")
    ?.append(...PANELS.map(({ id, title }) => element("a", { href: `#${id}` }, title)));
  followFragment();
} catch (error) {
  main?.append(
    element(
      "p",
      { class: "panel", role: "alert" },
      `compnode could not start: ${messageOf(error)}`,
    ),
  );
}
