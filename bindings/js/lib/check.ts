// Checks of arguments. WebAssembly would quietly turn 1.5, -1 or "3" into some other number.

import { InvalidError } from "./errors.js";

export function wrong(what: string, expected: string, value: unknown): InvalidError {
  const hint = value instanceof Promise ? "; is an `await` missing?" : "";
  return new InvalidError(`${what} must be ${expected}, not ${describe(value)}${hint}`);
}

function describe(value: unknown): string {
  switch (typeof value) {
    case "string":
      return JSON.stringify(value);
    case "bigint":
      return `${value}n`;
    case "function":
      return "a function";
    case "object":
      // Not every object has a constructor.
      return value === null
        ? "null"
        : `an instance of ${(value.constructor as typeof Object | undefined)?.name ?? "Object"}`;
    default:
      return String(value);
  }
}

export function text(what: string, value: unknown): string {
  if (typeof value !== "string") throw wrong(what, "a string", value);
  return value;
}

export function flag(what: string, value: unknown): boolean {
  if (typeof value !== "boolean") throw wrong(what, "true or false", value);
  return value;
}

export function number(what: string, value: unknown): number {
  if (typeof value !== "number") throw wrong(what, "a number", value);
  return value;
}

export function integer(
  what: string,
  value: unknown,
  least = -(2 ** 31),
  most = 2 ** 31 - 1,
): number {
  if (typeof value !== "number" || !Number.isInteger(value) || value < least || value > most) {
    throw wrong(what, `an integer from ${least} to ${most}`, value);
  }
  return value;
}

export function size(what: string, value: unknown): number {
  return integer(what, value, 0, 2 ** 32 - 1);
}

export function list<T>(
  what: string,
  value: unknown,
  check: (what: string, item: unknown) => T,
): T[] {
  if (!Array.isArray(value)) throw wrong(what, "an array", value);
  const each = `each of ${what}`;
  // Spreading fills a sparse array's holes, which `map` would skip.
  return [...(value as unknown[])].map((item) => check(each, item));
}

export function sizes(what: string, value: unknown): Uint32Array {
  return new Uint32Array(list(what, value, size));
}

export function integers(what: string, value: unknown): Int32Array {
  return Int32Array.from(list(what, value, integer));
}

export function oneOf<T>(what: string, value: unknown, choices: readonly T[]): T {
  if (!choices.includes(value as T))
    throw wrong(what, `one of ${choices.map(describe).join(", ")}`, value);
  return value as T;
}

export function callable<T>(what: string, value: T): T {
  if (typeof value !== "function") throw wrong(what, "a function", value);
  return value;
}

/** Each of this package's classes states its `name`, since a minifier would change the implied one. */
export function instance<T>(
  what: string,
  value: unknown,
  type: { prototype: T; name: string },
  kind = type.name,
): T {
  if (!(value instanceof (type as unknown as typeof Object))) throw wrong(what, `a ${kind}`, value);
  return value as T;
}

/** The entries of a plain object. A `Map`, an array or a promise would pass for an empty or a wrong one. */
export function entries(what: string, value: unknown): [string, unknown][] {
  const isObject = typeof value === "object" && value !== null;
  if (!isObject || Symbol.iterator in value || value instanceof Promise) {
    throw wrong(what, "a plain object", value);
  }
  return Object.entries(value);
}

export function pair(what: string, value: unknown): [string, unknown] {
  if (!Array.isArray(value) || value.length !== 2) throw wrong(what, "a name and a value", value);
  return [text("a name", value[0]), value[1]];
}

/** Refuses an option that would otherwise be ignored, such as a misspelt one. */
export function options<T extends object>(value: T, known: readonly (keyof T)[]): T {
  for (const [name] of entries("the options", value)) oneOf("the name of an option", name, known);
  return value;
}

/** A view of exactly the bytes that `value` covers. */
export function bytes(what: string, value: unknown): Uint8Array {
  if (!isBinary(value)) throw wrong(what, "a typed array or an ArrayBuffer", value);
  // A detached buffer is empty, and refuses new views.
  if ((ArrayBuffer.isView(value) ? value.buffer : value).byteLength === 0) return new Uint8Array();
  return ArrayBuffer.isView(value)
    ? new Uint8Array(value.buffer, value.byteOffset, value.byteLength)
    : new Uint8Array(value);
}

export function isBinary(value: unknown): value is ArrayBufferLike | ArrayBufferView {
  return ArrayBuffer.isView(value) || tagOf(value).endsWith("ArrayBuffer");
}

/** The name of a built-in class. Unlike `instanceof`, it holds for values from other frames. */
export function tagOf(value: unknown): string {
  return Object.prototype.toString.call(value).slice("[object ".length, -1);
}
