"""Moves the parts, which `gates` has marked out, into modules of their own.

All share the core's memory, globals and tables. A part imports the functions that it calls by their
slots in the table, and instantiating it fills its own slots and does nothing else. Its constants
are in custom sections, for JavaScript to write once. Two parts that need the same function each
have a copy.
"""

import struct
import zlib
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace

from .binary import (
    BLOCK,
    CALL,
    CALL_INDIRECT,
    CODE,
    DATA,
    ELEMENTS,
    END,
    EXTERNREF,
    FUNCREF,
    FUNCTION,
    FUNCTIONS,
    GLOBAL,
    GLOBALS,
    IF,
    IMPORTS,
    LOOP,
    MEMORY,
    REF_FUNC,
    TABLE,
    TYPES,
    UNREACHABLE,
    Export,
    Function,
    Import,
    Module,
    Reader,
    Segment,
    assemble,
    constant,
    index_in,
    listed,
    number,
    sized,
)
from .gates import CORE, Division, Share
from .order import arranged
from .parts import PARTS

# The names by which a part imports the core's state, and the functions in the table.
STATE, SLOTS = b"core", b"slots"
# It is shorter to write so many bytes again than to say where the next constant starts.
SHORT_GAP = 4
# A function with no parameters and no results.
BLANK_TYPE = bytes([0x60, 0, 0])


@dataclass
class Contents:
    functions: set[int]
    offsets: set[int]
    """Of its bytes in the segment of constants."""


def callees(function: Function) -> Iterable[int]:
    if any(it[0] == REF_FUNC for it in function.code):
        raise ValueError(f"{function.name} takes a reference to a function")
    return (index_in(it) for it in function.code if it[0] == CALL)


def reach(functions: dict[int, Function], roots: Iterable[int]) -> set[int]:
    """The roots and all that they call, but for imports."""
    reached = functions.keys() & roots
    waiting = list(reached)
    while waiting:
        fresh = (functions.keys() & callees(functions[waiting.pop()])) - reached
        reached |= fresh
        waiting += fresh
    return reached


def runs(numbers: Iterable[int], gap: int = 0) -> list[range]:
    """The fewest ranges that cover the numbers, with no more than `gap` others in a row."""
    found: list[range] = []
    for it in sorted(numbers):
        start = found.pop().start if found and it - found[-1].stop <= gap else it
        found.append(range(start, it + 1))
    return found


def split(module: Module) -> dict[str, bytes]:
    """Leaves the core in the module, and gives each part's file."""
    build, division = zlib.crc32(module.encode()), Division.take_from(module)
    gates = {name: take_gates(module, it) for name, it in division.shares.items()}
    core, parts = apportion(module, division.shares, gates)
    imports = {name: foreign(module, it.functions, gates[name]) for name, it in parts.items()}

    # What a part uses of another module needs a slot. The gates' own keep their stubs.
    gated = {slot for it in gates.values() for slot in it}
    table = dict(enumerate(module.table, module.first_slot))
    slots = {function: slot for slot, function in table.items() if slot not in gated}
    for index in sorted(set().union(*imports.values()) - slots.keys()):
        slots[index] = module.first_slot + len(table)
        table[slots[index]] = index

    state, segment, files = share_state(module, build), module.segments()[division.segment], {}
    for name, it in parts.items():
        filled = {slot: index for slot, index in table.items() if index in it.functions}
        imported = {index: slots[index] for index in imports[name]}
        sections = code_sections(module, state, imported, it.functions, filled | gates[name])
        files[name] = assemble(sections, data_sections(segment, division.address, it.offsets))

    erase(module, segment, (at for it in parts.values() for at in it.offsets))
    module.table = list(table.values())
    keep_only(module, core.functions)
    return files


def take_gates(module: Module, share: Share) -> dict[int, int]:
    """The real function for each gate's slot. Their exports only kept them from being dropped."""
    real = {it.name.decode(): it.index for it in module.exports}
    module.exports = [it for it in module.exports if it.name.decode() not in share.gates]
    return {slot: real[name] for name, slot in share.gates.items()}


def apportion(
    module: Module, shares: dict[str, Share], gates: dict[str, dict[int, int]]
) -> tuple[Contents, dict[str, Contents]]:
    """The core's contents, and each part's, which has nothing of a module that it needs."""
    functions = dict(enumerate(module.functions, len(module.imports)))

    def contents(share: Share, roots: Iterable[int], below: list[Contents]) -> Contents:
        pointed = (module.table[it - module.first_slot] for it in share.slots)
        offsets = {it for start, end in share.constants for it in range(start, end)}
        return Contents(
            reach(functions, [*roots, *pointed]).difference(*(it.functions for it in below)),
            offsets.difference(*(it.offsets for it in below)),
        )

    exported = (it.index for it in module.exports if it.kind == FUNCTION)
    core, parts = contents(shares[CORE], exported, []), dict[str, Contents]()
    for part in PARTS:
        below = [core, *(parts[it] for it in part.needs)]
        parts[part.name] = contents(shares[part.name], gates[part.name].values(), below)
    return core, parts


