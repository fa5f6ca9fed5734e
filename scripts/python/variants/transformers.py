"""Attention, rotary embeddings and fused normalisations, ONNX's and ONNX Runtime's."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from .build import Stored, Variant, ints, node, noise


def microsoft(operator: str, *inputs: Any, **settings: Any) -> Variant:
    return node(f"com.microsoft::{operator}", 17, *inputs, **settings)


def i32(values: Any) -> Any:
    return np.array(values, np.int32)


def tables(pairs: int, dtype: Any = np.float32) -> list[Stored]:
    """The cosines and sines for 12 positions."""
    angles = 3 * noise(12, pairs)
    return [Stored(wave(angles).astype(dtype)) for wave in (np.cos, np.sin)]


def grouped(
    tokens: int,
    room: int | None,
    lens: list[int],
    *more: Any,
    dtype: Any = np.float32,
    **settings: Any,
) -> Variant:
    """Four heads of 32 share two. `lens` count the new tokens, and `room` is the past's length."""
    batch = len(lens)
    new = [noise(batch, tokens, width).astype(dtype) for width in (128, 64, 64)]
    if settings.pop("packed", False):
        new = [np.concatenate(new, axis=2), None, None]
    past = [None if room is None else noise(batch, 2, room, 32).astype(dtype) for _ in range(2)]
    inputs = [*new, *past, i32(lens) - 1, i32(max(lens)), *more]
    return microsoft(
        "GroupQueryAttention", *inputs, outputs=3, num_heads=4, kv_num_heads=2, **settings
    )


def group_query_attention() -> Iterator[Variant]:
    # A prompt that is padded, a token for sequences of different lengths, and a cache with room.
    yield grouped(5, None, [3, 5], *tables(16), do_rotary=1)
    yield grouped(1, 5, [4, 6], *tables(16), do_rotary=1, packed=True, scale=0.4)
    yield grouped(3, 9, [7], *tables(8), do_rotary=1, rotary_interleaved=1, local_window_size=3)
    yield grouped(1, 9, [6, 2], None, None, None, noise(2, 1, 1, 6), softcap=0.5)
    yield grouped(5, 9, [5, 3], *tables(16), ints([2, 9, 1, 1, 0], [7] * 5), do_rotary=1)
    yield grouped(1, 5, [4, 6], *tables(16), ints([9], [2]), None, noise(4), do_rotary=1)
    yield grouped(5, 0, [3, 5], smooth_softmax=1, causal=0)
    yield grouped(1, 5, [4, 6], *tables(16, np.float16), do_rotary=1, dtype=np.float16)


def multi_head_attention() -> Iterator[Variant]:
    def attention(*inputs: Any, **settings: Any) -> Variant:
        return microsoft("MultiHeadAttention", *inputs, num_heads=2, **settings)

    def self_attention(*more: Any, **settings: Any) -> Variant:
        return attention(noise(2, 3, 8), noise(2, 3, 8), noise(2, 3, 8), *more, **settings)

    past = [noise(2, 2, 2, 4), noise(2, 2, 2, 4)]
    mask, bias = i32([[0, 1, 1, 1, 1], [1, 1, 0, 1, 0]]), noise(1, 2, 3, 5)
    yield self_attention(noise(24), mask, bias, *past, outputs=3, unidirectional=1, scale=0.3)
    yield self_attention(None, i32(noise(2, 3, 3) > 0), mask_filter_value=-2.0)
    cross = [noise(2, 3, 8), noise(2, 5, 8), noise(2, 5, 12)]
    yield attention(*cross, noise(28), i32([5, 2]), unidirectional=1)
    yield attention(noise(2, 3, 8), noise(2, 2, 5, 4), noise(2, 2, 5, 4), noise(24))


def projected_attention() -> Iterator[Variant]:
    def attention(width: int, *more: Any, **settings: Any) -> Variant:
        weights = [Stored(noise(6, width)), Stored(noise(width))]
        return microsoft("Attention", noise(2, 3, 6), *weights, *more, num_heads=2, **settings)

    yield attention(28, i32([3, 2, 1, 0]), None, noise(2, 2, 3, 3), qkv_hidden_sizes=[8, 8, 12])
    mask, past = i32([[0, 1, 1, 1, 1], [1, 1, 0, 1, 0]]), noise(2, 2, 2, 2, 4)
    yield attention(24, mask, past, outputs=2, unidirectional=1)


def standard_attention() -> Iterator[Variant]:
    # As PyTorch writes it, with the heads counted though they are first.
    operands = [noise(2, 4, 3, 8), noise(2, 2, 5, 8), noise(2, 2, 5, 8)]
    yield node("Attention", 23, *operands, q_num_heads=4, kv_num_heads=2, is_causal=1)
    # Heads too long for the CPU's blocked kernel, and a sequence with no keys.
    operands = [noise(2, 1, 2, 260), noise(2, 1, 3, 260), noise(2, 1, 3, 2)]
    yield node("Attention", 24, *operands, None, None, None, ints(0, 2), softcap=0.5)


def rotary_embeddings() -> Iterator[Variant]:
    positions = ints([4, 0, 7], [1, 2, 3])
    yield microsoft("RotaryEmbedding", noise(2, 3, 16), ints(5), *tables(4))
    yield microsoft("RotaryEmbedding", noise(2, 2, 3, 8), positions, *tables(4), interleaved=1)
    part = {"num_heads": 2, "rotary_embedding_dim": 4}
    yield microsoft("RotaryEmbedding", noise(2, 3, 16), positions, *tables(2), **part)


def layers() -> Iterator[Variant]:
    x, weights = noise(2, 3, 8), [Stored(noise(8)) for _ in range(3)]
    yield node("SimplifiedLayerNormalization", 17, x, weights[0], outputs=2, epsilon=0.1)
    yield microsoft("SkipLayerNormalization", x, noise(3, 8), *weights, outputs=4, epsilon=0.1)
    yield microsoft("SkipLayerNormalization", x, noise(2, 3, 8), weights[0])
    yield microsoft("SkipSimplifiedLayerNormalization", x, noise(2, 3, 8), *weights[:2], outputs=4)

    ids, segments = i32([[4, 0, 2], [1, 1, 3]]), i32([[0, 0, 1], [0, 1, 1]])
    words, places, kinds = (Stored(noise(rows, 8)) for rows in (5, 4, 2))
    for inputs in [
        [ids, segments, words, places, kinds, *weights[:2], i32([[1, 1, 1], [1, 0, 0]])],
        [ids, None, words, places, None, *weights[:2], None, i32([[3, 0, 1]])],
    ]:
        yield microsoft("EmbedLayerNormalization", *inputs, outputs=3)

    yield microsoft("BiasGelu", x, weights[0])
    yield microsoft("FastGelu", x, weights[0])
    yield microsoft("QuickGelu", x)
    yield node("GroupNormalization", 18, noise(2, 6, 5), noise(3), noise(3), num_groups=3)
    yield node("LpNormalization", 22, noise(3, 4) * ints([1], [0], [1]).astype(np.float32), p=1)


def every_variant() -> list[Variant]:
    return [
        *group_query_attention(),
        *multi_head_attention(),
        *projected_attention(),
        *standard_attention(),
        *rotary_embeddings(),
        *layers(),
    ]
