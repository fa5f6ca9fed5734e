"""The models that the tests and the benchmark run, and inputs for them."""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
import skimage
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper
from safetensors.numpy import load_file

Array = NDArray[Any]
Feed = dict[str, Array]
Shape = list[int | str]


class Builder:
    """Collects the nodes and weights of a model with one float input and one float output."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[TensorProto] = []

    def add(self, operator: str, *inputs: str | Array, **attributes: Any) -> str:
        """Adds a node, with each array as a weight, and gives the name of its output."""
        output = f"{operator.lower()}{len(self.nodes)}"
        names = [it if isinstance(it, str) else f"{output}.{n}" for n, it in enumerate(inputs)]
        for name, value in zip(names, inputs, strict=True):
            if not isinstance(value, str):
                self.weights.append(numpy_helper.from_array(value, name))
        self.nodes.append(helper.make_node(operator, names, [output], **attributes))
        return output

    def finish(self, source: tuple[str, Shape], result: tuple[str, Shape]) -> onnx.ModelProto:
        """The model whose output is the last node's."""
        self.nodes[-1].output[0] = result[0]
        inputs, outputs = (
            [helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)]
            for name, shape in (source, result)
        )
        graph = helper.make_graph(self.nodes, "model", inputs, outputs, self.weights)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=7)
        onnx.checker.check_model(model)
        return model


def minilm(file: str = "onnx/model.onnx") -> Path:
    """A file of all-MiniLM-L6-v2, exactly as published."""
    return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", file))


def tokens(lengths: list[int]) -> Feed:
    """MiniLM's inputs for sequences of random tokens, padded to the longest."""
    mask = (np.arange(max(lengths)) < np.array(lengths)[:, None]).astype(np.int64)
    ids = np.random.default_rng(0).integers(1000, 30000, mask.shape) * mask
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(mask)}


def resnet18() -> onnx.ModelProto:
    """ResNet-18 with timm's weights, its batch normalisations left unfolded."""
    weights = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
    model = Builder()

    def conv_norm(x: str, conv: str, norm: str, stride: int) -> str:
        filters = weights[f"{conv}.weight"]
        x = model.add("Conv", x, filters, strides=[stride] * 2, pads=[filters.shape[2] // 2] * 4)
        parts = ("weight", "bias", "running_mean", "running_var")
        return model.add("BatchNormalization", x, *(weights[f"{norm}.{part}"] for part in parts))

    x = model.add("Relu", conv_norm("image", "conv1", "bn1", 2))
    x = model.add("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for block in (f"layer{layer}.{index}" for layer in (1, 2, 3, 4) for index in (0, 1)):
        stride = 2 if f"{block}.downsample.0.weight" in weights else 1
        y = model.add("Relu", conv_norm(x, f"{block}.conv1", f"{block}.bn1", stride))
        y = conv_norm(y, f"{block}.conv2", f"{block}.bn2", 1)
        if stride == 2:
            x = conv_norm(x, f"{block}.downsample.0", f"{block}.downsample.1", 2)
        x = model.add("Relu", model.add("Add", x, y))
    x = model.add("Flatten", model.add("GlobalAveragePool", x))
    model.add("Gemm", x, weights["fc.weight"], weights["fc.bias"], transB=1)
    return model.finish(("image", ["batch", 3, 224, 224]), ("logits", ["batch", 1000]))


def mobilenet() -> onnx.ModelProto:
    """MobileNetV2's layers, with random weights: mostly depthwise and one-pixel convolutions."""
    model, random = Builder(), np.random.default_rng(0)

    def weights(*shape: int) -> list[Array]:
        scale = np.sqrt(1.5 / np.prod(shape[1:]))
        return [random.normal(0, scale, size).astype(np.float32) for size in (shape, shape[:1])]

    def conv(x: str, shape: tuple[int, int, int], stride: int = 1, group: int = 1) -> str:
        size = shape[2]
        window = {"strides": [stride] * 2, "pads": [size // 2] * 4}
        return model.add("Conv", x, *weights(*shape, size), group=group, **window)

    def relu6(x: str) -> str:
        return model.add("Clip", x, np.array(0, np.float32), np.array(6, np.float32))

    x, channels = relu6(conv("image", (32, 3, 3), 2)), 32
    # Each has its output's channels, its number of blocks, and the first block's stride.
    stages = [(16, 1, 1), (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)]
    for outputs, blocks, stride in stages:
        for block in range(blocks):
            wide = channels if outputs == 16 else 6 * channels
            y = x if wide == channels else relu6(conv(x, (wide, channels, 1)))
            y = relu6(conv(y, (wide, 1, 3), 1 if block else stride, group=wide))
            y = conv(y, (outputs, wide, 1))
            x, channels = model.add("Add", x, y) if block else y, outputs
    x = model.add("GlobalAveragePool", relu6(conv(x, (1280, channels, 1))))
    model.add("Gemm", model.add("Flatten", x), *weights(1000, 1280), transB=1)
    return model.finish(("image", ["batch", 3, 224, 224]), ("logits", ["batch", 1000]))


def cat() -> Feed:
    """ResNet-18's input for the photograph of a cat that comes with scikit-image."""
    square = skimage.transform.resize(skimage.data.chelsea()[:, 75:375], (224, 224))
    image = (square - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    return {"image": np.ascontiguousarray(image.transpose(2, 0, 1)[None], np.float32)}


def chain(length: int) -> onnx.ModelProto:
    """Additions of four floats, each waiting for the last: all overhead and no work."""
    model = Builder()
    y = "x"
    for _ in range(length):
        y = model.add("Add", y, "x")
    return model.finish(("x", [4]), ("y", [4]))


def polynomial(count: int) -> onnx.ModelProto:
    """Ten elementwise operators: a polynomial of the fifth degree, by Horner's rule."""
    model = Builder()
    y = model.add("Mul", "x", np.array(1 / 120, np.float32))
    for coefficient in (1 / 24, 1 / 6, 1 / 2, 1):
        y = model.add("Mul", model.add("Add", y, np.array(coefficient, np.float32)), "x")
    model.add("Add", y, np.array(1, np.float32))
    return model.finish(("x", [count]), ("y", [count]))
