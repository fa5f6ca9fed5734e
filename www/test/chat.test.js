import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { describe, test } from "node:test";
import { binaryModel } from "./support/onnx.js";
import { done, dropAll, failure, playground, press, root } from "./support/page.js";

const HUB =
  /^https:\/\/huggingface\.co\/HuggingFaceTB\/SmolLM2-135M-Instruct\/resolve\/[0-9a-f]{40}\/(?:onnx\/)?(.*)$/;
const CORS = { "access-control-allow-origin": "*" };

// The decoder's tokens are numbers, and the next is the sum of the last two. Its tokenizer spells 21 as
// markup, and has 144 for an end token.
const words = Array.from({ length: 1000 }, (_, id) => ({ 21: "<b>", 144: "<end>" })[id] ?? `${id}`);
const FILES = {
  "config.json": JSON.stringify({ max_position_embeddings: 80 }),
  "tokenizer_config.json": JSON.stringify({
    eos_token: "<end>",
    chat_template: "{% for message in messages %}{{ message.content }} {% endfor %}",
  }),
  "tokenizer.json": JSON.stringify({
    added_tokens: [{ id: 144, content: "<end>", special: true }],
    normalizer: null,
    pre_tokenizer: { type: "BertPreTokenizer" },
    post_processor: null,
    decoder: null,
    model: {
      type: "WordPiece",
      unk_token: "7",
      continuing_subword_prefix: "##",
      vocab: Object.fromEntries(words.map((word, id) => [word, id])),
    },
  }),
  "model_q4.onnx": readFileSync(join(root, "assets/fibonacci.onnx")),
};

async function send(panel, text) {
  await panel.getByLabel("Message").fill(text);
  await panel.getByLabel("Message").press("Enter");
}

const said = (panel) => panel.getByRole("log").locator("p").allTextContents();

describe("chat with the hub's model", () => {
  const open = playground({ webgpu: true });

  test("downloads a model once, and holds a conversation on each device", async (t) => {
    const requests = [];
    let holdsModel = true;
    const prepare = (context) =>
      context.route(HUB, (route) => {
        const [, name] = HUB.exec(route.request().url());
        requests.push(name);
        if (!(holdsModel && name.endsWith(".onnx")))
          return route.fulfill({ body: FILES[name], headers: CORS });
      });
    const page = await open(t, { prepare });
    const panel = page.locator("#chat");
    await done(page.locator("#devices"), /Running on cpu/);
    await panel.getByLabel("Message").fill("1 1");
    assert.deepEqual(requests, []);

    const asked = page.waitForRequest(/model_q4/);
    await press(panel, "Download and send");
    await asked;
    await panel.getByText(/^[\d.]+ kB of 184 MB$/).waitFor();
    await press(panel, "Stop");
    await done(panel, /Stopped/);
    assert.equal(await panel.getByLabel("Message").inputValue(), "1 1");

    [holdsModel, requests.length] = [false, 0];
    await press(panel, "Download and send");
    await done(panel, /Answered/);
    assert.deepEqual(await said(panel), ["1 1", "2 3 5 8 13 <b> 34 55 89"]);
    assert.equal(await panel.locator("b").count(), 0);
    assert.match(
      await panel.locator(".speed").textContent(),
      /^9 tokens on cpu.*, at [\d,.]+ tokens\/s$/,
    );

    await page.getByRole("button", { name: /^wgpu0/ }).click();
    await done(page.locator("#devices"), /Running on wgpu0/);
    await press(panel, "New chat");
    await send(panel, "13 34 55");
    await done(panel, /Answered/);
    // This reply depends on the last token of the one before, which is in the KV cache.
    await send(panel, "977");
    await panel.getByText(/^66 43 109 /).waitFor();
    assert.match(await panel.locator(".speed").textContent(), /on wgpu0/);
    assert.deepEqual(requests, Object.keys(FILES));
  });
});

describe("chat with a dropped model", () => {
  const open = playground({ webgpu: false });

  test("takes its files in several drops, streams, stops, and loses no message", async (t) => {
    const page = await open(t);
    const panel = page.locator("#chat");
    const zone = panel.getByText("Drop a language model");
    const { "model_q4.onnx": decoder, ...rest } = FILES;
    await done(page.locator("#devices"), /Running on cpu/);

    await dropAll(zone, { "add.onnx": binaryModel("Add"), ...rest });
    await send(panel, "2 2");
    assert.match(await failure(panel), /needs x, which a chat cannot give/);
    await dropAll(zone, { "own.onnx": decoder });
    await press(panel, "Send");
    assert.match(await failure(panel), /tokenizer\.json and tokenizer_config\.json/);
    await dropAll(zone, rest);

    // Stop is pressed as the third token is shown, however fast they come.
    await panel.evaluate((panel) => {
      const stop = [...panel.querySelectorAll("button")].find((it) => it.textContent === "Stop");
      const log = panel.querySelector("[role=log]");
      new MutationObserver((_, observer) => {
        if (log.lastChild?.textContent !== "4 6 10") return;
        observer.disconnect();
        stop.click();
      }).observe(log, { childList: true });
    });
    await press(panel, "Send");
    await done(panel, /Stopped/);

    // As text this is three unknown words, each read as 7. As the end token it would be 144.
    await send(panel, "<end>");
    await done(panel, /can read no more/);
    const [, stopped, , reply] = await said(panel);
    assert.equal(stopped, "4 6 10");
    assert.match(reply, /^14 <b> 35 /);

    await send(panel, "1");
    assert.match(await failure(panel), /reads at most 80/);
    assert.equal(await panel.getByLabel("Message").inputValue(), "1");
    assert.equal((await said(panel)).length, 4);
    assert.ok(await page.locator("#model h3").isHidden());
  });
});
