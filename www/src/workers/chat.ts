import { expose } from "comlink";
import { CompNode } from "compnode";
import { Decoder } from "../chat/decoder";
import { jsonOf } from "../chat/files";
import { type Message, Transcriber } from "../chat/transcriber";
import { modelAmong } from "../model-files";
import { load } from "./loading";

/** A prompt is read this many tokens at a time, which bounds memory and the wait for a Stop. */
const CHUNK = 32;
/** A small model can repeat itself for ever. */
const LONGEST_REPLY = 512;

interface Config {
  eos_token_id: number | number[];
  max_position_embeddings: number;
  head_dim: number;
  hidden_size: number;
  num_attention_heads: number;
}

export type Update =
  | { stage: "reading"; done: number; total: number }
  /** The reply so far. The rate leaves out the first token, whose time is the prompt's. */
  | { stage: "writing"; text: string; tokens: number; tokensPerSecond: number | undefined };

/** Gives whether to go on. */
export type Observer = (update: Update) => boolean | Promise<boolean>;

export type Ending = "end" | "stopped" | "length" | "context";

class Chat {
  constructor(
    private readonly transcriber: Transcriber,
    private readonly decoder: Decoder,
    private readonly ends: (number | undefined)[],
    private readonly context: number,
  ) {}

  async reply(conversation: Message[], observe: Observer): Promise<Ending> {
    const prompt = this.transcriber.encode(conversation);
    if (prompt.length >= this.context) {
      throw new Error(
        `The conversation is ${prompt.length} tokens long, and the model reads at most ${this.context}. Shorten the message, or start a new chat.`,
      );
    }
    const unread = await this.decoder.begin(prompt);
    let next = 0;
    for (let done = 0; done < unread.length; done += CHUNK) {
      if (!(await observe({ stage: "reading", done, total: unread.length }))) return "stopped";
      next = await this.decoder.read(unread.slice(done, done + CHUNK));
    }

    const reply: number[] = [];
    const start = performance.now();
    while (!this.ends.includes(next)) {
      const tokens = reply.push(next);
      const seconds = (performance.now() - start) / 1000;
      const tokensPerSecond = tokens > 1 && seconds > 0 ? (tokens - 1) / seconds : undefined;
      const text = this.transcriber.decode(reply);
      if (!(await observe({ stage: "writing", text, tokens, tokensPerSecond }))) return "stopped";
      if (prompt.length + tokens >= this.context) return "context";
      if (tokens >= LONGEST_REPLY) return "length";
      next = await this.decoder.read([next]);
    }
    return "end";
  }
}

let chat: Chat | undefined;
/** A reply that was stopped may still be in its last step. */
let latest: Promise<unknown> = Promise.resolve();

const api = {
  async load(device: string, files: File[]): Promise<void> {
    const model = modelAmong(files);
    if (!model) throw new Error("There is no ONNX file.");
    const transcriber = await Transcriber.from(files);
    const config = await jsonOf<Config>(files, "config.json");
    const generation = await jsonOf<Config>(files, "generation_config.json");
    const { hidden_size: width, num_attention_heads: heads } = config;
    const headSize = config.head_dim ?? (width && heads && width / heads);

    const sequence = await load(await CompNode.load(device), { model, weights: files });
    const ends = [transcriber.end, config.eos_token_id, generation.eos_token_id].flat();
    chat = new Chat(
      transcriber,
      new Decoder(sequence, headSize),
      ends,
      config.max_position_embeddings ?? Infinity,
    );
  },

  /** Always takes the likeliest token. */
  reply(conversation: Message[], observe: Observer): Promise<Ending> {
    const replying = latest.then(() => {
      if (!chat) throw new Error("The model is not loaded.");
      return chat.reply(conversation, observe);
    });
    latest = replying.catch(() => undefined);
    return replying;
  },
};

export type ChatApi = typeof api;
expose(api);
