"""Lays out the models and the samples for tasks.js as transformers.js expects them: ZOO FOLDER."""

import json
import shutil
import sys
from copy import deepcopy
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import seeded
from onnx import TensorProto, helper, numpy_helper
from onnxruntime.quantization import QuantType, quantize_dynamic
from onnxruntime.transformers.onnx_model import OnnxModel

from narrow_models import SMOLLM2
from zoo.recipes import RECIPES
from zoo.recipes.speech import WHISPER, utterance
from zoo.recipes.tools import download
from zoo.recipes.vision import photo
from zoo.store import Zoo

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
TOKENIZER = ["tokenizer.json", "tokenizer_config.json"]

zoo, root = Zoo(Path(sys.argv[1]).resolve(), RECIPES), Path(sys.argv[2])


def folder(name: str, repository: str, files: list[str], **settings: Any) -> Path:
    """Makes a model's folder, with a repository's files and other settings. Gives its `onnx`."""
    (root / name / "onnx").mkdir(parents=True)
    for file in files:
        shutil.copyfile(download(repository, file), root / name / file)
    config = json.loads(download(repository, "config.json").read_text()) | settings
    (root / name / "config.json").write_text(json.dumps(config))
    return root / name / "onnx"


def link(target: Path, **files: str) -> None:
    for file, model in files.items():
        (target / f"{file}.onnx").symlink_to(zoo.get(model).path)


def encoders() -> None:
    link(folder("minilm", MINILM, TOKENIZER), model="minilm")

    # MiniLM, under a random head.
    model = onnx.load(zoo.get("minilm").path)
    head = np.random.default_rng(0).standard_normal((384, 3), np.float32) / 4
    weights = {"first": np.array(0), "head": head}
    model.graph.initializer.extend(numpy_helper.from_array(weights[it], it) for it in weights)
    model.graph.node.append(
        helper.make_node("Gather", ["last_hidden_state", "first"], ["cls"], axis=1)
    )
    model.graph.node.append(helper.make_node("MatMul", ["cls", "head"], ["logits"]))
    model.graph.output[0].CopyFrom(seeded.value("logits", ["batch_size", 3]))
    target = folder("classifier", MINILM, TOKENIZER, id2label=dict(enumerate("abc")))
    onnx.save(model, target / "model.onnx")


def resnet() -> None:
    (root / "resnet/onnx").mkdir(parents=True)
    model = onnx.load(zoo.get("resnet18").path)
    model.graph.input[0].name = "pixel_values"
    model.graph.node.insert(0, helper.make_node("Identity", ["pixel_values"], ["x"]))
    onnx.save(model, root / "resnet/onnx/model.onnx")
    config = {"model_type": "resnet", "id2label": {it: str(it) for it in range(1000)}}
    # The photo has the right size already, since Node and a browser resize differently.
    processor = {
        "image_processor_type": "ViTImageProcessor",
        "do_resize": False,
        "do_normalize": True,
        "image_mean": [0.485, 0.456, 0.406],
        "image_std": [0.229, 0.224, 0.225],
    }
    (root / "resnet/config.json").write_text(json.dumps(config))
    (root / "resnet/preprocessor_config.json").write_text(json.dumps(processor))
    pixels = photo("chelsea", 224)[0].transpose(1, 2, 0) * 255
    pixels.round().astype(np.uint8).tofile(root / "cat.rgb")


def decoders() -> None:
    files = [*TOKENIZER, "generation_config.json"]
    forms = {"model_quantized": "smollm2_int8", "model_q4": "smollm2_q4"}
    link(folder("smollm2", SMOLLM2, files), **forms, model_q4f16="smollm2_q4f16")

    settings = {
        "hidden_size": seeded.WIDTH,
        "num_hidden_layers": seeded.LAYERS,
        "transformers.js_config": {"use_external_data_format": {"model_q4.onnx": 1}},
    }
    target = folder("tiny-llama", SMOLLM2, files, **settings)
    whole = seeded.llama(seeded.Net(), vocabulary=49152)
    four_bit = seeded.llama(seeded.FourBitNet(), vocabulary=49152)

    # Unsigned, since ONNX Runtime's signed products saturate without VNNI.
    options = {
        "weight_type": QuantType.QUInt8,
        "extra_options": {"DefaultTensorType": seeded.FLOAT},
    }
    quantize_dynamic(whole, target / "model_quantized.onnx", **options)

    # As in published files, the cache is f16 and the logits are not.
    half = OnnxModel(deepcopy(four_bit))
    half.convert_float_to_float16(use_symbolic_shape_infer=False, keep_io_types=["logits"])
    half.save_model_to_file(str(target / "model_q4f16.onnx"))
    assert half.model.graph.output[1].type.tensor_type.elem_type == TensorProto.FLOAT16

    file = target / "model_q4.onnx"
    onnx.save(four_bit, file, save_as_external_data=True, location=f"{file.name}_data")


def whisper() -> None:
    files = [*TOKENIZER, "generation_config.json", "preprocessor_config.json"]
    parts = {"encoder_model": "whisper_encoder", "decoder_model_merged": "whisper_decoder_merged"}
    link(folder("whisper", WHISPER, files), **parts)

    target = folder("tiny-whisper", WHISPER, files, decoder_layers=seeded.LAYERS)
    onnx.save(seeded.Whisper().encoder(), target / "encoder_model.onnx")
    onnx.save(seeded.Whisper().decoder(vocabulary=51865), target / "decoder_model_merged.onnx")
    utterance(zoo).tofile(root / "speech.f32")


shutil.rmtree(root, ignore_errors=True)
for make in (encoders, resnet, decoders, whisper):
    make()
