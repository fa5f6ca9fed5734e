"""Times compnode beside ONNX Runtime, alternating between them, and prints the ratios."""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

import arithmetic
import models

# A child's peak memory includes what its parent had at the fork, so a small parent measures it.
MEASURED = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""

# Each locator, with the threads that the peer gets beside it.
NODES = [("cpu0", 1), ("multithread2", 2)]
UNFUSED = ["--option", "graph_opt.jit=0"]
FROZEN = ["--option", "comp_node_seq_record_level=2"]


@dataclass
class Work:
    name: str
    model: Path
    feed: models.Feed
    locator: str
    threads: int
    target: float
    optimised: bool = True
    frozen: bool = False


def time_peer(work: Work) -> float:
    """The median of a second's runs, in milliseconds. The session's threads end with it."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = work.threads
    if not work.optimised:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(work.model, options)
    for _ in range(2):
        session.run(None, work.feed)
    times: list[float] = []
    began = time.perf_counter()
    while len(times) < 5 or time.perf_counter() - began < 1:
        start = time.perf_counter()
        session.run(None, work.feed)
        times.append(time.perf_counter() - start)
    return statistics.median(times) * 1000


def command(binary: Path, work: Work, folder: Path) -> list[str]:
    arguments = [str(binary), "bench", str(work.model), "--on", work.locator, "--json"]
    for name, value in work.feed.items():
        np.save(folder / f"{name}.npy", value)
        arguments += ["--input", f"{name}={folder / name}.npy"]
    arguments += FROZEN if work.frozen else []
    return arguments if work.optimised else [*arguments, *UNFUSED]


def time_ours(run: list[str]) -> float:
    return float(json.loads(subprocess.check_output(run))["median_ms"])


def peak_memory(run: list[str]) -> tuple[str, int]:
    """What a command prints, and the most bytes that it had resident."""
    printed = subprocess.check_output([sys.executable, "-c", MEASURED, *run], text=True)
    document, peak = printed.rstrip().rsplit("\n", 1)
    return document, int(peak) * (1 if sys.platform == "darwin" else 1024)


def workloads(folder: Path) -> list[Work]:
    minilm, resnet, chain = models.minilm(), folder / "resnet18.onnx", folder / "chain.onnx"
    onnx.save(models.resnet18(), resnet)
    onnx.save(models.chain(1000), chain)
    mobilenet = folder / "mobilenet.onnx"
    onnx.save(models.mobilenet(), mobilenet)
    real = [
        ("MiniLM 1x16", minilm, models.tokens([16])),
        ("MiniLM 1x128", minilm, models.tokens([128])),
        ("ResNet-18", resnet, models.cat()),
        ("MobileNetV2", mobilenet, models.cat()),
    ]
    int8 = models.minilm("onnx/model_quantized.onnx")
    tiny = {"x": np.ones(4, np.float32)}
    return [
        *(Work(*model, *node, target=0.95) for model in real for node in NODES),
        *(Work("MiniLM int8 1x128", int8, models.tokens([128]), *it, target=1.2) for it in NODES),
        Work("1,000 tiny Adds", chain, tiny, "cpu:default", 1, target=0.1, optimised=False),
        Work("Frozen tiny Adds", chain, tiny, "cpu:default", 1, 0.04, optimised=False, frozen=True),
    ]


def fusion_workloads(folder: Path) -> list[Work]:
    """Work whose peer is compnode itself, with fusion off."""
    model, count = folder / "polynomial.onnx", 1 << 22
    onnx.save(models.polynomial(count), model)
    feed = {"x": np.linspace(-1, 1, count, dtype=np.float32)}
    return [Work("Ten on 4M floats", model, feed, "cpu0", 1, target=0.333)]


def report(name: str, locator: str, ours: str, peer: str, ratio: float, target: float) -> bool:
    verdict = "" if ratio <= target else "  MISSED"
    print(
        f"{name:<26}{locator:<14}{ours:>12}{peer:>14}{ratio:>8.3f}{target:>8}{verdict}", flush=True
    )
    return ratio <= target


def report_rounds(work: Work, rounds: list[tuple[float, float]]) -> bool:
    ours, peer = (f"{statistics.median(side):.3f} ms" for side in zip(*rounds, strict=True))
    ratio = statistics.median(ours / peer for ours, peer in rounds)
    return report(work.name, work.locator, ours, peer, ratio, work.target)


def report_arithmetic(work: Work, milliseconds: float) -> None:
    """Prints the time beside what the products would take at the cores' peak."""
    if needed := arithmetic.gigaflops(work.model, work.feed):
        peak = arithmetic.peak() * work.threads
        least = 1000 * needed / peak
        print(
            f"  {needed:.2f} GFLOP take {least:.3f} ms at the peak of {peak:.0f} GFLOP/s: "
            f"compnode runs at {least / milliseconds:.0%} of it"
        )


def argument_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="scripts/bench", description=description)
    parser.add_argument("binary", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("--rounds", type=int, default=5, help="alternations per row")
    parser.add_argument("--only", default="", help="keep the rows whose name contains this")
    return parser


def main() -> int:
    arguments = argument_parser(__doc__).parse_args()
    print(f"ONNX Runtime {onnxruntime.__version__}; medians of {arguments.rounds} rounds")
    print(f"{'work':<26}{'on':<14}{'compnode':>12}{'peer':>14}{'ratio':>8}{'target':>8}")
    met = []
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for work in (work for work in workloads(folder) if arguments.only in work.name):
            run = command(arguments.binary, work, folder)
            rounds = [(time_ours(run), time_peer(work)) for _ in range(arguments.rounds)]
            met.append(report_rounds(work, rounds))
            report_arithmetic(work, statistics.median(ours for ours, _ in rounds))

            if (work.name, work.threads) == ("MiniLM 1x128", 1):
                peak, size = peak_memory(run)[1], work.model.stat().st_size
                ours, peer = f"{peak / 1e6:.1f} MB", f"file {size / 1e6:.1f} MB"
                met.append(report("  its peak memory", work.locator, ours, peer, peak / size, 1.6))

        for work in (work for work in fusion_workloads(folder) if arguments.only in work.name):
            print("Beside compnode with fusion off")
            run = command(arguments.binary, work, folder)
            rounds = [(time_ours(run), time_ours(run + UNFUSED)) for _ in range(arguments.rounds)]
            met.append(report_rounds(work, rounds))
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
