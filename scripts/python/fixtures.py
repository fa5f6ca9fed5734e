"""Writes the models that the tests run, with inputs and expected outputs, into a folder.

A list of cases has one per line: the model's path, the inputs and the outputs, separated by tabs.
Inputs and outputs are `NAME=PATH` of ONNX tensors, separated by spaces.
"""

import shutil
import sys
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper
from onnx.backend.test.loader import load_model_tests

import models
import older_opsets
import variants
from random_models.files import write_random_models


def write_case(root: Path, model: str, case: str, *sides: dict[str, Any]) -> str:
    """Writes the inputs and the outputs, and gives the case's line."""
    cells = [model]
    for side, tensors in enumerate(sides):
        paths = {name: f"{case}.{side}.{index}.pb" for index, name in enumerate(tensors)}
        for name, value in tensors.items():
            is_proto = isinstance(value, onnx.TensorProto)
            proto = value if is_proto else numpy_helper.from_array(np.asarray(value))
            (root / paths[name]).write_bytes(proto.SerializeToString())
        cells.append(" ".join(f"{name}={path}" for name, path in paths.items()))
    return "\t".join(cells) + "\n"


def write_model_cases(root: Path, name: str, feeds: list[models.Feed]) -> None:
    """Lists runs of `name.onnx`, with ONNX Runtime's outputs as the expected ones."""
    session = onnxruntime.InferenceSession(root / f"{name}.onnx")
    names = [output.name for output in session.get_outputs()]
    with (root / f"{name}.tsv").open("w") as listing:
        for index, feed in enumerate(feeds):
            outputs = dict(zip(names, session.run(names, feed), strict=True))
            listing.write(write_case(root, f"{name}.onnx", f"{name}{index}", feed, outputs))


def write_node_cases(root: Path) -> None:
    """Lists all of ONNX's own tests. One that takes or gives anything but tensors has no data."""
    (root / "nodes").mkdir()
    (root / "older").mkdir()
    with warnings.catch_warnings(action="ignore"):
        cases = load_model_tests(kind="node")
    with (root / "nodes.tsv").open("w") as listing, (root / "older.tsv").open("w") as older:
        for case in cases:
            assert case.model and case.data_sets
            graph = case.model.graph
            has_data = all(it.type.HasField("tensor_type") for it in [*graph.input, *graph.output])
            feed, expected = (
                {info.name: value for info, value in zip(infos, values, strict=True) if has_data}
                for infos, values in zip(
                    (graph.input, graph.output), case.data_sets[0], strict=True
                )
            )
            listing.write(write_node_case(root, f"nodes/{case.name}", case.model, feed, expected))
            feed = {name: np.asarray(value) for name, value in feed.items()}
            for model, outputs in older_opsets.cases(case.model, feed, expected):
                path = f"older/{case.name}_at_{model.opset_import[0].version}"
                older.write(write_node_case(root, path, model, feed, outputs))


def write_node_case(root: Path, path: str, model: onnx.ModelProto, *sides: dict[str, Any]) -> str:
    onnx.save(model, root / f"{path}.onnx")
    return write_case(root, f"{path}.onnx", path, *sides)


def write_variant_cases(root: Path) -> None:
    """Lists our own cases of single nodes, with ONNX Runtime's outputs."""
    (root / "variants").mkdir()
    with (root / "variants.tsv").open("w") as listing:
        for index, (model, feed) in enumerate(variants.every_variant()):
            path = f"variants/{index}_{model.graph.name}"
            onnx.save(model, root / f"{path}.onnx")
            session = onnxruntime.InferenceSession(root / f"{path}.onnx")
            names = [output.name for output in model.graph.output]
            outputs = dict(zip(names, session.run(names, feed), strict=True))
            listing.write(write_case(root, f"{path}.onnx", path, feed, outputs))


def main(root: Path) -> None:
    root.mkdir(parents=True)
    shutil.copyfile(models.minilm(), root / "minilm.onnx")
    shutil.copyfile(models.minilm("tokenizer.json"), root / "minilm-tokenizer.json")
    write_model_cases(root, "minilm", [models.tokens([16]), models.tokens([40, 9, 23])])
    shutil.copyfile(models.minilm("onnx/model_quantized.onnx"), root / "minilm-int8.onnx")
    write_model_cases(root, "minilm-int8", [models.tokens([16]), models.tokens([40, 9, 23])])
    onnx.save(models.resnet18(), root / "resnet18.onnx")
    write_model_cases(root, "resnet18", [models.cat()])
    write_node_cases(root)
    write_variant_cases(root)
    write_random_models(root / "random", range(150))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
