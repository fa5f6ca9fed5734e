"""usage: python3 -m shrink MODULE JAVASCRIPT COMPILER. Rewrites two files and makes the third."""

import sys
from pathlib import Path

from . import names, order, powers, sharing, split, variables
from .binary import Module


def main() -> None:
    binary, script, compiler = map(Path, sys.argv[1:])
    module = Module.decode(binary.read_bytes())
    sharing.unshare(module)
    javascript = powers.leave_to_javascript(module, script.read_bytes())
    javascript = names.shorten(module, javascript)
    for function in module.functions:
        function.drop_alignment_hints()

    # Functions show their likeness only once their locals are numbered alike. When they are in
    # order, each can then take the numbers that its neighbours use.
    large = (it for it in module.functions if len(it.locals) > variables.FEW_LOCALS)
    ranges = {function: variables.LiveRanges(function) for function in large}
    for each in ranges.values():
        each.renumber(precedents={})
    module.reorder(order.by_likeness([function.encode() for function in module.functions]))
    precedents: variables.Precedents = {}
    for function in module.functions:
        if function in ranges:
            ranges[function].renumber(precedents)

    compiler.write_bytes(split.split(module))
    binary.write_bytes(module.encode())
    script.write_bytes(javascript)


if __name__ == "__main__":
    main()
