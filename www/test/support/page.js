// The built playground, served from loopback and opened in Chromium.

import assert from "node:assert/strict";
import { join } from "node:path";
import { after, before } from "node:test";
import { ISOLATED, launch, root, serve } from "../../../bindings/js/test/support/browser.js";

export { root, serve };

/** Only a limit on hanging: a software adapter on a busy machine is slow. */
const TIMEOUT = 180_000;

/**
 * Starts a server and a browser for the enclosing suite, and gives a function that opens the page.
 * The test then fails on an uncaught error, or on a request to another origin that it did not route.
 */
export function playground({ webgpu, isIsolated = false }) {
  let server, browser;
  before(async () => {
    [server, browser] = await Promise.all([
      serve(join(root, "www/dist"), {}, isIsolated ? ISOLATED : {}),
      launch({ webgpu }),
    ]);
  });
  after(() => Promise.all([server?.close(), browser?.close()]));

  return async function open(t, { query = "", prepare, ...options } = {}) {
    // Reduced motion keeps the simulation paused until a test plays it.
    const context = await browser.newContext({ reducedMotion: "reduce", ...options });
    context.setDefaultTimeout(TIMEOUT);
    const faults = [];
    t.after(async () => {
      await context.close();
      assert.deepEqual(faults, []);
    });
    context.on("weberror", (it) => faults.push(`uncaught: ${it.error().stack}`));
    await context.route(
      (url) => !url.href.startsWith(server.url),
      (route) => {
        faults.push(`request: ${route.request().url()}`);
        return route.abort();
      },
    );
    await prepare?.(context);
    const page = await context.newPage();
    await page.goto(server.url + query);
    return page;
  };
}

/** Waits until a panel's status matches `pattern`, and gives it. Fails at once if the panel does. */
export async function done(panel, pattern) {
  const status = panel.getByRole("status").and(panel.locator(".status")).first();
  await status.filter({ hasText: pattern }).or(panel.locator("[data-state=failed]")).waitFor();
  assert.match(await status.textContent(), pattern);
  return status.textContent();
}

/** Waits until a panel shows an error, and gives it. */
export function failure(panel) {
  return panel.locator("[data-state=failed]").textContent();
}

export function press(panel, name) {
  return panel.getByRole("button", { name, exact: true }).click();
}

/** The cells of a panel's comparison, row by row. */
export function rows(panel) {
  return panel
    .locator("tbody tr")
    .evaluateAll((all) => all.map((row) => [...row.cells].map((it) => it.textContent)));
}

/** Drops files, given as bytes by name, on an element. */
export async function dropAll(target, files) {
  const dataTransfer = await target.page().evaluateHandle(
    (files) => {
      const transfer = new DataTransfer();
      for (const [name, bytes] of files)
        transfer.items.add(new File([Uint8Array.from(bytes)], name));
      return transfer;
    },
    Object.entries(files).map(([name, bytes]) => [name, [...Buffer.from(bytes)]]),
  );
  await target.dispatchEvent("drop", { dataTransfer });
}

/** Drops a file on the page. */
export function drop(page, name, bytes) {
  return dropAll(page.locator("footer"), { [name]: bytes });
}

/** Keeps the next worker of this name from starting, so that its work cannot finish. */
export async function stall(page, worker, start) {
  const script = new RegExp(`/${worker}-[^/]*\\.js$`);
  await page.context().route(script, () => {}, { times: 1 });
  await Promise.all([
    page.context().waitForEvent("request", (it) => script.test(it.url())),
    start(),
  ]);
}

/** Drags through points that are fractions of an element's width and height. */
export async function drag(target, points, beforeRelease) {
  await target.scrollIntoViewIfNeeded();
  const { x, y, width, height } = await target.boundingBox();
  const { mouse } = target.page();
  for (const [index, [across, down]] of points.entries()) {
    await mouse.move(x + across * width, y + down * height);
    if (index === 0) await mouse.down();
  }
  await beforeRelease?.();
  await mouse.up();
}
