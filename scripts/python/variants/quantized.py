"""4-bit weights, integer convolutions, and ONNX Runtime's quantized operators."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from onnx import TensorProto, helper

from . import build
from .build import Stored, Variant, floats, ints, node, noise

INT4 = helper.tensor_dtype_to_np_dtype(TensorProto.INT4)
UINT4 = helper.tensor_dtype_to_np_dtype(TensorProto.UINT4)
RANGES = {INT4: (-8, 8), UINT4: (0, 16), np.int8: (-128, 128), np.uint8: (0, 256)}


def elements(dtype: Any, *shape: int) -> Any:
    return np.random.default_rng(next(build.SEEDS)).integers(*RANGES[dtype], shape).astype(dtype)


def weights(*shape: int) -> Any:
    """Of 7 bits, since without VNNI ONNX Runtime's sums of two products saturate."""
    return elements(np.int8, *shape) // 2


def scales(*shape: int) -> Any:
    return np.array(0.02 + 0.01 * noise(*shape), np.float32)


def quantization(dtype: Any, scale: float, zero: int) -> list[Stored]:
    return [Stored(np.array(scale, np.float32)), Stored(dtype(zero))]


def microsoft(operator: str, *inputs: Any, **attributes: Any) -> Variant:
    return node(f"com.microsoft::{operator}", 21, *inputs, **attributes)


def four_bit_tensors() -> Iterator[Variant]:
    yield node("DequantizeLinear", 21, Stored(elements(INT4, 45, 71)), scales())
    zeros = Stored(elements(UINT4, 3))
    yield node("DequantizeLinear", 21, Stored(elements(UINT4, 3, 5)), scales(3), zeros, axis=0)
    table, zeros = Stored(elements(INT4, 70, 33)), Stored(elements(INT4, 5, 33))
    yield node("DequantizeLinear", 21, table, scales(5, 33), zeros, axis=0, block_size=16)


