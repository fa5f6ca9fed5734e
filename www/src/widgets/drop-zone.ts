import { element } from "../dom";
import "./drop-zone.css";

/** A place to drop or choose files. */
export class DropZone {
  readonly element: HTMLElement;

  constructor(
    title: string,
    note: string,
    private readonly onFiles: (files: File[]) => void,
  ) {
    // Files of weights have any extension, or none.
    const picker = element("input", { type: "file", multiple: true, class: "unseen" });
    picker.addEventListener("change", () => {
      if (picker.files?.length) onFiles([...picker.files]);
      // So that choosing the same file again, perhaps rewritten, is a change.
      picker.value = "";
    });
    this.element = element(
      "label",
      { class: "drop" },
      picker,
      element("strong", {}, title),
      element("span", { class: "quiet" }, note),
    );
  }

  /** Takes the files dropped on `area`, which the browser would otherwise leave the page for. */
  cover(area: HTMLElement): void {
    const { classList } = this.element;
    area.addEventListener("dragover", (event) => {
      if (!event.dataTransfer?.types.includes("Files")) return;
      event.preventDefault();
      event.stopPropagation();
      classList.add("dragging");
    });
    area.addEventListener("dragleave", () => classList.remove("dragging"));
    area.addEventListener("drop", (event) => {
      classList.remove("dragging");
      if (!event.dataTransfer?.files.length) return;
      event.preventDefault();
      event.stopPropagation();
      this.element.scrollIntoView({ block: "center" });
      this.onFiles([...event.dataTransfer.files]);
    });
  }
}
