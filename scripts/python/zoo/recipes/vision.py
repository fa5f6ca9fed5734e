"""A classifier in ONNX Runtime's three forms of int8, a vision transformer and a detector."""

from pathlib import Path

import numpy as np
import skimage

from models import Array, Feed
from narrow_models import to_int8

from ..store import Recipe, Zoo
from .tools import converted, from_torchscript


def photo(name: str, side: int) -> Array:
    """One of scikit-image's, as a batch of one with its channels first, from 0 to 1."""
    pixels = skimage.transform.resize(getattr(skimage.data, name)(), (side, side))
    return np.ascontiguousarray(pixels.transpose(2, 0, 1)[None], np.float32)


def as_imagenet(name: str) -> Array:
    mean, deviation = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    return np.asarray((photo(name, 224) - mean) / deviation, np.float32)


def resnet18(_: Zoo, target: Path) -> Feed:
    import timm

    module = timm.create_model("resnet18.a1_in1k", pretrained=True)
    return from_torchscript(module, {"x": as_imagenet("chelsea")}, ["logits"], target)


class Calibration:
    """The inputs by which ONNX Runtime chooses the activations' scales."""

    def __init__(self) -> None:
        self.names = ["astronaut", "chelsea", "coffee", "rocket"]

    def get_next(self) -> Feed | None:
        return {"x": as_imagenet(self.names.pop())} if self.names else None


def to_static_int8(source: Path, target: Path, form: str) -> None:
    from onnxruntime.quantization import QuantFormat, QuantType, quantize_static

    settings = {"per_channel": True, "activation_type": QuantType.QUInt8}
    quantize_static(source, target, Calibration(), QuantFormat[form], **settings)


def dinov2(_: Zoo, target: Path) -> Feed:
    from transformers import AutoModel

    module = AutoModel.from_pretrained("facebook/dinov2-small")
    inputs = {"pixel_values": np.concatenate([as_imagenet("chelsea"), as_imagenet("astronaut")])}
    outputs, axes = ["last_hidden_state", "pooler_output"], {"pixel_values": {0: "batch"}}
    return from_torchscript(module, inputs, outputs, target, dynamic_axes=axes)


def ssdlite(_: Zoo, target: Path) -> Feed:
    """With random weights. Its last operators choose the boxes, so their number depends on data."""
    import torch
    from torchvision.models.detection import ssdlite320_mobilenet_v3_large

    torch.manual_seed(0)
    module = ssdlite320_mobilenet_v3_large(weights=None, weights_backbone=None, num_classes=4)
    inputs = {"images": photo("astronaut", 320)}
    return from_torchscript(module, inputs, ["boxes", "scores", "labels"], target)


RECIPES: dict[str, Recipe] = {
    "resnet18": resnet18,
    "resnet18_qdq": converted("resnet18", to_static_int8, form="QDQ"),
    "resnet18_qoperator": converted("resnet18", to_static_int8, form="QOperator"),
    "resnet18_dynamic_int8": converted("resnet18", to_int8, is_signed=False),
    "dinov2_legacy": dinov2,
    "ssdlite": ssdlite,
}
