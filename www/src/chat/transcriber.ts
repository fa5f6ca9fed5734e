import { Template } from "@huggingface/jinja";
import { Tokenizer } from "@huggingface/tokenizers";
import { jsonOf, textOf } from "./files";

export interface Message {
  role: "user" | "assistant";
  content: string;
}

interface TokenizerFile {
  added_tokens: { id: number; content: string; special?: boolean }[];
}

interface TokenizerConfig {
  chat_template: string | { name: string; template: string }[];
  bos_token: string | { content: string } | null;
  eos_token: string | { content: string } | null;
}

/** A noncharacter. The tokenizer is made to know a special token only with this before it. */
const MARK = "\uFDD0";

function spelling(token: TokenizerConfig["eos_token"] | undefined): string {
  return typeof token === "string" ? token : (token?.content ?? "");
}

/** Turns a conversation into tokens, by the model's chat template, and tokens into text. */
export class Transcriber {
  readonly #tokenizer: Tokenizer;
  readonly #specials: RegExp;
  readonly #spellings: Record<string, string>;
  /** The tokenizer's own end token, if it has one. */
  readonly end: number | undefined;

  private constructor(
    { added_tokens: added = [], ...rest }: Partial<TokenizerFile>,
    config: Partial<TokenizerConfig>,
    private readonly template: Template,
  ) {
    const marked = added.map((it) => (it.special ? { ...it, content: MARK + it.content } : it));
    this.#tokenizer = new Tokenizer({ ...rest, added_tokens: marked }, config);
    const patterns = added
      .filter((it) => it.special)
      .map((it) => it.content.replace(/[^\w\s]/g, "\\$&"));
    this.#specials = new RegExp(`(${MARK})?(${patterns.join("|") || "(?!)"})`, "g");
    this.#spellings = {
      bos_token: spelling(config.bos_token),
      eos_token: spelling(config.eos_token),
    };
    this.end = this.#tokenizer.token_to_id(this.#toggle(spelling(config.eos_token)));
  }

  static async from(files: File[]): Promise<Transcriber> {
    const config = await jsonOf<TokenizerConfig>(files, "tokenizer_config.json");
    const given = (await textOf(files, "chat_template.jinja")) ?? config.chat_template;
    const template = Array.isArray(given)
      ? given.find(({ name }) => name === "default")?.template
      : given;
    if (!template)
      throw new Error(
        "The model has no chat template. If it has a chat_template.jinja, drop that too.",
      );
    return new Transcriber(await jsonOf(files, "tokenizer.json"), config, new Template(template));
  }

  /** A message that spells out a special token stays text: it is marked twice, which unmarks it. */
  encode(conversation: Message[]): number[] {
    const messages = conversation.map(({ role, content }) => ({
      role,
      content: this.#toggle(content.replaceAll(MARK, "")),
    }));
    const prompt = this.template.render({
      messages,
      add_generation_prompt: true,
      ...this.#spellings,
    });
    return this.#tokenizer.encode(this.#toggle(prompt), { add_special_tokens: false }).ids;
  }

  /** Leaves out a last character whose bytes have not all come. */
  decode(tokens: number[]): string {
    const options = { skip_special_tokens: true, clean_up_tokenization_spaces: false };
    return this.#tokenizer.decode(tokens, options).replace(/\uFFFD+$/, "");
  }

  #toggle(text: string): string {
    return text.replace(this.#specials, (_, mark: string | undefined, special: string) =>
      mark ? special : MARK + special,
    );
  }
}
