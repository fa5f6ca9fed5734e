import { expose } from "comlink";
import { CompNode, Model, Tensor } from "compnode";
import { CELLS } from "../framing";

export interface Example {
  cells: Float32Array;
  digit: number;
}

/** Learning ends when every example is read rightly with this probability. */
const SURE = 0.9;
const MOST_STEPS = 500;
const RATE = 1e-3;

const api = {
  /** Trains the model at `url` on the examples, and gives it as a file, unless they contradict each other. */
  async learn(url: string, examples: Example[]): Promise<{ file: File; steps: number }> {
    using model = await Model.fromOnnx(await CompNode.load("cpu0"), url);
    const { graph } = model;
    // The one scalar only scales the pixels.
    const names = model.weightNames.filter((name) => model.value(name).staticShape?.length);
    const weights = names.map((name) => model.makeState(name));
    const digits = graph.input("digits", "i64", [null, 1]);
    const chances = model.value("probabilities").gatherElements(digits, 1);
    const gradients = graph.gradients(chances.add(1e-30).log().mean([]).neg(), weights);
    gradients.forEach((gradient, index) => weights[index]?.adam(gradient, RATE));
    using step = graph.compile({ lowest: chances.min([]) });

    const pixels = Float32Array.from(examples.flatMap((it) => [...it.cells]));
    const inputs = {
      images: new Tensor(pixels, [examples.length, CELLS, CELLS]),
      digits: Tensor.from(
        examples.map((it) => [it.digit]),
        "i64",
      ),
    };
    for (let steps = 1; steps <= MOST_STEPS; steps++) {
      const { lowest } = await step.run(inputs);
      if (Number(lowest?.data[0]) < SURE) continue;
      using trained = await model.trained(step);
      return { file: new File([trained.toOnnx()], "digits.onnx"), steps };
    }
    throw new Error("The model cannot learn that: a drawing just like it is another digit.");
  },
};

export type LearningApi = typeof api;
expose(api);
