// Makes the package's one JavaScript file, which compresses far better than its parts.

import { defineConfig } from "rolldown";

export default defineConfig({
  cwd: import.meta.dirname,
  input: "lib/index.ts",
  tsconfig: "tsconfig.json",
  platform: "neutral",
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