def foreign(module: Module, own: set[int], gates: dict[int, int]) -> list[int]:
    """What a part must import. The commonest come first, where a number takes one byte."""
    functions = (module.functions[it - len(module.imports)] for it in sorted(own))
    calls = Counter(callee for function in functions for callee in callees(function))
    calls.update(gates.values())
    return [index for index, _ in calls.most_common() if index not in own]


def keep_only(module: Module, own: set[int]) -> None:
    """Drops the other functions. Until a part fills them, their slots hold one that traps."""
    first, vacant = len(module.imports), len(module.imports) + len(module.functions)
    module.functions.append(Function(0, [], [], [bytes([UNREACHABLE]), bytes([END])]))
    module.table = [it if it < first or it in own else vacant for it in module.table]
    kept = {it: module.functions[it - first] for it in sorted([*own, vacant])}
    module.reorder([it - first for it in arranged(kept)])


def code_sections(
    module: Module,
    state: list[bytes],
    imports: dict[int, int],
    own: set[int],
    fills: dict[int, int],
) -> dict[int, bytes]:
    """`imports` has the slot of each function, and `fills` the function of each slot."""
    first = len(module.imports)
    functions = {it: module.functions[it - first] for it in sorted(own)}
    functions = {index: replace(it, code=list(it.code)) for index, it in functions.items()}
    order = arranged(functions)
    places = {old: new for new, old in enumerate([*imports, *order])}
    for function in functions.values():
        function.renumber_callees(places)
    imported = [Import(SLOTS, b"%d" % slot, module.signature(it)) for it, slot in imports.items()]
    elements = [
        b"\0"
        + constant(run.start)
        + bytes([END])
        + listed([number(places[fills[it]]) for it in run])
        for run in runs(fills)
    ]
    return {
        TYPES: types_for(module, imported, functions.values()),
        IMPORTS: listed(state + [it.encode() for it in imported]),
        FUNCTIONS: listed([number(functions[it].signature) for it in order]),
        ELEMENTS: listed(elements),
        CODE: listed([sized(functions[it].encode()) for it in order]),
    }


def types_for(module: Module, imports: list[Import], functions: Iterable[Function]) -> bytes:
    """The module's types at their own indices, with those that a part does not use left blank."""
    used = {it.signature for it in imports}
    for function in functions:
        used.add(function.signature)
        # A block's type may be no index, and then keeps one more than is needed.
        used.update(
            index_in(it) for it in function.code if it[0] in (BLOCK, LOOP, IF, CALL_INDIRECT)
        )
    types = Reader(module.sections[TYPES]).listed(
        lambda it: it.take(1) + sized(it.sized()) + sized(it.sized())
    )
    return listed([it if index in used else BLANK_TYPE for index, it in enumerate(types)])


def data_sections(segment: Segment, address: int, offsets: set[int]) -> dict[bytes, bytes]:
    """The bytes, and for each run of them, how far it is from the last and how long."""
    places, data, end = b"", b"", -address
    for run in runs(offsets, SHORT_GAP):
        places += struct.pack("<II", run.start - end, len(run))
        data += segment.data[run.start : run.stop]
        end = run.stop
    return {b"places": places, b"data": data}


def erase(module: Module, segment: Segment, offsets: Iterable[int]) -> None:
    section = bytearray(module.sections[DATA])
    for offset in offsets:
        section[segment.offset + offset] = 0
    module.sections[DATA] = bytes(section)


def share_state(module: Module, build: int) -> list[bytes]:
    """Exports the memory, tables and globals, and gives the imports that stand for them."""

    def share(kind: int, index: int, ty: bytes) -> bytes:
        # A tab can outlive a deployment, and then the next build's parts must fail to link.
        name = b"build%08x_%d_%d" % (build, kind, index)
        module.exports.append(Export(name, kind, index))
        return sized(STATE) + sized(name) + number(kind) + ty

    def global_type(reader: Reader) -> bytes:
        ty = reader.take(2)
        while reader.instruction()[0] != END:
            pass
        return ty

    any_size, globals_ = bytes([0, 0]), Reader(module.sections[GLOBALS]).listed(global_type)
    return [
        share(MEMORY, 0, module.memory.type),
        *(share(TABLE, at, bytes([ty]) + any_size) for at, ty in enumerate([FUNCREF, EXTERNREF])),
        *(share(GLOBAL, at, ty) for at, ty in enumerate(globals_)),
    ]
