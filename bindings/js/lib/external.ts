import * as check from "./check.js";
import { InvalidError, messageOf } from "./errors.js";
import { loadWith } from "./runtime.js";
import { checkedDType, checkedShape, type DType, fromParts, type OwnedTensor } from "./tensor.js";

/**
 * An operator of your own, which computes in JavaScript whatever the node.
 *
 * It may keep state, and is executed once in each run. Its methods must be synchronous, and what
 * they throw fails the call or the run that they were for.
 *
 * ```js
 * class Negate extends ExternOperator {
 *   shapes([x]) {
 *     return [x];
 *   }
 *   execute([x], [y]) {
 *     y.as("f32").set(x.as("f32").map((value) => -value));
 *   }
 * }
 * await registerLoader("negate", () => new Negate());
 * ```
 */
export abstract class ExternOperator {
  /** How many outputs it has. One, if this is absent. */
  outputCount?(): number;

  /**
   * Checks the inputs' dtypes, and gives the outputs'. If this is absent, the inputs must share one
   * dtype, which the outputs have too.
   */
  dtypes?(inputs: DType[]): readonly DType[];

  /** Checks the inputs' shapes, and gives the outputs'. They may depend on nothing else. */
  abstract shapes(inputs: number[][]): readonly (readonly number[])[];

  /** Fills the outputs, which start zeroed. The inputs are copies. */
  abstract execute(inputs: OwnedTensor[], outputs: OwnedTensor[]): void;

  /** Whether one may stand for both, where they have the same name and inputs. Never, if absent. */
  isSame?(other: this): boolean;

  /** Called once, when the last graph, sequence or run that has it is gone. */
  release?(): void;
}

/**
 * Has `create` make the operators that a model or {@link Graph.external} calls `name` or
 * `name:anything`, from a copy of their blob and their number of inputs. Rejects if the name is
 * taken.
 */
export async function registerLoader(
  name: string,
  create: (data: Uint8Array<ArrayBuffer>, inputCount: number) => ExternOperator,
): Promise<void> {
  check.callable("create", create);
  (await loadWith("extras")).registerLoader(check.text("a loader's name", name), {
    create: (data: ArrayBuffer, inputCount: number) =>
      answering(() => new Adapter(create(new Uint8Array(data), inputCount), inputCount)),
  });
}

/** Removes a loader, and says whether there was one. The operators that it has made stay valid. */
export async function unregisterLoader(name: string): Promise<boolean> {
  return (await loadWith("extras")).unregisterLoader(check.text("a loader's name", name));
}

/** A registered loader. */
export interface LoaderInfo {
  /** What an operator's name starts with, to select it. */
  readonly name: string;
}

/** The registered loaders, in the order of their names. */
export async function loaders(): Promise<LoaderInfo[]> {
  return (await loadWith("extras")).loaders().map((name) => ({ name }));
}

/** An operator as the WebAssembly module calls it. The module trusts what this answers. */
class Adapter {
  readonly outputCount: number;
  readonly #operator: ExternOperator;
  readonly #inputCount: number;

  constructor(operator: unknown, inputCount: number) {
    const type = "class that extends ExternOperator";
    this.#operator = check.instance("what a loader gives", operator, ExternOperator, type);
    this.#inputCount = inputCount;
    try {
      this.outputCount = check.size("outputCount()", this.#operator.outputCount?.() ?? 1);
    } catch (error) {
      this.release();
      throw error;
    }
  }

  dtypes(names: string): string {
    return answering(() => {
      const inputs = names.trim().split(" ") as DType[];
      if (!this.#operator.dtypes && new Set(inputs).size > 1)
        throw new InvalidError(`the dtypes ${inputs.join(", ")} differ`);
      const outputs = this.#operator.dtypes?.(inputs) ?? Array(this.outputCount).fill(inputs[0]);
      return check.list("the dtypes", outputs, (_, dtype) => checkedDType(dtype)).join(" ");
    });
  }

  shapes(inputs: number[][]): Uint32Array {
    return answering(() => {
      const shapes = check.list("the shapes", this.#operator.shapes(inputs), (_, shape) =>
        checkedShape(shape),
      );
      return Uint32Array.from(shapes.flatMap((shape) => [shape.length, ...shape]));
    });
  }

  execute(parts: [string, number[], ArrayBuffer][]): void {
    answering(() => {
      const [inputs, written] = [parts.map(fromParts), parts.slice(this.#inputCount)];
      const outputs = inputs.splice(this.#inputCount);
      const sizes = written.map(([, , buffer]) => buffer.byteLength);
      const operator: { execute(...tensors: OwnedTensor[][]): unknown } = this.#operator;
      if (operator.execute(inputs, outputs) instanceof Promise)
        throw new InvalidError("execute must be synchronous");
      if (written.some(([, , buffer], index) => buffer.byteLength !== sizes[index]))
        throw new InvalidError("execute gave an output's buffer away");
    });
  }

  isSame(other: Adapter): boolean {
    return reporting(() => this.#operator.isSame?.(other.#operator)) === true;
  }

  release(): void {
    reporting(() => this.#operator.release?.());
  }
}

/** The module takes a failure as text. */
function answering<T>(work: () => T): T {
  try {
    return work();
  } catch (error) {
    // eslint-disable-next-line @typescript-eslint/only-throw-error
    throw messageOf(error);
  }
}

/** For a method whose failure has no call to fail, and must not pass through the module. */
function reporting<T>(work: () => T): T | undefined {
  try {
    return work();
  } catch (error) {
    console.error(error);
    return undefined;
  }
}
