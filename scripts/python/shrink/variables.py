"""Renumbers locals so that the same idiom has the same bytes wherever it appears.

wasm-opt packs a function's values into as few locals as it can, which leaves their numbers close to
random, and those numbers are over a fifth of the compressed code. This is register allocation with
another aim: each local is split into its live ranges, and the ranges are numbered by one rule in
every function. No instruction is added, removed or moved.
"""

from collections import Counter
from dataclasses import dataclass, field
from itertools import chain, count, pairwise
from typing import NamedTuple

from . import binary
from .binary import Function, Reader, index_in, number

# The numbering leaves gaps, and a baseline compiler zeroes every local on each call. That would
# slow a function with so few, which it otherwise keeps in registers, so those are left as they are.
FEW_LOCALS = 4
# Few functions have so many parameters, so the numbers from here on are free in nearly all.
FRAME_POINTER = 8
FIRST_OF_TYPE = {binary.I32: FRAME_POINTER + 1, binary.I64: 20, binary.V128: 26}
FIRST_OF_OTHER_TYPES = 24
PROLOGUE = [binary.GLOBAL_GET, binary.I32_CONST, binary.I32_SUB, binary.LOCAL_TEE]
# How many instructions on each side of a local make up its context.
CONTEXT = 8

Precedents = dict[bytes, int]
"""The number that a local last had in each context."""


class Access(NamedTuple):
    at: int
    local: int
    writes: bool


@dataclass(eq=False)
class Block:
    """A basic block."""

    accesses: list[Access] = field(default_factory=list)
    successors: list["Block"] = field(default_factory=list)
    live: set[int] = field(default_factory=set)
    """The locals whose values on entry may be read."""


@dataclass
class Scope:
    """A `block`, a `loop` or an `if` whose `end` is yet to come."""

    target: Block
    """Where a branch to it leads."""
    after: Block
    condition: Block | None = None
    """For an `if`, the block that tests it, until its `else` is met."""


def basic_blocks(code: list[bytes]) -> list[Block]:
    """In the order of the code. The first is the entry."""
    blocks, returned = [Block()], Block()
    scopes = [Scope(returned, returned)]

    def start(block: Block, *predecessors: Block) -> Block:
        for predecessor in predecessors:
            predecessor.successors.append(block)
        blocks.append(block)
        return block

    for at, instruction in enumerate(code):
        current = blocks[-1]
        match instruction[0]:
            case binary.LOCAL_GET | binary.LOCAL_SET | binary.LOCAL_TEE as opcode:
                writes = opcode != binary.LOCAL_GET
                current.accesses.append(Access(at, index_in(instruction), writes))
            case binary.BLOCK:
                scopes.append(Scope(after := Block(), after))
            case binary.LOOP:
                scopes.append(Scope(start(Block(), current), Block()))
            case binary.IF:
                scopes.append(Scope(after := Block(), after, current))
                start(Block(), current)
            case binary.ELSE:
                scope = scopes[-1]
                assert scope.condition, "an `else` follows an `if`"
                current.successors.append(scope.after)
                start(Block(), scope.condition)
                scope.condition = None
            case binary.END:
                scope = scopes.pop()
                start(scope.after, *filter(None, [current, scope.condition]))
            case binary.BR | binary.BR_IF as opcode:
                current.successors.append(scopes[-1 - index_in(instruction)].target)
                start(Block(), *([current] if opcode == binary.BR_IF else []))
            case binary.BR_TABLE:
                reader = Reader(instruction[1:])
                labels = {*reader.listed(Reader.number), reader.number()}
                current.successors += [scopes[-1 - label].target for label in labels]
                start(Block())
            case binary.RETURN | binary.UNREACHABLE:
                start(Block())
    return blocks


def find_live_locals(blocks: list[Block]) -> None:
    has_grown = True
    while has_grown:
        has_grown = False
        for block in reversed(blocks):
            live = set[int]().union(*(successor.live for successor in block.successors))
            for access in reversed(block.accesses):
                (live.discard if access.writes else live.add)(access.local)
            has_grown |= live != block.live
            block.live = live


