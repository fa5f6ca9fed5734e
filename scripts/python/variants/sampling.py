"""Sampling images, the rarer pools and convolutions, and moving elements by index."""

from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np

from .build import Stored, Variant, floats, ints, node, noise


def grids() -> Iterator[Variant]:
    for padding, corners in product(["zeros", "border", "reflection"], [0, 1]):
        settings: dict[str, Any] = {"padding_mode": padding, "align_corners": corners}
        for mode in ["nearest", "bilinear", "bicubic"]:
            grid = noise(2, 3, 5, 2) * floats(1.3, 4)
            yield node("GridSample", 16, noise(2, 3, 4, 5), grid, mode=mode, **settings)
        yield node("GridSample", 20, noise(2, 2, 3, 2, 4), noise(2, 2, 3, 2, 3) * 2, **settings)
    yield node("GridSample", 16, noise(1, 2, 4, 5), noise(1, 20, 15, 2))


def regions() -> Iterator[Variant]:
    # Within the image, over its edges, all around it, and empty.
    boxes = floats(1.5, 2, 14, 9.7, -9, -7.3, 6, 30, -40, -40, 55, 50, 4, 4, 4, 4).reshape(4, 4)
    inputs = noise(2, 3, 7, 9), boxes, ints(1, 0, 0, 1)
    bins: dict[str, Any] = {"output_height": 2, "output_width": 3, "spatial_scale": 0.5}
    for opset, mode, ratio in [(10, "avg", 0), (16, "avg", 0), (16, "avg", 2), (10, "max", 0)]:
        yield node("RoiAlign", opset, *inputs, mode=mode, sampling_ratio=ratio, **bins)
    yield node("RoiAlign", 16, *inputs, sampling_ratio=9, **bins)


def pools() -> Iterator[Variant]:
    window: dict[str, Any] = {"kernel_shape": [3, 2], "strides": [2, 3], "ceil_mode": 1}
    yield node("LpPool", 18, noise(1, 2, 6, 6), p=3, **window)
    yield node("LpPool", 18, noise(1, 2, 6, 7), pads=[1, 0, 1, 1], dilations=[2, 1], **window)
    yield node("GlobalLpPool", 13, noise(2, 3, 4, 2), p=1)
    yield node("LRN", 13, noise(2, 4, 3, 2), size=5, alpha=0.7, beta=0.6, bias=0.5)
    window = {"kernel_shape": [3], "strides": [2], "pads": [1, 0]}
    yield node("MaxUnpool", 11, noise(1, 2, 2), ints([[3, 0], [6, 5]]), **window)


def convolutions() -> Iterator[Variant]:
    window: dict[str, Any] = {"strides": [2, 1], "dilations": [1, 2], "pads": [1, 0, 0, 2]}
    yield node("Col2Im", 18, noise(2, 12, 12), ints(5, 4), ints(2, 2), **window)
    inputs = noise(1, 2, 4, 4), Stored(noise(3, 2, 2, 2)), Stored(noise(3))
    operator = "com.microsoft::FusedConv"
    yield node(operator, 13, *inputs, noise(1, 3, 3, 3), activation="Relu")
    for name, parameters in [("LeakyRelu", [0.2]), ("Clip", [-0.5, 0.25])]:
        yield node(operator, 13, *inputs, activation=name, activation_params=parameters)
    inputs = noise(2, 4, 5, 4), Stored(noise(6, 2, 2, 2)), noise(2, 16, 3, 4)
    mask = noise(2, 8, 3, 4)
    yield node("DeformConv", 19, *inputs, noise(6), mask, group=2, offset_group=2, **window)


def movements() -> Iterator[Variant]:
    indices = ints([[2, -1], [2, 0], [-2, 0]], [[1, 1], [1, 3], [1, 1]]).astype(np.int32)
    for reduction in ["none", "add", "mul"]:
        inputs = noise(3, 4, 2), indices, noise(2, 3, 2)
        yield node("ScatterElements", 18, *inputs, axis=-2, reduction=reduction)
    yield node("ReverseSequence", 10, noise(4, 3, 2), ints(4, 0, 2))
    yield node("ReverseSequence", 10, noise(2, 3, 2), ints(2, 3), batch_axis=0, time_axis=1)
    yield node("SpaceToDepth", 13, noise(2, 2, 3, 6), blocksize=3)
    yield node("CenterCropPad", 18, noise(2, 7, 2), ints(5, 4), axes=[-1, 1])


def every_variant() -> list[Variant]:
    return [*grids(), *regions(), *pools(), *convolutions(), *movements()]
