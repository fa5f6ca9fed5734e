"""Moves the WGSL compiler into a second module, which only pages that have kernels fetch.

The two share the memory, the globals and the tables, and call each other through the table of
functions. Where the first refers to a function that has moved, it has a stub that asks JavaScript
for the second module and then makes the call. So a function on the wrong side only costs time.
"""

import re
import zlib
from collections.abc import Iterable

from .binary import (
    CALL,
    CALL_INDIRECT,
    CODE,
    ELEMENTS,
    END,
    FUNCTION,
    FUNCTIONS,
    GLOBAL,
    GLOBALS,
    HEADER,
    I32_CONST,
    IMPORTS,
    LOCAL_GET,
    MEMORY,
    REF_FUNC,
    TABLE,
    TABLES,
    TYPES,
    Export,
    Function,
    Module,
    Reader,
    index_in,
    listed,
    number,
    signed,
    sized,
)

# A function's own path. Its type arguments say nothing: an empty list of kernels is dropped too.
COMPILER = re.compile(
    r"<?(naga|codespan_reporting)::|<?compnode::kernel::(?!template|shader|native|limits)\w+::"
)
# A smaller function may be several that were alike, under the name of one.
FEWEST_INSTRUCTIONS = 40
LOADER = "compnode_js::compiler::need"
# The name by which the second module imports the first one's exports.
FIRST = b"first"
FUNCREF, EXTERNREF = 0x70, 0x6F


def callees(function: Function) -> Iterable[int]:
    if any(it[0] == REF_FUNC for it in function.code):
        raise ValueError(f"{function.name} takes a reference to a function")
    return (index_in(it) for it in function.code if it[0] == CALL)


def reach(functions: dict[int, Function], roots: set[int], ends: set[int]) -> set[int]:
    """The roots and all that they call, going no further than the `ends`."""
    reached, waiting = set(roots), list(roots)
    while waiting:
        index = waiting.pop()
        if index in functions and index not in ends:
            fresh = set(callees(functions[index])) - reached
            reached |= fresh
            waiting += fresh
    return reached


class Table:
    """The table of functions, which grows as the modules need to call each other."""

    def __init__(self, module: Module) -> None:
        self.entries, self.start = module.table, Reader(module.table_start[3:]).number()
        self.slots = {function: self.start + at for at, function in enumerate(self.entries)}

    def call(self, function: int, signature: int) -> list[bytes]:
        if function not in self.slots:
            self.slots[function] = self.start + len(self.entries)
            self.entries.append(function)
        slot = bytes([I32_CONST]) + signed(self.slots[function])
        return [slot, bytes([CALL_INDIRECT]) + number(signature) + number(0)]


def split(module: Module) -> bytes:
    """Takes the compiler out of the module, and gives the second module."""
    build = zlib.crc32(module.encode())
    functions = dict(enumerate(module.functions, len(module.imports)))
    signatures = [it.signature for it in module.imports] + [it.signature for it in module.functions]
    [loader] = [index for index, it in functions.items() if it.name == LOADER]
    compiler = {
        index
        for index, it in functions.items()
        if COMPILER.match(it.name) and len(it.code) >= FEWEST_INSTRUCTIONS
    }
    exported = {it.index for it in module.exports if it.kind == FUNCTION}
    reached = reach(functions, {*exported, *module.table, loader}, ends=compiler)
    stubs = sorted(reached & compiler)
    moved = [index for index in functions if index not in reached or index in compiler]
    places, table = {old: new for new, old in enumerate(moved)}, Table(module)

    def relinked(instruction: bytes) -> list[bytes]:
        if instruction[0] != CALL:
            return [instruction]
        callee = index_in(instruction)
        if callee in places:
            return [bytes([CALL]) + number(places[callee])]
        return table.call(callee, signatures[callee])

    bodies = []
    for function in map(functions.__getitem__, moved):
        function.code = [new for old in function.code for new in relinked(old)]
        bodies.append(sized(function.encode()))
    for index in stubs:
        stub = functions[index]
        arguments = [bytes([LOCAL_GET]) + number(it) for it in range(len(stub.parameters))]
        call = table.call(index, stub.signature)
        stub.locals, stub.code = (
            [],
            [bytes([CALL]) + number(loader), *arguments, *call, bytes([END])],
        )

    # As the second module starts, its functions take the places of their stubs.
    replacements = [
        bytes([0, I32_CONST]) + signed(slot) + bytes([END]) + listed([number(places[index])])
        for slot, index in enumerate(table.entries, table.start)
        if index in places
    ]
    sections = {
        TYPES: module.sections[TYPES],
        IMPORTS: listed(share_state(module, table.start + len(table.entries), build)),
        FUNCTIONS: listed([number(signatures[it]) for it in moved]),
        ELEMENTS: listed(replacements),
        CODE: listed(bodies),
    }
    module.reorder([at for at, index in enumerate(functions) if index in reached])
    return HEADER + b"".join(number(kind) + sized(data) for kind, data in sections.items())


def share_state(module: Module, table_size: int, build: int) -> list[bytes]:
    """Exports the memory, tables and globals, and gives the imports that stand for them."""

    def share(kind: int, index: int, ty: bytes) -> bytes:
        # A tab can outlive a deployment, and then the next build's compiler must fail to link.
        name = b"build%08x_%d_%d" % (build, kind, index)
        module.exports.append(Export(name, kind, index))
        return sized(FIRST) + sized(name) + number(kind) + ty

    # One of functions, whose size is fixed, and one of JavaScript's values.
    tables = Reader(module.sections[TABLES])
    if tables.take(3) != bytes([2, FUNCREF, 1]):
        raise ValueError("expected two tables, the first of functions")
    tables.number(), tables.number()
    module.sections[TABLES] = (
        bytes([2, FUNCREF, 1]) + number(table_size) * 2 + tables.data[tables.at :]
    )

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
