import { type DeviceTensor, type InputInfo, type Sequence, Tensor } from "compnode";
import { numbersOf } from "../workers/numbers";

/** The inputs that follow from the new tokens and the number already in the KV cache. */
const DERIVED = new Map<string, (tokens: number[], past: number) => number[]>([
  ["input_ids", (tokens) => tokens],
  ["attention_mask", (tokens, past) => Array<number>(past + tokens.length).fill(1)],
  ["position_ids", (tokens, past) => tokens.map((_, index) => past + index)],
  ["cache_position", (tokens, past) => tokens.map((_, index) => past + index)],
  ["logits_to_keep", () => [1]],
  ["num_logits_to_keep", () => [1]],
]);

const presentOf = (past: string): string => past.replace(/^past(_key_values)?/, "present");

/** A batch of one, in the rank and the integer type that the model declares. */
function integers({ dtype, dims }: InputInfo, values: number[]): Tensor {
  const data = dtype === "i32" ? Int32Array.from(values) : BigInt64Array.from(values, BigInt);
  return new Tensor(data, [1, values.length].slice(2 - (dims?.length ?? 2)));
}

/** Its shape is `[batch, heads, length, head size]`, and some exporters leave the last open. */
function emptyCache({ name, dtype, dims = [] }: InputInfo, headSize: number | undefined): Tensor {
  const shape = dims.map((dim, axis) => {
    const size = typeof dim === "number" ? dim : [1, undefined, 0, headSize][axis];
    if (size === undefined)
      throw new Error(`The shape of ${name} is not known. Drop config.json too.`);
    return size;
  });
  return Tensor.zeros(dtype, shape);
}

/** A language model and its KV cache, which stays on the device. */
export class Decoder {
  readonly #empty: Map<string, Tensor>;
  #outputs: Record<string, DeviceTensor> = {};
  #cached: number[] = [];

  constructor(
    private readonly sequence: Sequence,
    headSize: number | undefined,
  ) {
    const { inputs, outputNames } = sequence;
    const caches = inputs.filter(
      ({ name }) => name.startsWith("past") && outputNames.includes(presentOf(name)),
    );
    const unknown = inputs.find((it) => !DERIVED.has(it.name) && !caches.includes(it));
    if (unknown) throw new Error(`The model needs ${unknown.name}, which a chat cannot give it.`);
    if (caches.length === 0 || !outputNames.includes("logits"))
      throw new Error("The model is not a decoder that gives logits and a KV cache.");
    this.#empty = new Map(caches.map((it) => [it.name, emptyCache(it, headSize)]));
  }

  /** Keeps the cache if `prompt` continues what it holds, and gives the tokens still to be read. */
  async begin(prompt: number[]): Promise<number[]> {
    // The browser may have taken the GPU away, and the cache with it.
    const { node } = this.sequence;
    await this.sequence.recover();
    const continues =
      this.#cached.length < prompt.length &&
      this.#cached.every((it, index) => it === prompt[index]);
    if (!continues || node !== this.sequence.node) this.#forget();
    return prompt.slice(this.#cached.length);
  }

  /** Reads more tokens, and gives the likeliest to follow them. */
  async read(tokens: number[]): Promise<number> {
    try {
      const inputs = this.sequence.inputs.map((it) => [it.name, this.#input(it, tokens)] as const);
      const outputs = this.sequence.execute(Object.fromEntries(inputs));
      this.#hold(outputs);
      this.#cached.push(...tokens);
      return await likeliest(outputs["logits"] as DeviceTensor);
    } catch (error) {
      this.#forget();
      // A failed run is reported once more, which must not fail the next reply.
      await this.sequence.wait().catch(() => undefined);
      throw error;
    }
  }

  #input(info: InputInfo, tokens: number[]): Tensor | DeviceTensor {
    const derive = DERIVED.get(info.name);
    if (derive) return integers(info, derive(tokens, this.#cached.length));
    return this.#outputs[presentOf(info.name)] ?? (this.#empty.get(info.name) as Tensor);
  }

  #hold(outputs: Record<string, DeviceTensor>): void {
    for (const former of Object.values(this.#outputs)) former.dispose();
    this.#outputs = outputs;
  }

  #forget(): void {
    this.#hold({});
    this.#cached = [];
  }
}

/** Only the last token's logits come back to the host. */
async function likeliest({ buffer, dtype, shape }: DeviceTensor): Promise<number> {
  const last = Tensor.zeros(dtype, shape.slice(-1));
  new Uint8Array(last.data.buffer).set(await buffer.read(buffer.byteLength - last.data.byteLength));
  const logits = numbersOf(last);
  let [best, highest] = [-1, -Infinity];
  for (let token = 0; token < logits.length; token++) {
    const logit = Number(logits[token]);
    if (logit > highest) [best, highest] = [token, logit];
  }
  if (best < 0) throw new Error("The model's logits are not numbers.");
  return best;
}
