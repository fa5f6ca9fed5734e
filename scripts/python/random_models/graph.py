"""A model while it is drawn: its values, their symbolic shapes, and the recipes that add more."""

import math
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from models import Array

# The most elements that a value may have, at the largest sizes.
LARGEST = 300_000
# Around the widths of vectors and tiles.
WIDTHS = [1, 2, 3, 4, 5, 7, 8, 12, 16, 17, 24, 32, 33, 48, 64, 96, 128, 192, 384]
OPSETS = [helper.make_opsetid(*it) for it in [("", 23), ("com.microsoft", 1), ("local", 1)]]

# How far two right runtimes may be apart in a value, as a fraction of it.
F32, F16, INT8 = 1e-5, 1e-3, 1e-2


class Unsuited(Exception):
    """A recipe cannot be applied to the value that it was given."""


def require(condition: object) -> None:
    if not condition:
        raise Unsuited


@dataclass(frozen=True)
class Dim:
    """Two with one name have the same size."""

    name: str
    least: int
    most: int

    @property
    def is_fixed(self) -> bool:
        return self.least == self.most

    def map(self, how: object, rising: Callable[[int], int]) -> "Dim":
        return between(f"({self.name} {how})", rising(self.least), rising(self.most))

    def __add__(self, other: "Dim") -> "Dim":
        return between(
            f"({self.name} + {other.name})", self.least + other.least, self.most + other.most
        )

    def __mul__(self, other: "Dim") -> "Dim":
        if ONE in (self, other):
            return other if self == ONE else self
        return between(
            f"({self.name} * {other.name})", self.least * other.least, self.most * other.most
        )


def fixed(size: int) -> Dim:
    return Dim(str(size), size, size)


def between(name: str, least: int, most: int) -> Dim:
    return fixed(least) if least == most else Dim(name, least, most)


ONE = fixed(1)
Dims = Sequence[Dim]


@dataclass(frozen=True)
class Value:
    """A tensor of f32. Any other goes by its name alone."""

    name: str
    dims: tuple[Dim, ...]

    @property
    def rank(self) -> int:
        return len(self.dims)

    @property
    def is_never_empty(self) -> bool:
        return all(dim.least > 0 for dim in self.dims)

    def resized(self, axis: int, *dims: Dim) -> list[Dim]:
        """Its dimensions, with these in the place of one."""
        axis %= self.rank
        return [*self.dims[:axis], *dims, *self.dims[axis + 1 :]]


@dataclass
class Source:
    """An input of the model, and how a run draws it for a shape."""

    dtype: Any
    dims: Dims
    draw: Callable[[np.random.Generator, list[int]], Array]
    # The output that a later run feeds back as this input.
    present: Value | None = None


@dataclass
class Model:
    """What a graph shares with its subgraphs."""

    draw: random.Random
    numbers: np.random.Generator
    recipes: Sequence["Recipe"]
    # The dimensions that a run chooses.
    symbols: list[Dim] = field(default_factory=list)
    inputs: dict[str, Source] = field(default_factory=dict)
    functions: list[onnx.FunctionProto] = field(default_factory=list)
    rounding: dict[str, float] = field(default_factory=dict)
    names: "count[int]" = field(default_factory=count)


Operand = Value | str | Array | float | list[int]


