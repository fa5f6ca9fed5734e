import { proxy } from "comlink";
import { Background } from "../background";
import { button, element, form, labelled } from "../dom";
import { count, duration } from "../format";
import type { Listing } from "../hub";
import type { Panel } from "../panel";
import { HubSource } from "../widgets/hub-source";
import { meter } from "../widgets/meter";
import { Progress } from "../widgets/progress";
import { Status } from "../widgets/status";
import type { Match, SearchApi } from "../workers/search";
import SearchWorker from "../workers/search?worker";
import "./search.css";

const FILES = [
  { path: "tokenizer.json", bytes: 711_661 },
  { path: "onnx/model.onnx", bytes: 90_387_606 },
];
const MINILM: Listing = {
  cache: "compnode-minilm",
  repository: "Xenova/all-MiniLM-L6-v2",
  revision: "751bff37182d3f1213fa05d7196b954e230abad9",
  files: FILES,
  bytes: FILES.reduce((sum, { bytes }) => sum + bytes, 0),
};
const MATCHES_SHOWN = 8;
const twoPlaces = new Intl.NumberFormat("en", {
  minimumFractionDigits: 2,
  maximumFractionDigits: 2,
  signDisplay: "negative",
});
const QUERY = "what should I cook tonight?";
const SENTENCES = `The night train to Vienna leaves from platform nine.
Simmer the lentils with cumin, then stir in some spinach.
Our puppy has chewed through another pair of slippers.
The central bank raised interest rates by half a point.
Heavy snow is expected in the hills by morning.
A shader runs once for every pixel on the screen.
This pasta takes ten minutes and makes an easy dinner.
She scored twice in the second half to win the final.`;

function describe({ sentence, similarity }: Match): HTMLElement {
  const score = element(
    "data",
    { value: similarity, title: "Cosine similarity" },
    twoPlaces.format(similarity),
  );
  return element("li", {}, element("span", {}, sentence), meter(similarity), score);
}

export const search: Panel = {
  id: "search",
  title: "Search",
  summary: "Rank sentences by meaning with MiniLM, a 22-million-parameter transformer.",

  build(machine) {
    const status = new Status();
    const sentences = element("textarea", { rows: 9, required: true }, SENTENCES);
    const query = element("input", { type: "search", value: QUERY, required: true });
    const submit = element("button", { class: "primary" });
    const cancel = button("Cancel", () => finish("Cancelled."), { hidden: true });
    const source = new HubSource(MINILM, {
      onChange: (needsDownload) =>
        (submit.textContent = needsDownload ? "Download and search" : "Search"),
      onRemove: () => finish(""),
    });
    const progress = new Progress();
    const matches = element("ol", { class: "matches", "aria-label": "Best matches" });

    let device = "";
    let worker: Background<SearchApi> | undefined;
    let searching: AbortController | undefined;

    function advance(done: number, total: number): void {
      if (searching) progress.show(done, total);
    }

    /** Ends the search, if there is one, and the worker too unless the search succeeded. */
    function finish(message: string, keepsWorker = false): void {
      searching?.abort();
      searching = undefined;
      if (!keepsWorker) {
        worker?.stop();
        worker = undefined;
      }
      progress.hide();
      cancel.hidden = true;
      status.say(message);
    }

    function fail(error: unknown): void {
      finish("");
      status.fail(error);
    }

    async function find(signal: AbortSignal): Promise<void> {
      const lines = new Set(sentences.value.split("\n").map((line) => line.trim()));
      lines.delete("");
      if (!worker) {
        status.busy("Fetching the model…");
        const files = await source.obtain(signal, progress);
        status.busy(`Loading the model on ${device}…`);
        worker = new Background<SearchApi>(SearchWorker, fail);
        await worker.api.load(device, files);
      }
      status.busy("Searching…");
      const { ranking, embedded, milliseconds } = await worker.api.rank(
        query.value,
        [...lines],
        proxy(advance),
      );
      matches.replaceChildren(...ranking.slice(0, MATCHES_SHOWN).map(describe));
      const work = `${count(embedded, "new text")} embedded on ${device} in ${duration(milliseconds)}`;
      finish(`Ranked ${count(lines.size, "sentence")}; ${work}.`, true);
    }

    function start(): void {
      if (searching) return;
      const { signal } = (searching = new AbortController());
      cancel.hidden = false;
      find(signal).catch((error: unknown) => signal.aborted || fail(error));
    }

    machine.follow((choice) => {
      // A download has no worker yet, and goes on.
      if (worker && choice.device !== device)
        finish(searching ? "Cancelled, since the device changed." : "");
      device = choice.device;
    });

    const hint = element("p", { class: "hint quiet note" }, "The closest sentences appear here.");
    const asking = element("div", { class: "row" }, labelled("Query", query), submit, cancel);
    return [
      form(
        start,
        { class: "columns" },
        labelled("Sentences, one per line", sentences),
        element("div", { class: "stack" }, asking, progress.element, matches, hint, status.element),
      ),
      source.element,
    ];
  },
};
