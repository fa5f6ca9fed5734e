import digitsUrl from "../../model/pad.onnx?url";
import { element, form, labelled } from "../dom";
import { count, listSizes } from "../format";
import type { Run } from "../machine";
import type { Panel } from "../panel";
import { Task } from "../task";
import { runCharts } from "../widgets/run-charts";
import type { ComparisonApi } from "../workers/comparison";
import ComparisonWorker from "../workers/comparison?worker";
import "./inside.css";

/** With a batch that takes long enough for a browser's clock to see. */
const DIGITS: Run = {
  name: "The digit model",
  files: { model: digitsUrl, weights: [] },
  sizes: new Map([["batch", 512]]),
};

function option({ name, sizes }: Run): HTMLOptionElement {
  return new Option(sizes.size > 0 ? `${name}, with ${listSizes(sizes)}` : name);
}

export const inside: Panel = {
  id: "inside",
  title: "Inside a run",
  summary:
    "When each command runs, and where each value lives: for the digit model, or the run of your model that was timed last. A browser's clock is coarse, so short commands may show as zero.",

  build(machine) {
    const task = new Task<ComparisonApi>(machine, ComparisonWorker);
    const { status } = task;
    const choice = element("select");
    const charts = element("div", { class: "charts" });

    let runs: Run[] = [];
    let device = "auto";

    function clear(): void {
      task.cancel();
      charts.replaceChildren();
      status.say("");
    }

    function offer(...offered: Run[]): void {
      clear();
      runs = offered;
      choice.replaceChildren(...runs.map(option));
    }

    function trace(): void {
      const [{ files, sizes }, on] = [runs[choice.selectedIndex] ?? DIGITS, device];
      clear();
      status.busy("Tracing…");
      task.start(async (api) => {
        await api.open(files);
        await api.makeUpInputs(sizes);
        const inspection = await api.inspect(on);
        charts.append(...runCharts(inspection));
        status.say(`Traced ${count(inspection.spans.length, "command")} on ${on}.`);
      });
    }

    offer(DIGITS);
    machine.onRun((run) => offer(run, DIGITS));
    machine.follow((it) => (device = it.device));
    choice.addEventListener("change", clear);

    const start = element("button", { class: "primary" }, "Trace");
    return [
      form(trace, { class: "row" }, labelled("Run to trace", choice), start, task.stopButton),
      charts,
      status.element,
    ];
  },
};