class Graph:
    def __init__(self, model: Model, outer: Sequence[Value] = (), depth: int = 0) -> None:
        self.model, self.depth, self.pick = model, depth, model.draw.choice
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[onnx.TensorProto] = []
        self.values = list(outer)
        # A function sees nothing but its arguments.
        self.sees_inputs = True

    def chance(self, probability: float) -> bool:
        return self.model.draw.random() < probability

    def name(self, kind: str) -> str:
        return f"{kind}_{next(self.model.names)}"

    def noise(self, *shape: int, scale: float = 1.0) -> Array:
        return np.asarray(self.model.numbers.uniform(-scale, scale, shape), np.float32)

    def operand(self, operand: Operand) -> str:
        """Floats, arrays and lists of integers become initializers."""
        if isinstance(operand, Value | str):
            return operand if isinstance(operand, str) else operand.name
        dtype = np.int64 if isinstance(operand, list) else np.float32
        array = operand if isinstance(operand, np.ndarray) else np.array(operand, dtype)
        self.weights.append(numpy_helper.from_array(array, self.name("constant")))
        return str(self.weights[-1].name)

    def node(self, results: int, operator: str, *inputs: Operand, **attributes: Any) -> list[str]:
        domain, _, operator = operator.rpartition("::")
        names = [self.name(operator) for _ in range(results)]
        operands = [self.operand(it) for it in inputs]
        self.nodes.append(helper.make_node(operator, operands, names, domain=domain, **attributes))
        return names

    def op(self, operator: str, *inputs: Operand, **attributes: Any) -> str:
        return self.node(1, operator, *inputs, **attributes)[0]

    def keep(self, name: str, dims: Dims) -> Value:
        """Offers a value to later recipes, so a pattern's inner values get other readers too."""
        require(len(dims) <= 5 and math.prod(it.most for it in dims) <= LARGEST)
        self.values.append(Value(name, tuple(dims)))
        self.model.rounding.setdefault(name, F32)
        return self.values[-1]

    def value(self, dims: Dims, operator: str, *inputs: Operand, **attributes: Any) -> Value:
        return self.keep(self.op(operator, *inputs, **attributes), dims)

    def map(self, operator: str, x: Value, *others: Operand, **attributes: Any) -> Value:
        return self.value(x.dims, operator, x, *others, **attributes)

    def rounded(self, x: Value, by: float) -> Value:
        self.model.rounding[x.name] = by
        return x

    def source(self, source: Source) -> str:
        require(self.sees_inputs)
        require(all(it.is_fixed or it in self.model.symbols for it in source.dims))
        require(math.prod(it.most for it in source.dims) <= LARGEST)
        name = self.name("input")
        self.model.inputs[name] = source
        return name

    def input(self, dims: Dims) -> Value:
        source = Source(np.float32, dims, lambda numbers, shape: numbers.uniform(-1, 1, shape))
        return self.keep(self.source(source), dims)

    def axis(self, x: Value, suits: Callable[[Dim], object] = lambda dim: True) -> int:
        """One of those that suit, counted from either end."""
        axes = [axis for axis, dim in enumerate(x.dims) if suits(dim)]
        require(axes)
        return self.pick([*axes, axes[-1]]) - self.pick([0, x.rank])

    def size(self, x: Value, axis: int) -> str:
        """As a list of one, in either of the ways that exporters write it."""
        if self.chance(0.5):
            return self.op("Shape", x, start=axis % x.rank, end=axis % x.rank + 1)
        return self.op("Unsqueeze", self.op("Gather", self.op("Shape", x), np.array(axis)), [0])

    def scalar_size(self, x: Value, axis: int) -> str:
        return self.op("Squeeze", self.size(x, axis))

    def shape(self, dims: Dims) -> str:
        """Each open size is read from some value that has it."""

        def size(dim: Dim) -> Operand:
            if dim.is_fixed:
                return [dim.most]
            holders = [it for it in self.values if dim in it.dims]
            require(holders)
            holder = self.pick(holders)
            return self.size(holder, holder.dims.index(dim))

        require(dims)
        return self.op("Concat", *map(size, dims), axis=0)

    def partner(self, x: Value) -> Operand:
        """Something that broadcasts to `x`."""

        def fits(it: Value) -> bool:
            pairs = zip(it.dims[::-1], x.dims[::-1], strict=False)
            return it.rank <= x.rank and all(a in (b, ONE) for a, b in pairs)

        tail = x.dims[self.pick(range(x.rank + 1)) :]
        if self.chance(0.55):
            return self.pick([x, *filter(fits, self.values)])
        if self.chance(0.25):
            return self.input([it if self.chance(0.7) else ONE for it in tail])
        return self.noise(*(it.most if it.is_fixed and self.chance(0.8) else 1 for it in tail))

    def grow(self, x: Value, steps: int, keeps_shape: bool = False) -> Value:
        """Applies recipes, mostly in a chain from `x`, and gives the last result."""
        for _ in range(steps * 30):
            if steps == 0:
                break
            lists: list[list[Any]] = [self.nodes, self.weights, self.values]
            lengths, inputs = [len(it) for it in lists], dict(self.model.inputs)
            try:
                start = x if keeps_shape or self.chance(0.8) else self.pick(self.values)
                result = self.pick(self.model.recipes)(self, start)
                require(not keeps_shape or result.dims == x.dims)
                x, steps = result, steps - 1
            except Unsuited:
                for items, length in zip(lists, lengths, strict=True):
                    del items[length:]
                self.model.inputs = inputs
        return x

    def inner(self) -> "Graph":
        require(self.depth < 2)
        graph = Graph(self.model, self.values, self.depth + 1)
        graph.sees_inputs = self.sees_inputs
        return graph

    def finish(self, inputs: Sequence[onnx.ValueInfoProto], *outputs: Operand) -> onnx.GraphProto:
        """ONNX Runtime wants each of a subgraph's outputs to be a result of its own."""
        names = [self.op("Identity", it) if self.depth else self.operand(it) for it in outputs]
        infos = [helper.make_empty_tensor_value_info(name) for name in names]
        return helper.make_graph(self.nodes, self.name("graph"), inputs, infos, self.weights)


Recipe = Callable[[Graph, Value], Value]
