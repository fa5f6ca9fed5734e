"""usage: python3 -m shrink STEP PATH. `scripts/build-npm` takes the steps in this order.

gates MODULE  rewrites the linker's module, for wasm-bindgen and wasm-opt to work on.
split FOLDER  rewrites what those have made, and puts each part's module beside it.
whole FOLDER  is in place of those two: it leaves the module whole, and makes empty parts.
list FOLDER   writes the list of the parts for JavaScript.
"""

import sys
from pathlib import Path

from . import gates, names, parts, sharing, split, waits
from .binary import HEADER, Module


def install_gates(binary: Path) -> None:
    module = Module.decode(binary.read_bytes())
    gates.install(module)
    binary.write_bytes(module.encode())


def split_and_shrink(folder: Path) -> None:
    binary, script = folder / "compnode_bg.wasm", folder / "compnode.js"
    module = Module.decode(binary.read_bytes())
    module.custom = {gates.SECTION: module.custom[gates.SECTION]}
    sharing.unshare(module)
    waits.isolate(module)
    script.write_bytes(names.shorten(module, script.read_bytes()))
    for function in module.functions:
        function.drop_alignment_hints()
    for name, part in split.split(module).items():
        (folder / f"{name}.wasm").write_bytes(part)
    binary.write_bytes(module.encode())


def leave_whole(folder: Path) -> None:
    for part in parts.PARTS:
        (folder / f"{part.name}.wasm").write_bytes(HEADER)


STEPS = {
    "gates": install_gates,
    "split": split_and_shrink,
    "whole": leave_whole,
    "list": parts.write_list,
}

if __name__ == "__main__":
    step, path = sys.argv[1:]
    STEPS[step](Path(path))
