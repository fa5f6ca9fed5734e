"""Lets one file serve with and without threads. Its atomics are valid on any memory.

The file imports a memory that is not shared. `bindings/js/lib/threads/memory.ts` finds that import
by its padding, and writes the shared form over it.
"""

from .binary import Module, Reader

# No maximum, and a minimum of zero in five bytes.
PADDED_LIMITS = bytes([0, 0x80, 0x80, 0x80, 0x80, 0])
INITIAL_PAGES = 48


def unshare(module: Module) -> None:
    if (pages := Reader(module.memory.type[1:]).number()) > INITIAL_PAGES:
        raise ValueError(f"the module needs {pages} pages to start, and is given {INITIAL_PAGES}")
    module.memory.type = PADDED_LIMITS
