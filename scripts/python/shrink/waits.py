"""Gives each instruction that waits a function of its own.

Node 20's baseline compiler loses the caller's values across one. A thread that had parked would
then never see that it has been woken, and would spin for ever.
"""

from .binary import (
    ATOMIC,
    CALL,
    END,
    I32,
    I64,
    LOCAL_GET,
    TYPES,
    Function,
    Module,
    Reader,
    number,
    sized,
)

WAIT = bytes([ATOMIC, 1])
PARAMETERS = [I32, I32, I64]
FUNCTION_TYPE = 0x60


def isolate(module: Module) -> None:
    types = Reader(module.sections[TYPES])
    signature = types.number()
    added = bytes([FUNCTION_TYPE]) + sized(bytes(PARAMETERS)) + sized(bytes([I32]))
    module.sections[TYPES] = number(signature + 1) + types.data[types.at :] + added

    # They differ in their offsets.
    waits = sorted({it for each in module.functions for it in each.code if it.startswith(WAIT)})
    first = len(module.imports) + len(module.functions)
    calls = {wait: bytes([CALL]) + number(index) for index, wait in enumerate(waits, first)}
    for function in module.functions:
        function.code = [calls.get(it, it) for it in function.code]
    arguments = [bytes([LOCAL_GET, index]) for index in range(len(PARAMETERS))]
    for wait in waits:
        code = [*arguments, wait, bytes([END])]
        module.functions.append(Function(signature, PARAMETERS, [], code))
