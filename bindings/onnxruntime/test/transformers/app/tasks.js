// What a user of transformers.js writes. It runs in Node and in a page, on either runtime.

import * as transformers from "@huggingface/transformers";

const { env, pipeline, random, RawImage, Tensor } = transformers;

const TEXTS = ["The tide went out.", "A much longer sentence, so that the first one is padded."];
const CHAT = [{ role: "user", content: "Which river flows through Vienna?" }];

const TOKENS = 12;

const ranking = (classes) => ({
  exact: classes.map((it) => it.label),
  close: classes.map((it) => it.score),
});

/** Each gives what must be `exact`, and the numbers that must be `close`. */
const TASKS = {
  async "feature-extraction"(extract) {
    const { dims, data } = await extract(TEXTS, { pooling: "mean", normalize: true });
    return { exact: dims, close: [...data] };
  },

  async "text-classification"(classify) {
    return ranking((await classify(TEXTS, { top_k: 3 })).flat());
  },

  async "image-classification"(classify, read) {
    const pixels = new Uint8ClampedArray(await read("cat.rgb"));
    return ranking(await classify(new RawImage(pixels, 224, 224, 3)));
  },

  async "text-generation"(generate) {
    async function tokens(options) {
      const steps = [];
      const streamer = { put: ([ids]) => steps.push(ids.map(Number)), end() {} };
      await generate(CHAT, { max_new_tokens: TOKENS, streamer, ...options });
      // The first step is the prompt.
      return steps.slice(1).flat();
    }
    const greedy = await tokens({ do_sample: false });
    random.seed(1);
    return { exact: { greedy, sampled: await tokens({ do_sample: true, top_k: 5 }) } };
  },

  async "automatic-speech-recognition"(transcribe, read) {
    const audio = new Float32Array(await read("speech.f32"));
    return { exact: await transcribe(audio, { language: "en", max_new_tokens: 16 }) };
  },
};

/** The functions for which transformers.js runs small models of its own. */
async function tensorFunctions() {
  const { interpolate_4d, matmul, rfft, slice, topk } = transformers;
  const waves = (...dims) => {
    const length = dims.reduce((product, size) => product * size);
    return new Tensor(
      "float32",
      Float32Array.from({ length }, (_, at) => Math.sin(at)),
      dims,
    );
  };
  const resize = (mode) => interpolate_4d(waves(1, 2, 4, 5), { size: [7, 3], mode });
  const results = await Promise.all([
    ...["nearest", "bilinear", "bicubic"].map(resize),
    matmul(waves(2, 3), waves(3, 4)),
    rfft(waves(1, 12), new Tensor("int64", [1n], [])),
    slice(waves(4, 5), [1], [5], [1], [2]),
    topk(waves(2, 6), 3),
  ]);
  return {
    exact: results.flat().map((it) => [it.type, ...it.dims]),
    close: results.flat().flatMap((it) => Array.from(it.data, Number)),
  };
}

function load({ task, model, dtype, device }, folder) {
  Object.assign(env, {
    allowLocalModels: true,
    allowRemoteModels: false,
    localModelPath: folder,
    useBrowserCache: false,
  });
  return pipeline(task, model, { dtype, device });
}

/**
 * Runs a job's task `repeats` times, and gives the last result. Of the host, `folder` has the models,
 * `read` gives a sample's `ArrayBuffer`, and `measure`, if there is one, is called after each time.
 */
export async function perform(job, { folder, read, measure }) {
  const { versions } = env.backends.onnx;
  if (!job.model) return { ...(await tensorFunctions()), versions };

  const pipe = await load(job, folder);
  const measures = [];
  let result;
  for (let count = 0; count < (job.repeats ?? 1); count++) {
    result = await TASKS[job.task](pipe, read);
    measures.push(await measure?.());
  }
  await pipe.dispose();
  return { ...result, measures, versions };
}

/** Generates for a padded batch, and continues twice from one cache. Gives the tokens and some keys. */
export async function converse(job, { folder }) {
  const { model, tokenizer } = await load(job, folder);
  const options = { max_new_tokens: 5, do_sample: false, return_dict_in_generate: true };
  tokenizer.padding_side = "left";
  const batch = await model.generate({ ...tokenizer(TEXTS, { padding: true }), ...options });

  const { sequences, past_key_values } = await model.generate({
    ...tokenizer(TEXTS[0]),
    ...options,
  });
  const clones = Object.entries(past_key_values).map(([name, it]) => [name, it.clone()]);
  const saved = new transformers.DynamicCache(Object.fromEntries(clones));
  const inputs = { input_ids: sequences, attention_mask: transformers.ones_like(sequences) };
  const answers = [batch];
  for (const cache of [past_key_values, saved]) {
    answers.push(await model.generate({ ...inputs, past_key_values: cache, ...options }));
  }
  return {
    exact: answers.map((it) => Array.from(it.sequences.data, Number)),
    close: [...past_key_values["past_key_values.1.key"].data],
    versions: env.backends.onnx.versions,
  };
}

/** For each token of the job's `answers`, how many the model finds likelier after those before. */
export async function rank(job, { folder }) {
  const generate = await load(job, folder);
  const ranks = [];
  for (const answer of job.answers) {
    const tokens = answer.values();
    const follow = (_, logits) => {
      const token = tokens.next().value;
      ranks.push(logits.data.filter((it) => it > logits.data[token]).length);
      logits.data.fill(-Infinity)[token] = 0;
      return logits;
    };
    await generate(CHAT, {
      max_new_tokens: answer.length,
      do_sample: false,
      logits_processor: [follow],
    });
  }
  return ranks;
}
