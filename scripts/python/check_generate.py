"""Checks `compnode generate` on SmolLM2, against transformers' prompt and ONNX Runtime's tokens.

usage: check_generate.py ZOO COMMAND LOCATOR...
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from huggingface_hub import hf_hub_download

from narrow_models import SMOLLM2
from zoo.recipes import RECIPES
from zoo.recipes.decoders import QUESTION, prompt, tokens
from zoo.recipes.tools import next_cache
from zoo.store import Sample, Zoo, run, session

SETTINGS = ("config.json", "generation_config.json", "tokenizer.json", "tokenizer_config.json")
LIMIT = 32


def answer(sample: Sample, end: int) -> list[int]:
    """ONNX Runtime's likeliest tokens."""
    model, inputs, ids = session(sample.path), sample.inputs, list[int]()
    names = [it.name for it in model.get_outputs()]
    while len(ids) < LIMIT and end not in ids:
        outputs = dict(zip(names, model.run(names, inputs), strict=True))
        token = outputs["logits"][:, -1:].argmax(-1)
        ids.append(token.item())
        inputs = tokens(token, inputs["attention_mask"].shape[1]) | next_cache(outputs)
    return ids


def expected_report(sample: Sample, folder: Path) -> dict[str, Any]:
    vocabulary = json.loads((folder / "tokenizer.json").read_bytes())["model"]["vocab"]
    pieces, end = {number: piece for piece, number in vocabulary.items()}, vocabulary["<|im_end|>"]
    ids = answer(sample, end)
    # The answer is in ASCII, of which the vocabulary respells only white space.
    text = "".join(pieces[it] for it in ids if it != end).replace("Ġ", " ").replace("Ċ", "\n")
    return {"prompt_ids": sample.inputs["input_ids"][0].tolist(), "ids": ids, "text": text}


def generate(command: str, folder: Path, options: str) -> dict[str, Any]:
    line = [command, "generate", str(folder), "--json", "--prompt", QUESTION]
    line += ["--tokens", str(LIMIT), *options.split()]
    report = json.loads(subprocess.run(line, stdout=subprocess.PIPE, check=True).stdout)
    print(f"{options}: {report['text']!r}")
    return dict(report)


def agrees(report: dict[str, Any], expected: dict[str, Any]) -> bool:
    wrong = [key for key in expected if report[key] != expected[key]]
    for key in wrong:
        print(f"its {key} should be {expected[key]!r}, not {report[key]!r}")
    return not wrong


def is_likeliest(report: dict[str, Any], path: Path) -> bool:
    """Whether each token is the likeliest after those before it, or tied with that one.

    The model lets a runtime round activations to 8 bits, which decides a near tie either way. So
    the judge is ONNX Runtime without that rounding, and a tie is as wide as the most by which
    ONNX Runtime's own rounding moves a logit of that step.
    """
    ids = np.array(report["ids"])
    inputs = prompt(path, np.array([report["prompt_ids"] + report["ids"][:-1]]), heads=3)
    unrounded = onnx.load(path)
    for attribute in (it for node in unrounded.graph.node for it in node.attribute):
        if attribute.name == "accuracy_level":
            attribute.i = 0
    rounded, exact = (
        run(it, inputs)["logits"][0, -len(ids) :] for it in (path, unrounded.SerializeToString())
    )
    behind = exact.max(-1) - exact[np.arange(len(ids)), ids]
    tie = abs(rounded - exact).max(-1)
    for step in behind.nonzero()[0]:
        print(f"token {step} is {behind[step]:.2f} behind the likeliest; a tie is {tie[step]:.2f}")
    return bool((behind <= tie).all())


def main(zoo_folder: str, command: str, *locators: str) -> bool:
    zoo = Zoo(Path(zoo_folder).resolve(), RECIPES)
    # transformers made its inputs from the same question.
    sample = zoo.get("smollm2_prompt")
    with tempfile.TemporaryDirectory() as temporary:
        # As the hub's repository is laid out.
        folder = Path(temporary)
        for name in SETTINGS:
            (folder / name).symlink_to(hf_hub_download(SMOLLM2, name))
        (folder / "onnx").mkdir()
        (folder / "onnx/model.onnx").symlink_to(sample.path)

        expected = expected_report(sample, folder)
        runs = [f"--on {it} --chunk {chunk}" for it in locators for chunk in (256, 16)]
        results = [agrees(generate(command, folder, it), expected) for it in runs]

    # This folder is as onnxruntime-genai wrote it.
    genai = zoo.get("smollm2_genai_q4").path
    for locator in locators:
        report = generate(command, genai.parent, f"--on {locator}")
        results += [agrees(report, {"prompt_ids": expected["prompt_ids"]})]
        results += [is_likeliest(report, genai)]
    return all(results)


if __name__ == "__main__":
    sys.exit(not main(*sys.argv[1:]))
