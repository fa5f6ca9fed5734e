"""Convolutions, pools and resizing, over one open axis or two."""

import math
from typing import Any

import numpy as np

from .graph import ONE, Dim, Graph, Recipe, Value, fixed, require
from .weights import narrow, requantized


def channels(x: Value) -> int:
    require(x.rank in (3, 4) and x.is_never_empty and x.dims[1].is_fixed and x.dims[1].most < 200)
    return x.dims[1].most


def window(g: Graph, x: Value, may_dilate: bool) -> tuple[list[Dim], dict[str, Any]]:
    """The sizes that it gives, and its attributes."""
    size, stride = g.pick([1, 2, 3, 3, 3, 5]), g.pick([1, 1, 1, 2, 3])
    dilation = g.pick([1, 1, 1, 2]) if may_dilate else 1
    pads = g.pick([[size // 2] * 2] * 3 + [[0, 0], [size - 1, 0]])
    spare, axes = sum(pads) - dilation * (size - 1) - 1, x.rank - 2
    require(all(dim.least + spare >= 0 for dim in x.dims[2:]))
    dims = [
        dim.map((spare, stride), lambda it: (it + spare) // stride + 1)
        if (spare, stride) != (-1, 1)
        else dim
        for dim in x.dims[2:]
    ]
    how = {"kernel_shape": [size] * axes, "strides": [stride] * axes}
    how["pads"] = [pads[0]] * axes + [pads[1]] * axes
    return dims, how | ({"dilations": [dilation] * axes} if may_dilate else {})


def convolution(g: Graph, x: Value) -> Value:
    inputs = channels(x)
    groups = g.pick([1, 1, 1, inputs, math.gcd(inputs, 2)])
    outputs = g.pick([inputs, groups * g.pick([1, 2] if groups > 2 else [1, 3, 8, 16, 20, 32, 64])])
    dims, how = window(g, x, may_dilate=True)
    shape = [outputs, inputs // groups, *how["kernel_shape"]]
    operands = [narrow(g, *shape, scale=1.5 * math.prod(shape[1:]) ** -0.5), g.noise(outputs)]
    dims = [x.dims[0], fixed(outputs), *dims]
    x = requantized(g, x) if g.chance(0.15) else x
    y = g.value(dims, "Conv", x, *operands[: g.pick([1, 2])], group=groups, **how)
    y = requantized(g, y) if g.chance(0.1) else y
    y = per_channel(g, y) if g.chance(0.3) else y
    y = g.map("Add", y, x) if y.dims == x.dims and g.chance(0.5) else y
    return g.map("Relu", y) if g.chance(0.4) else y


def per_channel(g: Graph, x: Value) -> Value:
    scale, bias, mean, variance = (g.noise(channels(x)) for _ in range(4))
    if g.chance(0.2):
        return g.map("InstanceNormalization", x, scale, bias, epsilon=1e-2)
    return g.map("BatchNormalization", x, scale, bias, mean, variance + np.float32(1.5))


def pool(g: Graph, x: Value) -> Value:
    require(x.rank in (3, 4) and x.is_never_empty)
    if g.chance(0.25):
        means = g.value([*x.dims[:2], *[ONE] * (x.rank - 2)], "GlobalAveragePool", x)
        return g.map("Mul", x, g.map("Sigmoid", means))
    dims, how = window(g, x, may_dilate=False)
    if g.chance(0.5):
        return g.value([*x.dims[:2], *dims], "MaxPool", x, **how)
    return g.value([*x.dims[:2], *dims], "AveragePool", x, count_include_pad=g.pick([0, 1]), **how)


def upsample(g: Graph, x: Value) -> Value:
    inputs, axes = channels(x), x.rank - 2
    dims = [*x.dims[:2], *(dim * fixed(2) for dim in x.dims[2:])]
    if g.chance(0.5):
        scales = np.array([1, 1, *[2] * axes], np.float32)
        return g.value(dims, "Resize", x, "", scales, mode=g.pick(["nearest", "linear"]))
    size = g.pick([2, 4])
    weights = narrow(g, inputs, inputs, *[size] * axes, scale=inputs**-0.5)
    pads = [size // 2 - 1] * 2 * axes
    return g.value(dims, "ConvTranspose", x, weights, strides=[2] * axes, pads=pads)


RECIPES: list[Recipe] = [*[convolution] * 7, *[pool] * 2, per_channel, upsample]
