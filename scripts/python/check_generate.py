"""Checks the `generate` example, on each locator, against GPT-2 in NumPy, which keeps no cache.

usage: check_generate.py BINARY LOCATOR...
"""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file

from models import Array

# As the vocabulary spells it, with tokens from both of the parts that the example cuts that into.
PROMPT = ["Alan", "ĠTuring", ",", "Ġthe", "Ġmathematician", ",", "Ġtheor", "ized", "Ġthat"]
COUNT = 16
LAYERS, HEADS = 6, 12


def logits(weights: dict[str, Array], tokens: list[int]) -> Array:
    def linear(x: Array, name: str) -> Array:
        return np.asarray(x @ weights[f"{name}.weight"] + weights[f"{name}.bias"])

    def normalise(x: Array, name: str) -> Array:
        x = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)
        return np.asarray(x * weights[f"{name}.weight"] + weights[f"{name}.bias"])

    count = len(tokens)
    x = weights["wte.weight"][tokens] + weights["wpe.weight"][:count]
    for layer in (f"h.{index}" for index in range(LAYERS)):
        joined = linear(normalise(x, f"{layer}.ln_1"), f"{layer}.attn.c_attn")
        q, k, v = joined.reshape(count, 3, HEADS, -1).transpose(1, 2, 0, 3)
        scores = np.where(np.tri(count), q @ k.transpose(0, 2, 1) / q.shape[-1] ** 0.5, -np.inf)
        shares = np.exp(scores - scores.max(-1, keepdims=True))
        mixed = shares / shares.sum(-1, keepdims=True) @ v
        x = x + linear(mixed.transpose(1, 0, 2).reshape(count, -1), f"{layer}.attn.c_proj")
        h = linear(normalise(x, f"{layer}.ln_2"), f"{layer}.mlp.c_fc")
        h = h / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (h + 0.044715 * h**3)))
        x = x + linear(h, f"{layer}.mlp.c_proj")
    return np.asarray(weights["wte.weight"] @ normalise(x[-1], "ln_f"))


def text(pieces: list[str]) -> str:
    return "".join(pieces).replace("Ġ", " ").replace("Ċ", "\n")


def main(binary: str, *locators: str) -> int:
    model, words = (
        Path(hf_hub_download("distilbert/distilgpt2", file))
        for file in ("model.safetensors", "tokenizer.json")
    )
    weights = {name.removeprefix("transformer."): it for name, it in load_file(model).items()}
    numbers = json.loads(words.read_text(encoding="utf-8"))["model"]["vocab"]
    pieces = {number: piece for piece, number in numbers.items()}
    tokens = [numbers[piece] for piece in PROMPT]
    for _ in range(COUNT):
        tokens.append(int(logits(weights, tokens).argmax()))
    expected = text([pieces[token] for token in tokens[len(PROMPT) :]]) + "\n"

    faults = 0
    for locator in locators:
        command = [binary, locator, str(model.parent), text(PROMPT), str(COUNT)]
        run = subprocess.run(command, capture_output=True, text=True, check=False)
        print(run.stdout + run.stderr, end="")
        if run.returncode or run.stdout != expected or ", 0 of them copies" not in run.stderr:
            print(f"{locator}: expected no copies, and {expected!r}")
            faults += 1
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
