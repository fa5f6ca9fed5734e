import { Background } from "../background";
import { button, element, form, labelled } from "../dom";
import { count, size } from "../format";
import type { Panel } from "../panel";
import { Comparison } from "../widgets/comparison";
import { Status } from "../widgets/status";
import type { ComparisonApi, Input, Output } from "../workers/comparison";
import ComparisonWorker from "../workers/comparison?worker";
import "./model.css";

const VALUES_SHOWN = 4;

/** Calls `onFile` with a file dropped anywhere, which the browser would otherwise leave the page for. */
function acceptDrops(target: HTMLElement, onFile: (file: File) => void): void {
  document.addEventListener("dragover", (event) => {
    if (!event.dataTransfer?.types.includes("Files")) return;
    event.preventDefault();
    target.classList.add("dragging");
  });
  document.addEventListener("dragleave", () => target.classList.remove("dragging"));
  document.addEventListener("drop", (event) => {
    target.classList.remove("dragging");
    const file = event.dataTransfer?.files[0];
    if (!file) return;
    event.preventDefault();
    target.scrollIntoView({ block: "center" });
    onFile(file);
  });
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

function preview({ start, shape }: Output): string {
  const shown = start.slice(0, VALUES_SHOWN).map((value) => String(Number(value.toPrecision(4))));
  const length = shape.reduce((product, size) => product * size, 1);
  return [...shown, ...(length > VALUES_SHOWN ? ["…"] : [])].join(", ");
}

export const model: Panel = {
  id: "model",
  title: "Your model",
  summary: "Run any ONNX file on each device, with made-up inputs.",
  narrow: true,

  build(machine) {
    const status = new Status();
    const fail = (error: unknown): void => status.fail(error);
    const comparison = new Comparison(machine);
    const picker = element("input", { type: "file", accept: ".onnx", class: "unseen" });
    const target = element(
      "label",
      { class: "drop" },
      picker,
      element("strong", {}, "Drop an ONNX file, or choose one"),
      element("span", { class: "quiet" }, "It is not uploaded."),
    );
    const heading = element("h3", { hidden: true });
    const tensors = element("ul", { class: "tensors" });
    const sizes = element("div", { class: "row sizes" });
    const again = element("button", { class: "primary" }, "Run");
    const controls = form(
      () => void run().catch(fail),
      { class: "row", hidden: true },
      sizes,
      again,
    );
    const stopper = button("Stop", stop, { class: "link", hidden: true });

    let file: File | undefined;
    let worker: Background<ComparisonApi> | undefined;

    function stop(): void {
      worker?.stop();
      stopper.hidden = true;
      comparison.clear();
      status.say("Stopped.");
    }

    function open(chosen: File): void {
      file = chosen;
      machine.offerModel(file);
      heading.replaceChildren(
        element("bdi", {}, file.name),
        " ",
        element("span", { class: "quiet" }, size(file.size)),
      );
      heading.hidden = false;
      controls.hidden = true;
      tensors.replaceChildren();
      sizes.replaceChildren();
      run().catch(fail);
    }

    /** Gives each dimension that the model leaves open a field, unless it has one. */
    function readSizes(inputs: Input[]): Map<string, number> {
      const names = new Set(
        inputs.flatMap(({ shape }) => shape.filter((it) => typeof it === "string")),
      );
      if (!sizes.hasChildNodes()) {
        const field = (name: string): HTMLElement =>
          labelled(name, element("input", { type: "number", min: 0, value: 1, required: true }));
        sizes.append(...[...names].map(field));
      }
      // A field must not be given the name, which would hide the form's own property of that name.
      const fields = sizes.querySelectorAll("input");
      return new Map([...names].map((name, index) => [name, fields[index]?.valueAsNumber ?? 1]));
    }

    // Each run has a worker of its own, since WebAssembly's memory is only given back when one ends.
    async function run(): Promise<void> {
      if (!file) return;
      stop();
      status.busy("Loading…");
      stopper.hidden = false;
      const own = (worker = new Background<ComparisonApi>(ComparisonWorker, fail));
      try {
        const inputs = await own.api.open(file);
        tensors.replaceChildren(...inputs.map((input) => describe("in", input)));
        controls.hidden = false;
        await own.api.makeUpInputs(readSizes(inputs));

        status.busy("Running…");
        const succeeded = await comparison.measure(own.api, (outputs) => {
          tensors.append(...outputs.map((output) => describe("out", output, preview(output))));
        });
        if (succeeded === 0) status.fail("No device could run it.");
        else
          status.say(`Ran on ${succeeded} of ${count(machine.devices.present.length, "device")}.`);
      } finally {
        own.stop();
        stopper.hidden = true;
      }
    }

    acceptDrops(target, open);
    picker.addEventListener("change", () => {
      if (picker.files?.[0]) open(picker.files[0]);
      // So that choosing the same file again, perhaps rewritten, is a change.
      picker.value = "";
    });
    return [
      target,
      heading,
      tensors,
      controls,
      comparison.element,
      element("div", { class: "row" }, status.element, stopper),
    ];
  },
};
