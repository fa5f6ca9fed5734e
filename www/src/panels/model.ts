import type { Remote } from "comlink";
import { element, form, labelled } from "../dom";
import { count, listSizes, size } from "../format";
import { lacksWeights, modelAmong } from "../model-files";
import type { Panel } from "../panel";
import { Task } from "../task";
import { Comparison } from "../widgets/comparison";
import { DropZone } from "../widgets/drop-zone";
import type { ComparisonApi, Output } from "../workers/comparison";
import ComparisonWorker from "../workers/comparison?worker";
import type { Input, Sizes } from "../workers/made-up";
import "./model.css";

const VALUES_SHOWN = 4;

interface Dropped {
  model: File;
  weights: File[];
}

function describe(side: string, { name, dtype, shape }: Input | Output, values = ""): HTMLElement {
  return element(
    "li",
    {},
    element("span", { class: "quiet" }, side),
    element(
      "span",
      {},
      element("code", {}, `${name}: ${dtype}[${shape.join(", ")}]`),
      element("small", {}, values),
    ),
  );
}

function preview({ dtype, start, shape, nans }: Output): string {
  const isFloat = /^b?f/.test(dtype);
  const shown = start
    .slice(0, VALUES_SHOWN)
    .map((value) => String(isFloat ? Number(Number(value).toPrecision(4)) : value));
  const length = shape.reduce((product, size) => product * size, 1);
  const values = [...shown, ...(length > VALUES_SHOWN ? ["…"] : [])].join(", ");
  if (nans === 0) return values;
  return `${values} (${nans === length ? "all" : nans.toLocaleString("en")} NaN; the made-up inputs may not suit the model)`;
}

function whyNoneRan(sizes: Sizes): string {
  return sizes.size > 0
    ? `It does not run with ${listSizes(sizes)}, for the reason in the table. The file leaves these sizes open: enter those that the model expects, and press Run.`
    : "It does not run with made-up inputs, for the reason in the table.";
}

export const model: Panel = {
  id: "model",
  title: "Your model",
  summary: "Run any ONNX file on each device, with made-up inputs.",
  narrow: true,

  build(machine) {
    const comparison = new Comparison(machine);
    const task = new Task<ComparisonApi>(machine, ComparisonWorker, () => comparison.clear());
    const { status } = task;
    const zone = new DropZone(
      "Drop an ONNX file, or choose one",
      "With its separate weights, if it has any. Nothing is uploaded.",
      (files) => {
        try {
          open(files);
        } catch (error) {
          status.fail(error);
        }
      },
    );
    const heading = element("h3", { hidden: true });
    const tensors = element("ul", { class: "tensors" });
    const fields = element("div", { class: "row sizes" });
    const again = element("button", { class: "primary" }, "Run");
    const controls = form(run, { class: "row", hidden: true }, fields, again);

    let dropped: Dropped | undefined;
    let awaitsWeights = false;
    // A field must not be given its name, which would hide the form's own property of that name.
    let sizeFields: [name: string, field: HTMLInputElement][] | undefined;

    function open(files: File[]): void {
      const model = modelAmong(files) ?? (awaitsWeights ? dropped?.model : files[0]);
      if (!model) return;
      const earlier = model === dropped?.model ? dropped.weights : [];
      const weights = [...earlier, ...files.filter((file) => file !== model)];
      dropped = { model, weights };
      const bytes = weights.reduce((sum, file) => sum + file.size, model.size);
      heading.replaceChildren(
        element("bdi", {}, model.name),
        " ",
        element("span", { class: "quiet" }, size(bytes)),
      );
      heading.hidden = false;
      controls.hidden = true;
      tensors.replaceChildren();
      sizeFields = undefined;
      run();
    }

    /** At first these are guesses, each of which gets a field. */
    async function readSizes(api: Remote<ComparisonApi>): Promise<Sizes> {
      if (!sizeFields) {
        sizeFields = [...(await api.guessSizes())].map(([name, value]) => [
          name,
          element("input", { type: "number", min: 0, value, required: true }),
        ]);
        fields.replaceChildren(...sizeFields.map(([name, field]) => labelled(name, field)));
      }
      return new Map(sizeFields.map(([name, field]) => [name, field.valueAsNumber]));
    }

    async function measure(api: Remote<ComparisonApi>, files: Dropped): Promise<void> {
      const inputs = await api.open(files).catch((error: unknown) => {
        awaitsWeights = lacksWeights(error);
        throw error;
      });
      tensors.replaceChildren(...inputs.map((input) => describe("in", input)));
      const sizes = await readSizes(api);
      controls.hidden = false;
      await api.makeUpInputs(sizes);

      status.busy("Running…");
      const succeeded = await comparison.measure(api, (outputs) => {
        tensors.append(...outputs.map((output) => describe("out", output, preview(output))));
        machine.offerRun({ name: files.model.name, files, sizes });
      });
      if (succeeded === 0) status.fail(whyNoneRan(sizes));
      else status.say(`Ran on ${succeeded} of ${count(machine.devices.present.length, "device")}.`);
    }

    function run(): void {
      const files = dropped;
      if (!files) return;
      awaitsWeights = false;
      comparison.clear();
      status.busy("Loading…");
      task.start((api) => measure(api, files));
    }

    zone.cover(document.documentElement);
    return [
      zone.element,
      heading,
      tensors,
      controls,
      comparison.element,
      element("div", { class: "row centred" }, status.element, task.stopButton),
    ];
  },
};
