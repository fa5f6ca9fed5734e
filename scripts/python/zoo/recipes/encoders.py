"""MiniLM in the many forms that it comes in, and a recurrent tagger."""

import shutil
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from models import Feed
from narrow_models import to_f16, to_int8

from ..store import Recipe, Zoo
from .tools import converted, from_optimum, from_torch, from_torchscript, published, to_4_bits

PUBLISHED = "Xenova/all-MiniLM-L6-v2"
ORIGINAL = "sentence-transformers/all-MiniLM-L6-v2"


def sentences() -> Feed:
    """A long one and a short one, so that the second is padded."""
    from transformers import AutoTokenizer

    texts = [
        "The ferry leaves the harbour at dawn, and reaches the island before the market opens.",
        "Where is the station?",
    ]
    batch = AutoTokenizer.from_pretrained(ORIGINAL)(texts, padding=True, return_tensors="np")
    return {name: batch[name] for name in ["input_ids", "attention_mask", "token_type_ids"]}


def optimised(level: str, zoo: Zoo, target: Path) -> Feed:
    """By ONNX Runtime's optimiser for transformers, which from O2 on writes its own operators."""
    from optimum.onnxruntime import AutoOptimizationConfig, ORTOptimizer

    plain = from_optimum(zoo, ORIGINAL, "feature-extraction", library_name="transformers")
    settings = AutoOptimizationConfig.with_optimization_level(level)
    optimise = partial(ORTOptimizer.from_pretrained(plain).optimize, settings)
    shutil.copyfile(zoo.shared(f"minilm-{level}", optimise) / "model_optimized.onnx", target)
    return sentences()


def exported(_: Zoo, target: Path, **options: Any) -> Feed:
    from transformers import AutoModel

    inputs = sentences()
    shapes = dict.fromkeys(inputs, {0: "batch", 1: "tokens"})
    module = AutoModel.from_pretrained(ORIGINAL)
    return from_torch(module, inputs, target, dynamic_shapes=shapes, **options)


def tagger(_: Zoo, target: Path) -> Feed:
    """Two bidirectional layers of LSTM and a linear one, with random weights."""
    import torch

    class Tagger(torch.nn.Module):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.lstm = torch.nn.LSTM(16, 64, 2, batch_first=True, bidirectional=True)
            self.tags = torch.nn.Linear(2 * 64, 5)

        def forward(self, x: Any) -> Any:
            states, _ = self.lstm(x)
            return self.tags(states)

    torch.manual_seed(0)
    x = np.random.default_rng(0).standard_normal((1, 20, 16), np.float32)
    return from_torchscript(Tagger(), {"x": x}, ["y"], target)


RECIPES: dict[str, Recipe] = {
    "minilm": published(PUBLISHED, "onnx/model.onnx", sentences),
    "minilm_quantized": published(PUBLISHED, "onnx/model_quantized.onnx", sentences),
    "minilm_fp16": converted("minilm", to_f16),
    "minilm_int8": converted("minilm", to_int8, per_channel=True),
    "minilm_q4": converted("minilm", to_4_bits),
    "minilm_q4_qdq": converted("minilm_dynamo", to_4_bits, form="QDQ"),
    "minilm_o1": partial(optimised, "O1"),
    "minilm_o2": partial(optimised, "O2"),
    "minilm_dynamo": exported,
    "minilm_dynamo_opset23": partial(exported, opset_version=23),
    "lstm_legacy": tagger,
}
