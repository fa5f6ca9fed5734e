"""Checks `compnode generate` on SmolLM2, against transformers' prompt and ONNX Runtime's tokens.

usage: check_generate.py ZOO COMMAND LOCATOR...
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from huggingface_hub import hf_hub_download

from narrow_models import SMOLLM2
from zoo.recipes import RECIPES
from zoo.recipes.decoders import QUESTION, tokens
from zoo.recipes.tools import next_cache
from zoo.store import Sample, Zoo, session

SETTINGS = ("config.json", "generation_config.json", "tokenizer.json", "tokenizer_config.json")
LIMIT = 32


def answer(prompt: Sample, end: int) -> list[int]:
    """ONNX Runtime's likeliest tokens."""
    model, inputs, ids = session(prompt.path), prompt.inputs, list[int]()
    names = [it.name for it in model.get_outputs()]
    while len(ids) < LIMIT and end not in ids:
        outputs = dict(zip(names, model.run(names, inputs), strict=True))
        token = outputs["logits"][:, -1:].argmax(-1)
        ids.append(token.item())
        inputs = tokens(token, inputs["attention_mask"].shape[1]) | next_cache(outputs)
    return ids


def expected_report(prompt: Sample, folder: Path) -> dict[str, Any]:
    vocabulary = json.loads((folder / "tokenizer.json").read_bytes())["model"]["vocab"]
    pieces, end = {number: piece for piece, number in vocabulary.items()}, vocabulary["<|im_end|>"]
    ids = answer(prompt, end)
    # The answer is in ASCII, of which the vocabulary respells only white space.
    text = "".join(pieces[it] for it in ids if it != end).replace("Ġ", " ").replace("Ċ", "\n")
    return {"prompt_ids": prompt.inputs["input_ids"][0].tolist(), "ids": ids, "text": text}


def agrees(command: str, model: Path, options: str, expected: dict[str, Any]) -> bool:
    line = [command, "generate", str(model), "--json", "--prompt", QUESTION, *options.split()]
    report = json.loads(subprocess.run(line, stdout=subprocess.PIPE, check=True).stdout)
    print(f"{options}: {report['text']!r}")
    wrong = [key for key in expected if report[key] != expected[key]]
    for key in wrong:
        print(f"its {key} should be {expected[key]!r}, not {report[key]!r}")
    return not wrong


def main(zoo_folder: str, command: str, *locators: str) -> bool:
    zoo = Zoo(Path(zoo_folder).resolve(), RECIPES)
    # transformers made its inputs from the same question.
    prompt = zoo.get("smollm2_prompt")
    with tempfile.TemporaryDirectory() as temporary:
        # As the hub's repository is laid out.
        folder = Path(temporary)
        for name in SETTINGS:
            (folder / name).symlink_to(hf_hub_download(SMOLLM2, name))
        (folder / "onnx").mkdir()
        (folder / "onnx/model.onnx").symlink_to(prompt.path)

        expected = expected_report(prompt, folder)
        runs = [f"--on {it} --chunk {chunk}" for it in locators for chunk in (256, 16)]
        results = [agrees(command, folder, f"{it} --tokens {LIMIT}", expected) for it in runs]

    # This folder is as onnxruntime-genai wrote it. In 4 bits, rounding can change later tokens.
    genai = zoo.get("smollm2_genai_q4")
    first = {"prompt_ids": expected["prompt_ids"], "ids": genai.inputs["input_ids"][0].tolist()}
    results += [
        agrees(command, genai.path.parent, f"--on {it} --tokens 1", first) for it in locators
    ]
    return all(results)


if __name__ == "__main__":
    sys.exit(not main(*sys.argv[1:]))
