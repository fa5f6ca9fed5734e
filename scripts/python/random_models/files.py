"""A folder of random models, as the tests read it.

`SEED.onnx` has its tensors end to end in `SEED.bin`. `index.json` lists each model's runs, whose
inputs are such tensors or earlier runs' outputs. An output has the most that it may be off by.
"""

import json
import sys
from pathlib import Path
from typing import Any

import onnx
from onnxruntime.capi import onnxruntime_pybind11_state as peer

from models import Array

from .model import draw_model, misname
from .runs import draw_runs

REFUSALS = (peer.Fail, peer.InvalidArgument, peer.NotImplemented, peer.RuntimeException)
DTYPES = {"float32": "f32", "int64": "i64", "bool": "bool"}


def write_model(folder: Path, seed: int) -> dict[str, Any]:
    proto, model = draw_model(seed)
    data = bytearray()

    def store(tensor: Array) -> dict[str, Any]:
        span = {"start": len(data), "end": len(data) + tensor.nbytes}
        data.extend(tensor.tobytes())
        return {"dtype": DTYPES[tensor.dtype.name], "shape": tensor.shape} | span

    runs = []
    for run in draw_runs(proto, model):
        inputs = {name: store(it) for name, it in run.inputs.items() if name not in run.fed_back}
        inputs |= {name: {"run": at, "output": it} for name, (at, it) in run.fed_back.items()}
        outputs = {
            name: store(value) | {"tolerance": allowed}
            for name, value in run.outputs.items()
            if (allowed := run.tolerance(name))
        }
        runs.append({"inputs": inputs, "outputs": outputs})
    if model.draw.random() < 0.3:
        misname(proto, model.draw)
    onnx.save(proto, folder / f"{seed}.onnx")
    (folder / f"{seed}.bin").write_bytes(data)
    return {"seed": seed, "runs": runs}


def write_random_models(folder: Path, seeds: range) -> None:
    folder.mkdir(parents=True)
    listed = []
    for seed in seeds:
        try:
            listed.append(write_model(folder, seed))
        except REFUSALS as error:
            print(f"ONNX Runtime refuses model {seed}: {str(error)[:300]}", file=sys.stderr)
    if len(listed) < 0.9 * len(seeds):
        sys.exit("too many were refused")
    (folder / "index.json").write_text(json.dumps(listed))