def matmul_n_bits(
    depth: int, bits: int, zeros: str = "none", dtype: Any = np.float32, fed: bool = False
) -> Variant:
    """With a bias and a flat list of scales if there are zero points."""
    columns, blocks = 37, -(-depth // 32)
    packed = elements(np.uint8, columns, blocks, 4 * bits)
    given = [packed, scales(columns, blocks).astype(dtype)]
    if zeros != "none":
        points = {
            "packed": elements(np.uint8, columns, -(-blocks * bits // 8)),
            "float": (8 + 3 * noise(columns, blocks)).astype(dtype),
        }
        given = [packed, given[1].ravel(), points[zeros], None, noise(columns).astype(dtype)]
    inputs = [it if fed or it is None else Stored(it) for it in given]
    x = noise(2, 3, depth).astype(dtype)
    return microsoft("MatMulNBits", x, *inputs, K=depth, N=columns, bits=bits, block_size=32)


def block_quantized() -> Iterator[Variant]:
    yield matmul_n_bits(64, 4)
    yield matmul_n_bits(70, 4, "packed")
    yield matmul_n_bits(70, 4, "packed", fed=True)
    yield matmul_n_bits(96, 4, "float")
    yield matmul_n_bits(64, 4, "packed", np.float16)
    yield matmul_n_bits(64, 8)
    yield matmul_n_bits(70, 8, "packed")

    def gather(table: Any, grid: tuple[int, ...], zeros: Any, **attributes: int) -> Variant:
        inputs = [Stored(table), ints([3, -1], [0, 50]), Stored(scales(*grid))]
        inputs += [] if zeros is None else [Stored(zeros)]
        return microsoft("GatherBlockQuantized", *inputs, block_size=16, **attributes)

    yield gather(elements(np.uint8, 50, 24), (50, 3), None)
    yield gather(elements(np.uint8, 50, 24), (50, 3), elements(np.uint8, 50, 2))
    yield gather(elements(np.uint8, 50, 40), (50, 3), None, bits=8)
    yield gather(elements(UINT4, 50, 41), (50, 3), None)
    table, zeros = elements(INT4, 35, 50, 3), elements(INT4, 3, 50, 3)
    yield gather(table, (3, 50, 3), zeros, gather_axis=-2, quantize_axis=0)


def convolutions() -> Iterator[Variant]:
    x, zero = elements(np.uint8, 2, 4, 7, 6), np.array(121, np.uint8)
    filters = Stored(elements(np.uint8, 6, 4, 3, 2))
    yield node("ConvInteger", 10, x, filters, zero, zero, pads=[1, 0, 2, 1], strides=[2, 1])
    yield node("ConvInteger", 10, x, elements(np.uint8, 6, 2, 2, 2), group=2, dilations=[2, 3])
    # Sums that an f32 cannot hold, in groups.
    line, filters = (elements(np.uint8, *it) | 0xC1 for it in [(1, 400, 5), (4, 200, 3)])
    yield node("ConvInteger", 10, line, Stored(filters), group=2, auto_pad="SAME_LOWER")

    for filters, group in [(weights(6, 4, 3, 3), 1), (weights(4, 1, 3, 3), 4)]:
        count = len(filters)
        yield node(
            "QLinearConv",
            10,
            x,
            *quantization(np.uint8, 0.0213, 121),
            *map(Stored, [filters, scales(count), np.zeros(count, np.int8)]),
            *quantization(np.uint8, 0.0971, 99),
            Stored((3000 * noise(count)).astype(np.int32)),
            pads=[1, 1, 1, 1],
            group=group,
        )


def integer_matmuls() -> Iterator[Variant]:
    a, b, zeros = elements(np.uint8, 2, 3, 20), Stored(weights(20, 5)), Stored(weights(5))
    left, result = quantization(np.uint8, 0.0213, 121), quantization(np.uint8, 0.0971, 99)
    yield node("QLinearMatMul", 10, a, *left, b, Stored(scales(5)), zeros, *result)

    yield microsoft("DynamicQuantizeMatMul", noise(2, 3, 20), b, scales())
    yield microsoft("DynamicQuantizeMatMul", noise(20), b, scales(5), zeros, noise(5))
    yield microsoft("MatMulIntegerToFloat", a, b, scales(1), scales(1))
    yield microsoft("MatMulIntegerToFloat", a, b, scales(), scales(5), left[1], zeros, noise(5))
    yield microsoft("MatMulIntegerToFloat", a, b, scales(2, 3, 1), scales(5))

    term = (3000 * noise(5)).astype(np.int32)
    yield microsoft("QGemm", a[0], *left, b, scales(), Stored(np.int8(3)))
    right = [Stored(weights(5, 20)), scales(5), zeros]
    attributes = {"transA": 1, "transB": 1, "alpha": 0.7}
    yield microsoft("QGemm", a[0].T.copy(), *left, *right, term, *result, **attributes)


def qlinear() -> Iterator[Variant]:
    x = [elements(np.uint8, 2, 5, 4, 3), *quantization(np.uint8, 0.0213, 121)]
    y = [elements(np.uint8, 4, 1), *quantization(np.uint8, 0.0117, 40)]
    signed = [elements(np.int8, 2, 5, 3), *quantization(np.int8, 0.0313, -5)]
    result, fine = quantization(np.uint8, 0.0271, 99), quantization(np.uint8, 1 / 256, 0)
    yield microsoft("QLinearAdd", *x, *y, *result)
    yield microsoft("QLinearMul", *signed, *signed, np.array(0.0971, np.float32))
    yield microsoft("QLinearWhere", noise(3) > 0, *x, *y, *result)
    yield microsoft("QLinearConcat", *result, *x, elements(np.uint8, 2, 2, 4, 3), *y[1:], axis=-3)
    yield microsoft("QLinearSigmoid", *x, *fine)
    yield microsoft("QLinearLeakyRelu", *x, *result, alpha=0.2)
    for opset in [12, 13]:
        model, feed = microsoft("QLinearSoftmax", *x, *fine, axis=1)
        # `node` has a parameter of this name.
        model.graph.node[0].attribute.append(helper.make_attribute("opset", opset))
        yield model, feed
    for last in [0, 1]:
        yield microsoft("QLinearGlobalAveragePool", *x, *result, channels_last=last)
        window = {"kernel_shape": [3, 2], "pads": [1, 0, 1, 0], "strides": [2, 2], "ceil_mode": 1}
        pool = {"channels_last": last, "count_include_pad": last, **window}
        yield microsoft("QLinearAveragePool", *x, *result, **pool)
    yield microsoft("QuantizeLinear", noise(2, 3), scales(2), np.array([3, -4], np.int8), axis=0)
    yield microsoft("DequantizeLinear", x[0], floats(0.5))


def fused_matmuls() -> Iterator[Variant]:
    yield microsoft("FusedMatMul", noise(2, 3, 4), noise(2, 5, 4), transB=1, alpha=0.25)
    yield microsoft("FusedMatMul", noise(4), Stored(noise(5, 4)), transA=1, transB=1)
    a, b = noise(4, 2, 3, 6), noise(4, 2, 3, 5)
    yield microsoft("FusedMatMul", a, b, transA=1, transBatchA=1, transBatchB=1)


def every_variant() -> Iterator[Variant]:
    yield from four_bit_tensors()
    yield from block_quantized()
    yield from convolutions()
    yield from integer_matmuls()
    yield from qlinear()
    yield from fused_matmuls()
