"""Short names for imports and exports, each of which is spelt in both files."""

import re

from .binary import FUNCTION, Module

LONG_MODULE, SHORT_MODULE = b"./compnode_bg.js", b"js"
# A worker has a script of its own, which knows these by name.
KEPT = b"__wbindgen_start|__wbindgen_init_externref_table"


def shorten(module: Module, javascript: bytes) -> bytes:
    """Renames them in the module, and gives the JavaScript that goes with it."""
    # The numbers follow the JavaScript's order, since that one file serves both builds.
    imports, javascript = numbered(rb"(?m)^( +)(?!%s)(__wb\w+)(?=: function\b)" % KEPT, javascript)
    functions = b"|".join(re.escape(it.name) for it in module.exports if it.kind == FUNCTION)
    exports, javascript = numbered(rb"\b(wasm\.)(?!%s)(%s)\b" % (KEPT, functions), javascript)

    module.memory.module = SHORT_MODULE
    for imported in module.imports:
        if imported.module == LONG_MODULE:
            imported.module, imported.name = SHORT_MODULE, imports.get(imported.name, imported.name)
    for exported in module.exports:
        exported.name = exports.get(exported.name, exported.name)
    return javascript.replace(b'"%s":' % LONG_MODULE, b'"%s":' % SHORT_MODULE)


def numbered(pattern: bytes, javascript: bytes) -> tuple[dict[bytes, bytes], bytes]:
    """Replaces the second group of each match. Gives the new name of each, and the new text."""
    names: dict[bytes, bytes] = {}

    def rename(match: re.Match[bytes]) -> bytes:
        return match[1] + names.setdefault(match[2], b"_%d" % len(names))

    return names, re.sub(pattern, rename, javascript)
