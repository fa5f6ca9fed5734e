"""Checks the models that the tests have saved, with `onnx.checker` and with ONNX Runtime.

One that was loaded from a fixture must give, in ONNX Runtime, what its original gives there.
"""

import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper

# ONNX Runtime lacks the newest opset, and some operators for some types.
LEAST_COMPARED = 0.75


def run(model: Path, feed: dict[str, Any]) -> list[Any]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return list(onnxruntime.InferenceSession(model, options).run(None, feed))


def compare(saved: Path, original: Path, feed: dict[str, Any]) -> bool:
    """Whether there was anything to compare with."""
    # ONNX Runtime has RoiAlign only up to opset 21.
    if "RoiAlign" in saved.name:
        return False
    try:
        outputs = run(original, feed)
    except Exception:
        return False
    for actual, expected in zip(run(saved, feed), outputs, strict=True):
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), "another type"
        if expected.dtype.kind == "f":
            # ONNX Runtime's Attention gives masked scores as the lowest float, and ONNX's as -inf.
            for scores in (actual, expected):
                scores[scores == np.finfo(scores.dtype).min] = -np.inf
            largest = float(np.abs(expected[np.isfinite(expected)]).max(initial=0))
            bound = largest * max(1e-5, float(np.finfo(expected.dtype).eps))
            np.testing.assert_allclose(actual, expected, rtol=0, atol=bound)
        else:
            np.testing.assert_array_equal(actual, expected)
    return True


def main(saved: Path, fixtures: Path) -> int:
    lists = fixtures.glob("*.tsv")
    lines = [line.split("\t") for path in lists for line in path.read_text().splitlines()]
    inputs = {model: [it.split("=") for it in cell.split()] for model, cell, _ in lines}

    models = sorted(saved.rglob("*.onnx"))
    compared, faults = set(), 0
    for path in models:
        name = path.relative_to(saved).as_posix()
        try:
            onnx.checker.check_model(path, full_check=True)
            if name in inputs:
                tensors = {key: onnx.load_tensor(fixtures / file) for key, file in inputs[name]}
                feed = {key: numpy_helper.to_array(tensor) for key, tensor in tensors.items()}
                if compare(path, fixtures / name, feed):
                    compared.add(name)
        except Exception as error:
            print(f"{name}: {error}")
            faults += 1
    [probabilities] = run(saved / "trained.onnx", {"images": np.zeros((2, 8, 8), np.float32)})
    np.testing.assert_allclose(probabilities.sum(axis=1), [1, 1], rtol=1e-5)
    print(f"{len(models)} saved models, {len(compared)} run in ONNX Runtime, {faults} faults")
    is_enough = "minilm.onnx" in compared and len(compared) >= LEAST_COMPARED * len(models)
    return 0 if is_enough and not faults else 1


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), Path(sys.argv[2])))
