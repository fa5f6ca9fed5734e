import { element } from "../dom";
import type { Message } from "./transcriber";

/** The conversation, on the page and as the model is to read it. */
export class Transcript {
  readonly element = element("div", {
    class: "transcript",
    role: "log",
    tabindex: 0,
    "aria-label": "Conversation",
  });
  readonly messages: Message[] = [];

  ask(content: string): void {
    this.#add("user", content);
    // A screen reader waits for the whole reply.
    this.element.ariaBusy = "true";
    this.element.scrollTop = this.element.scrollHeight;
  }

  /** Shows the reply so far. It scrolls along, unless the reader has scrolled away. */
  answer(content: string): void {
    const { scrollTop, clientHeight, scrollHeight } = this.element;
    if (this.messages.at(-1)?.role === "assistant") this.#removeLast();
    this.#add("assistant", content);
    const wasAtEnd = scrollTop + clientHeight >= scrollHeight - 2;
    this.element.scrollTop = wasAtEnd ? this.element.scrollHeight : scrollTop;
  }

  /** Ends a turn. A message that got no reply is taken out again, and given back. */
  settle(): string | undefined {
    this.element.ariaBusy = "false";
    return this.messages.at(-1)?.role === "user" ? this.#removeLast() : undefined;
  }

  clear(): void {
    this.messages.length = 0;
    this.element.replaceChildren();
  }

  #add(role: Message["role"], content: string): void {
    this.messages.push({ role, content });
    this.element.append(element("p", { class: role }, content));
  }

  #removeLast(): string | undefined {
    this.element.lastElementChild?.remove();
    return this.messages.pop()?.content;
  }
}
