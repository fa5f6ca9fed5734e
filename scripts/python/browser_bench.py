"""Writes the models of the browser's benchmark into a folder, and lists its works in works.json."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import onnx

import models

# As in benches/browser/page/work.ts.
Work = dict[str, object]

CONTEXTS, TOKENS = [40, 500], 7
# Where activations are rounded to bytes, a difference in the last bit grows from layer to layer.
# ONNX Runtime's own levels of optimisation give int8 logits with a correlation as low as 0.989,
# and those of neighbouring tokens have at most 0.96.
CORRELATION = 0.975


def describe(name: str, on: str, model: Path, feed: models.Feed) -> Work:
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


def whole_run(name: str, model: Path, feed: models.Feed, target: float) -> Work:
    return describe(name, "cpu", model, feed) | {"target": target}


def tokens(name: str, model: Path, context: int, rounds_activations: bool) -> Work:
    """SmolLM2's tokens after a prompt of that length."""
    ids = np.random.default_rng(0).integers(100, 20_000, context + TOKENS).tolist()
    decoding = {"prompt": ids[:context], "tokens": ids[context:], "emptyCache": [1, 3, 0, 64]}
    if rounds_activations:
        decoding["correlation"] = CORRELATION
    return whole_run(f"{name} after {context}", model, {}, 0.7) | {"decoding": decoding}


def main(folder: Path, zoo: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    minilm, resnet, chain = (folder / f"{name}.onnx" for name in ("minilm", "resnet18", "chain"))
    shutil.copyfile(models.minilm(), minilm)
    onnx.save(models.resnet18(), resnet)
    mobilenet = folder / "mobilenet.onnx"
    onnx.save(models.mobilenet(), mobilenet)
    onnx.save(models.chain(1000), chain)
    int8, q4, built = (folder / f"smollm2_{it}.onnx" for it in ("int8", "q4", "genai_q4"))
    for decoder in (int8, q4, built):
        # This also joins separate weights to their model.
        onnx.save(onnx.load(zoo / decoder.stem / "model.onnx"), decoder)
    token = dict(np.load(zoo / q4.stem / "inputs.npz"))
    on_cpu = [
        whole_run("MiniLM 1x16", minilm, models.tokens([16]), 0.65),
        whole_run("MiniLM 1x128", minilm, models.tokens([128]), 0.65),
        whole_run("ResNet-18", resnet, models.cat(), 0.65),
        whole_run("MobileNetV2", mobilenet, models.cat(), 0.7),
        *(tokens("SmolLM2 int8", int8, it, rounds_activations=True) for it in CONTEXTS),
        *(tokens("SmolLM2 q4", q4, it, rounds_activations=False) for it in CONTEXTS),
        *(tokens("SmolLM2 builder's q4", built, it, rounds_activations=True) for it in CONTEXTS),
    ]
    works = [
        *(work | {"threads": threads} for work in on_cpu for threads in (1, 2)),
        describe("MiniLM 1x16 on WebGPU", "gpu", minilm, models.tokens([16])),
        describe("MiniLM 1x128 on WebGPU", "gpu", minilm, models.tokens([128])),
        # On SwiftShader the peer strays from its own CPU's logits, which `zoo check` holds ours to.
        describe("SmolLM2 q4 on WebGPU", "gpu", q4, token) | {"peerTolerance": 0.02},
        describe("1,000 tiny Adds", "replay", chain, {"x": np.arange(1, 5, dtype=np.float32)}),
    ]
    (folder / "works.json").write_text(json.dumps(works))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
