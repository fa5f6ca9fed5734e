"""MiniLM and SmolLM2 in f16 and int8, made with the tools that published files are made with.

Each is made when it is first asked for, and kept in a folder.
"""

import shutil
import subprocess
import sys
import tempfile
import venv
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import onnx
from onnxruntime.quantization import QuantType, quantize_dynamic
from onnxruntime.transformers.onnx_model import OnnxModel

import models

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
DECODER = "text-generation-with-past"
SCRIPTS = Path(__file__).parent


def run_python(python: Path | str, *arguments: Path | str) -> None:
    """Another interpreter, which can import these scripts. What it prints is only progress."""
    subprocess.run([python, *arguments], check=True, stdout=sys.stderr, cwd=SCRIPTS)


@contextmanager
def exporter(folder: Path) -> Iterator[Path]:
    """An interpreter with PyTorch and the exporters, which take 6 GB and so are kept no longer."""
    with tempfile.TemporaryDirectory(dir=folder.resolve()) as tools:
        venv.create(tools, with_pip=True)
        python, install = Path(tools, "bin/python"), ["install", "--quiet", "--no-compile"]
        run_python(python, "-m", "pip", *install, "--requirement", "exporter-requirements.txt")
        yield python


def export_with_optimum(repository: str, task: str, folder: Path | str, **options: str) -> None:
    """As `optimum-cli export onnx` does. It needs the exporter's interpreter."""
    from optimum.exporters.onnx import main_export

    main_export(repository, folder, task=task, do_validation=False, **options)


def export_smollm2(target: Path) -> None:
    export = "import sys, narrow_models; narrow_models.export_with_optimum(*sys.argv[1:])"
    exported = target.resolve().with_name("exported")
    with exporter(target.parent) as python:
        run_python(python, "-c", export, SMOLLM2, DECODER, exported)
    shutil.move(exported / "model.onnx", target)


def to_f16(source: Path, target: Path) -> None:
    """The inputs and outputs stay f32."""
    model = OnnxModel(onnx.load(source))
    model.convert_float_to_float16(use_symbolic_shape_infer=False, keep_io_types=True)
    model.save_model_to_file(str(target))


def to_int8(source: Path, target: Path, is_signed: bool = True, per_channel: bool = False) -> None:
    """The activations are quantized in each run."""
    dtype = QuantType.QInt8 if is_signed else QuantType.QUInt8
    quantize_dynamic(source, target, weight_type=dtype, per_channel=per_channel)


@dataclass
class Store:
    folder: Path

    def minilm_f16(self) -> Path:
        return self.kept("minilm-f16", lambda target: to_f16(models.minilm(), target))

    def minilm_int8(self) -> Path:
        return models.minilm("onnx/model_quantized.onnx")

    def smollm2(self) -> Path:
        return self.kept("smollm2", export_smollm2)

    def smollm2_f16(self) -> Path:
        return self.kept("smollm2-f16", lambda target: to_f16(self.smollm2(), target))

    def smollm2_int8(self) -> Path:
        return self.kept("smollm2-int8", lambda target: to_int8(self.smollm2(), target))

    def kept(self, name: str, make: Callable[[Path], None]) -> Path:
        path = self.folder / f"{name}.onnx"
        if not path.exists():
            print(f"Making {path}", file=sys.stderr)
            self.folder.mkdir(parents=True, exist_ok=True)
            # An interruption leaves no file that could be taken for a whole one.
            with tempfile.TemporaryDirectory(dir=self.folder) as work:
                make(Path(work, path.name))
                Path(work, path.name).rename(path)
        return path
