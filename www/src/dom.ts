// The one way in which the page makes elements. Strings become text nodes, so nothing that comes
// from a file or an error can become markup.

export type Child = Node | string;

/** `true` gives an attribute with no value, and `false` leaves it out. */
export type Attributes = Record<string, string | number | boolean>;

export function element<Tag extends keyof HTMLElementTagNameMap>(
  tag: Tag,
  attributes: Attributes = {},
  ...children: Child[]
): HTMLElementTagNameMap[Tag] {
  const made = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== false) made.setAttribute(name, value === true ? "" : String(value));
  }
  made.append(...children);
  return made;
}

export function button(
  label: Child,
  onClick: () => void,
  attributes: Attributes = {},
): HTMLButtonElement {
  const made = element("button", { type: "button", ...attributes }, label);
  made.addEventListener("click", onClick);
  return made;
}

/** A form that never navigates. */
export function form(
  onSubmit: () => void,
  attributes: Attributes,
  ...children: Child[]
): HTMLFormElement {
  const made = element("form", attributes, ...children);
  made.addEventListener("submit", (event) => {
    event.preventDefault();
    onSubmit();
  });
  return made;
}

export function labelled(label: string, control: HTMLElement): HTMLLabelElement {
  return element("label", { class: "field" }, element("span", {}, label), control);
}

/** Where a pointer is over an element, as fractions of its width and height. */
export function pointerOver(target: Element, event: MouseEvent): [number, number] {
  const { left, top, width, height } = target.getBoundingClientRect();
  return [(event.clientX - left) / width, (event.clientY - top) / height];
}
