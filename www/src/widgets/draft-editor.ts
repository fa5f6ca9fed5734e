import { button, element } from "../dom";
import { Draft } from "../simulations/drafts";
import { type Example, EXAMPLES } from "../simulations/examples";
import { Editor } from "./editor";

/** The milliseconds after the last key until an edit is announced. It is saved at once. */
const TYPING_PAUSE = 300;

export interface Listener {
  onOpen(example: Example, source: string): void;
  onEdit(source: string): void;
}

/** An editor for the examples, with the controls that move between them without losing an edit. */
export class DraftEditor {
  readonly editor = new Editor("WGSL source", () => this.#edited());
  readonly examples = element(
    "select",
    { "aria-label": "Example" },
    ...EXAMPLES.map(({ name }) => new Option(name)),
  );
  readonly swap = button(
    "",
    () => {
      this.#draft.swap();
      this.#open();
    },
    { class: "link" },
  );
  readonly warning = element(
    "p",
    { class: "bad note" },
    "This browser would not store your edits, so they last until the page closes.",
  );
  #draft = Draft.latest();
  #typing: number | undefined;

  constructor(private readonly listener: Listener) {
    this.examples.addEventListener("change", () => {
      this.#draft = Draft.open(this.examples.value);
      this.#open();
    });
    // A tab that fell behind another would save its old text over the newer one.
    addEventListener("storage", () => {
      if (this.#draft.source !== this.editor.source) this.#open();
    });
    addEventListener("beforeunload", (event) => {
      if (Draft.areAtRisk) event.preventDefault();
    });
    this.#open();
  }

  #open(): void {
    clearTimeout(this.#typing);
    const { example, source } = this.#draft;
    this.examples.value = example.name;
    this.editor.source = source;
    this.#showState();
    this.listener.onOpen(example, source);
  }

  #edited(): void {
    this.#draft.source = this.editor.source;
    this.#showState();
    clearTimeout(this.#typing);
    this.#typing = setTimeout(() => this.listener.onEdit(this.editor.source), TYPING_PAUSE);
  }

  #showState(): void {
    const { isEdited, setAside } = this.#draft;
    this.swap.textContent = isEdited ? "Restore the original" : "Bring back my edits";
    this.swap.hidden = !isEdited && setAside === null;
    this.warning.hidden = !Draft.areAtRisk;
  }
}
