// What the user has made of each example, kept in the browser's local storage.

import { type Example, EXAMPLES } from "./examples";

const PREFIX = "compnode-simulation/";

/** What the browser refused to store, which then lasts as long as the page. */
const unstored = new Map<string, string | null>();

function read(key: string): string | null {
  if (unstored.has(key)) return unstored.get(key) ?? null;
  try {
    return localStorage.getItem(PREFIX + key);
  } catch {
    return null;
  }
}

function write(key: string, value: string | null): void {
  try {
    if (value === null) localStorage.removeItem(PREFIX + key);
    else localStorage.setItem(PREFIX + key, value);
    unstored.delete(key);
  } catch {
    unstored.set(key, value);
  }
}

/** An example's text as the user left it. */
export class Draft {
  private constructor(readonly example: Example) {}

  /** That of the example that was open last. */
  static latest(): Draft {
    return new Draft(EXAMPLES.find(({ name }) => name === read("example")) ?? EXAMPLES[0]);
  }

  static open(name: string): Draft {
    write("example", name);
    return Draft.latest();
  }

  /** Whether closing the page would lose an edit. */
  static get areAtRisk(): boolean {
    return EXAMPLES.some(({ name }) => typeof unstored.get(`${name}/edited`) === "string");
  }

  get source(): string {
    return read(`${this.example.name}/edited`) ?? this.example.source;
  }

  // An example that is not edited is not stored, so that it follows new versions of the page.
  set source(source: string) {
    write(`${this.example.name}/edited`, source === this.example.source ? null : source);
  }

  get isEdited(): boolean {
    return this.source !== this.example.source;
  }

  /** The text that the original last replaced. */
  get setAside(): string | null {
    return read(`${this.example.name}/set-aside`);
  }

  /** Replaces the edits with the original, or the original with the edits that it replaced. */
  swap(): void {
    if (this.isEdited) {
      write(`${this.example.name}/set-aside`, this.source);
      this.source = this.example.source;
    } else this.source = this.setAside ?? this.source;
  }
}
