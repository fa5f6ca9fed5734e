// Makes the package's one JavaScript file, which compresses far better than its parts.

import { build, defineConfig } from "rolldown";

const common = { cwd: import.meta.dirname, tsconfig: "tsconfig.json", platform: "neutral" };

const worker = await build({
  ...common,
  input: "lib/threads/worker.ts",
  output: { format: "iife", minify: true, comments: false },
  write: false,
});

export default defineConfig({
  ...common,
  input: "lib/index.ts",
  transform: { define: { WORKER_SCRIPT: JSON.stringify(worker.output[0].code) } },
  output: {
    file: "dist/index.js",
    sourcemap: true,
    comments: false,
    // Stack traces and error messages name functions and classes.
    minify: {
      mangle: { keepNames: true },
      compress: { keepNames: { function: true, class: true } },
      // Node prints the whole line at which an error was made.
      codegen: { removeWhitespace: false },
    },
  },
});
