"""Attention, spelt out or as one operator, and caches that runs feed back."""

import numpy as np

from .graph import ONE, Dim, Graph, Operand, Recipe, Value, fixed, require
from .movement import merge_axes, positions, reshaped, transposed
from .weights import linear

# How many tokens a cache has before a run. All of a model's caches have as many.
PAST = Dim("past", 0, 300)


def cached(g: Graph, new: Value, axis: int) -> Value:
    require(g.depth == 0 and new.dims[axis].name == "length")
    if PAST not in g.model.symbols:
        g.model.symbols.append(PAST)
    past = g.input(new.resized(axis, PAST))
    present = g.value(new.resized(axis, PAST + new.dims[axis]), "Concat", past, new, axis=axis)
    g.model.inputs[past.name].present = present
    return present


def history(g: Graph, x: Value) -> Value:
    """A cache that any operator may read."""
    return cached(g, x, g.axis(x, lambda dim: dim.name == "length"))


def heads(g: Graph, x: Value, count: int, width: int) -> Value:
    apart = [*x.dims[:2], fixed(count), fixed(width)]
    return transposed(g, reshaped(g, linear(g, x, count * width), apart), 0, 2, 1, 3)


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
            return weighted(g, g.op("Add", scores, g.op("Where", causal(g, q, k), 0.0, hidden)), v, q)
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


RECIPES: list[Recipe] = [*[attention] * 8, history]
