"""Trains the digit classifier in `assets/`, and saves the digits that it saw and did not."""

from pathlib import Path

import numpy as np
import onnx
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier

from models import Builder

ASSETS = Path(__file__).parents[2] / "assets"
CELLS, FULL_INK = 8, 16


def as_onnx(network: MLPClassifier) -> onnx.ModelProto:
    """The network, from images with ink up to `FULL_INK` to the ten digits' probabilities."""
    model = Builder()
    x = model.add("Div", model.add("Flatten", "images"), np.array(FULL_INK, np.float32))
    for layer, parameters in enumerate(zip(network.coefs_, network.intercepts_, strict=True)):
        weights, bias = (it.astype(np.float32) for it in parameters)
        x = model.add("Gemm", model.add("Relu", x) if layer else x, weights, bias)
    model.add("Softmax", x)
    return model.finish(("images", ["batch", CELLS, CELLS]), ("probabilities", ["batch", 10]))


def main() -> None:
    pixels, labels = load_digits(return_X_y=True)
    train, held_out, train_labels, held_out_labels = train_test_split(
        pixels.astype(np.float32), labels, test_size=0.25, random_state=0, stratify=labels
    )
    network = MLPClassifier((64, 32), alpha=1e-2, max_iter=1000, random_state=0)
    network.fit(train / FULL_INK, train_labels)
    accuracy = network.score(held_out / FULL_INK, held_out_labels)
    print(f"{accuracy:.1%} of {len(held_out)} held-out digits are right")

    onnx.save(as_onnx(network), ASSETS / "digits.onnx")

    # The first held-out example of each digit, whether or not the network reads it right.
    _, first = np.unique(held_out_labels, return_index=True)
    np.save(ASSETS / "digits-images.npy", held_out[first].reshape(-1, CELLS, CELLS))
    np.save(ASSETS / "digits-labels.npy", held_out_labels[first].astype(np.int64))

    for name, rows in (
        ("training", (train, train_labels)),
        ("held-out", (held_out, held_out_labels)),
    ):
        np.save(ASSETS / f"digits-{name}.npy", np.column_stack(rows).astype(np.uint8))


if __name__ == "__main__":
    main()
