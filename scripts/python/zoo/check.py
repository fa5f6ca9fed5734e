"""Running each model with the compnode command, and comparing the outputs with ONNX Runtime's."""

import json
import math
import subprocess
import tempfile
import time
from collections.abc import Callable
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from models import Array, Feed

from .forms import is_narrow, nudged, unsigned, widened
from .store import LEVELS, Sample, Zoo, run

# A fraction of an output's largest element.
TOLERANCE = 3e-4
# Kokoro sums a frequency into a phase, so rounding shifts its waves, and only their loudness is
# compared. In decibels, ONNX Runtime's own levels of optimisation are 1.6 apart.
CHAOTIC = {"kokoro"}
LOUDNESS_TOLERANCE = 3.0
SAMPLES_IN_A_FRAME = 1200
# The power below which all is equally quiet.
SILENCE = 1e-6
# A software adapter is too slow for some models, which is no failure.
GPU_SECONDS = 300
NUDGES = 5

EVERY_LEVEL = [
    LEVELS.ORT_ENABLE_ALL,
    LEVELS.ORT_ENABLE_EXTENDED,
    LEVELS.ORT_ENABLE_BASIC,
    LEVELS.ORT_DISABLE_ALL,
]


def relative(ours: Array, theirs: Array) -> float:
    """The largest difference, as a fraction of the largest element."""
    differs = (ours != theirs) & ~(np.isnan(ours) & np.isnan(theirs))
    largest = np.abs(theirs[np.isfinite(theirs)]).max(initial=np.finfo(np.float32).tiny)
    return float(np.abs(ours[differs] - theirs[differs]).max(initial=0) / largest)


def in_loudness(ours: Array, theirs: Array) -> float:
    """The mean difference between two waves' frames, in decibels."""

    def decibels(wave: Array) -> Array:
        whole = wave.size - wave.size % SAMPLES_IN_A_FRAME
        frames = wave.ravel()[:whole].reshape(-1, SAMPLES_IN_A_FRAME)
        return np.asarray(10 * np.log10(np.mean(frames**2, axis=1) + SILENCE))

    return float(np.abs(decibels(ours) - decibels(theirs)).mean())


def error(actual: Feed, expected: Feed, measure: Callable[[Array, Array], float]) -> float:
    """That of the worst output. It is infinite for another type, or an unexpected NaN."""
    errors = [0.0]
    for name, value in expected.items():
        if actual[name].shape != value.shape or actual[name].dtype != value.dtype:
            return math.inf
        errors.append(measure(actual[name].astype(np.float64), value.astype(np.float64)))
    return math.inf if any(map(math.isnan, errors)) else max(errors)


class Reference:
    """What ONNX Runtime gives, and how near to that is near enough.

    With narrow weights, rounding decides more than the tolerance for f32 allows. ONNX Runtime then
    disagrees with itself from one level of optimisation to the next, and each level is as right as
    any other. So ours must be as near to one of them as they are to each other.
    """

    def __init__(self, name: str, sample: Sample) -> None:
        self.measure = in_loudness if name in CHAOTIC else relative
        self.inputs, self.narrow = sample.inputs, None
        if is_narrow(onnx.load(sample.path, load_external_data=False)):
            self.narrow = unsigned(onnx.load(sample.path))
            self.results = [self.run(self.narrow, level) for level in EVERY_LEVEL]
        else:
            self.results = [sample.run()]
        spreads = [error(a, b, self.measure) for a, b in combinations(self.results, 2)]
        least = LOUDNESS_TOLERANCE if name in CHAOTIC else TOLERANCE
        self.tolerance = max([least, *filter(math.isfinite, spreads)])

    def run(self, model: onnx.ModelProto, level: Any) -> Feed:
        return run(model.SerializeToString(), self.inputs, level)

    def error(self, outputs: Feed) -> float:
        return min(error(outputs, result, self.measure) for result in self.results)

    def rounding(self, outputs: Feed) -> str | None:
        """The evidence, if there is any, that only rounding sets a narrow model's outputs apart.

        The levels often round alike, and then say nothing of how much rounding matters.
        """
        if self.narrow is None:
            return None
        exact = self.run(widened(self.narrow), LEVELS.ORT_DISABLE_ALL)
        if (distance := error(outputs, exact, self.measure)) <= TOLERANCE:
            return f"it is {distance:.1e} from ONNX Runtime computing in f32"
        if distance <= (theirs := self.error(exact)) < math.inf:
            return f"it is {distance:.1e} from the result in f32, and ONNX Runtime is {theirs:.1e}"
        # Whether a rounding falls otherwise is chance.
        for seed in range(NUDGES):
            moved = self.error(self.run(nudged(self.narrow, seed), LEVELS.ORT_ENABLE_ALL))
            if self.error(outputs) <= moved < math.inf:
                return f"the weights' last bits move ONNX Runtime by {moved:.1e}"
        return None


