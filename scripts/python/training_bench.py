"""Training ResNet-18 and MiniLM beside PyTorch in eager mode: the gradients, or the time of a step.

The loss is the mean squared error from a random target, and a step is SGD with momentum. Both
models are as in inference: without dropout, and with batch normalisation by stored statistics.
"""

import argparse
import importlib.util
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

import models
import narrow_models

TOLERANCE = 1e-3
BATCH = 8


@dataclass
class Work:
    name: str
    folder: Path
    module: Any
    forward: Callable[[], Any]


def prepare(name: str, root: Path) -> Work:
    import timm
    import torch
    import transformers

    folder, random = root / name, np.random.default_rng(0)
    folder.mkdir()
    if name == "ResNet-18":
        onnx.save(models.resnet18(), folder / "model.onnx")
        noise = random.normal(0, 0.3, (BATCH, 3, 224, 224)).astype(np.float32)
        feed = {"image": models.cat()["image"] + noise}
        module = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    else:
        shutil.copyfile(models.minilm(), folder / "model.onnx")
        feed = models.tokens([64] * (BATCH - 1) + [40])
        repository = "sentence-transformers/all-MiniLM-L6-v2"
        module = transformers.AutoModel.from_pretrained(repository, add_pooling_layer=False).eval()
        # PyTorch leaves the row for padding untrained, which an ONNX file does not record.
        module.embeddings.word_embeddings.padding_idx = None
    given = {key: torch.from_numpy(value) for key, value in feed.items()}

    def output() -> Any:
        return module(given["image"]) if "image" in given else module(**given).last_hidden_state

    target = random.normal(size=output().shape).astype(np.float32)
    for key, value in (feed | {"target": target}).items():
        np.save(folder / f"{key}.npy", value)
    expected = torch.from_numpy(target)
    return Work(name, folder, module, lambda: torch.nn.functional.mse_loss(output(), expected))


def match_weights(work: Work) -> list[tuple[str, Any, bool]]:
    """For each parameter, the weight that holds its values, and whether that is transposed."""
    initializers = onnx.load(work.folder / "model.onnx").graph.initializer
    arrays = [(it.name, numpy_helper.to_array(it)) for it in initializers]
    matches = []
    for parameter in work.module.parameters():
        value = parameter.detach().numpy()
        [match] = [
            (name, parameter, not np.array_equal(array, value))
            for name, array in arrays
            if np.array_equal(array, value) or np.array_equal(array, value.T)
        ]
        matches.append(match)
    (work.folder / "weights.txt").write_text("\n".join(name for name, _, _ in matches))
    return matches


def ours(program: list[str], task: str, work: Work, threads: int) -> str:
    locator = "cpu0" if threads == 1 else f"multithread{threads}"
    return subprocess.check_output([*program, task, str(work.folder), locator], text=True)


def check_gradients(program: list[str], work: Work) -> bool:
    matches = match_weights(work)
    ours(program, "gradients", work, 2)
    work.forward().backward()
    # Some gradients are zero but for rounding, as that of a bias of attention's keys is.
    floor = 1e-4 * max(float(parameter.grad.abs().max()) for _, parameter, _ in matches)
    errors = []
    for index, (name, parameter, is_transposed) in enumerate(matches):
        expected = parameter.grad.numpy().T if is_transposed else parameter.grad.numpy()
        actual = np.fromfile(work.folder / f"{index}.f32", np.float32).reshape(expected.shape)
        error = np.abs(actual - expected).max() / max(np.abs(expected).max(), floor)
        errors.append((float(np.nan_to_num(error, nan=np.inf)), name))
    worst, name = max(errors)
    print(f"{work.name}: {len(errors)} gradients; the worst, of {name}, is off by {worst:.1e}")
    return worst <= TOLERANCE


def time_peer(work: Work, threads: int) -> float:
    import torch

    torch.set_num_threads(threads)
    optimiser = torch.optim.SGD(work.module.parameters(), lr=1e-4, momentum=0.9)
    times: list[float] = []
    while len(times) < 7 or sum(times[2:]) < 2:
        start = time.perf_counter()
        optimiser.zero_grad()
        work.forward().backward()
        optimiser.step()
        times.append(time.perf_counter() - start)
    return statistics.median(times[2:]) * 1000


def compare_times(program: list[str], work: Work, rounds: int) -> bool:
    match_weights(work)
    ratios = []
    for threads in (1, 2):
        pairs = [
            (float(ours(program, "time", work, threads)), time_peer(work, threads))
            for _ in range(rounds)
        ]
        own, peer = (statistics.median(side) for side in zip(*pairs, strict=True))
        ratios.append(statistics.median(a / b for a, b in pairs))
        figures = f"{own:.0f} ms, PyTorch {peer:.0f} ms, ratio {ratios[-1]:.2f}, target 1.0"
        verdict = "" if ratios[-1] <= 1 else "  MISSED"
        print(f"A step of {work.name} on {threads} thread(s): {figures}{verdict}")
    return max(ratios) <= 1


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=["gradients", "time"])
    parser.add_argument("--store", type=Path, required=True, help="where there is room for PyTorch")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", default="")
    options = parser.parse_args()
    if not importlib.util.find_spec("torch"):
        with narrow_models.exporter(options.store) as python:
            return subprocess.run([python, *sys.argv], check=False).returncode

    program = ["cargo", "bench", "--quiet", "--locked", "--bench", "training", "--"]
    with tempfile.TemporaryDirectory() as root:
        names = [it for it in ("ResNet-18", "MiniLM") if options.only in it]
        works = [prepare(name, Path(root)) for name in names]
        if options.task == "gradients":
            return int(not all([check_gradients(program, work) for work in works]))
        return int(not all([compare_times(program, work, options.rounds) for work in works]))


if __name__ == "__main__":
    sys.exit(main())
