import { createEditor, type PrismEditor } from "prism-code-editor";
import { defaultKeymap, editHistory, editorCommands } from "prism-code-editor/commands";
import "prism-code-editor/languages/wgsl";
import "prism-code-editor/prism/languages/wgsl";
import "prism-code-editor/layout.css";
import { element } from "../dom";
import "./editor.css";

/** Tab is left to the browser, so that the keyboard can leave the editor. */
const keymap = Object.fromEntries(
  Object.entries(defaultKeymap).filter(([keys]) => !keys.includes("Tab")),
);

/** A WGSL editor that can point out a line. Lines and columns count from 1. */
export class Editor {
  readonly element = element("div", { class: "editor" });
  readonly #editor: PrismEditor;
  #known = "";

  constructor(label: string, onEdit: () => void) {
    const options = { language: "wgsl", value: "", tabSize: 2 };
    this.#editor = createEditor(this.element, options, editorCommands(keymap), editHistory());
    this.#editor.textarea.ariaLabel = label;
    // Undo and redo change the text without an input event.
    this.#editor.on("update", (value) => {
      if (value === this.#known) return;
      this.#known = value;
      onEdit();
    });
  }

  get source(): string {
    return this.#editor.value;
  }

  set source(value: string) {
    this.#known = value;
    this.#editor.setOptions({ value });
    // Otherwise an undo could bring another text back, and have it saved over this one.
    this.#editor.extensions.history?.clear();
    this.#editor.container.scrollTo(0, 0);
  }

  /** Marks one line as wrong, or none. */
  mark(line: number | undefined): void {
    this.element.querySelector(".wrong")?.classList.remove("wrong");
    if (line !== undefined) this.#editor.lines[line]?.classList.add("wrong");
    this.#editor.textarea.ariaInvalid = String(line !== undefined);
  }

  goTo(line: number, column: number): void {
    const before = this.source.split("\n").slice(0, line - 1);
    const offset = before.reduce((sum, text) => sum + text.length + 1, column - 1);
    this.#editor.textarea.setSelectionRange(offset, offset);
    this.#editor.textarea.focus({ preventScroll: true });
    this.#editor.lines[line]?.scrollIntoView({ block: "center", inline: "start" });
  }
}
