import { button, element } from "../dom";
import { size } from "../format";
import { HubModel, type Listing } from "../hub";
import type { Progress } from "./progress";

export interface Listener {
  /** Whether using the model will start with a download. */
  onChange(needsDownload: boolean): void;
  onRemove(): void;
}

/** Gets a panel's model from the hub or the browser's cache, says which, and can remove it. */
export class HubSource {
  readonly #note = element("p", { class: "quiet note" });
  readonly #remove = button("Remove the model", () => void this.#forget(), { class: "link" });
  readonly element = element("div", { class: "row" }, this.#note, this.#remove);
  readonly #model: HubModel;
  readonly #looked: Promise<void>;
  #files: File[] | undefined;

  constructor(
    listing: Listing,
    private readonly listener: Listener,
  ) {
    this.#model = new HubModel(listing);
    this.#hold(undefined);
    // What cannot be read back is downloaded again.
    this.#looked = this.#model.kept().then(
      (files) => this.#hold(files, true),
      () => undefined,
    );
  }

  /** The files, which are downloaded if they are not at hand. */
  async obtain(signal: AbortSignal, progress: Progress): Promise<File[]> {
    await this.#looked;
    signal.throwIfAborted();
    if (this.#files) return this.#files;
    const onProgress = (bytes: number): void => {
      if (!signal.aborted) progress.show(bytes, this.#model.listing.bytes, size);
    };
    onProgress(0);
    const files = await this.#model.download(signal, onProgress);
    this.#hold(files, await this.#model.keep(files));
    signal.throwIfAborted();
    progress.hide();
    return files;
  }

  async #forget(): Promise<void> {
    this.listener.onRemove();
    await this.#model.forget();
    this.#hold(undefined);
  }

  #hold(files: File[] | undefined, isKept = false): void {
    this.#files = files;
    this.#remove.hidden = !files;
    if (!files)
      this.#note.textContent = `The model is about ${size(this.#model.listing.bytes)}, fetched once from huggingface.co.`;
    else if (isKept)
      this.#note.textContent = "The model is kept in this browser, so it is not downloaded again.";
    else
      this.#note.textContent =
        "This browser would not store the model, so it lasts until the page closes.";
    this.listener.onChange(!files);
  }
}
