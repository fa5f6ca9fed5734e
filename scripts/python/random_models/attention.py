"""Attention, spelt out or as one operator, and caches that runs feed back."""

import numpy as np
from onnx import TensorProto

from .graph import ONE, Dim, Graph, Operand, Recipe, Value, fixed, require
from .movement import END, merge_axes, positions, reshaped, transposed
from .weights import linear

# How many tokens a cache has before a run. All of a model's caches have as many.
PAST = Dim("past", 0, 300)


def past_of(g: Graph, new: Value, axis: int) -> Value:
    require(g.depth == 0 and new.dims[axis].name == "length")
    if PAST not in g.model.symbols:
        g.model.symbols.append(PAST)
    return g.input(new.resized(axis, PAST))


def cached(g: Graph, new: Value, axis: int) -> Value:
    past = past_of(g, new, axis)
    present = g.value(new.resized(axis, PAST + new.dims[axis]), "Concat", past, new, axis=axis)
    g.model.inputs[past.name].present = present
    return present


def history(g: Graph, x: Value) -> Value:
    """A cache that any operator may read."""
    return cached(g, x, g.axis(x, lambda dim: dim.name == "length"))


def heads(g: Graph, x: Value, count: int, width: int) -> Value:
    apart = [*x.dims[:2], fixed(count), fixed(width)]
    return transposed(g, reshaped(g, linear(g, x, count * width), apart), 0, 2, 1, 3)


def rotated(g: Graph, x: Value, angles: str) -> Value:
    """A rotary embedding, or with another sign or order, something that only looks like one."""
    half = x.dims[3].most // 2
    dims = x.resized(3, fixed(half))
    a, b = (g.value(dims, "Slice", x, [at], [end], [-1]) for at, end in [(0, half), (half, END)])
    halves = [g.map(g.pick(["Neg"] * 9 + ["Abs"]), b), a][:: g.pick([1] * 9 + [-1])]
    turned = g.map("Mul", g.value(x.dims, "Concat", *halves, axis=-1), g.op("Sin", angles))
    return g.map("Add", g.map("Mul", x, g.op("Cos", angles)), turned)


def repeated(g: Graph, x: Value, times: int) -> Value:
    if times == 1:
        return x
    lone = g.value(x.resized(1, x.dims[1], ONE), "Unsqueeze", x, [2])
    dims = lone.resized(2, fixed(times))
    return reshaped(
        g, g.value(dims, "Expand", lone, g.shape(dims)), x.resized(1, x.dims[1] * fixed(times))
    )


def causal(g: Graph, queries: Value, keys: Value) -> str:
    """Where a query may look. The last one sees every key."""
    ahead = g.op("Sub", g.size(keys, 2), g.size(queries, 2))
    rows = g.op("Unsqueeze", g.op("Add", positions(g, queries, 2), ahead), [1])
    return g.op("LessOrEqual", positions(g, keys, 2), rows)


def spelt_out(g: Graph, q: Value, k: Value, v: Value) -> Value:
    scale, where = q.dims[3].most ** -0.5, g.pick(["scores", "scores", "operands", "nowhere"])
    turned = transposed(g, k, 0, 1, 3, 2)
    if where == "operands":
        q, turned = (g.map("Mul", it, scale**0.5) for it in (q, turned))
    scores = g.value(q.resized(3, k.dims[2]), "MatMul", q, turned)
    if where == "scores":
        scores = g.map("Mul", scores, scale) if g.chance(0.5) else g.map("Div", scores, 1 / scale)
    mask: Operand = g.partner(scores)
    match g.pick(["none", "any", "added", "added", "chosen"]):
        case "any":
            scores = g.map("Add", scores, mask)
        case "added":
            hidden = g.pick([-np.inf, float(np.finfo(np.float32).min), -1e4])
            return weighted(
                g, g.op("Add", scores, g.op("Where", causal(g, q, k), 0.0, hidden)), v, q
            )
        case "chosen":
            return weighted(g, g.op("Where", causal(g, q, k), scores, -np.inf), v, q)
    return weighted(g, scores.name, v, q, axis=g.pick([-1] * 6 + [3, 2]))


def weighted(g: Graph, scores: str, v: Value, q: Value, axis: int = -1) -> Value:
    weights = g.value(q.resized(3, v.dims[2]), "Softmax", scores, axis=axis)
    return g.value(q.resized(3, v.dims[3]), "MatMul", weights, v)


def attention(g: Graph, x: Value) -> Value:
    require(x.rank == 3 and x.is_never_empty)
    count, times, width = g.pick([1, 2, 3]), g.pick([1, 1, 2, 3]), g.pick([4, 8, 10, 16, 32, 64])
    q, k = heads(g, x, count * times, width), heads(g, x, count, width)
    v = heads(g, x, count, width if g.chance(0.8) else 12)
    if g.chance(0.4):
        steps = g.op("Unsqueeze", g.op("Cast", positions(g, x, 1), to=TensorProto.FLOAT), [1])
        angles = g.op("Mul", steps, g.noise(width // 2))
        angles = g.op("Concat", angles, angles if g.chance(0.8) else g.op("Neg", angles), axis=-1)
        q, k = rotated(g, q, angles), rotated(g, k, angles)
    if g.depth == 0 and x.dims[1].name == "length" and g.chance(0.7):
        k, v = cached(g, k, 2), cached(g, v, g.pick([2, -2]))
    if g.chance(0.25):
        mask = causal(g, q, k) if g.chance(0.5) else ""
        y = g.value(q.resized(3, v.dims[3]), "Attention", q, k, v, mask)
    else:
        y = spelt_out(g, q, repeated(g, k, times), repeated(g, v, times))
    y = transposed(g, y, 0, 2, 1, 3)
    if g.chance(0.1):
        return merge_axes(g, y)
    return linear(g, reshaped(g, y, x.resized(2, y.dims[2] * y.dims[3])), x.dims[2].most)


def with_its_cache(g: Graph, x: Value) -> Value:
    """One operator that both extends the caches and attends to them."""
    require(x.rank == 3 and x.is_never_empty)
    count, times, width = g.pick([1, 2, 3]), g.pick([1, 1, 3]), g.pick([8, 16, 64])
    q, k, v = (linear(g, x, width * it) for it in (count * times, count, count))
    new = Value("", (x.dims[0], fixed(count), x.dims[1], fixed(width)))
    pasts = [past_of(g, new, 2) for _ in range(2)]
    if x.dims[0] == ONE:
        total = g.op("Add", g.size(pasts[0], 2), g.size(x, 1))
        sizes = [g.op("Cast", it, to=TensorProto.INT32) for it in (g.op("Sub", total, [1]), total)]
        operator = "com.microsoft::GroupQueryAttention"
        operands: list[Operand] = [*pasts, *sizes]
        how = {"num_heads": count * times}
    else:
        operator, operands = "Attention", ["", *pasts]
        how = {"q_num_heads": count * times, "is_causal": g.pick([0, 1])}
    y, *presents = g.node(3, operator, q, k, v, *operands, kv_num_heads=count, **how)
    for past, present in zip(pasts, presents, strict=True):
        g.model.inputs[past.name].present = g.keep(present, new.resized(2, PAST + x.dims[1]))
    return linear(g, g.keep(y, q.dims), x.dims[2].most)


RECIPES: list[Recipe] = [*[attention] * 8, *[with_its_cache] * 2, history]
