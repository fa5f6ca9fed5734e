"""Language models, from Optimum, from PyTorch and from onnxruntime-genai's builder."""

import shutil
import sys
from pathlib import Path

import numpy as np

from models import Array, Feed
from narrow_models import DECODER, SMOLLM2, run_python, to_f16, to_int8

from ..store import Recipe, Sample, Zoo, session
from .tools import converted, from_optimum, from_torch, next_cache, to_4_bits

GPT2 = "distilbert/distilgpt2"
QUESTION = "Which river flows through Vienna?"


def chat() -> Array:
    from transformers import AutoTokenizer

    messages = [{"role": "user", "content": QUESTION}]
    tokenizer = AutoTokenizer.from_pretrained(SMOLLM2)
    return np.array([tokenizer.apply_chat_template(messages, add_generation_prompt=True)])


def tokens(ids: Array, past: int) -> Feed:
    total = past + ids.shape[1]
    mask, positions = np.ones((1, total), np.int64), np.arange(past, total)[None]
    return {"input_ids": ids, "attention_mask": mask, "position_ids": positions}


def prompt(model: Path, ids: Array, heads: int) -> Feed:
    """The first run, whose cache is empty. All these models have heads of 64."""
    given, empty = tokens(ids, 0), np.zeros((1, heads, 0, 64), np.float32)
    return {it.name: given.get(it.name, empty) for it in session(model).get_inputs()}


def reply(model: Path) -> Feed:
    """SmolLM2's second run, on the first token of its answer."""
    ids = chat()
    outputs = Sample(model, prompt(model, ids, heads=3)).run()
    return tokens(outputs["logits"][:, -1:].argmax(-1), ids.shape[1]) | next_cache(outputs)


def smollm2(zoo: Zoo, target: Path) -> Feed:
    shutil.copyfile(from_optimum(zoo, SMOLLM2, DECODER) / "model.onnx", target)
    return reply(target)


def smollm2_prompt(zoo: Zoo, target: Path) -> Feed:
    target.hardlink_to(zoo.get("smollm2").path)
    return prompt(target, chat(), heads=3)


def smollm2_opset23(_: Zoo, target: Path) -> Feed:
    """With ONNX's own operators for transformers, and no cache."""
    from transformers import AutoModelForCausalLM

    module = AutoModelForCausalLM.from_pretrained(SMOLLM2, use_cache=False)
    return from_torch(module, {"input_ids": chat()}, target, opset_version=23)


def smollm2_genai(zoo: Zoo, target: Path) -> Feed:
    """With GroupQueryAttention, MatMulNBits and the fused normalisations."""
    downloads = zoo.shared("genai", lambda _: None)
    options = ["--model_name", SMOLLM2, "--precision", "int4", "--execution_provider", "cpu"]
    options += ["--output", str(target.parent), "--cache_dir", str(downloads)]
    options += ["--extra_options", "hf_token=false"]
    run_python(sys.executable, "-m", "onnxruntime_genai.models.builder", *options)
    return reply(target)


def distilgpt2(zoo: Zoo, target: Path) -> Feed:
    """Its embedding table is larger than a binding of WebGPU's default size."""
    from transformers import AutoTokenizer

    shutil.copyfile(from_optimum(zoo, GPT2, DECODER) / "model.onnx", target)
    ids = AutoTokenizer.from_pretrained(GPT2).encode("The tide went out")
    return prompt(target, np.array([ids]), heads=12)


RECIPES: dict[str, Recipe] = {
    "smollm2": smollm2,
    "smollm2_prompt": smollm2_prompt,
    "smollm2_fp16": converted("smollm2", to_f16),
    "smollm2_int8": converted("smollm2", to_int8),
    "smollm2_q4": converted("smollm2", to_4_bits),
    "smollm2_q4f16": converted("smollm2_q4", to_f16),
    "smollm2_dynamo_opset23": smollm2_opset23,
    "smollm2_genai_q4": smollm2_genai,
    "distilgpt2": distilgpt2,
}
