"""Recurrent layers."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from .build import Stored, Variant, node, noise

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def layer(operator: str, hidden: int, lengths: list[int] | None, **attributes: Any) -> Variant:
    """With every optional input, over 5 steps of 3 numbers."""
    directions = 2 if attributes.get("direction") == "bidirectional" else 1
    gates, batch = GATES[operator] * hidden, len(lengths or [5])
    inputs = [
        noise(5, batch, 3),
        Stored(noise(directions, gates, 3)),
        Stored(noise(directions, gates, hidden) / np.float32(hidden**0.5)),
        Stored(noise(directions, 2 * gates)),
        lengths and np.array(lengths, np.int32),
        noise(directions, batch, hidden),
    ]
    if operator == "LSTM":
        inputs += [noise(directions, batch, hidden), Stored(noise(directions, 3 * hidden))]
    outputs = 3 if operator == "LSTM" else 2
    return node(operator, 14, *inputs, outputs=outputs, hidden_size=hidden, **attributes)


def layers() -> Iterator[Variant]:
    for operator in GATES:
        yield layer(operator, 19, [5, 0, 2], direction="bidirectional")
        yield layer(operator, 3, [1, 4], direction="reverse", clip=0.6)
    yield layer("GRU", 19, [3, 5], direction="bidirectional", linear_before_reset=1, clip=0.9)
    yield layer("GRU", 16, [3, 5, 0, 4], direction="reverse", linear_before_reset=1)
    yield layer("LSTM", 4, [5], input_forget=1)
    yield layer(
        "LSTM",
        4,
        None,
        direction="bidirectional",
        activations=["HardSigmoid", "Elu", "Softsign", "Softplus", "ScaledTanh", "LeakyRelu"],
        activation_alpha=[0.3, 0.7, 0.5],
        activation_beta=[0.4, 1.5],
    )
    yield layer(
        "GRU",
        4,
        None,
        direction="bidirectional",
        activations=["Sigmoid", "Relu", "Affine", "ThresholdedRelu"],
        activation_alpha=[0.1, 0.2],
        activation_beta=[0.5],
    )


def quantized() -> Iterator[Variant]:
    """One step from a state that 8 bits hold exactly, since only ONNX Runtime rounds the state."""
    state = (noise(2, 1, 5) * 127).round() / 128
    state[:, 0, :2] = -1, 127 / 128
    for dtype, scales in [(np.int8, (2, 20)), (np.uint8, (2,))]:
        zero = 0 if dtype == np.int8 else 100
        # Seven bits, or ONNX Runtime's sums of pairs may saturate.
        weights = [Stored((noise(2, depth, 20) * 63 + zero).astype(dtype)) for depth in [3, 5]]
        lists = [(noise(*scales) / 200 + 0.01, np.full(scales, zero, dtype)) for _ in weights]
        yield node(
            "com.microsoft::DynamicQuantizeLSTM",
            14,
            noise(1, 1, 3),
            *weights,
            Stored(noise(2, 40)),
            None,
            state,
            noise(2, 1, 5),
            None,
            *(Stored(it) for pair in lists for it in pair),
            outputs=3,
            hidden_size=5,
            direction="bidirectional",
        )


def every_variant() -> list[Variant]:
    return [*layers(), *quantized()]
