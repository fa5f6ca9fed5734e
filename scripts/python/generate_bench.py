"""Times a prompt and the tokens after it, in `compnode generate` and in ONNX Runtime."""

import json
import math
import statistics
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

import arithmetic
from bench import Work, argument_parser, peak_memory, report_rounds
from models import Feed
from transformer_bench import idle_peak, memory
from zoo.recipes.decoders import tokens
from zoo.recipes.tools import next_cache

LOCATOR, THREADS, TOKENS = "multithread2", 2, 32
PROMPTS = [37, 1200]
# For a token after each prompt.
TARGETS = {
    "smollm2": [0.9, 0.65],
    "smollm2_int8": [0.5, 0.4],
    "smollm2_q4": [0.6, 0.45],
    "smollm2_genai_q4": [0.85, 0.6],
}
PROMPT_TARGET = 0.95
# SmolLM2's keys and values: 30 layers, with 3 heads of 64 floats.
HEADS, HEAD, CACHE_BYTES = 3, 64, 2 * 30 * 3 * 64 * 4


@dataclass
class Reply:
    ids: list[int]
    prompt_ms: float
    token_ms: float
    peak: int = 0


def ours(binary: Path, model: Path, prompt: list[int]) -> Reply:
    run = [str(binary), "generate", str(model), "--on", LOCATOR, "--json"]
    run += ["--ids", ",".join(map(str, prompt)), "--tokens", str(TOKENS)]
    printed, peak = peak_memory(run)
    reply = json.loads(printed)
    return Reply(reply["ids"], reply["prompt_ms"], statistics.median(reply["token_ms"]), peak)


def theirs(model: Path, prompt: list[int]) -> Reply:
    """In a new session, as ours is. Its outputs are fed back as they are, with no copy."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = THREADS, 3
    session = onnxruntime.InferenceSession(model, options)
    inputs = [it.name for it in session.get_inputs()]
    outputs = [it.name for it in session.get_outputs()]
    cache: Feed = dict.fromkeys(inputs, np.zeros((1, HEADS, 0, HEAD), np.float32))
    ids, past, times = list(prompt), 0, []
    for _ in range(TOKENS):
        start = time.perf_counter()
        given = cache | tokens(np.array([ids[past:]]), past)
        results = session.run(outputs, {name: given[name] for name in inputs})
        past, cache = len(ids), next_cache(dict(zip(outputs, results, strict=True)))
        ids.append(int(results[outputs.index("logits")][0, -1].argmax()))
        times.append(1000 * (time.perf_counter() - start))
    return Reply(ids[len(prompt) :], times[0], statistics.median(times[1:]))


def looked_up(model: Path) -> int:
    """The bytes of tables that only Gather reads, of which a token takes one row."""
    graph = onnx.load(model, load_external_data=False).graph
    whole = {name for it in graph.node if it.op_type != "Gather" for name in it.input}
    return sum(
        math.prod(it.dims) * onnx.helper.tensor_dtype_to_np_dtype(it.data_type).itemsize
        for it in graph.initializer
        if it.name not in whole
    )


def measure(
    binary: Path, model: Path, length: int, target: float, rounds: int, idle: float
) -> list[bool]:
    prompt = np.random.default_rng(0).integers(100, 20_000, length).tolist()
    pairs = [(ours(binary, model, prompt), theirs(model, prompt)) for _ in range(rounds)]
    size = sum(file.stat().st_size for file in model.parent.glob(f"{model.name}*"))
    cache = CACHE_BYTES * (length + TOKENS)

    def row(name: str, target: float, times: list[tuple[float, float]]) -> bool:
        return report_rounds(Work(name, model, {}, LOCATOR, THREADS, target), times)

    met = [
        row(f"  prompt of {length}", PROMPT_TARGET, [(a.prompt_ms, b.prompt_ms) for a, b in pairs]),
        row("  a token after it", target, [(a.token_ms, b.token_ms) for a, b in pairs]),
    ]
    rate = (size - looked_up(model) + cache) / statistics.median(a.token_ms for a, _ in pairs) / 1e6
    limit = arithmetic.bandwidth(THREADS)
    print(
        f"    the weights and the cache at {rate:.1f} GB/s: {rate / limit:.0%} of {limit:.1f} GB/s"
    )
    peak = statistics.median(a.peak for a, _ in pairs) - cache
    met.append(memory("  peak less cache", LOCATOR, size, peak, idle))
    # With narrow weights, rounding decides between tokens that are nearly tied.
    if model.parent.name == "smollm2":
        met.append(all(a.ids == b.ids for a, b in pairs))
        print("    the tokens are the same" if met[-1] else "    the tokens differ  MISSED")
    return met


def main() -> int:
    parser = argument_parser(__doc__)
    parser.add_argument("--zoo", type=Path, required=True, help="the folder of models")
    arguments = parser.parse_args()
    met, idle = [], idle_peak(arguments.binary, arguments.rounds)
    for name, targets in TARGETS.items():
        if arguments.only in f"generate {name}":
            print(f"Generating with {name}, beside ONNX Runtime")
            model = arguments.zoo / name / "model.onnx"
            for length, target in zip(PROMPTS, targets, strict=True):
                met += measure(arguments.binary, model, length, target, arguments.rounds, idle)
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
