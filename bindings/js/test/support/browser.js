// A static server on loopback, and headless Chromium to visit it.

import { createReadStream, existsSync, readFileSync, statSync } from "node:fs";
import { createServer } from "node:http";
import { delimiter, extname, join } from "node:path";
import { fileURLToPath } from "node:url";
import { chromium } from "playwright-core";

/** The repository's folder. */
export const root = fileURLToPath(new URL("../../../..", import.meta.url));

const TYPES = {
  ".css": "text/css",
  ".html": "text/html",
  ".js": "text/javascript",
  ".json": "application/json",
  ".mjs": "text/javascript",
  ".svg": "image/svg+xml",
  ".wasm": "application/wasm",
};

/** The headers that let a page have threads. */
export const ISOLATED = {
  "cross-origin-opener-policy": "same-origin",
  "cross-origin-embedder-policy": "require-corp",
};

/**
 * Serves a folder, with no special headers but `headers`. `routes` maps further paths to a string or to a
 * `(request, response)` handler. Gives `{ url, close }`; the URL ends with a slash.
 */
export async function serve(folder, routes = {}, headers = {}) {
  const server = createServer((request, response) => {
    response.setHeaders(new Map(Object.entries(headers)));
    // Parsing resolves any `..`, so the path stays inside the folder.
    const { pathname } = new URL(request.url, "http://localhost");
    const route = routes[pathname];
    if (typeof route === "function") return route(request, response);

    const file = join(folder, pathname, pathname.endsWith("/") ? "index.html" : "");
    response.setHeader("content-type", TYPES[extname(file)] ?? "application/octet-stream");
    if (route !== undefined) return response.end(route);
    const stats = statSync(file, { throwIfNoEntry: false });
    if (!stats?.isFile()) return response.writeHead(404).end();
    createReadStream(file).pipe(response.writeHead(200, { "content-length": stats.size }));
  });
  await new Promise((resolve) => server.listen(0, "127.0.0.1", resolve));
  return {
    url: `http://127.0.0.1:${server.address().port}/`,
    close: () => new Promise((resolve) => server.close(resolve).closeAllConnections()),
  };
}

function findChromium() {
  const folders = process.env.PATH.split(delimiter);
  const names = ["chromium", "chromium-browser", "google-chrome"];
  const found = names.flatMap((name) => folders.map((it) => join(it, name))).find(existsSync);
  if (!found) throw new Error("chromium is not on PATH; scripts/test installs it");
  return found;
}

const WEBGPU = "--enable-unsafe-webgpu";
// Without these, WebGPU computes but the compositor cannot show its canvas.
const PRESENT = [
  "--enable-features=Vulkan",
  "--use-vulkan=swiftshader",
  "--use-angle=swiftshader",
  "--use-webgpu-adapter=swiftshader",
];

/** A Playwright browser, with a software WebGPU adapter or with none. */
export function launch({ webgpu = true, args: more = [] } = {}) {
  const options = JSON.parse(readFileSync(join(root, "webdriver.json")))["goog:chromeOptions"];
  const args = [...options.args, ...more];
  return chromium.launch({
    executablePath: findChromium(),
    args: webgpu ? [...args, ...PRESENT] : [...args.filter((it) => it !== WEBGPU), "--disable-gpu"],
  });
}
