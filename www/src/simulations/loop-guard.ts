// Makes every loop in a WGSL source end. A page cannot interrupt a GPU, and an endless kernel there
// freezes the whole browser, so the kernel has to stop itself.

/** The most passes that one invocation may make. Mesa's software driver gives up soon after. */
const MOST_PASSES = 50_000;
/** Short loops are spared the atomic load that tells of a runaway elsewhere. */
const FREE_PASSES = 32;
/** With barriers, no invocation can stop early for another's sake, so each loop gets fewer. */
const MOST_PASSES_WITH_BARRIERS = 1000;

/** The buffer of one `u32` that receives the line of a loop that was cut short. */
export const RUNAWAY = "playground_runaway";

const DECLARATIONS = `
@group(0) @binding(99) var<storage, read_write> ${RUNAWAY}: atomic<u32>;
var<private> playground_passes: u32;

fn playground_stops(line: u32) -> bool {
  if atomicLoad(&${RUNAWAY}) != 0 { return true; }
  if playground_passes <= ${MOST_PASSES} { return false; }
  atomicStore(&${RUNAWAY}, line);
  return true;
}`;

/** No expression in WGSL has a brace, so the first one opens the body. */
const LOOP_HEAD = /(?<!\p{XID_Continue})(?:for|while|loop)(?!\p{XID_Continue})[^{]*\{/gu;
const BARRIER = /\b(?:workgroupBarrier|storageBarrier|workgroupUniformLoad)\b/;

/** The source with spaces in place of its comments. Block comments nest. */
function withoutComments(source: string): string {
  let [code, depth] = ["", 0];
  while (code.length < source.length) {
    const pair = source.slice(code.length, code.length + 2);
    if (pair === "/*" || (pair === "*/" && depth > 0)) {
      depth += pair === "/*" ? 1 : -1;
      code += "  ";
    } else if (pair === "//" && depth === 0) {
      const end = source.indexOf("\n", code.length);
      code = code.padEnd(end < 0 ? source.length : end);
    } else code += depth === 0 || pair.startsWith("\n") ? pair.charAt(0) : " ";
  }
  return code;
}

/** Takes a valid source, and keeps its line numbers. */
export function guardLoops(source: string): string {
  const code = withoutComments(source);
  const hasBarriers = BARRIER.test(code);
  const guarded = code.replace(LOOP_HEAD, (head, offset: number) => {
    const line = code.slice(0, offset).split("\n").length;
    if (!hasBarriers)
      return `${head} playground_passes++; if playground_passes > ${FREE_PASSES} && playground_stops(${line}) { break; }`;
    // A barrier needs uniform control flow, which only a counter of the loop's own preserves.
    const passes = `playground_passes_${offset}`;
    return `var ${passes} = 0; ${head} ${passes}++; if ${passes} > ${MOST_PASSES_WITH_BARRIERS} { atomicStore(&${RUNAWAY}, ${line}); break; }`;
  });
  return guarded + DECLARATIONS;
}
