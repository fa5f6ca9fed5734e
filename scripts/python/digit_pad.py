"""Trains `www/model/pad.onnx`, which reads the playground's digit pad.

`assets/digits.onnx` knows only the writers of its data set, whose sixes lean left and whose sevens
are crossed. This model learns from the same training digits, slanted, bent, stretched and shifted.
"""

from pathlib import Path

import numpy as np
import onnx
from scipy import ndimage
from sklearn.neural_network import MLPClassifier

from digits import CELLS, FULL_INK, as_onnx
from models import Array

ROOT = Path(__file__).parents[2]
SIDE = 32
COPIES = 60


def digits(name: str) -> tuple[Array, Array]:
    rows = np.load(ROOT / "assets" / f"digits-{name}.npy")
    return rows[:, :-1] / FULL_INK, rows[:, -1]


def uncrossed(seven: Array) -> Array:
    """Below the top bar, keeps only the ink near the line from the shoulder to the foot."""
    x, y = np.meshgrid(np.arange(SIDE), np.arange(SIDE))
    shoulder, foot = 10, SIDE - 3
    shoulder_x = np.flatnonzero(seven[shoulder] > 0.4).max(initial=3) - 2
    foot_x = np.average(x[foot], weights=seven[foot] + 1e-6)
    stem = shoulder_x + (foot_x - shoulder_x) * (y - shoulder) / (foot - shoulder)
    return np.where(y < shoulder - 2, seven, np.clip((5 - abs(x - stem)) / 4, 0, 1))


def distorted(cells: Array, digit: int, random: np.random.Generator) -> Array:
    image = ndimage.zoom(cells.reshape(CELLS, CELLS), SIDE / CELLS, grid_mode=True, mode="nearest")
    if digit == 7 and random.random() < 0.5:
        image = uncrossed(image)

    # For each pixel, where it is taken from, with the image spanning -1 to 1.
    y, x = (np.indices(image.shape) + 0.5) / (SIDE / 2) - 1
    width, slant, shift, tilt, bend, taper, waist = random.uniform(
        [0.7, -0.4, -0.1, -0.2, -0.25, -0.3, -0.2], [1.3, 0.4, 0.1, 0.2, 0.25, 0.3, 0.2]
    )
    from_x = x * (width + taper * y) + slant * y + bend * (y * y - 1 / 3) + shift
    from_y = y + (waist + tilt * x) * (1 - y * y)
    source = (np.array([from_y, from_x]) + 1) * (SIDE / 2) - 0.5
    # The threshold sets the width of the pen.
    inked = ndimage.map_coordinates(image, source, order=1) > random.uniform(0.3, 0.65)
    return np.ravel(inked.reshape(CELLS, SIDE // CELLS, CELLS, -1).mean((1, 3)))


def main() -> None:
    random = np.random.default_rng(0)
    images, labels = digits("training")
    copies = [
        distorted(*it, random) for _ in range(COPIES) for it in zip(images, labels, strict=True)
    ]
    network = MLPClassifier((128, 64), alpha=1e-2, early_stopping=True, random_state=0)
    network.fit(np.vstack([images, copies]), np.tile(labels, 1 + COPIES))
    print(f"{network.score(*digits('held-out')):.1%} of the held-out digits are right")

    onnx.save(as_onnx(network), ROOT / "www/model/pad.onnx")


if __name__ == "__main__":
    main()
