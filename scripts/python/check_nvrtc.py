"""Compiles real models' CUDA kernels with NVIDIA's NVRTC, and reads the machine code.

usage: check_nvrtc.py ZOO COMMAND NVRTC NVDISASM

No kernel may spill registers, and each must have the instructions that its source is written for.
"""

import ctypes
import io
import os
import re
import subprocess
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import product
from pathlib import Path

ARCHITECTURES = ["sm_75", "sm_80", "sm_90"]
MODELS = ["minilm", "minilm_fp16", "minilm_int8", "resnet18"]
MODELS += ["smollm2", "smollm2_prompt", "smollm2_q4f16", "smollm2_genai_q4"]
# The first leaves the choice to the rules.
CANDIDATES = ["", "blas-lt", "tensor-cores", "dot-products", "subgroups", "tiles"]
# What a kernel's own part of the source may have, and the instruction that must come of it.
INTENTIONS = {
    "tensor cores": (r"coopMultiplyAdd\(", r"\bHMMA\b"),
    "int8 dot products": (r"dot4I8Packed\(", r"\bIDP\b"),
    "shuffles": (r"subgroupShuffle\(", r"\bSHFL\b"),
    "16-byte loads": (r"span<const slot<vec4<[fui]32>>>", r"\bLDG\.E\S*\.128\b"),
}


@dataclass(frozen=True)
class Kernel:
    source: str
    options: tuple[str, ...]

    @staticmethod
    def read(path: Path) -> "Kernel":
        """From a file of the kernel cache: a checksum, a count, and parts after their lengths."""
        file = io.BytesIO(path.read_bytes()[8:])
        count = int(file.readline())
        parts = [file.read(int(file.readline()) + 1)[:-1].decode() for _ in range(count)]
        _, source, *options = parts
        return Kernel(source, tuple(it for it in options if "gpu-architecture" not in it))

    def intentions(self) -> list[str]:
        own = self.source.rpartition("namespace wgsl {")[2]
        return [name for name, (sign, _) in INTENTIONS.items() if re.search(sign, own)]


def harvest(command: str, zoo: Path, cache: Path) -> dict[Kernel, str]:
    """Each kernel that a simulated card is given, and the first model and candidate to use it."""
    kernels: dict[Kernel, str] = {}
    seen: set[Path] = set()
    for model, candidate in product(MODELS, CANDIDATES):
        settings = [f"COMPNODE_CACHE={cache}", f"COMPNODE_CANDIDATE={candidate}"]
        settings += ["COMPNODE_SIM_REAL_NVRTC=", "COMPNODE_SIM_DRY=1"]
        run = [command, "run", str(zoo / model / "model.onnx"), "--on", "gpu0", "--no-fallback"]
        run += ["--inputs", str(zoo / model / "inputs.npz"), "--out", str(cache / "results")]
        simulated = ["scripts/simulate", "env", *settings, *run]
        subprocess.run(simulated, check=True, stdout=subprocess.DEVNULL)
        files = set((cache / "kernels").iterdir())
        for file in sorted(files - seen):
            kernels.setdefault(Kernel.read(file), f"{model} {candidate}".strip())
        seen = files
    return kernels


class Nvrtc:
    def __init__(self, path: str) -> None:
        self.library = ctypes.CDLL(path)

    def compile(self, kernel: Kernel, architecture: str) -> tuple[bytes, str]:
        """The cubin, and the assembler's report."""
        words = [*kernel.options, f"--gpu-architecture={architecture}", "--ptxas-options=-v"]
        options = (ctypes.c_char_p * len(words))(*(it.encode() for it in words))
        program, source = ctypes.c_void_p(), kernel.source.encode()
        self.library.nvrtcCreateProgram(ctypes.byref(program), source, b"kernel.cu", 0, None, None)
        status = self.library.nvrtcCompileProgram(program, len(words), options)
        cubin, log = self.fetch(program, "CUBIN"), self.fetch(program, "ProgramLog").decode()
        self.library.nvrtcDestroyProgram(ctypes.byref(program))
        if status:
            raise RuntimeError(log)
        return cubin, log

    def fetch(self, program: ctypes.c_void_p, what: str) -> bytes:
        size = ctypes.c_size_t()
        self.library[f"nvrtcGet{what}Size"](program, ctypes.byref(size))
        buffer = ctypes.create_string_buffer(size.value)
        self.library[f"nvrtcGet{what}"](program, buffer)
        return buffer.raw


def disassemble(nvdisasm: str, cubin: bytes) -> str:
    with tempfile.NamedTemporaryFile() as file:
        file.write(cubin)
        file.flush()
        return subprocess.check_output([nvdisasm, "--print-code", file.name], text=True)


def figure(log: str, pattern: str) -> int:
    [number] = re.findall(pattern, log)
    return int(number)


def main(zoo: str, command: str, library: str, nvdisasm: str) -> int:
    with tempfile.TemporaryDirectory() as cache:
        kernels = harvest(command, Path(zoo), Path(cache))
    nvrtc = Nvrtc(library)

    def examine(kernel: Kernel, architecture: str) -> tuple[int, list[str]]:
        """Its registers, and its faults."""
        cubin, log = nvrtc.compile(kernel, architecture)
        meant = kernel.intentions()
        code = disassemble(nvdisasm, cubin) if meant else ""
        faults = [f"has no {it}" for it in meant if not re.search(INTENTIONS[it][1], code)]
        if spilt := figure(log, r"(\d+) bytes spill stores"):
            faults.append(f"spills {spilt} bytes")
        if faults:
            kept = Path("target/nvrtc") / f"{abs(hash(kernel)):x}.cu"
            kept.parent.mkdir(parents=True, exist_ok=True)
            kept.write_text(kernel.source)
            faults = [f"{kept}, of {kernels[kernel]}, {it} on {architecture}" for it in faults]
        return figure(log, r"Used (\d+) registers"), faults

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        results = list(pool.map(lambda it: examine(*it), product(kernels, ARCHITECTURES)))
    faults = [fault for _, own in results for fault in own]
    counts = Counter(name for kernel in kernels for name in kernel.intentions())
    faults += [f"no kernel is meant to have {name}" for name in INTENTIONS if not counts[name]]
    print(f"{len(kernels)} kernels, in at most {max(it for it, _ in results)} registers")
    print(", ".join(f"{count} with {name}" for name, count in counts.items()), *faults, sep="\n")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
