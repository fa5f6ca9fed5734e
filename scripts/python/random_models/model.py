"""The model of a seed."""

import random

import numpy as np
import onnx
from onnx import helper

from . import arithmetic, attention, control, movement, spatial, weights
from .graph import LARGEST, OPSETS, WIDTHS, Dim, Graph, Model, Recipe, Source, fixed

FAMILIES = [arithmetic, movement, weights, spatial, attention, control]


def first_dims(g: Graph) -> list[Dim]:
    def size(name: str, least: int, most: int) -> Dim:
        if g.chance(0.2):
            return fixed(g.model.draw.randint(least or 1, most))
        g.model.symbols.append(Dim(name, least, most))
        return g.model.symbols[-1]

    width = fixed(g.pick(WIDTHS))
    longest = min(g.pick([9, 20, 40, 70, 140]), LARGEST // (12 * width.most))
    match g.pick(["text", "text", "text", "image", "image", "sound", "table"]):
        case "text":
            return [size("batch", 1, 3), size("length", g.pick([0, 1, 1, 1, 1]), longest), width]
        case "image":
            channels = fixed(g.pick([1, 3, 8, 16, 20, 32, 64]))
            return [size("batch", 1, 2), channels, size("height", 3, 30), size("width", 3, 36)]
        case "sound":
            return [size("batch", 1, 3), width, size("length", 5, 4 * longest)]
    return [size("length", g.pick([0, 1]), 4 * longest), width]


def declare(name: str, source: Source) -> onnx.ValueInfoProto:
    dtype = helper.np_dtype_to_tensor_dtype(np.dtype(source.dtype))
    shape: list[int | str] = [it.most if it.is_fixed else it.name for it in source.dims]
    return helper.make_tensor_value_info(name, dtype, shape)


def draw_model(seed: int) -> tuple[onnx.ModelProto, Model]:
    draw = random.Random(seed)
    # A model that lacks some families has the others close together more often.
    recipes: list[Recipe] = [it for of in FAMILIES if draw.random() < 0.7 for it in of.RECIPES]
    model = Model(draw, np.random.default_rng(seed), recipes or arithmetic.RECIPES)
    g = Graph(model)
    last = g.map("Identity", g.grow(g.input(first_dims(g)), draw.randint(2, 14)))

    read = {name for node in g.nodes for name in node.input} | set(model.inputs)
    unread = [it for it in g.values if it.name not in read]
    caches = [it.present for it in model.inputs.values() if it.present]
    outputs = [last, *caches, *unread[-4:], *draw.sample(g.values, draw.choice([0, 0, 1, 2]))]
    graph = g.finish([declare(*it) for it in model.inputs.items()], *dict.fromkeys(outputs))
    proto = helper.make_model(graph, opset_imports=OPSETS, functions=model.functions, ir_version=11)
    return proto, model


def misname(proto: onnx.ModelProto, draw: random.Random) -> None:
    """Exporters leave dimensions unnamed, and give different ones the same name."""
    for info in proto.graph.input:
        for dim in info.type.tensor_type.shape.dim:
            if dim.dim_param and draw.random() < 0.4:
                dim.dim_param = draw.choice(["", "batch", "length"])
