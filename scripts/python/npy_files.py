"""Has NumPy write the files of tests/data/npy, which the command's tests read."""

from pathlib import Path
from typing import Any

import numpy as np

FOLDER = Path(__file__).parents[2] / "tests/data/npy"
COUNTED = np.arange(-3, 21).reshape(2, 3, 1, 4)

ARRAYS: dict[str, Any] = {
    "float32": COUNTED.astype("<f4"),
    "float16": COUNTED.astype("<f2"),
    "float64": COUNTED * 1.0,
    "int64": COUNTED,
    "int32": COUNTED.astype("<i4"),
    "int8": COUNTED.astype("i1"),
    "fortran": np.asfortranarray(COUNTED, "<f4"),
    "big-endian": COUNTED.astype(">f4"),
    "fortran-big-endian-float64": np.asfortranarray(COUNTED, ">f8"),
    "fortran-big-endian-int16": np.asfortranarray(COUNTED, ">i2"),
    "scalar": 0.1,
    "empty": np.zeros((3, 0)),
    "bool": np.array([0, 1, 2], "u1").view(bool),
    "uint8": np.array([0, 1, 255], "u1"),
    "not-finite": [np.inf, -np.inf, np.nan],
    "int32-ends": [-(2**31), 2**31 - 1],
    "past-int32": [0, 2**31],
    "past-int64": [2**63],
    "past-float16": [65504.0, 65520.0],
    "past-float32": [1e39],
    "objects": np.array([[1], [2, 3]], object),
    "strings": ["1", "2"],
    "records": np.zeros(2, [("é", "<f4"), ("shape", "<i4")]),
    "complex": [1j],
    "dates": np.array(["2020-02-29"], "datetime64[D]"),
}

# Names as exporters give them.
ARCHIVED: dict[str, Any] = {
    "past.0.key": ARRAYS["float32"],
    "/layer/é:0": ARRAYS["fortran-big-endian-float64"],
    "x.npy": ARRAYS["int64"],
}


def main() -> None:
    FOLDER.mkdir(exist_ok=True)
    for name, array in ARRAYS.items():
        np.save(FOLDER / f"{name}.npy", array)
    for version in (2, 3):
        with (FOLDER / f"format-{version}.npy").open("wb") as file:
            np.lib.format.write_array(file, ARRAYS["float32"], (version, 0))
    with (FOLDER / "two-arrays.npy").open("wb") as file:
        np.save(file, [1.0])
        np.save(file, [2.0])
    np.savez(FOLDER / "archive.npz", x=[1.0])
    np.savez(FOLDER / "stored.npz", **ARCHIVED)
    np.savez_compressed(FOLDER / "compressed.npz", **ARCHIVED)
    np.savez_compressed(FOLDER / "objects.npz", x=ARRAYS["objects"])


if __name__ == "__main__":
    main()
