// Makes one file for `import` and one for `require`. Each uses the build of onnxruntime-common that
// its caller does, since programs test tensors with `instanceof`.

import { readFileSync } from "node:fs";
import { defineConfig } from "rolldown";

const manifest = JSON.parse(readFileSync(new URL("package.json", import.meta.url)));

export default defineConfig({
  cwd: import.meta.dirname,
  input: "lib/index.ts",
  tsconfig: "tsconfig.json",
  platform: "neutral",
  external: Object.keys({ ...manifest.dependencies, ...manifest.peerDependencies }),
  transform: { target: "es2022", define: { VERSION: JSON.stringify(manifest.version) } },
  output: [
    { file: "dist/index.js", format: "esm" },
    { file: "dist/index.cjs", format: "cjs", exports: "named" },
  ],
});
