import { defineConfig } from "vite";

export default defineConfig({
  // The built page works from any folder of any static server.
  base: "./",
  // Only a worker imports it, so the dev server would find it late and reload the page.
  optimizeDeps: { include: ["@huggingface/tokenizers"] },
  // With these the CPU has threads.
  server: {
    headers: {
      "cross-origin-opener-policy": "same-origin",
      "cross-origin-embedder-policy": "require-corp",
    },
  },
  worker: { format: "es" },
});
