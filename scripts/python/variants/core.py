"""Movement, resizing, windows, arithmetic and quantization."""

from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np

from .build import Variant, floats, ints, node, noise


def movements() -> Iterator[Variant]:
    yield node("Split", 11, noise(2, 7), outputs=3, axis=-1, split=[3, 0, 4])
    yield node("Split", 9, noise(6, 2), outputs=2)
    yield node("Squeeze", 11, noise(1, 3, 1), axes=[-1])
    yield node("Squeeze", 9, noise(1, 3, 1))
    yield node("Squeeze", 13, noise(1, 3, 1), ints())
    yield node("Pad", 10, noise(2, 3), pads=[1, -1, 0, 2], value=7.0)
    yield node("Pad", 9, noise(3, 4), pads=[2, 1, 0, 3], mode="reflect")
    yield node("Pad", 11, noise(2, 0), ints(0, 1, 1, 1))
    yield node("Pad", 18, noise(2, 3), ints(1, 2), None, ints(0))
    yield node("Dropout", 10, noise(2, 3), ratio=0.3)
    yield node("Dropout", 13, noise(2, 3), None, np.array(False), outputs=2)
    yield node("ConstantOfShape", 9, ints())
    yield node("Expand", 9, noise(3, 1, 2), ints(0, 1))
    yield node("Tile", 9, noise(2, 3), ints(2, 0))
    yield node("Size", 9, noise(2, 0))
    yield node("DepthToSpace", 9, noise(2, 18, 2, 3), blocksize=3)
    yield node("GatherND", 11, noise(3, 4, 5), ints([2, -1], [-3, 0]))
    yield node("GatherND", 12, noise(2, 2, 3), ints([[2], [0]], [[-1], [1]]), batch_dims=2)
    yield node("GatherElements", 11, noise(3, 4), ints([3, -4, 0, 1, 2]), axis=-1)
    yield node("ScatterND", 11, noise(3, 4), ints([-1, -2], [0, 3]), noise(2))
    for bounds in [(0, 1, 0.1), (0, 0.3, 0.1), (5, 1, 1), (1, -2, -0.7)]:
        yield node("Range", 11, *(np.array(it, np.float32) for it in bounds))


def resizes() -> Iterator[Variant]:
    none = floats()
    for mode in ["nearest", "linear"]:
        yield node("Upsample", 7, noise(1, 2, 3, 4), scales=[1.0, 1.0, 2.5, 2.0], mode=mode)
        yield node("Upsample", 9, noise(1, 2, 3, 4), floats(1, 1, 1.5, 3), mode=mode)
        yield node("Resize", 10, noise(1, 2, 10, 4), floats(1, 1, 0.7, 1.7), mode=mode)
        yield node("Resize", 11, noise(1, 2, 9, 30), none, floats(1, 1, 1 / 3, 2), mode=mode)
        yield node("Resize", 11, noise(2, 5, 4, 3), none, none, ints(2, 8, 3, 3), mode=mode)
        yield node("Resize", 13, noise(1, 2, 3, 4, 5), None, floats(1, 1, 2, 0.5, 3), mode=mode)
        yield node(
            "Resize",
            13,
            noise(1, 2, 6, 7),
            floats(0, 0, -0.27, 0.1, 1, 1, 0.9, 1.33),
            None,
            ints(1, 2, 5, 9),
            mode=mode,
            coordinate_transformation_mode="tf_crop_and_resize",
            extrapolation_value=-3.0,
        )
    plain = ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners"]
    filters: list[dict[str, Any]] = [
        *({"nearest_mode": it} for it in ["round_prefer_floor", "round_prefer_ceil"]),
        *({"nearest_mode": it} for it in ["floor", "ceil"]),
        {"mode": "linear"},
        {"mode": "cubic"},
        {"mode": "cubic", "exclude_outside": 1, "cubic_coeff_a": -0.5},
    ]
    for coordinates, settings in product([*plain, "asymmetric"], filters):
        settings = {**settings, "coordinate_transformation_mode": coordinates}
        yield node("Resize", 19, noise(1, 2, 10, 12), None, floats(1, 1, 0.5, 1.625), **settings)
    centre: dict[str, Any] = {"coordinate_transformation_mode": "tf_half_pixel_for_nn"}
    yield node("Resize", 11, noise(1, 1, 4, 4), none, none, ints(1, 1, 3, 7), **centre)
    for mode in ["linear", "cubic"]:
        sizes = ints(1, 2, 4, 21)
        yield node("Resize", 18, noise(1, 2, 23, 50), None, None, sizes, mode=mode, antialias=1)


