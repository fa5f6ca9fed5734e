// The tarball under other people's tools, each with no configuration. These download the tools.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { join } from "node:path";
import { after, before, describe, test } from "node:test";
import { stripVTControlCharacters } from "node:util";
import { ISOLATED, launch, serve } from "../support/browser.js";
import { createProject, env, script, startWorker } from "./project.js";
import { BODY, IMPORT, MODEL, assertPrintedByNode, assertPrintedByPage, sample } from "./sample.js";

// Vite builds a worker as a classic script, in which a user's own code cannot await at the top.
const WORKER = `${IMPORT}
  const bytesOrUrl = "/model.onnx";
  (async () => { ${BODY} })().catch((error) => console.error(String(error)));`;

const PROGRAMS = { "a page": sample(), "a module worker": startWorker("./worker.js") };

/** The sample waits for its workers to start, and has another node if they cannot. */
const THREADED = /^multithread/;

let browser;
before(async () => (browser = await launch()));
after(() => browser?.close());

function assertQuiet({ stdout, stderr }) {
  assert.doesNotMatch(
    stdout + stderr,
    /externalized|critical dependency|can't resolve|at build time/i,
  );
}

async function visitBuilt(t, project) {
  for (const [headers, device] of [
    [{}, /^cpu/],
    [ISOLATED, THREADED],
  ]) {
    const server = await serve(join(project.folder, "dist"), {}, headers);
    t.after(server.close);
    await assertPrintedByPage(browser, server.url, device);
  }
}

/** Starts Vite's development server for the length of a test, and gives its URL. */
function startVite(t, project, ...more) {
  const args = ["--host", "127.0.0.1", "--port", "0", "--force", ...more];
  const options = { cwd: project.folder, env, stdio: ["pipe", "pipe", "inherit"] };
  const vite = spawn(project.bin("vite"), args, options);
  t.after(() => vite.kill() && once(vite, "exit"));
  return new Promise((resolve, reject) => {
    let output = "";
    vite.on("exit", () => reject(new Error(`Vite stopped: ${output}`)));
    vite.stdout.on("data", (chunk) => {
      output += chunk;
      const url = stripVTControlCharacters(output).match(/http:\/\/127\.0\.0\.1:\d+\//);
      if (url) resolve(url[0]);
    });
  });
}

for (const version of [7, 8]) {
  describe(`Vite ${version}`, () => {
    let project;
    before(async () => {
      project = await createProject([`vite@${version}`], {
        "public/model.onnx": MODEL,
        "index.html": script("/main.js"),
        "worker.js": WORKER,
        "server.js": sample(`Uint8Array.of(${MODEL})`),
      });
    });
    after(() => project?.remove());

    for (const [place, program] of Object.entries(PROGRAMS)) {
      test(`serves ${place}`, async (t) => {
        await project.write({ "main.js": program });
        await assertPrintedByPage(browser, await startVite(t, project));
      });

      test(`serves ${place} with threads`, async (t) => {
        const config = `export default { server: { headers: ${JSON.stringify(ISOLATED)} } };`;
        await project.write({ "main.js": program, "isolated.js": config });
        const url = await startVite(t, project, "--config", "isolated.js");
        await assertPrintedByPage(browser, url, THREADED);
      });

      test(`builds ${place}`, async (t) => {
        await project.write({ "main.js": program });
        assertQuiet(await project.run(project.bin("vite"), "build"));
        await visitBuilt(t, project);
      });
    }

    test("builds for server-side rendering", async () => {
      assertQuiet(await project.run(project.bin("vite"), "build", "--ssr", "server.js"));
      assertPrintedByNode((await project.run("node", "dist/server.js")).stdout);
    });
  });
}

describe("webpack 5", () => {
  let project;
  before(async () => {
    project = await createProject(["webpack@5", "webpack-cli@6"], {
      "dist/model.onnx": MODEL,
      "dist/index.html": script("main.js").replace(` type="module"`, ""),
      "src/worker.js": WORKER,
    });
  });
  after(() => project?.remove());

  for (const [place, program] of Object.entries(PROGRAMS)) {
    for (const mode of ["development", "production"]) {
      test(`builds ${place} for ${mode}`, async (t) => {
        await project.write({ "src/index.js": program });
        assertQuiet(await project.run(project.bin("webpack"), "--mode", mode));
        await visitBuilt(t, project);
      });
    }
  }
});

// The oldest has no WebGPU types; in Node's projects there are none of a browser's.
for (const version of ["5.7", "latest"]) {
  test(`the types hold under TypeScript ${version}, for a page and for Node`, async (t) => {
    const packages = [`typescript@${version}`, "@types/node@20"];
    const project = await createProject(packages, { "main.ts": sample() });
    t.after(project.remove);
    const check = (...options) =>
      project.run(
        project.bin("tsc"),
        "--strict",
        "--noEmit",
        "--target",
        "es2022",
        ...options,
        "main.ts",
      );
    await check("--module", "preserve");
    await check("--module", "nodenext", "--lib", "es2022", "--types", "node");
  });
}
