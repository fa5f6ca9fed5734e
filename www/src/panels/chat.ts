import { proxy } from "comlink";
import { Background } from "../background";
import { ModelPicker } from "../chat/model-picker";
import { Transcript } from "../chat/transcript";
import { button, element, form, labelled } from "../dom";
import { count, threeFigures } from "../format";
import type { Panel } from "../panel";
import { Progress } from "../widgets/progress";
import { Status } from "../widgets/status";
import type { ChatApi, Ending, Update } from "../workers/chat";
import ChatWorker from "../workers/chat?worker";
import "./chat.css";

const ENDINGS: Record<Ending, string> = {
  end: "Answered.",
  stopped: "Stopped.",
  length: "The reply was cut short, since it had grown long.",
  context: "The reply was cut short, since the model can read no more. Start a new chat.",
};

export const chat: Panel = {
  id: "chat",
  title: "Chat",
  summary:
    "Talk to SmolLM2-135M in 4 bits, or to a model of your own. One so small is often wrong.",

  build(machine) {
    const status = new Status();
    const progress = new Progress();
    const transcript = new Transcript();
    const speed = element("p", { class: "speed quiet note" });
    const message = element("textarea", { rows: 2, required: true, enterkeyhint: "send" });
    const submit = element("button", { class: "primary" });
    const stop = button("Stop", () => finish(ENDINGS.stopped), { hidden: true });
    const restart = button("New chat", () => {
      finish("");
      transcript.clear();
      speed.textContent = "";
    });
    const picker = new ModelPicker({
      onModel: () => unload(""),
      onNeedsDownload: (it) => (submit.textContent = it ? "Download and send" : "Send"),
      onError: fail,
    });

    let device = "";
    let worker: Background<ChatApi> | undefined;
    let isLoaded = false;
    let turn: AbortController | undefined;

    /** Ends the turn, if there is one. A loaded model stays, and one that is loading does not. */
    function finish(said: string): void {
      turn?.abort();
      turn = undefined;
      if (!isLoaded) {
        worker?.stop();
        worker = undefined;
      }
      const unanswered = transcript.settle();
      if (unanswered) message.value = [unanswered, message.value].filter(Boolean).join("\n");
      progress.hide();
      stop.hidden = true;
      status.say(said);
    }

    function unload(said: string): void {
      isLoaded = false;
      finish(said);
    }

    function fail(error: unknown): void {
      finish("");
      status.fail(error);
    }

    function show(update: Update): void {
      if (update.stage === "reading") return progress.show(update.done, update.total);
      const { text, tokens, tokensPerSecond } = update;
      if (tokens === 1) status.busy("Writing…");
      progress.hide();
      transcript.answer(text);
      const rate = tokensPerSecond ? `, at ${threeFigures.format(tokensPerSecond)} tokens/s` : "";
      speed.textContent = `${count(tokens, "token")} on ${device}${rate}`;
    }

    async function converse(signal: AbortSignal): Promise<void> {
      if (!worker) {
        status.busy("Fetching the model…");
        const files = await picker.obtain(signal, progress);
        signal.throwIfAborted();
        status.busy(`Loading the model on ${device}…`);
        worker = new Background<ChatApi>(ChatWorker, fail);
        await worker.api.load(device, files);
        isLoaded = true;
      }
      status.busy("Reading the conversation…");
      // The simulation would take its share of the device, and of the figure shown.
      signal.addEventListener("abort", machine.hush());
      const observe = (update: Update): boolean => {
        if (!signal.aborted) show(update);
        return !signal.aborted;
      };
      const ending = await worker.api.reply(transcript.messages, proxy(observe));
      if (signal.aborted) return;
      const isEmpty = transcript.messages.at(-1)?.role === "user";
      finish(isEmpty ? "The model had nothing to say." : ENDINGS[ending]);
    }

    function send(): void {
      if (turn || !message.value.trim()) return;
      const { signal } = (turn = new AbortController());
      transcript.ask(message.value);
      message.value = speed.textContent = "";
      stop.hidden = false;
      converse(signal).catch((error: unknown) => signal.aborted || fail(error));
    }

    message.addEventListener("keydown", (event) => {
      if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
      event.preventDefault();
      send();
    });
    machine.follow((choice) => {
      // A download has no worker yet, and goes on.
      if (worker && choice.device !== device)
        unload(turn ? "Stopped, since the device changed." : "");
      device = choice.device;
    });

    const whole = element(
      "div",
      { class: "stack" },
      transcript.element,
      form(send, { class: "row" }, labelled("Message", message), submit, stop, restart),
      progress.element,
      element("div", { class: "row centred" }, status.element, speed),
      picker.element,
    );
    picker.zone.cover(whole);
    return [whole];
  },
};
