"""Builds a zoo of real models, or checks the compnode command on one against ONNX Runtime."""

import sys
from argparse import ArgumentParser
from importlib.util import find_spec
from pathlib import Path

import narrow_models

from .check import check
from .recipes import RECIPES
from .store import Zoo


def build(zoo: Zoo, names: list[str]) -> None:
    """Installs the exporters only if a model is missing, and this interpreter lacks them."""
    missing = [name for name in names if not zoo.has(name)]
    zoo.folder.mkdir(parents=True, exist_ok=True)
    if missing and not find_spec("optimum"):
        with narrow_models.exporter(zoo.folder) as python:
            narrow_models.run_python(python, "-m", "zoo", "build", zoo.folder, *missing)
    elif missing:
        for name in missing:
            zoo.get(name)
        zoo.tidy()


def main() -> bool:
    parser = ArgumentParser(prog="zoo", description=__doc__)
    parser.add_argument("action", choices=["build", "check"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", help="the models; all by default")
    parser.add_argument("--command", default="compnode", help="the binary to check")
    parser.add_argument("--on", action="append", help="a locator; cpu and wgpu0 by default")
    arguments = parser.parse_intermixed_args()
    zoo, names = Zoo(arguments.folder.resolve(), RECIPES), arguments.names or list(RECIPES)
    if unknown := [name for name in names if name not in RECIPES and not zoo.has(name)]:
        parser.error(f"there is no {', '.join(unknown)} among {', '.join(RECIPES)}")
    if arguments.action == "check":
        locators = arguments.on or ["cpu", "wgpu0"]
        return check(zoo, names, arguments.command, locators)
    build(zoo, names)
    return True


sys.exit(not main())
