"""Activations, reductions, losses, Einsum and determinants."""

from collections.abc import Iterator

import numpy as np

from .build import Stored, Variant, floats, ints, node, noise


def activations() -> Iterator[Variant]:
    yield node("Celu", 12, noise(9) * 3, alpha=-0.7)
    yield node("Selu", 9, noise(9).astype(np.float16), alpha=-2.0, gamma=0.5)
    yield node("Shrink", 9, noise(9), lambd=-0.3, bias=2.0)
    yield node("Mish", 18, noise(9) * 30)
    yield node("IsInf", 10, floats(np.inf, -np.inf, np.nan), detect_negative=0, detect_positive=0)


def reductions() -> Iterator[Variant]:
    whole = (noise(3, 4) * 99).astype(np.int32)
    yield node("ReduceL1", 13, whole, axes=[0], keepdims=0)
    yield node("ReduceSumSquare", 18, noise(2, 3), Stored(ints()), noop_with_empty_axes=1)
    yield node("ReduceLogSumExp", 13, noise(2, 3, 4) * 200, axes=[0, -1], keepdims=0)
    yield node("ReduceLogSumExp", 18, noise(2, 3), Stored(ints(1)))
    yield node("Hardmax", 11, noise(2, 3, 4).round(), axis=1)
    yield node("MeanVarianceNormalization", 13, noise(2, 3, 4), axes=[1, 2])
    yield node("Det", 11, noise(2, 3, 9, 9))
    yield node("Det", 11, noise(20, 20))


def labels() -> Iterator[Variant]:
    classes = np.array([[0, -1, 2], [3, 1, -1]], np.int32)
    yield node("SoftmaxCrossEntropyLoss", 13, noise(2, 4, 3), classes, ignore_index=-1)
    yield node("OneHot", 11, ints([0, -1], [5, -4]), Stored(ints(3)), ints(7, 9), axis=0)
    yield node("OneHot", 11, floats(1.9, -0.5), floats(3.5), floats(0, 1), axis=-2)
    yield node("EyeLike", 9, noise(3, 5), k=-1, dtype=7)


def equations() -> Iterator[Variant]:
    yield node("Einsum", 12, noise(2, 1, 3, 4), noise(1, 3, 4, 2), equation="...ij,...jk")
    yield node("Einsum", 12, noise(2, 3, 2, 4), noise(5, 4), equation="i...j,Aj->A...i")
    yield node("Einsum", 12, noise(2, 3), noise(4, 5), equation="da, bc")
    yield node("Einsum", 12, noise(2, 3, 3), equation="...ii->i...")
    yield node("Einsum", 12, noise(2, 3, 4, 5), Stored(noise(3, 2, 5)), equation="bhwc,hkc->bhwk")
    yield node("Einsum", 12, noise(2, 3), noise(4, 5), noise(3, 4), equation="ij,kl,jk->li")
    yield node("Einsum", 12, noise(3, 7), noise(3, 7), equation="bd,bd->b")
    yield node("Einsum", 12, noise(2, 3, 4), noise(5), equation="ijk,l->lj")
    yield node("Einsum", 12, ints([1, -2], [3, 4]), ints([5, 6], [7, 1 << 40]), equation="ij,jk")


def every_variant() -> Iterator[Variant]:
    for group in [activations, reductions, labels, equations]:
        yield from group()
