"""The folder of models, and running one with ONNX Runtime."""

import shutil
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from models import Feed

LEVELS = onnxruntime.GraphOptimizationLevel


def session(model: Path | bytes, level: Any = LEVELS.ORT_ENABLE_ALL) -> Any:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = level
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def run(model: Path | bytes, inputs: Feed, level: Any = LEVELS.ORT_ENABLE_ALL) -> Feed:
    loaded = session(model, level)
    names = [output.name for output in loaded.get_outputs()]
    return dict(zip(names, loaded.run(names, inputs), strict=True))


@dataclass
class Sample:
    """A model, and the inputs for one run of it."""

    path: Path
    inputs: Feed

    def run(self) -> Feed:
        return run(self.path, self.inputs)


# Writes a model to the path, and gives inputs for it. Those that it does not take are dropped.
Recipe = Callable[["Zoo", Path], Feed]


@dataclass
class Zoo:
    folder: Path
    recipes: Mapping[str, Recipe]

    def inputs_file(self, name: str) -> Path:
        return self.folder / name / "inputs.npz"

    def has(self, name: str) -> bool:
        return self.inputs_file(name).exists()

    def get(self, name: str) -> Sample:
        """Builds the model first if it is not there."""
        path = self.folder / name / "model.onnx"
        if not self.has(name):
            print(f"Making {path}", file=sys.stderr)
            shutil.rmtree(path.parent, ignore_errors=True)
            path.parent.mkdir(parents=True)
            offered = self.recipes[name](self, path)
            inputs: dict[str, Any] = {
                it.name: offered[it.name] for it in session(path).get_inputs()
            }
            Sample(path, inputs).run()
            # The inputs come last and all at once, since they mark the model as whole.
            np.savez(path.with_name("partial.npz"), **inputs)
            path.with_name("partial.npz").rename(self.inputs_file(name))
        return Sample(path, dict(np.load(self.inputs_file(name))))

    def shared(self, name: str, make: Callable[[Path], object]) -> Path:
        """A folder that several recipes take files from. It is made once."""
        folder = self.folder / ".shared" / name
        if not folder.exists():
            partial = folder.with_name(f"{name}.partial")
            shutil.rmtree(partial, ignore_errors=True)
            partial.mkdir(parents=True)
            make(partial)
            partial.rename(folder)
        return folder

    def tidy(self) -> None:
        shutil.rmtree(self.folder / ".shared", ignore_errors=True)
