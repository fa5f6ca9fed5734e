"""Branches, loops, and operators whose sizes depend on the data."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from onnx import parser

from .build import Variant, floats, ints, node, noise


def written(text: str, **feed: Any) -> Variant:
    """A model in ONNX's textual syntax."""
    head = '<ir_version: 9, opset_import: ["" : 18, "local" : 1]>'
    return parser.parse_model(head + text), feed


def branches() -> Iterator[Variant]:
    # Both arms, and the graph after them, have a value `t`. An arm has weights of its own.
    for sign in [1, -1]:
        yield written(
            """If (float[n] x) => (float[n] y) {
                total = ReduceSum <keepdims = 0> (x)
                zero = Constant <value_float = 0.0> ()
                positive = Greater (total, zero)
                chosen = If (positive) <
                    then_branch = a () => (float[n] t) <float[1] w = {2.0}> { t = Mul (x, w) },
                    else_branch = b () => (float[n] t) <float[1] w = {3.0}> { t = Add (x, w) }
                >
                t = Neg (chosen)
                y = local.twice (t, positive)
            }
            <domain: "local", opset_import: ["" : 18]>
            twice (p, flag) => (q) {
                q = If (flag) <
                    then_branch = a () => (float[n] t) <float[1] w = {2.0}> { t = Mul (p, w) },
                    else_branch = b () => (float[n] t) { t = Add (p, p) }
                >
            }""",
            x=sign * floats(1, -2, 4),
        )


def loops() -> Iterator[Variant]:
    for count in [0, 3]:
        yield written(
            """Loop (int64 count, float[n, 2] x) => (float[2] sum, float[m, 2] sums) {
                zeros = Constant <value_floats = [0.0, 0.0]> ()
                sum, sums = Loop (count, , zeros) <
                    body = b (int64 i, bool go, float[2] s) => (bool on, float[2] t, float[2] u) {
                        on = Identity (go)
                        row = Gather (x, i)
                        t = Add (s, row)
                        u = Mul (t, t)
                    }
                >
            }""",
            count=np.array(count),
            x=noise(4, 2),
        )
    for axis, backwards, stacked_on in [(1, 0, 2), (-1, 1, -2), (0, 1, -1)]:
        yield written(
            f"""Scan (float[3, 3] start, float[3, 3, 3] x) => (float[3, 3] end, float[3, 3, 3] y) {{
                end, y = Scan (start, x) <
                    num_scan_inputs = 1,
                    scan_input_axes = [{axis}], scan_input_directions = [{backwards}],
                    scan_output_axes = [{stacked_on}], scan_output_directions = [{1 - backwards}],
                    body = b (float[3, 3] s, float[3, 3] r) => (float[3, 3] t, float[3, 3] u) {{
                        t = Add (s, r)
                        u = Mul (s, r)
                    }}
                >
            }}""",
            start=noise(3, 3),
            x=noise(3, 3, 3),
        )


def searches() -> Iterator[Variant]:
    yield node("TopK", 9, noise(3, 9), outputs=2, k=4)
    yield node("TopK", 11, (noise(9, 2) * 3).astype(np.int32), ints(5), outputs=2, axis=0)
    yield node("NonZero", 13, noise(2, 30, 20).round())
    yield node("NonZero", 13, np.zeros((2, 0), np.int64))
    yield node("Compress", 11, noise(3, 4), np.array([False, False]), axis=-1)
    yield node("Unique", 11, (noise(2, 900) * 2).round() + 3, outputs=4, axis=1, sorted=0)
    boxes, scores = noise(2, 300, 4), noise(2, 3, 300)
    yield node("NonMaxSuppression", 11, boxes, scores, ints(1 << 62), floats(0.1), floats(0.2))
    yield node("NonMaxSuppression", 11, abs(boxes), scores, ints(9), center_point_box=1)
    yield node("NonMaxSuppression", 11, boxes, scores)


def every_variant() -> list[Variant]:
    return [*branches(), *loops(), *searches()]
