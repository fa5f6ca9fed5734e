"""Runs the test suite on an NVIDIA card, and measures compnode there beside PyTorch."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch

import encoder
from onnx_writer import Array, Writer

HERE = Path(__file__).resolve().parent
COMMAND = HERE / "compnode"
# The real models are too large to pack, and the simulated driver and the manual are not here.
SKIPPED = ["models::minilm", "models::resnet18", "real_models", "cuda::simulated", "::every_sample"]
# `compnode check` does their work, and shows more.
SKIPPED += ["candidates::native", "every_candidate"]
ADDS = 1000

Peer = Callable[[], Array]


def prepare_environment() -> None:
    """Lets the binaries find their files, and the NVRTC and cuBLAS that came with PyTorch."""
    ours = [Path(torch.__file__).parent / "lib"]
    packaged = [folder for root in sys.path for folder in Path(root).glob("nvidia/*/lib")]
    folders = [os.environ.get("LD_LIBRARY_PATH"), *packaged, *ours]
    os.environ["LD_LIBRARY_PATH"] = ":".join(str(folder) for folder in folders if folder)
    os.environ["CARGO_MANIFEST_DIR"] = str(HERE)
    os.environ["CARGO_BIN_EXE_compnode"] = str(COMMAND)
    os.environ.setdefault("COMPNODE_TEST_CASES", "all")
    os.environ.setdefault("XDG_RUNTIME_DIR", tempfile.gettempdir())


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def check_devices() -> bool:
    """Shows the devices, and says whether the suite has both of those that it is run for."""
    print(output_of(COMMAND, "devices"))
    listed = json.loads(output_of(COMMAND, "devices", "--json"))["devices"]
    present = {device["locator"] for device in listed}
    if "gpu0:0" not in present:
        sys.exit("error: there is no CUDA device")
    if "wgpu0:0" not in present:
        print("MISSED: there is no wgpu0 to test; it needs Vulkan's loader and a driver")
    return "wgpu0:0" in present


def run_suite(filters: list[str]) -> bool:
    skips = [word for name in SKIPPED for word in ("--skip", name)]
    command = [str(HERE / "suite"), "--test-threads=1", "--format=terse", *skips, *filters]
    # Tests that compare bits need the same kernels in every run.
    return subprocess.run(command, env={**os.environ, "COMPNODE_TUNE": "0"}).returncode == 0


def run_self_tests(locators: list[str]) -> bool:
    return all([subprocess.run([COMMAND, "check", "--on", it]).returncode == 0 for it in locators])


def report(name: str, ours: str, peer: str, ratio: float, target: str, met: bool) -> bool:
    print(f"{name:<38}{ours:>14}{peer:>14}{ratio:>8.3f}{target:>9}{'' if met else '  MISSED'}")
    return met


def measure_bandwidth(mebibytes: int) -> bool:
    met = []
    for line in output_of(HERE / "bandwidth", "gpu0", str(mebibytes)).splitlines():
        element, ours, copy = line.split("\t")
        ratio = float(ours) / float(copy)
        rates = (f"{float(rate):.1f} GB/s" for rate in (ours, copy))
        name = f"2x + 1 on {element}, beside a copy"
        met.append(report(name, next(rates), next(rates), ratio, ">= 0.85", ratio >= 0.85))
    return all(met)


def time_peer(peer: Peer) -> float:
    """The median of a second's runs in milliseconds, as `compnode bench` takes it."""
    for _ in range(3):
        peer()
    times: list[float] = []
    began = time.perf_counter()
    while len(times) < 5 or time.perf_counter() - began < 1:
        start = time.perf_counter()
        peer()
        times.append(time.perf_counter() - start)
    return statistics.median(times) * 1000


