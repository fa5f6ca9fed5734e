"""What refers to what in a module, from the relocations that the linker keeps with `--emit-relocs`.

In the code itself an address looks like any other number. Only these tell which data a function
uses, and which functions a vtable holds.
"""

from bisect import bisect_right
from collections import defaultdict
from typing import NamedTuple

from .binary import CODE, Module, Reader

SEGMENT_NAMES, SYMBOL_TABLE = 5, 8
# Kinds of symbol.
FUNCTION_SYMBOL, DATA_SYMBOL, SECTION_SYMBOL = 0, 1, 3
IS_UNDEFINED, HAS_NAME, IS_ABSOLUTE = 0x10, 0x40, 0x200
# Kinds of relocation. Those of an address have an addend.
CALL, POINTER, ADDRESS, OTHER = {0}, {1, 2}, {3, 4, 5, 21}, {6, 7, 13, 20}


class Code(NamedTuple):
    function: int


class Pointer(NamedTuple):
    """The slot of a function in the table."""

    to: Code


class Data(NamedTuple):
    """A static or a constant."""

    segment: int
    start: int
    end: int


Item = Code | Pointer | Data


class Links(NamedTuple):
    targets: dict[Item, list[Item]]
    """What each item refers to, in order."""
    constants: int
    """The segment that is never written."""


def symbol(reader: Reader) -> Code | Data | None:
    kind, flags = reader.number(), reader.number()
    if kind == DATA_SYMBOL:
        reader.sized()
        if flags & IS_UNDEFINED:
            return None
        segment, start, size = reader.number(), reader.number(), reader.number()
        return None if flags & IS_ABSOLUTE else Data(segment, start, start + size)
    index = reader.number()
    if kind != SECTION_SYMBOL and (flags & HAS_NAME or not flags & IS_UNDEFINED):
        reader.sized()
    return Code(index) if kind == FUNCTION_SYMBOL else None


def subsection(linking: bytes, kind: int) -> Reader:
    reader = Reader(linking[1:])
    while reader.number() != kind:
        reader.sized()
    return Reader(reader.sized())


def relocations(section: bytes, named: list[Code | Data | None]) -> list[tuple[int, Item]]:
    """What a section refers to, each with the offset at which it does."""
    reader, found = Reader(section), list[tuple[int, Item]]()
    reader.number()
    for _ in range(reader.number()):
        kind, offset, index = reader.number(), reader.number(), reader.number()
        if kind in OTHER:
            continue
        if kind in ADDRESS:
            reader.number()
        elif kind not in CALL | POINTER:
            raise ValueError(f"the kind of relocation {kind} is not known")
        if (target := named[index]) is not None:
            is_pointer = kind in POINTER and isinstance(target, Code)
            found.append((offset, Pointer(Code(target[0])) if is_pointer else target))
    return found


def take_links(module: Module) -> Links:
    """Removes the linker's sections, which no longer hold once the module is changed."""
    linking = module.custom.pop(b"linking")
    named = subsection(linking, SYMBOL_TABLE).listed(symbol)
    names = subsection(linking, SEGMENT_NAMES).listed(
        lambda it: (it.sized(), it.number(), it.number())
    )
    links: dict[Item, list[Item]] = defaultdict(list)

    bodies = Reader(module.sections[CODE]).listed(lambda it: (it.sized(), it.at))
    ends = [end for _, end in bodies]
    for offset, target in relocations(module.custom.pop(b"reloc.CODE"), named):
        links[Code(len(module.imports) + bisect_right(ends, offset))].append(target)

    held = sorted(relocations(module.custom.pop(b"reloc.DATA"), named), key=lambda it: it[0])
    offsets, segments = [offset for offset, _ in held], module.segments()
    for it in named:
        if isinstance(it, Code):
            links[Pointer(it)].append(it)
        elif it is not None and it.segment < len(segments):
            first, last = (
                bisect_right(offsets, segments[it.segment].offset + at - 1) for at in it[1:]
            )
            links[it].extend(target for _, target in held[first:last])
    return Links(links, [name for name, _, _ in names].index(b".rodata"))
