"""Matmuls and embeddings, with weights of every width."""

import numpy as np
from onnx import TensorProto, helper

from .graph import INT8, WIDTHS, Graph, Operand, Recipe, Source, Value, fixed, require

INTEGERS = [
    (TensorProto.INT8, -128, 127),
    (TensorProto.UINT8, 0, 255),
    (TensorProto.INT4, -8, 7),
    (TensorProto.UINT4, 0, 15),
]


def narrow(g: Graph, *shape: int, scale: float) -> Operand:
    """Weights up to about `scale`, stored as f32, f16, 8 bits or 4, and widened by the graph."""
    if g.chance(0.5):
        values = g.noise(*shape, scale=scale)
        return values if g.chance(0.75) else g.op("Cast", values.astype("f2"), to=TensorProto.FLOAT)
    code, least, most = g.pick(INTEGERS)
    dtype = helper.tensor_dtype_to_np_dtype(code)
    axis, block = g.pick(range(len(shape))), g.pick([0, 0, 0, 16, 32, 7])
    scales = g.pick([(), (shape[axis],)])
    if block:
        scales = (*shape[:axis], -(-shape[axis] // block), *shape[axis + 1 :])
    middle = (least + most + 1) // 2
    operands = [
        g.model.numbers.integers(least, most + 1, shape).astype(dtype),
        np.asarray((g.noise(*scales) + 2) * np.float32(scale / (most - least))),
        np.asarray(g.model.numbers.integers(middle - 2, middle + 3, scales)).astype(dtype),
    ]
    has_zero = middle or g.chance(0.5)
    return g.op("DequantizeLinear", *operands[: 3 if has_zero else 2], axis=axis, block_size=block)


def requantized(g: Graph, x: Value) -> Value:
    """As static quantizers put around a layer, which may then run on integers."""
    zero = g.pick([np.array(128, np.uint8), np.array(0, np.uint8), np.array(-3, np.int8)])
    how = [g.operand(g.pick([0.01, 0.03])), g.operand(zero)]
    return g.value(
        x.dims, "DequantizeLinear", g.op("QuantizeLinear", g.rounded(x, INT8), *how), *how
    )


def depth(x: Value) -> int:
    require(x.rank and x.dims[-1].is_fixed and 0 < x.dims[-1].most <= 600)
    return x.dims[-1].most


def linear(g: Graph, x: Value, width: int = 0) -> Value:
    k, n = depth(x), width or g.pick([*WIDTHS, *[depth(x)] * 8])
    how = g.pick([plain] * 5 + [gemm, blocks, blocks, bytes_by_bytes])
    y = how(g, requantized(g, x) if g.chance(0.08) else x, k, n)
    return g.map("Add", y, g.noise(n)) if g.chance(0.5) else y


def plain(g: Graph, x: Value, k: int, n: int) -> Value:
    scale = 1.5 * k**-0.5
    if g.chance(0.2):
        weights: Operand = g.op("Transpose", narrow(g, n, k, scale=scale))
    else:
        weights = narrow(g, k, n, scale=scale)
    return g.value(x.resized(-1, fixed(n)), "MatMul", x, weights)


def gemm(g: Graph, x: Value, k: int, n: int) -> Value:
    if x.rank != 2:
        return plain(g, x, k, n)
    how = {"transB": g.pick([0, 1]), "alpha": g.pick([1.0, 0.5]), "beta": g.pick([1.0, 2.0])}
    weights = narrow(g, *((n, k) if how["transB"] else (k, n)), scale=k**-0.5)
    return g.value(x.resized(-1, fixed(n)), "Gemm", x, weights, g.noise(n), **how)


def blocks(g: Graph, x: Value, k: int, n: int) -> Value:
    bits, block = g.pick([4, 4, 8]), g.pick([16, 32, 32, 64, 128])
    count, numbers = -(-k // block), g.model.numbers
    operands = [
        numbers.integers(0, 256, (n, count, block * bits // 8), np.uint8),
        (g.noise(n, count) + 2) * np.float32(k**-0.5 / 2**bits),
        numbers.integers(0, 256, (n, -(-count * bits // 8)), np.uint8),
    ][: g.pick([2, 3])]
    how = {"K": k, "N": n, "bits": bits, "block_size": block}
    return g.value(x.resized(-1, fixed(n)), "com.microsoft::MatMulNBits", x, *operands, **how)


def bytes_by_bytes(g: Graph, x: Value, k: int, n: int) -> Value:
    require(x.is_never_empty)
    data, scale, zero = g.node(3, "DynamicQuantizeLinear", g.rounded(x, INT8))
    # Without VNNI, ONNX Runtime's sums of larger ones saturate.
    weights = g.model.numbers.integers(-63, 64, (k, n), np.int8)
    columns = g.pick([(), (n,)])
    sums = g.op("MatMulInteger", data, weights, zero, np.full(columns, g.pick([0, 3]), np.int8))
    scales = g.op("Mul", scale, np.asarray((g.noise(*columns) + 2) * np.float32(k**-0.5 / 100)))
    return g.value(x.resized(-1, fixed(n)), "Mul", g.op("Cast", sums, to=TensorProto.FLOAT), scales)


def feed_forward(g: Graph, x: Value) -> Value:
    width = g.pick(WIDTHS)
    hidden = linear(g, x, width)
    if g.chance(0.5):
        hidden = g.map("Mul", g.map("Mul", hidden, g.map("Sigmoid", hidden)), linear(g, x, width))
    return g.map("Add", x, linear(g, g.map(g.pick(["Relu", "Gelu"]), hidden), depth(x)))


def recurrent(g: Graph, x: Value) -> Value:
    require(x.rank == 3 and x.is_never_empty and x.dims[0].most <= 40)
    (operator, gates), n = g.pick([("RNN", 1), ("GRU", 3), ("LSTM", 4)]), g.pick([3, 16, 20])
    direction, count = g.pick([("forward", 1), ("reverse", 1), ("bidirectional", 2)])
    weights = [g.noise(count, gates * n, k, scale=k**-0.5) for k in (depth(x), n)]
    dims = [x.dims[0], fixed(count), x.dims[1], fixed(n)]
    bias = g.noise(count, 2 * gates * n)
    return g.value(dims, operator, x, *weights, bias, hidden_size=n, direction=direction)


def by_another(g: Graph, x: Value) -> Value:
    """The other operand is computed too, and the depth may be an open size."""
    require(x.rank > 1 and x.dims[-1].most < 500)
    y = g.pick([x, *(it for it in g.values if it.rank > 1 and it.resized(-2) == x.resized(-2))])
    dims = x.resized(-1, y.dims[-2])
    if g.chance(0.2) and x.is_never_empty and y.is_never_empty:
        product = g.value(dims, "Einsum", x, y, equation="...ik,...jk->...ij")
    else:
        order = [*range(x.rank - 2), x.rank - 1, x.rank - 2]
        product = g.value(dims, "MatMul", x, g.op("Transpose", y, perm=order))
    return g.map("Mul", product, x.dims[-1].most ** -0.5)


def embedding(g: Graph, x: Value) -> Value:
    words = g.pick([5, 40])
    source = Source(np.int64, x.dims[:-1], lambda numbers, shape: numbers.integers(0, words, shape))
    table = narrow(g, words, depth(x), scale=1.0)
    return g.map("Add", x, g.value(x.dims, "Gather", table, g.source(source)))


RECIPES: list[Recipe] = [*[linear] * 7, *[feed_forward, by_another, embedding] * 2, recurrent]
