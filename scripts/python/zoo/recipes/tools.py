"""Downloading, exporting and converting, as the models' publishers do."""

import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import onnx
from huggingface_hub import hf_hub_download

from models import Feed
from narrow_models import export_with_optimum

from ..store import Recipe, Zoo


def download(repository: str, file: str) -> Path:
    return Path(hf_hub_download(repository, file))


def published(repository: str, file: str, inputs: Callable[[], Feed]) -> Recipe:
    def make(_: Zoo, target: Path) -> Feed:
        shutil.copyfile(download(repository, file), target)
        return inputs()

    return make


def converted(source: str, convert: Callable[..., None], **options: Any) -> Recipe:
    """Another model of the zoo in another form, with the same inputs."""

    def make(zoo: Zoo, target: Path) -> Feed:
        original = zoo.get(source)
        convert(original.path, target, **options)
        return original.inputs

    return make


def to_4_bits(source: Path, target: Path, form: str = "QOperator") -> None:
    """As MatMulNBits, or in the form `QDQ` as int4 behind a DequantizeLinear."""
    from onnxruntime.quantization import QuantFormat
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    settings = {"block_size": 32, "is_symmetric": True, "quant_format": QuantFormat[form]}
    quantizer = MatMulNBitsQuantizer(onnx.load(source), **settings)
    quantizer.process()
    onnx.save(quantizer.model.model, target)


def from_optimum(zoo: Zoo, repository: str, task: str, **options: str) -> Path:
    """The folder of files that Optimum exports."""
    name = repository.replace("/", "-")
    return zoo.shared(name, lambda it: export_with_optimum(repository, task, it, **options))


def from_torch(module: Any, inputs: Feed, target: Path, **options: Any) -> Feed:
    """With the exporter that is built on Dynamo. The inputs are passed by name."""
    import torch

    tensors = {name: torch.from_numpy(value) for name, value in inputs.items()}
    torch.onnx.export(module.eval(), (), target, kwargs=tensors, dynamo=True, **options)
    return inputs


def from_torchscript(
    module: Any, inputs: Feed, outputs: list[str], target: Path, **options: Any
) -> Feed:
    """With the older exporter, which traces the module. The inputs are passed in order."""
    import torch

    tensors = tuple(map(torch.from_numpy, inputs.values()))
    options |= {"input_names": list(inputs), "output_names": outputs, "opset_version": 17}
    with torch.no_grad():
        torch.onnx.export(module.eval(), tensors, target, dynamo=False, **options)
    return inputs


def next_cache(outputs: Feed) -> Feed:
    """A decoder's cache, under the names by which its next run takes it."""
    present = {name: it for name, it in outputs.items() if name.startswith("present")}
    return {name.replace("present", "past_key_values"): it for name, it in present.items()}