@dataclass(eq=False)
class Range:
    """Writes of one local, and the reads that they can reach. It is a set of a union-find."""

    local: int
    """The number that it had."""
    places: list[int] = field(default_factory=list)
    overlapping: set["Range"] = field(default_factory=set)
    merged_into: "Range | None" = None

    def whole(self) -> "Range":
        root = self
        while root.merged_into:
            root.merged_into = root.merged_into.merged_into or root.merged_into
            root = root.merged_into
        return root

    def merge(self, other: "Range") -> None:
        if self.whole() is not other.whole():
            other.whole().merged_into = self.whole()

    def sparseness(self) -> float:
        return (self.places[-1] - self.places[0]) / len(self.places) ** 2


class LiveRanges:
    def __init__(self, function: Function) -> None:
        self.function, self.types = function, function.parameters + function.locals
        blocks = basic_blocks(function.code)
        find_live_locals(blocks)

        entering = {block: {local: Range(local) for local in block.live} for block in blocks}
        parts: dict[int, Range] = {}
        for block in blocks:
            held = dict(entering[block])
            for at, local, writes in block.accesses:
                if writes:
                    held[local] = Range(local)
                parts[at] = held[local]
            for successor in block.successors:
                for local, part in entering[successor].items():
                    held[local].merge(part)
        self.range_at = {at: part.whole() for at, part in parts.items()}
        for at, whole in self.range_at.items():
            whole.places.append(at)

        # Two ranges overlap if one is written while the other is live.
        for block in blocks:
            leaving = (entering[successor].values() for successor in block.successors)
            live = {part.whole() for parts_of_one in leaving for part in parts_of_one}
            for at, _, writes in reversed(block.accesses):
                accessed = self.range_at[at]
                if not writes:
                    live.add(accessed)
                    continue
                live.discard(accessed)
                accessed.overlapping |= live
                for other in live:
                    other.overlapping.add(accessed)
        # The call writes the parameters, and zeroes the other locals.
        self.on_entry = {part.whole() for part in entering[blocks[0]].values()}
        for whole in self.on_entry:
            whole.overlapping |= self.on_entry - {whole}

    def renumber(self, precedents: Precedents) -> None:
        """Gives each range a number that no overlapping one has, and adds to the precedents."""
        function, arity = self.function, len(self.function.parameters)
        code = function.code
        skeleton = [it[:1] if at in self.range_at else it for at, it in enumerate(code)]
        numbers = {it: it.local for it in self.on_entry if it.local < arity}
        type_of: dict[int, int] = {}
        if (frame_pointer := self.frame_pointer()) and frame_pointer not in numbers:
            numbers[frame_pointer] = max(FRAME_POINTER, arity)
            type_of[numbers[frame_pointer]] = binary.I32

        # The short and busy go first, so that the commonest idioms get the commonest numbers.
        for it in sorted(dict.fromkeys(self.range_at.values()), key=Range.sparseness):
            ty = self.types[it.local]
            around = (skeleton[max(0, at - CONTEXT) : at + CONTEXT + 1] for at in it.places)
            contexts = list(map(b"".join, around))
            if it not in numbers:
                taken = {numbers[other] for other in it.overlapping if other in numbers}
                taken.update(range(arity))
                votes = Counter(precedents[each] for each in contexts if each in precedents)
                first = FIRST_OF_TYPE.get(ty, FIRST_OF_OTHER_TYPES)
                choices = chain((choice for choice, _ in votes.most_common()), count(first))
                numbers[it] = next(
                    c for c in choices if c not in taken and type_of.get(c, ty) == ty
                )
                type_of[numbers[it]] = ty
            precedents.update(dict.fromkeys(contexts, numbers[it]))
            for at in it.places:
                code[at] = code[at][:1] + number(numbers[it])

        # A number that is not used joins the next one's run in the declarations.
        used = sorted(type_of)
        function.locals = [
            type_of[end] for start, end in pairwise([arity - 1, *used]) for _ in range(end - start)
        ]

    def frame_pointer(self) -> Range | None:
        """Where the function keeps the address of its frame, if it has one."""
        code = self.function.code
        has_prologue = [it[0] for it in code[:4]] == PROLOGUE
        return self.range_at[3] if has_prologue else None
