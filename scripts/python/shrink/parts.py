"""Reads `parts.toml`, and writes what JavaScript must know of it."""

import json
import tomllib
from dataclasses import dataclass, field
from pathlib import Path


@dataclass
class Part:
    """A table of `parts.toml`, which explains the fields."""

    name: str
    entries: list[str] = field(default_factory=list)
    operators: list[str] = field(default_factory=list)
    needs: list[str] = field(default_factory=list)


PARTS = [
    Part(name, **fields)
    for name, fields in tomllib.loads(Path(__file__).with_suffix(".toml").read_text()).items()
]

DECLARATIONS = """\
export type Part = %s;
export const PARTS: Record<Part, { needs: Part[]; operators: string[] }>;
export function filesOf(build: "simd" | "relaxed"): Record<Part, URL>;
"""


def write_list(folder: Path) -> None:
    """Makes `parts.js` and its types."""

    def files(build: str) -> str:
        # A bundler finds the files by this exact form of `new URL`, once it is in `dist/index.js`.
        url = 'new URL("./wasm/%s/%s.wasm", import.meta.url)'
        return "{" + ", ".join(f'"{it.name}": {url % (build, it.name)}' for it in PARTS) + "}"

    table = {it.name: {"needs": it.needs, "operators": it.operators} for it in PARTS}
    (folder / "parts.js").write_text(
        f"export const PARTS = {json.dumps(table)};\n"
        f'export const filesOf = (it) => it === "simd" ? {files("simd")} : {files("relaxed")};\n'
    )
    (folder / "parts.d.ts").write_text(DECLARATIONS % " | ".join(f'"{it.name}"' for it in PARTS))
