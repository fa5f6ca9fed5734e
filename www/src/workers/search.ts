import { Tokenizer } from "@huggingface/tokenizers";
import { expose } from "comlink";
import { CompNode, Model, type Sequence, Tensor } from "compnode";

/** The most tokens that MiniLM is meant to read. The rest of a longer text is ignored. */
const LONGEST = 256;
const BATCH = 8;

export interface Match {
  sentence: string;
  similarity: number;
}

export interface Ranked {
  /** The best first. */
  ranking: Match[];
  /** How many texts were not known from the search before, and how long they took. */
  embedded: number;
  milliseconds: number;
}

/** MiniLM gives a vector for each token. This adds their mean, without the padding, at unit length. */
async function compile(node: CompNode, file: Blob): Promise<Sequence> {
  using model = await Model.fromOnnx(node, file);
  const mask = model.value("attention_mask").cast("f32").unsqueeze([-1]);
  const mean = model.value("last_hidden_state").mul(mask).mean([1]);
  const squaredLength = mean
    .unsqueeze([1])
    .matmul(mean.unsqueeze([2]))
    .flatten();
  return model.graph.compile({ embeddings: mean.div(squaredLength.sqrt()) });
}

class Embedder {
  constructor(
    private readonly tokenizer: Tokenizer,
    private readonly sequence: Sequence,
  ) {}

  async embed(texts: string[]): Promise<[string, Float32Array][]> {
    const rows = texts.map((text) => this.#tokens(text));
    const length = Math.max(...rows.map((row) => row.length));
    const zeros = (): Tensor => Tensor.zeros("i64", [rows.length, length]);
    const inputs = { input_ids: zeros(), attention_mask: zeros(), token_type_ids: zeros() };
    rows.forEach((row, index) => {
      inputs.input_ids.as("i64").set(row.map(BigInt), index * length);
      inputs.attention_mask.as("i64").fill(1n, index * length, index * length + row.length);
    });

    // The browser may have taken the GPU away since the last search.
    await this.sequence.recover();
    const all = (await this.sequence.run(inputs))["embeddings"]?.as("f32") ?? new Float32Array();
    const width = all.length / texts.length;
    return texts.map((text, index) => [text, all.subarray(index * width, (index + 1) * width)]);
  }

  #tokens(text: string): number[] {
    const { ids } = this.tokenizer.encode(text);
    // The last one marks the end.
    return ids.length > LONGEST ? [...ids.slice(0, LONGEST - 1), ...ids.slice(-1)] : ids;
  }
}

let embedder: Embedder | undefined;
let known = new Map<string, Float32Array>();

const api = {
  async load(device: string, [vocabulary, model]: File[]): Promise<void> {
    if (!vocabulary || !model) throw new Error("A tokenizer and a model are needed.");
    const tokenizer = new Tokenizer(JSON.parse(await vocabulary.text()) as object, {});
    embedder = new Embedder(tokenizer, await compile(await CompNode.load(device), model));
  },

  async rank(
    query: string,
    sentences: string[],
    onProgress: (done: number, total: number) => unknown,
  ): Promise<Ranked> {
    if (!embedder) throw new Error("The model is not loaded.");
    const texts = new Set([query, ...sentences]);
    known = new Map([...known].filter(([text]) => texts.has(text)));
    // Texts of like length waste the least on padding.
    const fresh = [...texts].filter((text) => !known.has(text)).sort((a, b) => a.length - b.length);

    const start = performance.now();
    for (let done = 0; done < fresh.length; done += BATCH) {
      await onProgress(done, fresh.length);
      for (const [text, vector] of await embedder.embed(fresh.slice(done, done + BATCH)))
        known.set(text, vector);
    }
    const milliseconds = performance.now() - start;

    const ranking = sentences.map((sentence) => ({
      sentence,
      similarity: dot(known.get(query), known.get(sentence)),
    }));
    ranking.sort((a, b) => b.similarity - a.similarity);
    return { ranking, embedded: fresh.length, milliseconds };
  },
};

function dot(a: Float32Array = Float32Array.of(), b: Float32Array = Float32Array.of()): number {
  return a.reduce((sum, value, index) => sum + value * (b[index] ?? 0), 0);
}

export type SearchApi = typeof api;
expose(api);
