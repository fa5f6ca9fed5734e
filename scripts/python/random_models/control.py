"""Branches, loops, local functions, and sizes that depend on data."""

import numpy as np
import onnx
from onnx import TensorProto, helper

from .arithmetic import reduced
from .graph import OPSETS, Dim, Graph, Recipe, Source, Value, between, fixed, require


def condition(g: Graph, x: Value) -> str:
    """One that the host knows, one that the shapes give, or one that the device must compute."""
    match g.pick(["input", "size", "size", "data", "data", "constant"]):
        case "input":
            return g.source(Source(np.bool_, [], lambda numbers, _: numbers.integers(0, 2, ())))
        case "size":
            limit = np.array(g.pick([1, 2, 3, 8, 16]))
            return g.op(g.pick(["Greater", "Equal"]), g.scalar_size(x, g.axis(x)), limit)
        case "data":
            require(x.is_never_empty)
            mean = g.value([], "ReduceMean", g.map("Tanh", x), keepdims=0)
            return g.op("Greater", g.op("Sin", g.op("Mul", mean, 30.0)), 0.1)
    return g.operand(np.array(g.chance(0.5)))


def branch(g: Graph, x: Value) -> Value:
    keeps_shape = g.chance(0.5)
    test, arms = condition(g, x), [g.inner(), g.inner()]
    a, b = (arm.grow(x, g.pick(range(4)), keeps_shape) for arm in arms)
    require(a.rank == b.rank)
    dims = [
        p if p == q else between(g.name("either"), min(p.least, q.least), max(p.most, q.most))
        for p, q in zip(a.dims, b.dims, strict=True)
    ]
    bodies = {"then_branch": arms[0].finish([], a), "else_branch": arms[1].finish([], b)}
    return g.value(dims, "If", test, **bodies)


def declared(name: str, dtype: int, rank: int) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, dtype, [None] * rank)


def loop(g: Graph, x: Value) -> Value:
    body, (number, going) = g.inner(), (g.name("number"), g.name("going"))
    trips, most = g.operand(np.array(3)), 3
    if g.chance(0.4):
        trips = g.op("Min", g.scalar_size(x, g.axis(x, lambda dim: dim.least)), trips)
    carried = body.keep(g.name("carried"), x.dims)
    step = body.op("Cast", number, to=TensorProto.FLOAT)
    y = body.map("Tanh", body.map("Add", body.grow(carried, g.pick([1, 2, 3]), True), step))
    goes_on = condition(body, y) if g.chance(0.4) else going
    inputs = [declared(number, TensorProto.INT64, 0), declared(going, TensorProto.BOOL, 0)]
    inputs.append(declared(carried.name, TensorProto.FLOAT, x.rank))
    count, start = Dim(g.name("trips"), 1, most), [trips, g.operand(np.array(True)), x.name]

    match g.pick(["last", "stacked", "joined"]):
        case "stacked":
            _, stacked = g.node(2, "Loop", *start, body=body.finish(inputs, goes_on, y, y))
            return g.keep(stacked, [count, *x.dims])
        case "joined":
            axis, so_far = g.axis(x), g.name("so_far")
            inputs.append(declared(so_far, TensorProto.FLOAT, x.rank))
            longer = body.op("Concat", so_far, y, axis=axis)
            _, joined = g.node(2, "Loop", *start, x, body=body.finish(inputs, goes_on, y, longer))
            return g.keep(joined, x.resized(axis, x.dims[axis] * (count + fixed(1))))
    return g.value(x.dims, "Loop", *start, body=body.finish(inputs, goes_on, y))


def scan(g: Graph, x: Value) -> Value:
    require(x.is_never_empty)
    axis, body = g.axis(x, lambda dim: dim.most <= 12) % x.rank, g.inner()
    state, item = (body.keep(g.name(kind), x.resized(axis)) for kind in ["state", "item"])
    y = body.map("Tanh", body.map("Add", body.grow(state, 1, keeps_shape=True), item))
    inputs = [declared(it.name, TensorProto.FLOAT, it.rank) for it in (state, item)]
    first = reduced(g, "ReduceMean", x, [axis], keepdims=False)
    how = {"scan_input_axes": [axis], "scan_output_axes": [axis]}
    how["scan_input_directions"] = [g.pick([0, 1])]
    graph = body.finish(inputs, y, y)
    for output in graph.output:
        output.CopyFrom(declared(output.name, TensorProto.FLOAT, y.rank))
    _, ys = g.node(2, "Scan", first, x, body=graph, num_scan_inputs=1, **how)
    return g.keep(ys, x.dims)


def function(g: Graph, x: Value) -> Value:
    body = g.inner()
    body.values, body.sees_inputs = [], False
    argument = body.keep(g.name("argument"), x.dims)
    y = body.map("Identity", body.grow(argument, 2, keeps_shape=True))
    constants = [helper.make_node("Constant", [], [it.name], value=it) for it in body.weights]
    name, nodes = g.name("Function"), constants + body.nodes
    g.model.functions.append(
        helper.make_function("local", name, [argument.name], [y.name], nodes, OPSETS)
    )
    for _ in range(g.pick([1, 2])):
        x = g.map(f"local::{name}", x)
    return x


def select(g: Graph, x: Value) -> Value:
    """The slices along an axis that pass a test, which may be none."""
    axis = g.axis(x, lambda dim: dim.most < 200) % x.rank
    others = [it for it in range(x.rank) if it != axis]
    scores = reduced(g, "ReduceMean", x, others, keepdims=False) if others else x
    passes = g.op("Greater", g.op("Sin", g.op("Mul", scores, 9.0)), 0.1)
    dim = Dim(g.name("found"), 0, x.dims[axis].most)
    if g.chance(0.4):
        return g.value(x.resized(axis, dim), "Compress", x, passes, axis=axis)
    indices = g.op("Squeeze", g.op("NonZero", passes), [0])
    if g.chance(0.7):
        indices, dim = g.op("Concat", indices, [0], axis=0), dim + fixed(1)
    return g.value(x.resized(axis, dim), "Gather", x, indices, axis=axis)


def top(g: Graph, x: Value) -> Value:
    require(x.is_never_empty)
    axis, most = g.axis(x, lambda dim: dim.most < 2000), g.pick([1, 3, 20])
    count = g.op("Min", g.size(x, axis), [most])
    values, _ = g.node(2, "TopK", x, count, axis=axis, largest=g.pick([0, 1]))
    dim = x.dims[axis].map(f"at most {most}", lambda size: min(size, most))
    return g.keep(values, x.resized(axis, dim))


RECIPES: list[Recipe] = [*[branch] * 3, loop, loop, scan, function, select, top]
