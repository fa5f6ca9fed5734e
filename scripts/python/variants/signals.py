"""Fourier transforms, their windows and the mel filters."""

from collections.abc import Iterator

import numpy as np

from .build import Stored, Variant, node, noise


def transforms() -> Iterator[Variant]:
    """The suite tests real signals: ONNX Runtime has rounding errors where their spectra are 0."""
    yield node("DFT", 17, noise(2, 6, 3, 2))
    yield node("DFT", 17, noise(2, 3, 9, 2), np.array(4), axis=-2)
    yield node("DFT", 20, noise(2, 5, 2), np.array(8, np.int32), inverse=1)
    yield node("DFT", 20, noise(1, 7, 2, 2), None, Stored(np.array(1)))
    yield node("DFT", 20, noise(2, 4, 2), np.array(7), inverse=1, onesided=1)
    step, length = Stored(np.array(5)), Stored(np.array(8))
    yield node("STFT", 17, noise(1, 21, 2), step, None, length, onesided=0)
    yield node("STFT", 17, noise(2, 43, 2), step, Stored(noise(8)), length, onesided=0)


def filters() -> Iterator[Variant]:
    yield node("HannWindow", 17, np.array(0))
    yield node("HammingWindow", 17, np.array(7), periodic=0)
    for bands, length, lowest in [(80, 400, 0), (23, 255, 133.3)]:
        sizes = [np.array(it) for it in [bands, length, 16000]]
        edges = [np.array(it, np.float32) for it in [lowest, 7600]]
        yield node("MelWeightMatrix", 17, *sizes, *edges)


def every_variant() -> list[Variant]:
    return [*transforms(), *filters()]
