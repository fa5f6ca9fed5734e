// A traced run as charts: when each command ran, and where each value lived.

import type { NodeMemory, PlannedCommand, TraceSpan } from "compnode";
import { element } from "../dom";
import { duration, size } from "../format";
import type { Inspection } from "../workers/comparison";
import { type Box, chart, legend } from "./chart";

const COLOURS = 6;
const REST = "colour-rest";
const SLOWEST_SHOWN = 3;

/** Gives a colour each to the operators that took the longest. */
class Palette {
  readonly #times: [operator: string, milliseconds: number][];

  constructor(private readonly run: Inspection) {
    const times = new Map<string, number>();
    for (const span of run.spans) {
      const operator = this.operatorOf(span.command);
      times.set(operator, (times.get(operator) ?? 0) + span.duration);
    }
    this.#times = [...times].sort(([, a], [, b]) => b - a);
  }

  /** Or its kind, for a command that is part of no operator. */
  operatorOf({ step, kind }: PlannedCommand): string {
    return this.run.operators[step ?? -1] ?? kind;
  }

  describe(command: PlannedCommand, facts: string): Pick<Box, "label" | "details" | "colour"> {
    const operator = this.operatorOf(command);
    const rank = this.#times.findIndex(([it]) => it === operator);
    const colour = rank >= 0 && rank < COLOURS ? `colour-${rank}` : REST;
    return { label: command.label, details: `${command.label}: ${facts}`, colour };
  }

  legend(): HTMLElement {
    const entries = this.#times
      .slice(0, COLOURS)
      .map(([operator, time], rank): [string, string] => [
        `colour-${rank}`,
        `${operator}, ${duration(time)}`,
      ]);
    const rest = this.#times.slice(COLOURS).reduce((sum, [, time]) => sum + time, 0);
    if (this.#times.length > COLOURS) entries.push([REST, `The rest, ${duration(rest)}`]);
    return legend(entries);
  }
}

function timelines(spans: readonly TraceSpan[], palette: Palette): HTMLElement[] {
  const end = spans.reduce((latest, it) => Math.max(latest, it.start + it.duration), 0);
  const share = (time: number): number => (end ? time / end : 0);
  const box = (span: TraceSpan): Box => ({
    ...palette.describe(
      span.command,
      `${duration(span.duration)}, starting at ${duration(span.start)}`,
    ),
    left: share(span.start),
    bottom: 0,
    width: share(span.duration),
    height: 1,
  });
  const axis = { title: "Time since the run began", tick: (it: number) => duration(it * end) };
  return [...new Set(spans.map((it) => it.command.node))].map((node) =>
    chart(
      "timeline",
      `Time on ${node}`,
      spans.filter((it) => it.command.node === node).map(box),
      axis,
    ),
  );
}

function slowest(spans: readonly TraceSpan[]): HTMLElement {
  const shown = [...spans]
    .sort((a, b) => b.duration - a.duration)
    .slice(0, SLOWEST_SHOWN)
    .map((span) => `${span.command.label}: ${duration(span.duration)}`);
  return element("p", { class: "quiet note" }, `Slowest: ${shown.join("; ")}`);
}

function memoryPlan(
  memory: NodeMemory,
  commands: readonly PlannedCommand[],
  palette: Palette,
): HTMLElement {
  const { node, arenaBytes, peakLiveBytes, constantBytes, blocks } = memory;
  const boxes = [...blocks]
    .sort((a, b) => a.first - b.first)
    .flatMap(({ first, last, offset, bytes }) => {
      const writer = commands[first];
      if (!writer) return [];
      return {
        ...palette.describe(
          writer,
          `${size(bytes)}, live from command ${first + 1} to ${last + 1}`,
        ),
        left: first / commands.length,
        bottom: offset / arenaBytes,
        width: (last + 1 - first) / commands.length,
        height: bytes / arenaBytes,
      };
    });
  return chart(
    "memory",
    `Memory on ${node}: ${size(arenaBytes)} for values, of which at most ${size(peakLiveBytes)} are live, and ${size(constantBytes)} for constants`,
    boxes,
    { title: "Commands done", tick: (it) => Math.round(it * commands.length).toLocaleString("en") },
    { title: "Offset in the arena", tick: (it) => size(Math.round(it * arenaBytes)) },
  );
}

export function runCharts(run: Inspection): HTMLElement[] {
  const { plan, spans } = run;
  const palette = new Palette(run);
  const used = plan.memory.filter((memory) => memory.blocks.length > 0);
  return [
    palette.legend(),
    ...timelines(spans, palette),
    slowest(spans),
    ...used.map((memory) => memoryPlan(memory, plan.commands, palette)),
  ];
}