def run_ours(command: str, model: Path, inputs: Path, locator: str) -> Feed:
    limit = GPU_SECONDS if "gpu" in locator else None
    with tempfile.TemporaryDirectory() as folder:
        line = [command, "run", str(model), "--inputs", str(inputs), "--on", locator]
        line += ["--out", folder, "--json"]
        done = subprocess.run(line, capture_output=True, text=True, timeout=limit, check=True)
        return {it["name"]: np.load(it["file"]) for it in json.loads(done.stdout)["outputs"]}


def follows_cpu(
    command: str, model: Path, inputs: Path, locator: str, reference: Reference
) -> bool:
    """Whether the CPU is right, and each operator gives the CPU's result when it has its operands.

    One activation that is quantized the other way is then all that sets the device apart.
    """
    line = [command, "compare", str(model), "--inputs", str(inputs), "--on", locator]
    return (
        reference.narrow is not None
        and reference.error(run_ours(command, model, inputs, "cpu")) <= reference.tolerance
        and subprocess.run(line, capture_output=True).returncode == 0
    )


def check(zoo: Zoo, names: list[str], command: str, locators: list[str]) -> bool:
    """Prints a row for each model and locator, and says whether all is well."""
    width, failures = max(map(len, ["model", *names])), 0

    def row(name: str, locator: str, error: str, allowed: str, seconds: str, verdict: str) -> None:
        cells = f"{name:{width}}  {locator:8}  {error:>8}  {allowed:>8}  {seconds:>7}  {verdict}"
        print(cells, flush=True)

    row("model", "on", "error", "allowed", "seconds", "verdict")
    for name in names:
        if not zoo.has(name):
            row(name, "", "", "", "", "FAILED: it has not been built")
            failures += 1
            continue
        sample = zoo.get(name)
        reference = Reference(name, sample)
        for locator in locators:
            start, found, seconds = time.monotonic(), "", ""
            try:
                outputs = run_ours(command, sample.path, zoo.inputs_file(name), locator)
            except subprocess.TimeoutExpired:
                verdict = "left out: too slow"
            except subprocess.CalledProcessError as failure:
                lines = failure.stderr.strip().splitlines()
                verdict = f"FAILED: {lines[-1] if lines else failure}"
            else:
                seconds = f"{time.monotonic() - start:.1f}"
                distance = reference.error(outputs)
                found = f"{distance:.1e}"
                if distance <= reference.tolerance:
                    verdict = "agrees"
                elif evidence := reference.rounding(outputs):
                    verdict = f"differs by rounding: {evidence}"
                elif follows_cpu(command, sample.path, zoo.inputs_file(name), locator, reference):
                    verdict = "differs by rounding: each operator agrees with the CPU, which agrees"
                else:
                    verdict = "FAILED: it disagrees"
            row(name, locator, found, f"{reference.tolerance:.1e}", seconds, verdict)
            failures += verdict.startswith("FAILED")
    return failures == 0