def race(
    name: str,
    model: bytes,
    inputs: dict[str, Array],
    peer: Peer,
    target: float,
    rounds: int,
    *options: str,
) -> bool:
    """Checks that a model and its peer agree, then times them in turn."""
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        (folder / "model.onnx").write_bytes(model)
        arguments = [str(folder / "model.onnx"), "--on", "gpu0", "--no-fallback", "--json"]
        arguments += options
        for key, value in inputs.items():
            np.save(folder / f"{key}.npy", value)
            arguments += ["--input", f"{key}={folder / key}.npy"]

        output_of(COMMAND, "run", *arguments, "--out", folder / "out")
        [result] = (folder / "out").iterdir()
        actual, expected = np.load(result), peer()
        tolerance = 1e-4 * np.abs(expected).max()
        np.testing.assert_allclose(actual, expected, 0, tolerance, equal_nan=False, err_msg=name)

        times = [
            (json.loads(output_of(COMMAND, "bench", *arguments))["median_ms"], time_peer(peer))
            for _ in range(rounds)
        ]
    ours, theirs = (f"{statistics.median(side):.3f} ms" for side in zip(*times, strict=True))
    ratio = statistics.median(ours / theirs for ours, theirs in times)
    return report(name, ours, theirs, ratio, f"<= {target}", ratio <= target)


def measure_replay(device: str, rounds: int) -> bool:
    """Our time includes copying the input in and the output out; the bare graph's does not."""
    x = np.arange(1, 5, dtype=np.float32)
    model, name = Writer(), "x"
    for _ in range(ADDS):
        name = model.add("Add", name, "x")

    step = torch.from_numpy(x).to(device)
    total = torch.empty_like(step)

    def chain() -> Array:
        for index in range(ADDS):
            torch.add(total if index else step, step, out=total)
        return expected

    expected = x * (ADDS + 1)
    peer = chain
    chain()
    if device == "cuda":
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            chain()

        def replay() -> Array:
            graph.replay()
            torch.cuda.synchronize()
            return expected

        total.zero_()
        peer = replay
        replay()
    np.testing.assert_array_equal(np.asarray(total.cpu()), expected)
    title = f"{ADDS} tiny Adds, beside a bare graph"
    unfused = ("--option", "graph_opt.jit=0")
    return race(title, model.finish({"x": x}, name, x), {"x": x}, peer, 1.1, rounds, *unfused)


def measure_encoder(device: str, length: int, rounds: int) -> bool:
    weights, inputs = encoder.make_weights(length), encoder.make_inputs(length)
    model, peer = encoder.as_onnx(weights, inputs), encoder.in_pytorch(weights, inputs, device)
    return race(f"MiniLM's shape 1x{length}, beside eager", model, inputs, peer, 0.5, rounds)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("filters", nargs="*", help="keep the tests whose names contain one")
    parser.add_argument("--only", choices=["tests", "timings"])
    parser.add_argument("--rounds", type=int, default=5, help="alternations per row")
    parser.add_argument(
        "--rehearse",
        action="store_true",
        help="for scripts/simulate: small sizes, PyTorch on the CPU, and timings that mean nothing",
    )
    arguments = parser.parse_args()

    prepare_environment()
    has_both = check_devices()
    passed = arguments.only == "timings" or all(
        [run_self_tests(["gpu0", "wgpu0"][: 1 + has_both]), run_suite(arguments.filters), has_both]
    )
    if arguments.only == "tests":
        return 0 if passed else 1

    device, mebibytes, length = ("cpu", 1, 16) if arguments.rehearse else ("cuda", 1024, 128)
    print(f"PyTorch {torch.__version__} on {device}; f32 without TF32; medians")
    print(f"{'work':<38}{'compnode':>14}{'peer':>14}{'ratio':>8}{'target':>9}")
    torch.set_float32_matmul_precision("highest")
    met = [
        measure_bandwidth(mebibytes),
        measure_replay(device, arguments.rounds),
        measure_encoder(device, length, arguments.rounds),
    ]
    return 0 if passed and (all(met) or arguments.rehearse) else 1


if __name__ == "__main__":
    sys.exit(main())
