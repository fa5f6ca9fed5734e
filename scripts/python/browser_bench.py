"""Writes the models of the browser's benchmark into a folder, and lists its works in works.json."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import onnx

import models


def describe(name: str, on: str, model: Path, feed: models.Feed) -> dict[str, object]:
    """A `Work` of benches/browser/page/work.ts."""
    graph = onnx.load(model).graph
    return {
        "name": name,
        "on": on,
        "model": model.name,
        "operators": len(graph.node),
        "inputs": {
            key: {"dtype": value.dtype.name, "shape": value.shape, "values": value.ravel().tolist()}
            for key, value in feed.items()
        },
        "output": graph.output[0].name,
    }


def main(folder: Path, decoder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    minilm, resnet, chain = (folder / f"{name}.onnx" for name in ("minilm", "resnet18", "chain"))
    shutil.copyfile(models.minilm(), minilm)
    onnx.save(models.resnet18(), resnet)
    mobilenet = folder / "mobilenet.onnx"
    onnx.save(models.mobilenet(), mobilenet)
    onnx.save(models.chain(1000), chain)
    smollm2 = folder / "smollm2_q4.onnx"
    shutil.copyfile(decoder / "model.onnx", smollm2)
    token = dict(np.load(decoder / "inputs.npz"))
    works = [
        describe("MiniLM 1x16", "cpu", minilm, models.tokens([16])),
        describe("MiniLM 1x128", "cpu", minilm, models.tokens([128])),
        describe("ResNet-18", "cpu", resnet, models.cat()),
        describe("MobileNetV2", "cpu", mobilenet, models.cat()),
        describe("MiniLM 1x16 on WebGPU", "gpu", minilm, models.tokens([16])),
        describe("MiniLM 1x128 on WebGPU", "gpu", minilm, models.tokens([128])),
        # On SwiftShader the peer strays from its own CPU's logits, which `zoo check` holds ours to.
        describe("SmolLM2 q4 on WebGPU", "gpu", smollm2, token) | {"peerTolerance": 0.02},
        describe("1,000 tiny Adds", "replay", chain, {"x": np.arange(1, 5, dtype=np.float32)}),
    ]
    (folder / "works.json").write_text(json.dumps(works))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
