// Times the npm package beside onnxruntime-web in Chromium, and prints the ratios. `scripts/bench`
// runs this from the repository's root.

import { readFileSync } from "node:fs";
import { parseArgs } from "node:util";
import { chromium } from "playwright-core";
import type { Row, Work } from "./page/work.js";
import { serve } from "./server.js";

const { values: options } = parseArgs({
  options: {
    chromium: { type: "string" },
    peer: { type: "string", default: "" },
    models: { type: "string", default: "" },
    rounds: { type: "string", default: "11" },
    only: { type: "string", default: "" },
  },
});
const rounds = Number(options.rounds);
if (!Number.isInteger(rounds) || rounds < 1) throw new Error("--rounds takes a positive integer");

const readJson = (path: string): unknown => JSON.parse(readFileSync(path, "utf8"));
/** Each is measured by the module that it is `on`. */
type Listed = Pick<Work, "name" | "model"> & { on: string };
const simulation = (model: string) => ({ name: `A step of ${model}`, on: "simulations", model });
const works = [
  ...(readJson(`${options.models}/works.json`) as Listed[]),
  ...["coral", "life", "ripples"].map(simulation),
];
const peer = readJson(`${options.peer}/package.json`) as { version: string };
const driver = readJson("webdriver.json") as { "goog:chromeOptions": { args: string[] } };

const PACKAGE = "bindings/js/dist";
using server = await serve([
  // A copy of the package that gets the plain build even where it asks for the relaxed one.
  ["/simd/wasm/relaxed/", `${PACKAGE}/wasm/simd`],
  ["/simd/", PACKAGE],
  ["/relaxed/", PACKAGE],
  ["/peer/", `${options.peer}/dist`],
  ["/models/", options.models],
  ["/simulations/", "www/src/simulations"],
  ["/page/", `${import.meta.dirname}/page`],
]);
const { args } = driver["goog:chromeOptions"];
const browser = await chromium.launch({ executablePath: options.chromium, args });

/** Each work has a page to itself, so that none runs in the heap that another left. */
async function measure(work: Listed): Promise<Row[]> {
  const page = await browser.newPage();
  await page.goto(server.url);
  const rows = await page.evaluate(
    async ({ work, rounds }) => {
      const module = (await import(`/page/${work.on}.js`)) as typeof import("./page/cpu.js");
      return module.measure(work as Work, rounds);
    },
    { work, rounds },
  );
  await page.close();
  return rows;
}

function print(work: string, on: string, ...figures: string[]): void {
  console.log(work.padEnd(32) + on.padEnd(28) + figures.map((it) => it.padStart(12)).join(""));
}

try {
  const versions = `onnxruntime-web ${peer.version} in Chromium ${browser.version()}`;
  console.log(`${versions}; medians of ${rounds} rounds`);
  print("work", "on", "compnode", "peer", "ratio", "target");
  for (const work of works.filter(({ name }) => name.includes(options.only))) {
    for (const { name, on, ours, peer, ratio, target = 1, met } of await measure(work)) {
      const comparison = ratio === undefined ? ["", ""] : [ratio.toFixed(3), target.toFixed(2)];
      print(name, on, ours, peer, ...comparison, ...(met ? [] : ["MISSED"]));
      if (!met) process.exitCode = 1;
    }
  }
} finally {
  await browser.close();
}
