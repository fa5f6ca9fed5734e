"""Times loading a model and running it once, and measures the process's peak memory, beside ONNX
Runtime. Each side starts afresh each round, with the file in the system's cache.
"""

import json
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
import onnxruntime

import models
from bench import NODES, argument_parser, peak_memory, report

TARGET = 0.7

# It prints what `compnode bench` does. With no model, it stops short of ONNX Runtime.
PEER = """
import json, sys, time
import numpy
load = 0
if sys.argv[1:]:
    import onnxruntime
    model, threads, *inputs = sys.argv[1:]
    feed = {name: numpy.load(path) for name, path in (it.split("=", 1) for it in inputs)}
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = int(threads)
    start = time.perf_counter()
    session = onnxruntime.InferenceSession(model, options)
    session.run(None, feed)
    load = time.perf_counter() - start
print(json.dumps({"load_ms": load * 1000, "first_run_ms": 0}))
"""


class Cost(NamedTuple):
    milliseconds: float
    megabytes: float


def measure(command: list[str]) -> Cost:
    document, peak = peak_memory(command)
    times = json.loads(document)
    return Cost(times["load_ms"] + times["first_run_ms"], peak / 1e6)


def least(costs: tuple[Cost, ...]) -> Cost:
    return Cost(min(it.milliseconds for it in costs), min(it.megabytes for it in costs))


def compare(binary: Path, name: str, model: Path, inputs: list[str], rounds: int) -> list[bool]:
    # The peer is not charged for Python and NumPy, nor for the time that importing it takes.
    python = measure([sys.executable, "-c", PEER]).megabytes
    met = []
    for locator, threads in NODES:
        bench = [str(binary), "bench", str(model), "--on", locator, "--json", "--runs", "1"]
        commands = (
            [*bench, "--input", *inputs],
            [sys.executable, "-c", PEER, str(model), str(threads), *inputs],
        )
        costs = [[measure(command) for command in commands] for _ in range(rounds)]
        ours, peer = map(least, zip(*costs, strict=True))
        for label, mine, theirs, unit in [
            (name, ours.milliseconds, peer.milliseconds, "ms"),
            ("  its peak memory", ours.megabytes, peer.megabytes - python, "MB"),
        ]:
            cells = f"{mine:.1f} {unit}", f"{theirs:.1f} {unit}"
            met.append(report(label, locator, *cells, mine / theirs, TARGET))
    return met


def main() -> int:
    arguments = argument_parser(__doc__).parse_args()
    print(f"To the first result, beside ONNX Runtime {onnxruntime.__version__}; the least of each")
    met = []
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        onnx.save(models.resnet18(), folder / "resnet18.onnx")
        for name, model, feed in [
            ("Load MiniLM 1x128", models.minilm(), models.tokens([128])),
            ("Load ResNet-18", folder / "resnet18.onnx", models.cat()),
        ]:
            if arguments.only in name:
                for key, value in feed.items():
                    np.save(folder / f"{key}.npy", value)
                inputs = [f"{key}={folder / key}.npy" for key in feed]
                met += compare(arguments.binary, name, model, inputs, arguments.rounds)
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
