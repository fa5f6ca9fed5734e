export const threeFigures = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });

export function duration(milliseconds: number): string {
  if (milliseconds < 1) return `${threeFigures.format(milliseconds * 1000)} µs`;
  if (milliseconds < 1000) return `${threeFigures.format(milliseconds)} ms`;
  return `${threeFigures.format(milliseconds / 1000)} s`;
}

export function size(bytes: number): string {
  if (bytes < 1e3) return count(bytes, "byte");
  return bytes < 1e6
    ? `${threeFigures.format(bytes / 1e3)} kB`
    : `${threeFigures.format(bytes / 1e6)} MB`;
}

export function count(number: number, noun: string): string {
  return `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
}

export function listSizes(sizes: Map<string, number>): string {
  return [...sizes].map(([name, size]) => `${name} = ${size}`).join(", ");
}

/** As a percentage, unless it is tiny. */
export function share(fraction: number): string {
  return fraction < 1e-4 ? fraction.toExponential(1) : `${threeFigures.format(fraction * 100)}%`;
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}
