"""Operators that move elements, with the shape arithmetic that exporters put around them."""

import numpy as np
from onnx import TensorProto

from .graph import ONE, Dim, Graph, Recipe, Value, between, fixed, require

END = 2**63 - 1


def transposed(g: Graph, x: Value, *order: int) -> Value:
    return g.value([x.dims[axis] for axis in order], "Transpose", x, perm=order)


def transpose(g: Graph, x: Value) -> Value:
    require(x.rank > 1)
    return transposed(g, x, *g.model.draw.sample(range(x.rank), x.rank))


def reshaped(g: Graph, x: Value, dims: list[Dim]) -> Value:
    return g.value(dims, "Reshape", x, g.shape(dims), allowzero=1)


def merge_axes(g: Graph, x: Value) -> Value:
    require(x.rank > 1 and x.is_never_empty)
    at = g.pick(range(x.rank - 1))
    before, after = x.dims[:at], x.dims[at + 2 :]
    size = [-1] if g.chance(0.5) else g.op("Mul", g.size(x, at), g.size(x, at + 1))
    shape = g.op("Concat", [0] * at, size, g.shape(after) if after else [], axis=0)
    y = g.value([*before, x.dims[at] * x.dims[at + 1], *after], "Reshape", x, shape)
    return y if g.chance(0.5) else reshaped(g, g.grow(y, 2, keeps_shape=True), [*x.dims])


