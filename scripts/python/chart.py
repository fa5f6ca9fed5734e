"""Draws the README's chart from the tables of `docs/performance.md`."""

import argparse
import sys
from dataclasses import dataclass
from html import escape
from pathlib import Path

DOCS = Path(__file__).parents[2] / "docs"
CHART = DOCS / "speed.svg"


@dataclass(frozen=True)
class Bar:
    label: str
    section: str
    """The start of the heading above its table."""
    row: str
    """The first cells of its row, as the page has them."""
    column: str


NATIVE, WASM = "Beside ONNX Runtime", "The WebAssembly CPU"
GROUPS = {
    "Natively with AVX-512, beside ONNX Runtime": [
        Bar("35 models, geometric mean", "Real models", "Geometric mean of all", "`cpu0`"),
        Bar("SmolLM2 token, int8, two threads", "Generating", "int8 | 37", "A token after it"),
        Bar("ResNet-18", NATIVE, "ResNet-18 | `cpu0`", "Ratio"),
        Bar("MiniLM, 128 tokens", NATIVE, "MiniLM 1×128 | `cpu0`", "Ratio"),
        Bar("SSDLite", "Real models", "SSDLite", "`cpu0`"),
        Bar("MiniLM, 128 tokens, int8", NATIVE, "MiniLM 1×128, int8 | `cpu0`", "Ratio"),
    ],
    "Natively with AVX2 (an older build), beside ONNX Runtime": [
        Bar("ResNet-18", NATIVE, "ResNet-18 | `cpu0`", "Ratio on Zen 3"),
        Bar("MobileNetV2", NATIVE, "MobileNetV2 | `cpu0`", "Ratio on Zen 3"),
        Bar("MiniLM, 128 tokens, int8", NATIVE, "MiniLM 1×128, int8 | `cpu0`", "Ratio on Zen 3"),
    ],
    "In Chromium on the CPU, beside onnxruntime-web": [
        Bar("SmolLM2 token, 4-bit", WASM, "A token in 4 bits, after 40", "Ratio"),
        Bar("ResNet-18", WASM, "ResNet-18", "Ratio"),
        Bar("SmolLM2 token, int8", WASM, "A token in int8, after 40", "Ratio"),
        Bar("MiniLM, 16 tokens", WASM, "MiniLM 1×16", "Ratio"),
    ],
    "A training step, beside PyTorch in eager mode": [
        Bar("MiniLM", "Training", "MiniLM, 8 sequences of 64 | 1", "Ratio"),
        Bar("ResNet-18", "Training", "ResNet-18, 8 images of 224×224 | 1", "Ratio"),
    ],
}

WIDTH, MARGIN, BARS_LEFT, BARS_WIDTH, LINE = 760, 20, 270, 430, 22

# The chart has its own background, so it is legible even where a page's theme is not the system's.
STYLE = """
text { font: 13px system-ui, sans-serif; fill: #1f2328 }
.title { font-size: 16px } .title, .group { font-weight: 600 } .note { fill: #59636e }
.card { fill: #ffffff; stroke: #d1d9e0 } line { stroke: #59636e; stroke-dasharray: 3 3 }
.faster { fill: #0d7a70 } .slower { fill: #d9730d }
.value { stroke: #ffffff; stroke-width: 6px; paint-order: stroke }
@media (prefers-color-scheme: dark) {
  text { fill: #e6edf3 } .note { fill: #9198a1 } .value { stroke: #0d1117 }
  .card { fill: #0d1117; stroke: #3d444d } line { stroke: #9198a1 }
  .faster { fill: #2fb5a5 } .slower { fill: #f0963c }
}
"""


def cells(line: str) -> list[str]:
    return [cell.strip() for cell in line.strip("|").split("|")]


def look_up(page: str, bar: Bar) -> float:
    """The number with which the bar's cell starts."""
    key = cells(bar.row)
    for section in page.split("\n#"):
        table = [cells(line) for line in section.splitlines() if line.startswith("|")]
        if section.lstrip("# ").startswith(bar.section) and table and bar.column in table[0]:
            for row in table:
                if row[: len(key)] == key:
                    return float(row[table[0].index(bar.column)].split()[0].strip("*"))
    sys.exit(f"docs/performance.md has no cell for {bar}")


def text(x: float, y: float, content: str, kind: str, anchor: str = "start") -> str:
    place = f'x="{x:.0f}" y="{y}" text-anchor="{anchor}"'
    return f'<text {place} class="{kind}">{escape(content)}</text>'


def draw(page: str) -> str:
    ratios = {bar: look_up(page, bar) for bars in GROUPS.values() for bar in bars}
    scale = BARS_WIDTH / max(1.0, *ratios.values())
    parity = BARS_LEFT + scale
    title = "compnode's time, as a ratio to another runtime's"
    note = "Shorter is faster. On one thread unless stated. No GPU has been measured."

    marks, y = [], 62
    for group, bars in GROUPS.items():
        y += LINE + 8
        marks.append(text(MARGIN, y, group, "group"))
        for bar in bars:
            y += LINE
            length, kind = ratios[bar] * scale, "faster" if ratios[bar] <= 1 else "slower"
            box = f'x="{BARS_LEFT}" y="{y - 12}" width="{length:.0f}" height="15"'
            marks += [
                text(BARS_LEFT - 10, y, bar.label, "label", "end"),
                f'<rect {box} class="{kind}"/>',
                text(BARS_LEFT + length + 6, y, f"{ratios[bar]:.2f}", "value"),
            ]

    height = y + MARGIN
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" viewBox="0 0 {WIDTH} {height}">',
        f"<title>{title}</title>",
        f"<style>{STYLE}</style>",
        f'<rect x="0.5" y="0.5" width="{WIDTH - 1}" height="{height - 1}" rx="8" class="card"/>',
        text(MARGIN, 32, title, "title"),
        text(MARGIN, 52, note, "note"),
        text(parity, 84, "1 = the same time", "note", "middle"),
        f'<line x1="{parity:.0f}" x2="{parity:.0f}" y1="92" y2="{y + 8}"/>',
        *marks,
        "</svg>",
    ]
    return "\n".join(lines) + "\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="only fail if it is out of date")
    checks = parser.parse_args().check
    chart = draw((DOCS / "performance.md").read_text(encoding="utf-8"))
    if not checks:
        CHART.write_text(chart, encoding="utf-8")
    elif not CHART.exists() or CHART.read_text(encoding="utf-8") != chart:
        sys.exit("docs/speed.svg is out of date: run python3 scripts/python/chart.py")


if __name__ == "__main__":
    main()