def windows() -> Iterator[Variant]:
    for mode in ["SAME_UPPER", "SAME_LOWER", "VALID"]:
        window: dict[str, Any] = {"auto_pad": mode, "strides": [2, 3]}
        yield node("ConvTranspose", 11, noise(2, 4, 3, 2), noise(4, 3, 3, 4), noise(3), **window)
        window["kernel_shape"] = [2, 4]
        yield node("AveragePool", 11, noise(1, 2, 7, 8), count_include_pad=1, **window)
    for opset in [10, 11]:
        data, filters = noise(1, 2, 4), noise(2, 3, 3)
        yield node("ConvTranspose", opset, data, filters, strides=[2], output_shape=[6])
    yield node("AveragePool", 9, noise(1, 2, 5), kernel_shape=[3], pads=[2, 1])
    for order in [0, 1]:
        window = {"kernel_shape": [2, 3, 2], "pads": [1, 0, 1, 0, 1, 1], "storage_order": order}
        yield node("MaxPool", 12, noise(2, 2, 3, 4, 5).round() + 1, outputs=2, **window)


def arithmetic() -> Iterator[Variant]:
    yield node("Clip", 10, noise(3, 4), min=-0.25)
    yield node("Clip", 9, noise(3, 4), min=-0.5, max=0.125)
    yield node("Max", 9, noise(3, 1), noise(4), noise(2, 1, 1))
    yield node("ReduceSum", 11, noise(2, 3, 4), axes=[-1, 0], keepdims=0)
    yield node("ReduceSum", 13, noise(2, 3, 4), ints(1))
    yield node("ReduceMax", 13, noise(2, 3, 4), axes=[1])
    yield node("ReduceL2", 18, noise(2, 3), ints(), noop_with_empty_axes=1)
    yield node("ReduceMean", 13, ints([7, -2], [-9, 4]), axes=[1])
    yield node("LogSoftmax", 11, noise(2, 3, 4))
    yield node("ArgMin", 12, np.round(noise(3, 700) * 3), axis=1, select_last_index=1)
    yield node("CumSum", 11, noise(2, 90, 3), np.array(-2, np.int32), exclusive=1, reverse=1)


def quantization() -> Iterator[Variant]:
    def signed(*shape: int) -> Any:
        return (noise(*shape) * 127).astype(np.int8)

    yield node("QuantizeLinear", 10, noise(2, 5), np.array(0.003, np.float32))
    yield node("DequantizeLinear", 13, signed(4, 3), noise(4), axis=0)
    yield node("DequantizeLinear", 13, ints(1 << 30, -5).astype(np.int32), noise(2), axis=-1)
    # The last block is short.
    blocks: dict[str, Any] = {"axis": 1, "block_size": 3}
    scales, zeros = (noise(2, 3, 5) + 2) / 99, signed(2, 3, 5)
    yield node("QuantizeLinear", 21, noise(2, 7, 5), scales, zeros, **blocks)
    yield node("DequantizeLinear", 21, signed(2, 7, 5), scales, zeros, **blocks)
    yield node("MatMulInteger", 10, signed(2, 3, 9), signed(9, 4), None, signed(4))


def every_variant() -> list[Variant]:
    return [*movements(), *resizes(), *windows(), *arithmetic(), *quantization()]