def divide_axis(g: Graph, x: Value) -> Value:
    axis = g.axis(x, lambda dim: dim.is_fixed and dim.most > 1)
    size = x.dims[axis].most
    part = g.pick([it for it in range(1, size + 1) if size % it == 0])
    return reshaped(g, x, x.resized(axis, fixed(part), fixed(size // part)))


def squeeze(g: Graph, x: Value) -> Value:
    axis = g.axis(x, lambda dim: dim == ONE)
    return g.value(x.resized(axis), "Squeeze", x, [axis])


def expand(g: Graph, x: Value) -> Value:
    at = g.pick(range(x.rank + 1))
    y = g.value([*x.dims[:at], ONE, *x.dims[at:]], "Unsqueeze", x, [at])
    dims = y.resized(at, g.pick([ONE, fixed(2), fixed(3), *g.model.symbols]))
    return g.value(dims, "Expand", y, g.shape(dims))


def slice_by_numbers(g: Graph, x: Value) -> Value:
    axis, step = g.axis(x), g.pick([1, 1, 1, 2, 3, -1, -2])
    # With each of these, a longer axis gives no shorter a result.
    start, end = g.pick(
        [(0, END), (1, END), (0, -1), (-1, END), (-3, END), (0, 4), (2, 20), (1, -1)]
        if step > 0
        else [(-1, -END), (END, 0), (-1, -4)]
    )
    dim = x.dims[axis].map((start, end, step), lambda size: len(range(size)[start:end:step]))
    require(dim.most and (dim.least or g.chance(0.3)))
    return g.value(x.resized(axis, dim), "Slice", x, [start], [end], [axis], [step])


def slice_by_sizes(g: Graph, x: Value) -> Value:
    axis = g.axis(x)
    if g.chance(0.5):
        half = g.op("Div", g.size(x, axis), [2])
        dim = x.dims[axis].map("halved", lambda size: size - size // 2)
        return g.value(x.resized(axis, dim), "Slice", x, half, [END], [axis])
    a, b = x.dims[axis], g.pick([ONE, *g.model.symbols])
    dim = between(f"min({a.name}, {b.name})", min(a.least, b.least), min(a.most, b.most))
    return g.value(x.resized(axis, dim), "Slice", x, [0], g.shape([b]), [axis])


def concat(g: Graph, x: Value) -> Value:
    axis = g.axis(x)
    alike = [it for it in g.values if it.rank == x.rank and it.resized(axis) == x.resized(axis)]
    parts = [x, *(g.pick([x, *alike]) for _ in range(g.pick([1, 1, 2])))][:: g.pick([1, -1])]
    total = sum((it.dims[axis] for it in parts[1:]), parts[0].dims[axis])
    return g.value(x.resized(axis, total), "Concat", *parts, axis=axis)


def split(g: Graph, x: Value) -> Value:
    axis = g.axis(x, lambda dim: dim.is_fixed and dim.most > 1)
    size = x.dims[axis].most
    first = g.pick([size // 2, size // 2, 1, size - 1])
    sizes = [first, size - first]
    names = g.node(2, "Split", x, sizes, axis=axis)
    a, b = (g.keep(it, x.resized(axis, fixed(n))) for it, n in zip(names, sizes, strict=True))
    if g.chance(0.4):
        return g.value(x.dims, "Concat", g.map("Neg", b), a, axis=axis)
    return g.map("Mul", g.map("Sigmoid", a), b) if a.dims == b.dims else g.pick([a, b])


def pad(g: Graph, x: Value) -> Value:
    require(x.is_never_empty)
    axis, mode = g.axis(x), g.pick(["constant", "constant", "edge", "reflect"])
    if g.chance(0.3):
        rest = g.op("Mod", g.op("Neg", g.size(x, axis)), [4])
        dim = x.dims[axis].map("rounded up", lambda size: size + -size % 4)
        return g.value(
            x.resized(axis, dim), "Pad", x, g.op("Concat", [0], rest, axis=0), "", [axis]
        )
    pads = [g.pick(range(3)), g.pick(range(3))]
    require(mode != "reflect" or x.dims[axis].least > max(pads))
    dims = x.resized(axis, x.dims[axis] + fixed(sum(pads)))
    return g.value(dims, "Pad", x, pads, g.pick([0.0, 0.5]), [axis], mode=mode)


def tile(g: Graph, x: Value) -> Value:
    axis = g.axis(x) % x.rank
    repeats = [2 if it == axis else 1 for it in range(x.rank)]
    return g.value(x.resized(axis, x.dims[axis] * fixed(2)), "Tile", x, repeats)


def positions(g: Graph, x: Value, axis: int) -> str:
    return g.op("Range", np.array(0), g.scalar_size(x, axis), np.array(1))


def gather(g: Graph, x: Value) -> Value:
    axis = g.axis(x, lambda dim: dim.least)
    if g.chance(0.4):
        scattered = g.op("Mod", g.op("Mul", positions(g, x, axis), [3]), g.size(x, axis))
        return g.map("Gather", x, scattered, axis=axis)
    least, shape = x.dims[axis].least, g.pick([(), (), (1,), (5,), (2, 3)])
    indices = np.asarray(g.model.numbers.integers(-least, least, shape))
    return g.value(x.resized(axis, *map(fixed, shape)), "Gather", x, indices, axis=axis)


def add_positions(g: Graph, x: Value) -> Value:
    require(x.rank > 1 and x.dims[-1].is_fixed and x.dims[-2].most < 500)
    if g.chance(0.4):
        steps = g.op("Cast", positions(g, x, -2), to=TensorProto.FLOAT)
        angles = g.op("Mul", g.op("Unsqueeze", steps, [1]), g.noise(x.dims[-1].most))
        return g.map("Mul", x, g.op("Cos", angles))
    table = g.noise(x.dims[-2].most, x.dims[-1].most)
    if g.chance(0.5):
        return g.map("Add", x, g.op("Gather", table, positions(g, x, -2)))
    return g.map("Add", x, g.op("Slice", table, [0], g.size(x, -2)))


def scatter(g: Graph, x: Value) -> Value:
    require(x.rank and x.is_never_empty)
    last = g.op("Unsqueeze", g.op("Sub", g.size(x, 0), [1]), [0])
    first = g.op("Neg", g.op("Slice", x, [0], [1]))
    return g.map("ScatterND", x, last, first, reduction=g.pick(["none", "add", "max"]))


def triangle(g: Graph, x: Value) -> Value:
    require(x.rank > 1)
    return g.map("Trilu", x, np.array(g.pick([0, 1, -2])), upper=g.pick([0, 1]))


RECIPES: list[Recipe] = [
    *[transpose] * 3,
    *[merge_axes, slice_by_numbers, concat] * 2,
    *[divide_axis, squeeze, expand, slice_by_sizes, split, pad, tile, gather, add_positions],
    *[scatter, triangle],
]
