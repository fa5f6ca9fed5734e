"""Rewriting a narrow model, to take ONNX Runtime's own rounding and overflow out of its results."""

import math
from collections.abc import Callable

import numpy as np
from onnx import ModelProto, TensorProto, helper, numpy_helper

from models import Array

NARROW = {getattr(TensorProto, it) for it in "FLOAT16 BFLOAT16 INT8 UINT8 INT4 UINT4".split()}


def is_narrow(model: ModelProto) -> bool:
    weights = model.graph.initializer
    return any(it.data_type in NARROW and math.prod(it.dims) > 1024 for it in weights)


def with_constants(
    original: ModelProto, dtype: int, change: Callable[[Array], Array]
) -> ModelProto:
    """A copy in which each constant of one dtype is changed."""
    model = ModelProto()
    model.CopyFrom(original)
    del model.graph.value_info[:]
    attributes = [it.t for node in model.graph.node for it in node.attribute if it.HasField("t")]
    for tensor in [*model.graph.initializer, *attributes]:
        if tensor.data_type == dtype:
            changed = np.asarray(change(numpy_helper.to_array(tensor)))
            tensor.CopyFrom(numpy_helper.from_array(changed, tensor.name))
    return model


def unsigned(model: ModelProto) -> ModelProto:
    """The same arithmetic, with 128 added to int8 weights and to their zero points.

    On x86 without VNNI, ONNX Runtime's products of uint8 and int8 saturate in 16 bits, which makes
    nonsense of some models. Those of uint8 and uint8 are exact.
    """
    return with_constants(model, TensorProto.INT8, lambda it: it.view(np.uint8) ^ np.uint8(128))


def widened(original: ModelProto) -> ModelProto:
    """The same weights, with activations in f32 where ONNX Runtime would choose f16 or int8."""
    model = with_constants(original, TensorProto.FLOAT16, lambda it: it.astype(np.float32))
    nodes = []
    for node in model.graph.node:
        nodes.append(node)
        for attribute in node.attribute:
            if (node.op_type, attribute.name) == ("MatMulNBits", "accuracy_level"):
                attribute.i = 0
            if (node.op_type, attribute.name, attribute.i) == ("Cast", "to", TensorProto.FLOAT16):
                # A Cast still rounds.
                result, node.output[0] = node.output[0], f"{node.output[0]} in f16"
                nodes.append(helper.make_node("Cast", node.output, [result], to=TensorProto.FLOAT))
    del model.graph.node[:]
    model.graph.node.extend(nodes)
    return model


def nudged(model: ModelProto, seed: int) -> ModelProto:
    """With each f32 weight one step up or down, which is as little as a sum's order changes it.

    Where activations are quantized, that decides some roundings, and their effects grow.
    """
    random = np.random.default_rng(seed)

    def nudge(weights: Array) -> Array:
        factors = random.choice(np.array([0, 2], np.float32), weights.shape)
        towards = weights * np.where(np.isfinite(weights), factors, np.float32(1))
        return np.asarray(np.nextafter(weights, towards))

    # A lone number may be an exponent or a bound, unless it is the scale of a quantized operator.
    changed = with_constants(model, TensorProto.FLOAT, lambda it: nudge(it) if it.size > 1 else it)
    scales = {
        name for it in model.graph.node if it.op_type.startswith("QLinear") for name in it.input
    }
    for tensor in changed.graph.initializer:
        if (
            tensor.name in scales
            and tensor.data_type == TensorProto.FLOAT
            and math.prod(tensor.dims) == 1
        ):
            tensor.CopyFrom(
                numpy_helper.from_array(nudge(numpy_helper.to_array(tensor)), tensor.name)
            )
    return changed
