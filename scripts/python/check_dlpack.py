"""Has NumPy borrow tensors through DLPack from the example `to_numpy`.

usage: check_dlpack.py FOLDER_OF_THE_BUILT_EXAMPLES
"""

import ctypes
import sys
from pathlib import Path
from typing import Any

import numpy as np

DTYPES = {
    "f32": "float32",
    "f16": "float16",
    "i64": "int64",
    "i32": "int32",
    "u32": "uint32",
    "i16": "int16",
    "i8": "int8",
    "u8": "uint8",
    "bool": "bool",
}
# A capsule keeps the address of its name, so the names must last.
CAPSULE_NAMES = {True: b"dltensor_versioned", False: b"dltensor"}
CPU = (1, 0)

new_capsule = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p
)(("PyCapsule_New", ctypes.pythonapi))


class Loan:
    """A lent structure, in the form that `from_dlpack` takes. It must be taken exactly once."""

    def __init__(self, address: int, is_versioned: bool) -> None:
        self.capsule = new_capsule(address, CAPSULE_NAMES[is_versioned], None)

    def __dlpack__(self, **_: object) -> Any:
        return self.capsule

    def __dlpack_device__(self) -> tuple[int, int]:
        return CPU


def main(folder: Path) -> None:
    names = {"darwin": "libto_numpy.dylib", "win32": "to_numpy.dll"}
    library = ctypes.CDLL(str(folder.resolve() / names.get(sys.platform, "libto_numpy.so")))
    lend, bytes_in_use = library.lend_times_table, library.bytes_in_use
    lend.argtypes = [ctypes.c_size_t, ctypes.c_size_t, ctypes.c_char_p, ctypes.c_bool]
    lend.restype, bytes_in_use.restype = ctypes.c_void_p, ctypes.c_uint64

    # All are held at once, so that one whose memory was reused would show it.
    held = []
    for is_versioned in (True, False):
        for ours, theirs in DTYPES.items():
            for rows, columns in [(3, 7), (11, 1), (0, 4)]:
                address = lend(rows, columns, ours.encode(), is_versioned)
                assert address, f"{ours}[{rows}, {columns}] was not lent"
                array = np.from_dlpack(Loan(address, is_versioned))
                assert array.flags.writeable or not is_versioned
                held.append((array, np.outer(np.arange(rows), np.arange(columns)).astype(theirs)))

    for array, expected in held:
        np.testing.assert_array_equal(array, expected, strict=True)
    assert bytes_in_use() >= sum(array.nbytes for array, _ in held), "the arrays are copies"
    count = len(held)
    del held, array
    assert bytes_in_use() == 0, "the deleters did not return the memory"
    print(f"NumPy {np.__version__} borrowed and returned {count} tensors")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
