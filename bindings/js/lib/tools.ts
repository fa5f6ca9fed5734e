// What plans, traces and comparisons give. Nodes are named by their locators, so that all of it can
// be posted from a worker.

import type { OwnedTensor } from "./tensor.js";

/** What a command does: `transfer` copies between nodes, and `host` computes on the CPU. Later releases may add kinds. */
export type CommandKind = "input" | "output" | "transfer" | "copy" | "fill" | "kernel" | "host";

/** One thing that a run does. */
export interface PlannedCommand {
  /** What it does. */
  readonly kind: CommandKind;
  /** The operator's label, or the input's or the output's name, or a transfer's two nodes. */
  readonly label: string;
  /** The number of the step that it is part of. */
  readonly step: number | undefined;
  /** On a GPU, which of several implementations of its operator has been chosen, such as `flash`. */
  readonly candidate: string | undefined;
  /** The node that executes it. */
  readonly node: string;
  /** Whether that is the host, in place of a device that has no code for the operator. */
  readonly isFallback: boolean;
  /** Commands with one number are given to their node together. */
  readonly segment: number;
}

/** A value's place in a node's arena. */
export interface ArenaBlock {
  /** Where it starts. */
  readonly offset: number;
  /** Its size. */
  readonly bytes: number;
  /** The index of the command that writes it first. */
  readonly first: number;
  /** The index of the one that uses it last. */
  readonly last: number;
}

/** What a plan keeps on one node. */
export interface NodeMemory {
  /** Whose memory it is. */
  readonly node: string;
  /** The memory for inputs, outputs and all values between. */
  readonly arenaBytes: number;
  /** The most of it that is needed at one time. */
  readonly peakLiveBytes: number;
  /** The weights, and the other constants. */
  readonly constantBytes: number;
  /** The state. */
  readonly stateBytes: number;
  /** What is in the arena, and when. */
  readonly blocks: readonly ArenaBlock[];
}

/** An input that an output extends or passes on, or that only a decoder's attention reads. */
export interface PlannedCache {
  /** The input's name. */
  readonly input: string;
  /** The output's name, if there is one. */
  readonly output: string | undefined;
  /** Why it is copied in each run, if it is. */
  readonly obstacle: string | undefined;
}

/** What a sequence does for one set of input shapes, and in which memory. */
export interface PlanReport {
  /** All that a run does, in an order that would give its results. */
  readonly commands: readonly PlannedCommand[];
  /** The memory of each node that the sequence uses, its own first. */
  readonly memory: readonly NodeMemory[];
  /** The inputs that `execute` treats as caches. It copies none that is on the device and has no obstacle. */
  readonly caches: readonly PlannedCache[];
  /** For a graph that runs in stages, how many this leaves out: it has only the first. */
  readonly laterStages: number;
}

/** One command of a {@link Trace}. */
export interface TraceSpan {
  /** What ran, and on which node. */
  readonly command: PlannedCommand;
  /** The milliseconds from the start of the first command to its own. */
  readonly start: number;
  /** The milliseconds that it took. A browser may round its clocks to a tenth of one. */
  readonly duration: number;
}

/** A run's outputs, and when each of its commands ran. */
export interface Trace {
  /** What `run` would have given. */
  readonly outputs: Record<string, OwnedTensor>;
  /** Every command, copies in and out and between nodes included. */
  readonly spans: readonly TraceSpan[];
}

/** The settings of `Graph.compare`. */
export interface CompareOptions {
  /** The fraction by which floats may differ: by default 0.0001 for `f32`, 0.004 for `f16` and 0.03 for `bf16`. */
  tolerance?: number | undefined;
}

/** An operator whose results differ by more than rounding explains. */
export interface Difference {
  /** Its kind, by ONNX's name. */
  readonly operator: string;
  /** What errors call it. */
  readonly label: string;
  /** Which of its outputs differs, from 0. */
  readonly output: number;
  /** How many of that output's elements do. */
  readonly count: number;
  /** The position of the one that differs most. */
  readonly index: readonly number[];
  /** That element on the graph's node. */
  readonly value: number;
  /** That element on the reference. */
  readonly referenceValue: number;
}

/** What `Graph.compare` found. */
export interface Comparison {
  /** How many operators agreed. */
  readonly agreed: number;
  /** The first that did not. */
  readonly difference: Difference | undefined;
}
