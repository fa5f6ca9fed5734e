import { Graph, Var } from "compnode";
import { equal } from "../expect.js";
import { f32, range } from "../tools.js";

const PROMPT = 1500;

/** Appends `x` to each of the two rows of `past`. */
function appender(node) {
  const graph = new Graph(node);
  const [past, x] = [graph.input("past", "f32", [2, "n"]), graph.input("x", "f32", [2, "m"])];
  const sequence = graph.compile({ present: Var.concat([past, x], 1) });
  graph.dispose();
  return sequence;
}

/** What each row has after the prompt. */
async function tails(cache) {
  const [{ data }, length] = [await cache.toHost(), cache.shape[1]];
  return [[...data.subarray(PROMPT, length)], [...data.subarray(length + PROMPT)]];
}

export const perNode = {
  async "a cache that is fed back grows in place, and earlier ones never change"(node) {
    const sequence = appender(node);
    equal(sequence.plan({ past: [2, 3], x: [2, 1] }).caches, [
      { input: "past", output: "present", obstacle: undefined },
    ]);
    const step = (past, value) =>
      sequence.execute({ past, x: f32([value, -value], [2, 1]) }).present;
    const x = f32(range(2 * PROMPT), [2, PROMPT]);
    const prompt = sequence.execute({ past: f32([], [2, 0]), x }).present;
    const prefix = step(prompt, 1);

    const before = node.memoryStatus().used;
    const first = step(prefix, 2);
    equal(node.memoryStatus().used, before);
    equal(sequence.latestPlan().arenaBytes < prefix.buffer.byteLength, true);

    const [second, older] = [step(prefix, 3), step(prompt, 4)];
    prefix.buffer.fill(0);
    const expected = new Map([
      [prefix, [0]],
      [first, [1, 2]],
      [second, [1, 3]],
      [older, [4]],
    ]);
    for (const [cache, tail] of expected) {
      equal(await tails(cache), [tail, tail.map((it) => 0 - it)]);
      cache.dispose();
    }
    equal((await prompt.toHost()).data, x.data);
    prompt.dispose();
    sequence.dispose();
  },
};
