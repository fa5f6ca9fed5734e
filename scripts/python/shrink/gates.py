"""Settles what belongs to each part, in the module as the linker left it.

A part has the code and the constants that can be reached only through its entries. An entry that
is used from outside becomes a gate: it is called through its slot in the table, which holds a stub
until the part is loaded. The stub has JavaScript load the part on the spot, and calls again. So an
entry in the wrong part costs time, but nothing can ever touch code or data that has not arrived.
"""

import json
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from itertools import pairwise
from typing import Self

from .binary import (
    CALL,
    CALL_INDIRECT,
    END,
    FUNCTION,
    LOCAL_GET,
    Export,
    Function,
    Module,
    constant,
    index_in,
    number,
)
from .links import Code, Data, Item, Links, Pointer, take_links
from .parts import PARTS, Part

CORE = "core"
LOADER = "compnode_js::parts::need"
SECTION = b"division"
# A smaller function with several users may be several that were alike, under the name of one.
FEWEST_INSTRUCTIONS = 40


@dataclass
class Share:
    """What one module has, in terms that wasm-bindgen and wasm-opt leave as they are."""

    slots: list[int]
    """Those in the table that it may point to."""
    gates: dict[str, int]
    """The slot of each, by the name under which its real function is exported."""
    constants: list[tuple[int, int]]
    """Where each starts and ends in the segment of constants."""


@dataclass
class Division:
    """What `split` is told, in a custom section."""

    shares: dict[str, Share]
    segment: int
    """The one with the constants."""
    address: int
    """Where that is in memory."""

    def leave_in(self, module: Module) -> None:
        module.custom[SECTION] = json.dumps(asdict(self)).encode()

    @classmethod
    def take_from(cls, module: Module) -> Self:
        fields = json.loads(module.custom.pop(SECTION))
        shares = {name: Share(**it) for name, it in fields.pop("shares").items()}
        if module.address_of(fields["segment"]) != fields["address"]:
            raise ValueError("the constants have moved since the module was linked")
        return cls(shares, **fields)


def reach(links: Links, roots: Iterable[Item], ends: set[Code]) -> set[Item]:
    """The roots and all that they refer to, going no further than the `ends`."""
    reached = set(roots)
    waiting = list(reached)
    while waiting:
        if (item := waiting.pop()) not in ends:
            fresh = set(links.targets.get(item, ())) - reached
            reached |= fresh
            waiting += fresh
    return reached


def importers(module: Module, links: Links) -> dict[bytes, Code]:
    """The function that follows each text in a table, as an ONNX operator's follows its name."""
    segments = module.segments()
    return {
        segments[name.segment].data[name.start : name.end]: function.to
        for table, row in links.targets.items()
        if isinstance(table, Data)
        for name, function in pairwise(row)
        if isinstance(name, Data) and name.segment == links.constants
        if isinstance(function, Pointer)
    }


def entries(module: Module, links: Links) -> dict[Code, Part]:
    """A function that two parts name is the later one's."""
    functions = {Code(at): it for at, it in enumerate(module.functions, len(module.imports))}
    names = {code: it.name.replace("compnode::", "") for code, it in functions.items()}
    by_operator, found = importers(module, links), dict[Code, Part]()
    users = Counter(it for targets in links.targets.values() for it in set(targets))
    users.update(Code(it.index) for it in module.exports if it.kind == FUNCTION)

    def is_distinct(code: Code) -> bool:
        # A function's own pointer is no user of it, but whatever takes that pointer is.
        count = users[code] - 1 + users[Pointer(code)]
        return count <= 1 or len(functions[code].code) >= FEWEST_INSTRUCTIONS

    for part in PARTS:
        for pattern in map(re.compile, part.entries):
            named = [code for code, name in names.items() if pattern.match(name)]
            if not named:
                raise ValueError(f"no function is {pattern.pattern}: has it been inlined?")
            found |= {code: part for code in named if len(named) == 1 or is_distinct(code)}
        found |= {by_operator[it.encode()]: part for it in part.operators if "compnode::" not in it}
    return found


def divide(module: Module, links: Links) -> tuple[dict[Code, Part], dict[str, set[Item]]]:
    """Gives the gates, and all that each module reaches."""
    owners = entries(module, links)
    exported = (it for it in module.exports if it.kind == FUNCTION)
    # wasm-bindgen reads the descriptions, and then drops them.
    roots = [Code(it.index) for it in exported if not it.name.startswith(b"__wbindgen_describe_")]
    reached = {it.name: set[Item]() for it in PARTS}
    reached[CORE] = reach(links, roots, ends=set(owners))
    gates: dict[Code, Part] = {}
    while fresh := {
        code: part
        for name, items in reached.items()
        for code, part in owners.items()
        if code in items and part.name != name and code not in gates
    }:
        gates |= fresh
        for part in PARTS:
            own = (code for code, it in gates.items() if it is part)
            others = {code for code, it in owners.items() if it is not part}
            reached[part.name] = reach(links, own, others)
    return gates, reached


def install(module: Module) -> None:
    """Puts in the gates, and notes each module's share for `split`."""
    links = take_links(module)
    gates, reached = divide(module, links)
    first = len(module.imports)
    module.table += sorted({it.function for it in gates} - set(module.table))
    slots = {function: slot for slot, function in enumerate(module.table, module.first_slot)}

    def share(items: set[Item]) -> Share:
        pointed = (it.to.function for it in items if isinstance(it, Pointer))
        data = (it for it in items if isinstance(it, Data) and it.segment == links.constants)
        constants = sorted((it.start, it.end) for it in data)
        return Share(sorted(slots[it] for it in pointed), {}, constants)

    def call(function: int) -> list[bytes]:
        indirect = bytes([CALL_INDIRECT]) + number(module.signature(function)) + number(0)
        return [constant(slots[function]), indirect]

    def redirected(instruction: bytes) -> list[bytes]:
        is_to_gate = instruction[0] == CALL and Code(index_in(instruction)) in gates
        return call(index_in(instruction)) if is_to_gate else [instruction]

    for function in module.functions:
        function.code = [new for old in function.code for new in redirected(old)]

    shares = {name: share(items) for name, items in reached.items()}
    [loader] = [at for at, it in enumerate(module.functions, first) if it.name == LOADER]
    for (index,), part in sorted(gates.items()):
        real, name = module.functions[index - first], f"gate{index}"
        arguments = [bytes([LOCAL_GET]) + number(it) for it in range(len(real.parameters))]
        load = [constant(PARTS.index(part)), bytes([CALL]) + number(loader)]
        stub = [*load, *arguments, *call(index), bytes([END])]
        module.functions[index - first] = Function(real.signature, real.parameters, [], stub)
        module.exports.append(Export(name.encode(), FUNCTION, first + len(module.functions)))
        module.functions.append(real)
        shares[part.name].gates[name] = slots[index]
        shares[CORE].slots.append(slots[index])
    Division(shares, links.constants, module.address_of(links.constants)).leave_in(module)
