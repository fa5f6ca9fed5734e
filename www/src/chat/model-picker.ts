import { button, element } from "../dom";
import { modelAmong } from "../model-files";
import { DropZone } from "../widgets/drop-zone";
import { HubSource } from "../widgets/hub-source";
import type { Progress } from "../widgets/progress";
import { missingFrom, SMOLLM2, withDropped } from "./files";

export interface Listener {
  /** The model is another, or is gone. */
  onModel(): void;
  onNeedsDownload(needsDownload: boolean): void;
  onError(error: unknown): void;
}

const list = new Intl.ListFormat("en");

/** Which model the chat uses: the hub's, unless files have been dropped. */
export class ModelPicker {
  readonly zone = new DropZone(
    "Drop a language model, or choose its files",
    "The ONNX file, tokenizer.json, tokenizer_config.json, config.json and any separate weights.",
    (files) => this.#drop(files),
  );
  readonly #note = element("p", { class: "quiet note" });
  readonly #own = element(
    "div",
    { class: "row", hidden: true },
    this.#note,
    button("Use SmolLM2", () => this.#use([]), { class: "link" }),
  );
  readonly #hub: HubSource;
  readonly element: HTMLElement;
  #dropped: File[] = [];
  #hubNeedsDownload = true;

  constructor(private readonly listener: Listener) {
    this.#hub = new HubSource(SMOLLM2, {
      onChange: (needsDownload) => {
        this.#hubNeedsDownload = needsDownload;
        this.#announce();
      },
      onRemove: () => listener.onModel(),
    });
    this.element = element(
      "div",
      { class: "stack" },
      this.#hub.element,
      this.#own,
      this.zone.element,
    );
  }

  async obtain(signal: AbortSignal, progress: Progress): Promise<File[]> {
    if (this.#dropped.length === 0) return this.#hub.obtain(signal, progress);
    const missing = missingFrom(this.#dropped);
    if (missing.length > 0) throw new Error(`Drop or choose ${list.format(missing)} too.`);
    return this.#dropped;
  }

  #drop(files: File[]): void {
    try {
      this.#use(withDropped(this.#dropped, files));
    } catch (error) {
      this.listener.onError(error);
    }
  }

  #use(dropped: File[]): void {
    const missing = missingFrom(dropped);
    this.#dropped = dropped;
    this.#note.textContent =
      missing.length > 0
        ? `Your model still needs ${list.format(missing)}.`
        : `Using ${modelAmong(dropped)?.name}.`;
    this.#own.hidden = dropped.length === 0;
    this.#hub.element.hidden = dropped.length > 0;
    this.#announce();
    this.listener.onModel();
  }

  #announce(): void {
    this.listener.onNeedsDownload(this.#dropped.length === 0 && this.#hubNeedsDownload);
  }
}
