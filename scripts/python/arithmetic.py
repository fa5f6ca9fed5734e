"""How much arithmetic a model needs, and how fast the processor can compute and read."""

import math
import subprocess
from pathlib import Path

import onnx
import onnxruntime

import models

PEAK = ["cargo", "bench", "--locked", "-q", "--bench", "peak"]


def gigaflops(path: Path, feed: models.Feed) -> float:
    """Of a run's float products and convolutions, done directly. A multiply-add counts as two."""
    model = onnx.load(path)
    products = [node for node in model.graph.node if node.op_type in ("Conv", "Gemm", "MatMul")]
    # Integers have another peak.
    if not products or any(node.op_type == "MatMulInteger" for node in model.graph.node):
        return 0
    # Only a run can tell the shapes.
    names = list({name for node in products for name in (node.input[1], node.output[0])})
    known = {output.name for output in model.graph.output}
    model.graph.output.extend(onnx.ValueInfoProto(name=it) for it in names if it not in known)
    values = onnxruntime.InferenceSession(model.SerializeToString()).run(names, feed)
    shapes = {name: value.shape for name, value in zip(names, values, strict=True)}

    def terms(node: onnx.NodeProto) -> int:
        right, result = shapes[node.input[1]], shapes[node.output[0]]
        if node.op_type == "MatMul":
            return int(math.prod(result) * right[max(len(right) - 2, 0)])
        return int(math.prod(result) * math.prod(right) // result[1])

    return 2e-9 * sum(map(terms, products))


def peak() -> float:
    """One core's GFLOP/s, measured now."""
    return float(subprocess.check_output(PEAK))


def bandwidth(threads: int) -> float:
    """The GB/s at which some threads read memory, measured now."""
    return float(subprocess.check_output([*PEAK, "--", str(threads)]))
