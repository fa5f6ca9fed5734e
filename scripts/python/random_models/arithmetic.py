"""Elementwise operators, reductions and normalisations, whole and as exporters spell them out.

A spelling is often a little off, in its axis or a constant, and must then not be fused.
"""

import numpy as np
from onnx import TensorProto, helper

from models import Array

from .graph import F16, ONE, Graph, Recipe, Source, Value, require

UNARY = (
    "Relu Relu Sigmoid Tanh Erf Abs Neg Softplus LeakyRelu Elu HardSwish HardSigmoid Sin Cos Gelu "
    "Mish Softsign Identity Dropout"
).split()


def unary(g: Graph, x: Value) -> Value:
    return g.map("Clip", x, -0.3, 0.6) if g.chance(0.1) else g.map(g.pick(UNARY), x)


def binary(g: Graph, x: Value) -> Value:
    operands = [x, g.pick([0.0, 1.0, -1.0, 0.5]) if g.chance(0.1) else g.partner(x)]
    operator = g.pick(["Add", "Add", "Sub", "Mul", "Mul", "Max", "Min"])
    return g.value(x.dims, operator, *operands[:: g.pick([1, -1])])


def quotient(g: Graph, x: Value) -> Value:
    divisor = g.op("Add", g.op("Abs", g.partner(x)), 0.5)
    return g.map("Div", x, g.op("Sqrt", divisor) if g.chance(0.5) else divisor)


def where(g: Graph, x: Value) -> Value:
    y = g.operand(g.partner(x))
    return g.value(x.dims, "Where", g.op(g.pick(["Less", "GreaterOrEqual"]), x, y), x, y)


def size_as_number(g: Graph, x: Value) -> Value:
    size = g.size(x, g.axis(x))
    for _ in range(g.pick(range(3))):
        operator = g.pick(["Add", "Sub", "Mul", "Div", "Mod", "Min", "Max"])
        size = g.op(operator, size, [g.pick([-3, 2, 3, 8])])
    return g.map("Add", x, g.op("Sin", g.op("Cast", size, to=TensorProto.FLOAT)))


def in_integers(g: Graph, x: Value) -> Value:
    def integers(numbers: np.random.Generator, shape: list[int]) -> Array:
        return numbers.integers(-100, 100, shape)

    given = g.source(Source(np.int64, x.dims[g.pick(range(x.rank + 1)) :], integers))
    dtype = np.dtype(g.pick(["int32", "int64"]))
    y = g.op("Cast", given, to=helper.np_dtype_to_tensor_dtype(dtype))
    for _ in range(g.pick([1, 2, 3])):
        operator = g.pick(["Add", "Sub", "Mul", "Div", "Mod", "Min", "Max", "BitwiseXor"])
        y = g.op(operator, y, np.array(g.pick([-7, 2, 3, 16]), dtype))
    if g.chance(0.5):
        return g.value(x.dims, "Where", g.op("Greater", y, np.array(1, dtype)), x, g.partner(x))
    return g.map("Add", x, g.op("Sin", g.op("Cast", y, to=TensorProto.FLOAT)))


def in_halves(g: Graph, x: Value) -> Value:
    half = g.op("Cast", g.map("Tanh", x), to=TensorProto.FLOAT16)
    g.rounded(g.values[-1], F16)
    if x.rank and x.dims[-1].is_fixed and g.chance(0.7):
        size = x.dims[-1].most
        half = g.op("MatMul", half, g.noise(size, size, scale=size**-0.5).astype(np.float16))
    half = g.op(g.pick(["Relu", "Tanh", "Neg", "Identity"]), half)
    return g.rounded(g.value(x.dims, "Cast", half, to=TensorProto.FLOAT), F16)


def activation(g: Graph, x: Value) -> Value:
    other = x if g.chance(0.8) else g.partner(x)
    if g.chance(0.4):
        return g.map("Mul", g.map("Sigmoid", x), other)
    erf = g.map("Erf", g.map("Div", x, g.pick([2**0.5] * 4 + [1.5])))
    gate = g.map("Add", erf, g.pick([1.0] * 4 + [1.1]))
    return g.map("Mul", g.map("Mul", gate, other), g.pick([0.5] * 4 + [0.6]))


def reduced(g: Graph, operator: str, x: Value, axes: list[int], keepdims: bool = True) -> Value:
    require(x.is_never_empty)
    gone = {axis % x.rank for axis in axes}
    dims = [ONE if at in gone else it for at, it in enumerate(x.dims) if keepdims or at not in gone]
    return g.value(dims, operator, x, axes, keepdims=int(keepdims))


def some_axes(g: Graph, x: Value) -> list[int]:
    return list({g.axis(x) % x.rank: None for _ in range(g.pick([1, 1, 2, 3]))})


def reduction(g: Graph, x: Value) -> Value:
    operator = "Reduce" + g.pick(["Mean", "Mean", "Sum", "Max", "Min", "L2", "LogSumExp"])
    result = reduced(g, operator, x, some_axes(g, x), g.chance(0.7))
    return g.map("Sub", x, result) if result.rank == x.rank and g.chance(0.7) else result


def spelt_normalisation(g: Graph, x: Value) -> Value:
    require(x.rank)
    axes = [-1] if g.chance(0.7) else some_axes(g, x)
    if g.chance(0.6):
        x = g.map("Sub", x, reduced(g, "ReduceMean", x, axes if g.chance(0.9) else [0]))
    square = g.map("Pow", x, 2.0) if g.chance(0.6) else g.map("Mul", x, x)
    mean = reduced(g, g.pick(["ReduceMean"] * 9 + ["ReduceSum"]), square, axes)
    root = g.map("Sqrt", g.map("Add", mean, g.pick([1e-3, 0.1])))
    x = g.map("Div", x, root) if g.chance(0.6) else g.map("Mul", x, g.map("Reciprocal", root))
    for operator in ["Mul", "Add"][: g.pick([0, 1, 2, 2])]:
        last = x.dims[-1]
        x = g.map(operator, x, g.noise(last.most) if last.is_fixed else g.partner(x))
    return x


def softmax(g: Graph, x: Value) -> Value:
    axis = g.axis(x)
    if g.chance(0.6):
        return g.map(g.pick(["Softmax", "Softmax", "LogSoftmax"]), x, axis=axis)
    powers = g.map("Exp", g.map("Sub", x, reduced(g, "ReduceMax", x, [axis])))
    return g.map("Div", powers, reduced(g, "ReduceSum", powers, [axis]))


def normalisation(g: Graph, x: Value) -> Value:
    require(x.rank and x.is_never_empty and x.dims[-1].is_fixed)
    scale, bias = (g.noise(x.dims[-1].most) for _ in range(2))
    if x.rank == 3 and g.chance(0.3):
        skip = g.pick([it for it in [x, *g.values] if it.dims == x.dims])
        return g.map("com.microsoft::SkipLayerNormalization", x, skip, scale, bias, epsilon=1e-3)
    if g.chance(0.4):
        return g.map("RMSNormalization", x, scale, epsilon=1e-3)
    return g.map("LayerNormalization", x, scale, bias, epsilon=1e-3)


def running_sum(g: Graph, x: Value) -> Value:
    how = {name: g.pick([0, 0, 1]) for name in ["exclusive", "reverse"]}
    return g.map("CumSum", x, np.array(g.axis(x, lambda dim: dim.most < 200)), **how)


RECIPES: list[Recipe] = [
    *[unary] * 4,
    *[binary] * 7,
    *[reduction, spelt_normalisation, softmax] * 2,
    *[quotient, where, size_as_number, in_integers, in_halves, activation],
    *[normalisation, running_sum],
]
