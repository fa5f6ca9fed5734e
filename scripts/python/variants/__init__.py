"""Small models in the forms that ONNX's own tests leave out: older opsets, and mixed settings.

Each module but `build` has a function `every_variant`.
"""

from collections.abc import Iterator
from importlib import import_module
from itertools import count
from pkgutil import iter_modules

from . import build


def every_variant() -> Iterator[build.Variant]:
    for module in iter_modules(__path__):
        if module.name != "build":
            # A module's noise does not change when another module gains a case.
            build.SEEDS = count()
            yield from import_module(f".{module.name}", __name__).every_variant()
