import assert from "node:assert/strict";
import { createReadStream } from "node:fs";
import { join } from "node:path";
import { describe, test } from "node:test";
import { done, failure, playground, press, root, serve } from "./support/page.js";

const HUB = /^https:\/\/huggingface\.co\/Xenova\/all-MiniLM-L6-v2\/resolve\/[0-9a-f]{40}\/(.*)$/;
const CORS = { "access-control-allow-origin": "*" };
const FIXTURES = { "tokenizer.json": "minilm-tokenizer.json", "onnx/model.onnx": "minilm.onnx" };

/** Each one's similarity to "a young dog", from ONNX Runtime on each sentence alone. */
const EXPECTED = [
  ["The puppy slept.", 0.43074],
  ["A cat sat on the wall all day.", 0.14843],
  ["Interest rates rose again in the spring, and the markets fell.", 0.00739],
];

/** Stands in for Hugging Face, which also redirects to where the files are. */
async function hub(t) {
  const folder = join(root, "target/fixtures");
  const sender = (file) => (_, response) =>
    createReadStream(join(folder, file)).pipe(response.writeHead(200, CORS));
  const files = await serve(
    folder,
    Object.fromEntries(Object.values(FIXTURES).map((it) => [`/${it}`, sender(it)])),
  );
  t.after(files.close);
  const redirect = (route, file) =>
    route.fulfill({ status: 302, headers: { location: files.url + FIXTURES[file], ...CORS } });
  const self = {
    requests: [],
    answer: redirect,
    redirect,
    prepare: (context) =>
      context.route(HUB, (route) => {
        const [, file] = HUB.exec(route.request().url());
        self.requests.push(file);
        return self.answer(route, file);
      }),
  };
  return self;
}

async function assertRanking(panel, action, device) {
  await panel.getByLabel("Sentences").fill(
    EXPECTED.map(([sentence]) => sentence)
      .reverse()
      .join("\n\n"),
  );
  await panel.getByLabel("Query").fill("a young dog");
  await press(panel, action);
  await done(panel, new RegExp(`Ranked 3 sentences; 4 new texts embedded on ${device}`));
  const found = await panel
    .getByRole("listitem")
    .evaluateAll((all) =>
      all.map((it) => [it.firstChild.textContent, Number(it.querySelector("data").value)]),
    );
  assert.deepEqual(
    found.map(([sentence]) => sentence),
    EXPECTED.map(([sentence]) => sentence),
  );
  for (const [index, [, similarity]] of found.entries()) {
    assert.ok(
      Math.abs(similarity - EXPECTED[index][1]) < 1e-4,
      `${similarity} for ${EXPECTED[index]}`,
    );
  }
}

describe("search with WebGPU", () => {
  const open = playground({ webgpu: true });

  test("ranks alike on each device, from one download", async (t) => {
    const { prepare, requests } = await hub(t);
    const page = await open(t, { query: "?on=wgpu0", prepare });
    await done(page.locator("#devices"), /Running on wgpu0/);
    await assertRanking(page.locator("#search"), "Download and search", "wgpu0");

    await page.getByRole("button", { name: /^cpu/ }).click();
    await done(page.locator("#devices"), /Running on cpu/);
    await assertRanking(page.locator("#search"), "Search", "cpu");
    assert.equal(requests.length, 2);
  });
});

describe("search without WebGPU", () => {
  const open = playground({ webgpu: false });

  test("downloads only when asked, and only once until the model is removed", async (t) => {
    const { prepare, requests } = await hub(t);
    const page = await open(t, { prepare });
    const panel = page.locator("#search");
    await done(page.locator("#digits"), /Read as/);
    assert.deepEqual(requests, []);

    await press(panel, "Download and search");
    await done(panel, /Ranked 8/);
    assert.match(await panel.getByRole("listitem").first().textContent(), /pasta|lentils/);

    await page.reload();
    await assertRanking(panel, "Search", "cpu");
    // The page itself still needs its server.
    assert.match(await panel.textContent(), /kept in this browser/);
    assert.doesNotMatch(await panel.textContent(), /offline/);
    assert.deepEqual(requests, Object.keys(FIXTURES));

    // Beyond the 512 tokens that the model has positions for.
    await panel
      .getByLabel("Sentences")
      .fill(`The puppy slept.\n<b>Coffee</b> ${"and more coffee ".repeat(300)}`);
    await panel.getByLabel("Query").fill("espresso");
    await page.keyboard.press("Enter");
    await done(panel, /Ranked 2 sentences; 2 new texts/);
    assert.match(await panel.getByRole("listitem").first().textContent(), /^<b>Coffee<\/b>/);

    await press(panel, "Remove the model");
    await panel.getByRole("button", { name: "Download and search" }).waitFor();
    assert.deepEqual(await page.evaluate(() => caches.keys()), []);
  });

  test("a download that fails or is cancelled keeps nothing, and can be tried again", async (t) => {
    const source = await hub(t);
    const panel = (await open(t, { prepare: source.prepare })).locator("#search");
    for (const [answer, message] of [
      [(route) => route.abort(), /could not be downloaded/],
      [(route) => route.fulfill({ status: 503, headers: CORS }), /503/],
      [
        (route) => route.fulfill({ body: "Sign in to this network", headers: CORS }),
        /23 bytes arrived/,
      ],
      [(route) => route.fulfill({ contentType: "text/html", headers: CORS }), /a web page/],
    ]) {
      source.answer = answer;
      await press(panel, "Download and search");
      assert.match(await failure(panel), message);
    }

    source.answer = (route, file) => file === "tokenizer.json" && source.redirect(route, file);
    await press(panel, "Download and search");
    await panel.getByText("712 kB of 91.1 MB").waitFor();
    await press(panel, "Cancel");
    await done(panel, /Cancelled/);

    source.answer = source.redirect;
    await panel.page().reload();
    await assertRanking(panel, "Download and search", "cpu");
  });

  test("works where the browser will not store the model", async (t) => {
    const source = await hub(t);
    const prepare = async (context) => {
      await source.prepare(context);
      await context.addInitScript(() => {
        // This also runs in the blank page that comes first.
        if (isSecureContext)
          Cache.prototype.put = () =>
            Promise.reject(new DOMException("Full", "QuotaExceededError"));
      });
    };
    const panel = (await open(t, { prepare })).locator("#search");
    await assertRanking(panel, "Download and search", "cpu");
    assert.match(await panel.textContent(), /would not store/);
  });
});
