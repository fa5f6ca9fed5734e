// Each runtime making a decoder's tokens, with its KV cache fed back the quickest way it has.
//
// Both are given the same tokens, so that their logits can be compared. After the last they go back
// to the end of the prompt, and so every turn is at the same context.

import type { DeviceTensor } from "compnode";
import { type Build, type PeerTensors, openOurs, openPeer } from "./runtimes.js";
import type { Data, Decoding, Side, Work } from "./work.js";

export async function ours(
  work: Work,
  decoding: Decoding,
  build: Build,
  locator: string,
  label: string,
): Promise<Side> {
  const { sequence, Tensor } = await openOurs(work, build, locator);
  type Outputs = Record<string, DeviceTensor> & Disposable;
  return decoder<InstanceType<typeof Tensor>, Outputs>(work, decoding, label, {
    Tensor,
    inputNames: sequence.inputs.map(({ name }) => name),
    step: (inputs) => Promise.resolve(sequence.execute(inputs)),
    logits: async (outputs) => (await outputs[work.output]!.toHost()).data as Float32Array,
    release: (outputs) => outputs[Symbol.dispose](),
  });
}

/** Its WebAssembly provider cannot keep an output inside the module, so the caches come and go. */
export async function peer(work: Work, decoding: Decoding, label: string): Promise<Side> {
  const { session, Tensor } = await openPeer(work, "ort.wasm", "wasm");
  return decoder<PeerTensors[string], PeerTensors>(work, decoding, label, {
    Tensor,
    inputNames: session.inputNames,
    step: (inputs) => session.run(inputs),
    logits: (outputs) => Promise.resolve(outputs[work.output]!.data as Float32Array),
    release: () => {},
  });
}

interface Runtime<Host, Outputs extends Record<string, unknown>> {
  Tensor: new (data: Data, shape: number[]) => Host;
  inputNames: readonly string[];
  step(inputs: Record<string, Host | Outputs[string]>): Promise<Outputs>;
  logits(outputs: Outputs): Promise<Float32Array>;
  release(outputs: Outputs): void;
}

async function decoder<Host, Outputs extends Record<string, unknown>>(
  work: Work,
  { prompt, tokens, emptyCache, correlation }: Decoding,
  label: string,
  runtime: Runtime<Host, Outputs>,
): Promise<Side> {
  const row = (values: number[]): Host =>
    new runtime.Tensor(BigInt64Array.from(values, BigInt), [1, values.length]);

  function step(ids: number[], past: number, earlier?: Outputs): Promise<Outputs> {
    const given: Partial<Record<string, Host>> = {
      input_ids: row(ids),
      attention_mask: row(Array<number>(past + ids.length).fill(1)),
      position_ids: row(ids.map((_, index) => past + index)),
    };
    const cache = (name: string): Host | Outputs[string] =>
      earlier
        ? (earlier[name.replace("past_key_values", "present")] as Outputs[string])
        : new runtime.Tensor(new Float32Array(), emptyCache);
    const inputs = runtime.inputNames.map((name) => [name, given[name] ?? cache(name)] as const);
    return runtime.step(Object.fromEntries(inputs));
  }

  const afterPrompt = await step(prompt, 0);
  let [latest, made] = [afterPrompt, 0];
  let logits: Float32Array;
  return {
    label,
    correlation,
    async run() {
      const outputs = await step([tokens[made]!], prompt.length + made, latest);
      logits = await runtime.logits(outputs);
      if (latest !== afterPrompt) runtime.release(latest);
      [latest, made] = [outputs, made + 1];
      if (made < tokens.length) return;
      runtime.release(latest);
      [latest, made] = [afterPrompt, 0];
    },
    result: () => Promise.resolve(logits),
  };
}
