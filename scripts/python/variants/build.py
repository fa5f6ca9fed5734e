"""Making a model of one node, with its inputs."""

from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from models import Feed

Variant = tuple[onnx.ModelProto, Feed]

SEEDS = count()


def noise(*shape: int) -> Any:
    return np.random.default_rng(next(SEEDS)).uniform(-1, 1, shape).astype(np.float32)


def floats(*values: float) -> Any:
    return np.array(values, np.float32)


def ints(*values: Any) -> Any:
    return np.array(values, np.int64)


@dataclass
class Stored:
    """An input that is an initializer, as weights are."""

    value: Any


def node(operator: str, opset: int, *inputs: Any, outputs: int = 1, **attributes: Any) -> Variant:
    """An input that is `None` is left out; those that are not `Stored` are fed at run time.

    An operator of another domain is `DOMAIN::Name`.
    """
    domain, _, operator = operator.rpartition("::")
    names = ["" if value is None else f"x{index}" for index, value in enumerate(inputs)]
    given = {name: value for name, value in zip(names, inputs, strict=True) if name}
    stored = {name: it.value for name, it in given.items() if isinstance(it, Stored)}
    feed = {name: value for name, value in given.items() if name not in stored}
    results = [f"y{index}" for index in range(outputs)]
    graph = helper.make_graph(
        [helper.make_node(operator, names, results, domain=domain, **attributes)],
        operator,
        [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(it.dtype), it.shape)
            for name, it in feed.items()
        ],
        [helper.make_empty_tensor_value_info(name) for name in results],
        [numpy_helper.from_array(value, name) for name, value in stored.items()],
    )
    opsets = [helper.make_opsetid("", opset), *([helper.make_opsetid(domain, 1)] if domain else [])]
    return helper.make_model(graph, opset_imports=opsets, ir_version=9), feed
