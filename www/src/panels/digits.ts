import modelUrl from "../../model/pad.onnx?url";
import samplesUrl from "../../../assets/digits-images.npy?url";
import { Background } from "../background";
import { button, element, form, labelled } from "../dom";
import { CELLS } from "../framing";
import type { Panel } from "../panel";
import { Comparison } from "../widgets/comparison";
import { DigitPad } from "../widgets/digit-pad";
import { meter } from "../widgets/meter";
import { Status } from "../widgets/status";
import type { ComparisonApi } from "../workers/comparison";
import ComparisonWorker from "../workers/comparison?worker";
import type { Example, LearningApi } from "../workers/learning";
import LearningWorker from "../workers/learning?worker";
import "./digits.css";

const DIGITS = [0, 1, 2, 3, 4, 5, 6, 7, 8, 9];
const FIRST_SAMPLE = 3;

/** The samples are one of each digit, in order, as the floats that end the file. */
async function fetchSamples(): Promise<Float32Array[]> {
  const file = await (await fetch(samplesUrl)).arrayBuffer();
  const length = CELLS * CELLS;
  const all = new Float32Array(file.slice(-4 * length * DIGITS.length));
  return DIGITS.map((digit) => all.slice(digit * length, (digit + 1) * length));
}

export const digits: Panel = {
  id: "digits",
  title: "Digits",
  summary:
    "Draw a digit or pick a sample. A small model reads it on each device. If it is wrong, teach it.",
  narrow: true,

  build(machine) {
    const status = new Status();
    const fail = (error: unknown): void => status.fail(error);
    const worker = new Background<ComparisonApi>(ComparisonWorker, fail).api;
    const comparison = new Comparison(machine);
    const answer = element("output", {
      class: "answer",
      "aria-label": "The digit read",
      "aria-live": "off",
    });
    const odds = element("div", { class: "odds", "aria-hidden": "true" });
    const pad = new DigitPad(read);
    const samples = fetchSamples();

    // One reading at a time; of those that queue behind it, only the last still matters.
    let queue: Promise<unknown> = worker.open({ model: modelUrl, weights: [] });
    let latest: Float32Array | undefined;

    /** Gives the same in words. */
    function show(probabilities: number[]): string {
      const best = probabilities.indexOf(Math.max(...probabilities));
      answer.value = best < 0 ? "" : String(best);
      odds.replaceChildren(
        ...DIGITS.map((digit) => element("span", {}, meter(probabilities[digit] ?? 0), `${digit}`)),
      );
      return `Read as ${best}, with probability ${probabilities[best]?.toFixed(2)}.`;
    }

    function read(cells: Float32Array, news = ""): void {
      latest = cells;
      status.busy("Reading…");
      queue = queue
        .then(async () => {
          if (latest !== cells) return;
          await worker.setInput("images", cells, [1, CELLS, CELLS]);
          let reading = "No device could run the model.";
          const resume = machine.hush();
          await comparison
            .measure(worker, ([output]) => {
              if (latest === cells) reading = show(output?.start.map(Number) ?? []);
            })
            .finally(resume);
          if (latest === cells) status.say(news + reading);
        })
        .catch(fail);
    }

    let teacher: Background<LearningApi> | undefined;
    let corrections: Example[] = [];

    /** The samples are practised too, or the model would learn to give one answer to everything. */
    function teach(digit: number): void {
      const cells = latest;
      if (!cells) return status.say("Draw a digit first.");
      const { api } = (teacher ??= new Background<LearningApi>(LearningWorker, fail));
      const isOther = (it: Example): boolean => it.cells.some((ink, at) => ink !== cells[at]);
      status.busy("Learning…");
      queue = queue
        .then(async () => {
          const taught = [...corrections.filter(isOther), { cells, digit }];
          const isUntaught = (it: Example): boolean =>
            taught.every((other) => other.cells !== it.cells);
          const known = (await samples)
            .map((cells, digit) => ({ cells, digit }))
            .filter(isUntaught);
          const { file, steps } = await api.learn(modelUrl, [...known, ...taught]);
          await worker.open({ model: file, weights: [] });
          corrections = taught;
          if (latest === cells) read(cells, `Learnt in ${steps} steps. `);
        })
        .catch(fail);
    }

    async function pick(digit: number): Promise<void> {
      const cells = (await samples)[digit];
      if (!cells) return;
      pad.show(cells);
      read(cells);
    }

    function clear(): void {
      latest = undefined;
      pad.clear();
      show([]);
      status.say("Draw a digit.");
    }

    show([]);
    pick(FIRST_SAMPLE).catch(fail);
    const choices = DIGITS.map((digit) =>
      button(`${digit}`, () => void pick(digit).catch(fail), { "aria-label": `Sample ${digit}` }),
    );
    const result = element("div", { class: "result" }, answer, odds);
    const meant = element(
      "select",
      {},
      ...DIGITS.map((digit) => element("option", {}, `${digit}`)),
    );
    const correction = form(
      () => teach(Number(meant.value)),
      { class: "row" },
      labelled("It is really", meant),
      element("button", {}, "Teach"),
    );
    return [
      element("div", { class: "reading" }, pad.element, button("Clear", clear), result),
      element("div", { class: "samples" }, ...choices),
      correction,
      comparison.element,
      status.element,
    ];
  },
};
