"""As much of WebAssembly's binary format as rustc's modules use. Anything else is refused."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import groupby
from typing import Self, TypeVar

T = TypeVar("T")

HEADER = b"\0asm\1\0\0\0"
# Sections.
CUSTOM, TYPES, IMPORTS, FUNCTIONS, TABLES, GLOBALS = 0, 1, 2, 3, 4, 6
EXPORTS, START, ELEMENTS, CODE, DATA = 7, 8, 9, 10, 11
# Kinds of import and export.
FUNCTION, TABLE, MEMORY, GLOBAL = 0, 1, 2, 3
I32, I64, V128 = 0x7F, 0x7E, 0x7B
FUNCREF, EXTERNREF = 0x70, 0x6F

UNREACHABLE, BLOCK, LOOP, IF, ELSE, END = 0x00, 0x02, 0x03, 0x04, 0x05, 0x0B
BR, BR_IF, BR_TABLE, RETURN, CALL, REF_FUNC = 0x0C, 0x0D, 0x0E, 0x0F, 0x10, 0xD2
CALL_INDIRECT, LOCAL_GET, LOCAL_SET, LOCAL_TEE, GLOBAL_GET = 0x11, 0x20, 0x21, 0x22, 0x23
I32_CONST, I32_SUB = 0x41, 0x6B
MISC, SIMD, ATOMIC = 0xFC, 0xFD, 0xFE
MEMORY_INIT = bytes([MISC, 8])
MEMORY_ACCESS = range(0x28, 0x3F)

# What follows each opcode: a count of LEB128 numbers, and then a count of plain bytes.
IMMEDIATES = {
    **dict.fromkeys([UNREACHABLE, 0x01, ELSE, END, RETURN, 0x1A, 0x1B, 0xD1], (0, 0)),
    **dict.fromkeys(range(0x45, 0xC5), (0, 0)),  # Arithmetic
    **dict.fromkeys([BLOCK, LOOP, IF, BR, BR_IF, CALL, REF_FUNC, 0xD0], (1, 0)),
    **dict.fromkeys(range(LOCAL_GET, 0x27), (1, 0)),  # Locals, globals and tables
    **dict.fromkeys(range(0x3F, 0x43), (1, 0)),  # The memory's size, and integer constants
    **dict.fromkeys([CALL_INDIRECT, 0x1C, *MEMORY_ACCESS], (2, 0)),  # Also typed select
    0x43: (0, 4),  # f32.const
    0x44: (0, 8),  # f64.const
}
# The same for the number that follows a prefix.
PREFIXED = {
    MISC: {
        **dict.fromkeys(range(8), (0, 0)),  # Saturating conversions
        **dict.fromkeys([9, 11, 13, 15, 16, 17], (1, 0)),  # Bulk memory and tables
        **dict.fromkeys([8, 10, 12, 14], (2, 0)),
    },
    SIMD: {
        **dict.fromkeys(range(0x114), (0, 0)),
        **dict.fromkeys([*range(12), 92, 93], (2, 0)),  # Loads and stores
        **dict.fromkeys([12, 13], (0, 16)),  # Constants and shuffles
        **dict.fromkeys(range(21, 35), (0, 1)),  # Lanes
        **dict.fromkeys(range(84, 92), (2, 1)),  # Loads and stores of lanes
    },
    ATOMIC: {**dict.fromkeys(range(0x4F), (2, 0)), 3: (0, 1)},  # Accesses, and the fence
}


class Reader:
    def __init__(self, data: bytes) -> None:
        self.data, self.at = data, 0

    def has_more(self) -> bool:
        return self.at < len(self.data)

    def take(self, size: int) -> bytes:
        self.at += size
        return self.data[self.at - size : self.at]

    def number(self) -> int:
        value = shift = 0
        while True:
            byte = self.data[self.at]
            value, shift, self.at = value | (byte & 127) << shift, shift + 7, self.at + 1
            if byte < 128:
                return value

    def sized(self) -> bytes:
        return self.take(self.number())

    def listed(self, item: Callable[[Self], T]) -> list[T]:
        return [item(self) for _ in range(self.number())]

    def instruction(self) -> bytes:
        start, opcode = self.at, self.take(1)[0]
        if opcode == BR_TABLE:
            numbers, size = self.number() + 1, 0
        elif opcode in PREFIXED:
            numbers, size = PREFIXED[opcode][self.number()]
        elif opcode in IMMEDIATES:
            numbers, size = IMMEDIATES[opcode]
        else:
            raise ValueError(f"the opcode {opcode:#x} is not known")
        for _ in range(numbers):
            self.number()
        self.at += size
        return self.data[start : self.at]


def number(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + number(value >> 7)


def signed(value: int) -> bytes:
    """The same for an instruction whose number could be negative, though this one is not."""
    return bytes([value]) if value < 64 else bytes([value & 127 | 128]) + signed(value >> 7)


def sized(data: bytes) -> bytes:
    return number(len(data)) + data


def listed(items: list[bytes]) -> bytes:
    return number(len(items)) + b"".join(items)


def constant(value: int) -> bytes:
    return bytes([I32_CONST]) + signed(value)


def assemble(sections: dict[int, bytes], custom: dict[bytes, bytes]) -> bytes:
    every = [*sections.items(), *((CUSTOM, sized(name) + data) for name, data in custom.items())]
    return HEADER + b"".join(number(kind) + sized(data) for kind, data in every)


def index_in(instruction: bytes) -> int:
    """The local, the function or the label that an instruction names."""
    return Reader(instruction[1:]).number()


@dataclass(eq=False)
class Function:
    signature: int
    parameters: list[int]
    """The type of each."""
    locals: list[int]
    """The types of those that follow the parameters."""
    code: list[bytes]
    """One instruction each."""
    name: str = ""

    @classmethod
    def decode(cls, signature: int, parameters: list[int], body: bytes) -> Self:
        reader, code = Reader(body), []
        runs = reader.listed(lambda it: (it.number(), it.number()))
        while reader.has_more():
            code.append(reader.instruction())
        return cls(signature, parameters, [ty for count, ty in runs for _ in range(count)], code)

    def encode(self) -> bytes:
        runs = [number(len(list(run))) + number(ty) for ty, run in groupby(self.locals)]
        return listed(runs) + b"".join(self.code)

    def renumber_callees(self, moved: dict[int, int]) -> None:
        for at, instruction in enumerate(self.code):
            if instruction[0] in (CALL, REF_FUNC):
                self.code[at] = instruction[:1] + number(moved[index_in(instruction)])

    def drop_alignment_hints(self) -> None:
        """Any access may be unaligned whatever its hint says, so engines emit the same code."""
        self.code = [it[:1] + b"\0" + it[2:] if it[0] in MEMORY_ACCESS else it for it in self.code]


@dataclass
class Import:
    module: bytes
    name: bytes
    signature: int

    def encode(self) -> bytes:
        return sized(self.module) + sized(self.name) + number(FUNCTION) + number(self.signature)


@dataclass
class MemoryImport:
    module: bytes
    name: bytes
    type: bytes

    def encode(self) -> bytes:
        return sized(self.module) + sized(self.name) + number(MEMORY) + self.type


def decode_import(reader: Reader) -> Import | MemoryImport:
    module, name, kind = reader.sized(), reader.sized(), reader.number()
    if kind == FUNCTION:
        return Import(module, name, reader.number())
    if kind != MEMORY:
        raise ValueError(f"the import {name!r} is neither a function nor the memory")
    start, has_maximum = reader.at, reader.number() & 1
    for _ in range(1 + has_maximum):
        reader.number()
    return MemoryImport(module, name, reader.data[start : reader.at])


@dataclass
class Export:
    name: bytes
    kind: int
    index: int

    def encode(self) -> bytes:
        return sized(self.name) + number(self.kind) + number(self.index)


@dataclass
class Segment:
    """Some of the initial memory."""

    offset: int
    """Where its bytes start in the section of data."""
    data: bytes

    @classmethod
    def decode(cls, reader: Reader) -> Self:
        if reader.number() != 1:
            raise ValueError("expected passive segments of data")
        data = reader.sized()
        return cls(reader.at - len(data), data)


def function_names(section: Reader) -> dict[int, str]:
    while section.has_more():
        kind, part = section.number(), Reader(section.sized())
        if kind == 1:
            return dict(part.listed(lambda it: (it.number(), it.sized().decode())))
    return {}


@dataclass
class Module:
    sections: dict[int, bytes]
    """As they were read. The fields below replace those that they were decoded from."""
    custom: dict[bytes, bytes]
    """The custom sections, by name."""
    memory: MemoryImport
    imports: list[Import]
    exports: list[Export]
    functions: list[Function]
    table_start: bytes
    """The one segment of elements, up to its list of functions."""
    table: list[int]

    @classmethod
    def decode(cls, data: bytes) -> Self:
        reader, sections = Reader(data.removeprefix(HEADER)), {}
        custom: dict[bytes, bytes] = {}
        while reader.has_more():
            kind, section = reader.number(), reader.sized()
            if kind == CUSTOM:
                name = (named := Reader(section)).sized()
                custom[name] = section[named.at :]
            else:
                sections[kind] = section

        elements = Reader(sections[ELEMENTS])
        if elements.take(2) != b"\1\0":
            raise ValueError("expected one active segment of elements")
        while elements.instruction()[0] != END:
            pass
        table_start = elements.data[: elements.at]

        types = Reader(sections[TYPES]).listed(lambda it: (it.take(1), it.sized(), it.sized()))
        signatures = Reader(sections[FUNCTIONS]).listed(Reader.number)
        bodies = zip(signatures, Reader(sections[CODE]).listed(Reader.sized), strict=True)
        imported = Reader(sections[IMPORTS]).listed(decode_import)
        imports = [it for it in imported if isinstance(it, Import)]
        [memory] = [it for it in imported if isinstance(it, MemoryImport)]
        functions = [Function.decode(it, list(types[it][1]), body) for it, body in bodies]
        names = function_names(Reader(custom.get(b"name", b"")))
        for index, function in enumerate(functions, len(imports)):
            function.name = names.get(index, "")
        return cls(
            sections,
            custom,
            memory,
            imports,
            Reader(sections[EXPORTS]).listed(
                lambda it: Export(it.sized(), it.number(), it.number())
            ),
            functions,
            table_start,
            elements.listed(Reader.number),
        )

    @property
    def first_slot(self) -> int:
        return Reader(self.table_start[3:]).number()

    def signature(self, function: int) -> int:
        first = len(self.imports)
        return (
            self.imports[function] if function < first else self.functions[function - first]
        ).signature

    def encode(self) -> bytes:
        # The table of functions has a fixed size. The other, of JavaScript's values, may follow.
        tables = Reader(self.sections[TABLES])
        start = tables.take(3)
        if start[1:] != bytes([FUNCREF, 1]):
            raise ValueError("expected the first table to be of functions")
        tables.number(), tables.number()
        size = number(self.first_slot + len(self.table))
        sections = self.sections | {
            TABLES: start + size * 2 + tables.data[tables.at :],
            IMPORTS: listed([self.memory.encode(), *(it.encode() for it in self.imports)]),
            FUNCTIONS: listed([number(it.signature) for it in self.functions]),
            EXPORTS: listed([it.encode() for it in self.exports]),
            ELEMENTS: self.table_start + listed([number(it) for it in self.table]),
            CODE: listed([sized(it.encode()) for it in self.functions]),
        }
        return assemble(sections, self.custom)

    def segments(self) -> list[Segment]:
        return Reader(self.sections[DATA]).listed(Segment.decode)

    def address_of(self, segment: int) -> int:
        """Where the first thread copies a segment of data to, as it starts."""
        copy = MEMORY_INIT + number(segment) + number(0)
        [code] = [it.code for it in self.functions if copy in it.code]
        operands = code[: code.index(copy)][-3:]
        if any(it[0] != I32_CONST for it in operands):
            raise ValueError("expected a segment of data to have a fixed place")
        return index_in(operands[0])

    def reorder(self, order: list[int]) -> None:
        """Puts `functions[order[0]]` first, and so on. Drops the rest, and updates references."""
        if START in self.sections:
            raise ValueError("expected no start function")
        first = len(self.imports)
        moved = {it: it for it in range(first)}
        moved |= {first + old: first + new for new, old in enumerate(order)}
        self.functions = [self.functions[it] for it in order]
        self.table = [moved[it] for it in self.table]
        for export in self.exports:
            if export.kind == FUNCTION:
                export.index = moved[export.index]
        for function in self.functions:
            function.renumber_callees(moved)
