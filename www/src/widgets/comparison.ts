import type { Remote } from "comlink";
import type { Agreement } from "../agreement";
import { type Child, element } from "../dom";
import { count, duration, messageOf, share } from "../format";
import type { Machine } from "../machine";
import type { ComparisonApi, Measurement, Output } from "../workers/comparison";

const COLUMNS = ["Device", "First run", "Per run", "Agreement"];

/** A table of one model's times on each device, and of how its outputs compare with the first's. */
export class Comparison {
  readonly #body = element("tbody");
  readonly element = element(
    "table",
    { class: "comparison", hidden: true },
    element(
      "thead",
      {},
      element("tr", {}, ...COLUMNS.map((name) => element("th", { scope: "col" }, name))),
    ),
    this.#body,
  );

  constructor(private readonly machine: Machine) {}

  clear(): void {
    this.element.hidden = true;
    this.#body.replaceChildren();
  }

  /**
   * Runs the worker's model and inputs on one device after another, and gives how many could.
   * `onOutputs` gets those of the first, without waiting for the rest.
   */
  async measure(
    worker: Remote<ComparisonApi>,
    onOutputs: (outputs: Output[]) => void,
  ): Promise<number> {
    const rows = this.machine.devices.present.map(({ locator }) => ({
      device: locator,
      row: element("tr"),
    }));
    const fill = ({ device, row }: (typeof rows)[number], ...cells: Child[]): void =>
      row.replaceChildren(element("th", { scope: "row" }, element("code", {}, device)), ...cells);

    for (const it of rows) fill(it, across("quiet", "Waiting"));
    this.#body.replaceChildren(...rows.map(({ row }) => row));
    this.element.hidden = false;

    let succeeded = 0;
    for (const it of rows) {
      fill(it, across("quiet", "Running…"));
      try {
        fill(it, ...cells(await worker.measure(it.device)));
        if (succeeded++ === 0) onOutputs(await worker.outputs());
      } catch (error) {
        fill(it, across("bad", messageOf(error)));
      }
    }
    return succeeded;
  }
}

function across(kind: string, text: string): HTMLElement {
  return element("td", { class: kind, colspan: COLUMNS.length - 1 }, text);
}

function cells({ firstRun, perRun, runs, agreement, isQuantized }: Measurement): HTMLElement[] {
  return [
    element("td", { title: "Includes planning and compiling" }, duration(firstRun)),
    element(
      "td",
      { title: `The mean of ${runs}, from host inputs to host outputs` },
      duration(perRun),
    ),
    agreement ? verdict(agreement, isQuantized) : element("td", { class: "quiet" }, "Reference"),
  ];
}

function verdict({ agrees, difference, sharedNans }: Agreement, isQuantized: boolean): HTMLElement {
  const cell = (kind: string, text: string): HTMLElement => element("td", { class: kind }, text);
  const amount = `${share(difference)} of the largest value`;
  if (difference === Infinity)
    return cell("bad", "Differs in shape, or in which values are finite");
  if (!agrees && isQuantized)
    return cell(
      "quiet",
      `Differs by ${amount}. Quantizing magnifies rounding, so some is expected`,
    );
  if (!agrees) return cell("bad", `Differs by ${amount}`);
  if (sharedNans > 0) return cell("quiet", `Inconclusive: both gave ${count(sharedNans, "NaN")}`);
  return cell("good", difference === 0 ? "Identical" : `Within ${amount}`);
}
