"""A series of runs of one model, with ONNX Runtime's outputs and how near to them is near enough.

A random model may magnify rounding errors without limit. So a copy of it is run too, in which each
value is moved by as much as rounding could move it, and the tolerance follows from how far that
moves the outputs.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

from models import Array, Feed

from .attention import PAST
from .graph import F32, Dim, Model

RUNS = 8
SHAKES = 3
# An output that rounding may move by more than this part of its largest element shows nothing.
LOOSEST = 0.05


@dataclass
class Run:
    inputs: Feed = field(default_factory=dict)
    # For an input that is fed back, the earlier run and its output.
    fed_back: dict[str, tuple[int, str]] = field(default_factory=dict)
    outputs: Feed = field(default_factory=dict)
    shaken: list[Feed] = field(default_factory=list)

    def tolerance(self, output: str) -> float | None:
        """None, if the output is not worth comparing."""
        exact = self.outputs[output]
        largest = float(np.abs(exact).max(initial=0))
        moved = max(float(np.abs(it[output] - exact).max(initial=0)) for it in self.shaken)
        allowed = 4 * moved + 2 * F32 * largest
        # A function such as erf is approximated to within a part of 1, however small its result.
        return allowed + 2e-6 if allowed <= LOOSEST * largest else None


def shake(nodes: Any, rounding: dict[str, float]) -> None:
    """Moves each element of each value of `nodes` up or down, at random."""
    shaken: list[onnx.NodeProto] = []

    def add(operator: str, *inputs: str, outputs: int = 1, **attributes: Any) -> str:
        names = [f"{name} {len(shaken)}.{index}" for index in range(outputs)]
        shaken.append(helper.make_node(operator, inputs, names, **attributes))
        return names[-1]

    def constant(value: Any) -> str:
        return add("Constant", value=numpy_helper.from_array(np.array(value)))

    for node in nodes:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                shake(attribute.g.node, rounding)
        shaken.append(node)
        for index, name in enumerate(node.output):
            if by := rounding.get(name):
                # Two moves of one size would often cancel.
                by *= 1 + len(shaken) % 13 / 13
                exact = node.output[index] = f"{name} exactly"
                # Dropout's mask is the only source of chance that ONNX Runtime has at this opset.
                training = [constant(np.float32(0.5)), constant(True)]
                coins = add("Dropout", exact, *training, outputs=2, seed=len(shaken))
                factors = add("Where", coins, *(constant(np.float32(1 + it)) for it in (by, -by)))
                shaken.append(helper.make_node("Mul", [exact, factors], [name]))
    del nodes[:]
    nodes.extend(shaken)


def session(proto: onnx.ModelProto) -> Any:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(proto.SerializeToString(), options)


def next_size(model: Model, dim: Dim, last: int) -> int:
    """Plans cover ranges that end at powers of two, and a size of 1 broadcasts."""
    draw = model.draw
    near_a_limit = 2 ** draw.randrange(9) + draw.randint(-1, 1)
    anywhere = draw.randint(dim.least, dim.most)
    size = draw.choice(
        [draw.choice([0, 1, 1]), last, last, last + 1, last - 1, near_a_limit, anywhere, anywhere]
    )
    return min(max(size, dim.least), dim.most)


def draw_inputs(model: Model, earlier: list[Run], sizes: dict[str, int]) -> Run:
    """Mostly continues the latest caches, and otherwise an earlier run's or new ones."""
    caches = {name: it.present.name for name, it in model.inputs.items() if it.present}
    sizes.update({it.name: next_size(model, it, sizes.get(it.name, 4)) for it in model.symbols})
    run = Run()
    if caches and earlier and model.draw.random() < 0.85:
        index = model.draw.choice([len(earlier) - 1] * 3 + [model.draw.randrange(len(earlier))])
        pasts = {name: earlier[index].outputs[present] for name, present in caches.items()}
        held = {
            dim.name: size
            for name, past in pasts.items()
            for dim, size in zip(model.inputs[name].dims, past.shape, strict=True)
        }
        if held[PAST.name] <= PAST.most:
            sizes.update(held)
            if "length" not in held and model.draw.random() < 0.6:
                sizes["length"] = max(1, *(it.least for it in model.symbols if it.name == "length"))
            run.inputs, run.fed_back = pasts, {name: (index, it) for name, it in caches.items()}
    for name, source in model.inputs.items():
        shape = [dim.most if dim.is_fixed else sizes[dim.name] for dim in source.dims]
        if name not in run.inputs:
            run.inputs[name] = np.asarray(source.draw(model.numbers, shape), source.dtype)
    return run


def draw_runs(proto: onnx.ModelProto, model: Model) -> list[Run]:
    """Leaves out a run whose shapes depend on rounding, or whose outputs are not finite."""
    copy = onnx.ModelProto.FromString(proto.SerializeToString())
    for body in [copy.graph, *copy.functions]:
        shake(body.node, model.rounding)
    exact, shaky = session(proto), session(copy)
    names = [it.name for it in proto.graph.output]

    def nudged(name: str, value: Array) -> Array:
        by = model.rounding.get(name, 0)
        return np.asarray(value * model.numbers.uniform(1 - by, 1 + by, value.shape), value.dtype)

    runs: list[Run] = []
    sizes: dict[str, int] = {}
    for _ in range(RUNS):
        run = draw_inputs(model, runs, sizes)
        run.outputs = dict(zip(names, exact.run(names, run.inputs), strict=True))
        for index in range(SHAKES):
            # An error in a cache stays there.
            pasts = {name: runs[at].shaken[index][it] for name, (at, it) in run.fed_back.items()}
            feed = {name: nudged(name, it) for name, it in (run.inputs | pasts).items()}
            run.shaken.append(dict(zip(names, shaky.run(names, feed), strict=True)))
        if all(
            np.isfinite(value).all() and all(it[name].shape == value.shape for it in run.shaken)
            for name, value in run.outputs.items()
        ):
            runs.append(run)
    return runs
