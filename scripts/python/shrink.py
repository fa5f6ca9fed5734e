"""Helps a WebAssembly module and wasm-bindgen's JavaScript to compress. Rewrites both files.

Imports lose the hashes in their names. Functions get names that sort each beside those that it
resembles, since gzip looks back only 32 kB; `wasm-opt --reorder-functions-by-name` then moves them.

usage: shrink.py MODULE JAVASCRIPT
"""

import heapq
import re
import sys
from collections import defaultdict
from pathlib import Path

CUSTOM, IMPORTS, CODE = 0, 2, 10
FUNCTION_NAMES = 1

# Functions are alike if they share runs of this many bytes, other than those that many have.
RUN = 6
COMMON = 60
# Being like a function counts for half as much after this many bytes.
HALF_LIFE = 8000
CANDIDATES = 200


class Reader:
    def __init__(self, data: bytes) -> None:
        self.data, self.at = data, 0

    def number(self) -> int:
        value = shift = 0
        while True:
            byte = self.data[self.at]
            value, shift, self.at = value | (byte & 127) << shift, shift + 7, self.at + 1
            if byte < 128:
                return value

    def sized(self) -> bytes:
        size = self.number()
        self.at += size
        return self.data[self.at - size : self.at]


def number(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + number(value >> 7)


def sized(data: bytes) -> bytes:
    return number(len(data)) + data


def listed(items: list[bytes]) -> bytes:
    return number(len(items)) + b"".join(items)


def short_names(javascript: bytes) -> dict[bytes, bytes]:
    """Taken from the JavaScript, which serves both builds."""
    names: dict[bytes, bytes] = {}
    uses: dict[bytes, int] = defaultdict(int)
    for name, stem in re.findall(rb"\b(__wbg_(\w+)_[0-9a-f]{16}):", javascript):
        names[name] = b"%s_%d" % (stem, uses[stem])
        uses[stem] += 1
    return names


def rename_imports(section: bytes, names: dict[bytes, bytes]) -> list[bytes]:
    reader, imports = Reader(section), []
    for _ in range(reader.number()):
        module, name, kind = reader.sized(), reader.sized(), reader.number()
        if kind != 0:
            sys.exit(f"the import {name!r} is not a function")
        signature = number(reader.number())
        imports.append(sized(module) + sized(names.get(name, name)) + number(kind) + signature)
    return imports


def by_likeness(bodies: list[bytes]) -> list[int]:
    """An order in which each function is, of those left, the most like the last few."""
    runs = [sorted({body[at : at + RUN] for at in range(len(body) - RUN)}) for body in bodies]
    holders: dict[bytes, list[int]] = defaultdict(list)
    for function, own in enumerate(runs):
        for run in own:
            holders[run].append(function)

    left, order = dict.fromkeys(range(len(bodies))), []
    scores: dict[int, float] = {}
    while left:
        best = heapq.nlargest(CANDIDATES, scores, key=scores.__getitem__)
        chosen, *others = best or [next(iter(left))]
        del left[chosen]
        order.append(chosen)
        fading = 0.5 ** (len(bodies[chosen]) / HALF_LIFE)
        scores = defaultdict(float, {other: scores[other] * fading for other in others})
        for run in runs[chosen]:
            if len(holders[run]) < COMMON:
                for other in holders[run]:
                    if other in left:
                        # The share of its runs that it would find, the rare counting for more.
                        scores[other] += 1 / len(holders[run]) / len(runs[other])
    return order


def name_section(code: bytes, first: int) -> bytes:
    reader = Reader(code)
    order = by_likeness([reader.sized() for _ in range(reader.number())])
    places = sorted((first + function, place) for place, function in enumerate(order))
    names = [number(index) + sized(b"f%06d" % place) for index, place in places]
    return sized(b"name") + number(FUNCTION_NAMES) + sized(listed(names))


def main() -> None:
    module, script = map(Path, sys.argv[1:])
    binary, javascript = module.read_bytes(), script.read_bytes()
    names = short_names(javascript)
    reader, sections = Reader(binary[8:]), []
    while reader.at < len(reader.data):
        sections.append((reader.number(), reader.sized()))

    imports = rename_imports(dict(sections)[IMPORTS], names)
    sections = [(kind, listed(imports) if kind == IMPORTS else data) for kind, data in sections]
    sections.append((CUSTOM, name_section(dict(sections)[CODE], len(imports))))
    module.write_bytes(binary[:8] + b"".join(number(kind) + sized(data) for kind, data in sections))
    script.write_bytes(re.sub(rb"\w+", lambda word: names.get(word[0], word[0]), javascript))


if __name__ == "__main__":
    main()
