"""MiniLM and SmolLM2 in f16 and int8, made with the tools that published files are made with.

Each is made when it is first asked for, and kept in a folder.
"""

import shutil
import subprocess
import sys
import tempfile
import venv
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import onnx
from onnxruntime.quantization import QuantType, quantize_dynamic
from onnxruntime.transformers.onnx_model import OnnxModel

import models

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
EXPORT = """
import sys
from optimum.exporters.onnx import main_export
main_export(*sys.argv[1:], task="text-generation-with-past", do_validation=False)
"""


def export_smollm2(target: Path) -> None:
    """With Optimum, whose packages take 6 GB and so are installed only for the while."""
    requirements = Path(__file__).with_name("exporter-requirements.txt")
    tools, exported = target.with_name("tools"), target.with_name("exported")
    venv.create(tools, with_pip=True)
    for arguments in [
        ["-m", "pip", "install", "--quiet", "--no-compile", "--requirement", str(requirements)],
        ["-c", EXPORT, SMOLLM2, str(exported)],
    ]:
        subprocess.run([tools / "bin/python", *arguments], check=True, stdout=sys.stderr)
    shutil.move(exported / "model.onnx", target)


def to_f16(source: Path, target: Path) -> None:
    """The inputs and outputs stay f32."""
    model = OnnxModel(onnx.load(source))
    model.convert_float_to_float16(use_symbolic_shape_infer=False, keep_io_types=True)
    model.save_model_to_file(str(target))


def to_int8(source: Path, target: Path) -> None:
    quantize_dynamic(source, target, weight_type=QuantType.QInt8)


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
