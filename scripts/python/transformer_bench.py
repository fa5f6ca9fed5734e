"""Measures what a length never seen before costs MiniLM and SmolLM2, and how well their narrow
weights are kept narrow.
"""

import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import onnx

import models
from bench import (
    NODES,
    Work,
    argument_parser,
    command,
    peak_memory,
    report,
    report_rounds,
    time_ours,
    time_peer,
)
from narrow_models import Store

LENGTHS = ["cargo", "bench", "--locked", "-q", "--bench", "lengths", "--"]
MEMORY_TARGET = 1.25
# A sentence of 128 tokens, and one token after 64.
ENCODING, DECODING = "input_ids=1x128", "attention_mask=1x65"


def new_lengths(name: str, model: Path, target: float) -> bool:
    """Each length gives a pair of times, taken within a second of each other."""
    lines = subprocess.check_output([*LENGTHS, str(model), "cpu0"], text=True).splitlines()
    pairs = [(float(new), float(repeated)) for new, repeated in map(str.split, lines)]
    is_met = report_rounds(Work(name, model, {}, "cpu0", 1, target), pairs)
    # A median would hide a large cost that only a few lengths have.
    new, repeated = map(sum, zip(*pairs, strict=True))
    print(f"  over all {len(pairs)} lengths together: {new / repeated:.3f}")
    return is_met


def peak_of(binary: Path, model: Path, shape: str, rounds: int) -> float:
    """The most bytes that a process has resident as it loads a model and runs it ten times."""
    run = [str(binary), "bench", str(model), "--on", "cpu0", "--shape", shape, "--runs", "8"]
    quietly = ["env", "RUST_LOG=error", *run]
    return statistics.median(peak_memory(quietly)[1] for _ in range(rounds))


def idle_peak(binary: Path, rounds: int) -> float:
    """The same for a model of one Add, which is the program itself."""
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(models.chain(1), model := Path(folder, "add.onnx"))
        return peak_of(binary, model, "x=4", rounds)


def memory(name: str, locator: str, size: int, peak: float, idle: float) -> bool:
    cells = f"{(peak - idle) / 1e6:.1f} MB", f"file {size / 1e6:.1f} MB"
    is_met = report(name, locator, *cells, (peak - idle) / size, MEMORY_TARGET)
    print(f"  with the program's own {idle / 1e6:.1f} MB: {peak / 1e6:.1f} MB, {peak / size:.3f}")
    return is_met


def main() -> int:
    parser = argument_parser(__doc__)
    parser.add_argument("--store", type=Path, required=True, help="where to keep the models")
    arguments = parser.parse_args()
    binary, rounds, store = arguments.binary, arguments.rounds, Store(arguments.store)
    met = []

    print("At a length never seen before, beside the same length repeated")
    lengths: list[tuple[str, Callable[[], Path], float]] = [
        ("New length, MiniLM", models.minilm, 1.05),
        ("New length, SmolLM2", store.smollm2_int8, 1.1),
    ]
    for name, model, target in lengths:
        if arguments.only in name:
            met.append(new_lengths(name, model(), target))

    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        print("Peak memory, less that for a model of one Add, beside the file's size")
        idle = idle_peak(binary, rounds)
        for name, model, shape in [
            ("Peak, MiniLM f16", store.minilm_f16, ENCODING),
            ("Peak, MiniLM int8", store.minilm_int8, ENCODING),
            ("Peak, SmolLM2 f16", store.smollm2_f16, DECODING),
            ("Peak, SmolLM2 int8", store.smollm2_int8, DECODING),
        ]:
            if arguments.only in name:
                peak = peak_of(binary, model(), shape, rounds)
                met.append(memory(name, "cpu0", model().stat().st_size, peak, idle))

        print("Beside ONNX Runtime")
        if arguments.only in (name := "MiniLM f16 1x128"):
            for node in NODES:
                work = Work(name, store.minilm_f16(), models.tokens([128]), *node, target=0.8)
                run = command(binary, work, folder)
                times = [(time_ours(run), time_peer(work)) for _ in range(rounds)]
                met.append(report_rounds(work, times))
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
