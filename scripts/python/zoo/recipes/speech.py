"""Models that speak, that detect speech and that transcribe it. The last two listen to Piper."""

import json
import shutil
import sys
from functools import partial
from pathlib import Path
from zipfile import ZipFile

import numpy as np

from models import Array, Feed
from narrow_models import run_python, to_f16

from ..store import Recipe, Zoo
from .tools import converted, download, from_optimum, next_cache, published

PIPER = "rhasspy/piper-voices"
VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
KOKORO = "onnx-community/Kokoro-82M-v1.0-ONNX"
SILERO = "silero-vad==6.3"
WHISPER = "openai/whisper-tiny"

# "She sells sea shells by the sea shore."
PHONEMES = "ʃiː sˈɛlz sˈiː ʃˈɛlz baɪ ðə sˈiː ʃˈɔːɹ."
SPOKEN_RATE, HEARD_RATE = 22050, 16000


def piper_inputs() -> Feed:
    """The first and last scales are those of the noise, which would differ from run to run."""
    numbers = json.loads(download(PIPER, f"{VOICE}.json").read_text())["phoneme_id_map"]
    ids = np.array([[numbers[symbol][0] for symbol in "_".join(f"^{PHONEMES}$")]])
    scales = np.array([0, 1, 0], np.float32)
    return {"input": ids, "input_lengths": np.array([ids.size]), "scales": scales}


def kokoro_inputs() -> Feed:
    """The voice is random, which exercises the model as well as a real one does."""
    numbers = json.loads(download(KOKORO, "tokenizer.json").read_text())["model"]["vocab"]
    ids = np.pad([[numbers[symbol] for symbol in PHONEMES]], [(0, 0), (1, 1)])
    style = np.random.default_rng(0).standard_normal((1, 256), np.float32) / 10
    return {"input_ids": ids, "style": style, "speed": np.ones(1, np.float32)}


def utterance(zoo: Zoo) -> Array:
    from scipy.signal import resample_poly

    wave = zoo.get("piper").run()["output"].ravel()
    return np.asarray(resample_poly(wave, HEARD_RATE, SPOKEN_RATE), np.float32)


def silero(file: str, zoo: Zoo, target: Path) -> Feed:
    """Its makers publish it in their wheel. It hears 512 samples, after the 64 before them."""
    fetch = ["-m", "pip", "download", "--quiet", "--no-deps", SILERO, "--dest"]
    [wheel] = zoo.shared("silero", partial(run_python, sys.executable, *fetch)).glob("*.whl")
    with ZipFile(wheel) as archive:
        target.write_bytes(archive.read(f"silero_vad/data/{file}"))
    chunk = utterance(zoo)[None, HEARD_RATE // 2 :][:, : 64 + 512]
    return {"input": chunk, "state": np.zeros((2, 1, 128), np.float32), "sr": np.array(HEARD_RATE)}


def copy_whisper(part: str, zoo: Zoo, target: Path) -> None:
    parts = from_optimum(zoo, WHISPER, "automatic-speech-recognition-with-past")
    shutil.copyfile(parts / f"{part}.onnx", target)


def whisper_encoder(zoo: Zoo, target: Path) -> Feed:
    from transformers import WhisperFeatureExtractor

    copy_whisper("encoder_model", zoo, target)
    extract = WhisperFeatureExtractor.from_pretrained(WHISPER)
    features = extract(utterance(zoo), sampling_rate=HEARD_RATE, return_tensors="np")
    return {"input_features": features["input_features"]}


def whisper_first_step(zoo: Zoo, target: Path) -> Feed:
    from transformers import WhisperTokenizer

    copy_whisper("decoder_model", zoo, target)
    start = ["<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"]
    ids = WhisperTokenizer.from_pretrained(WHISPER).convert_tokens_to_ids(start)
    heard = zoo.get("whisper_encoder").run()["last_hidden_state"]
    return {"input_ids": np.array([ids]), "encoder_hidden_states": heard}


def whisper_second_step(part: str, zoo: Zoo, target: Path) -> Feed:
    copy_whisper(part, zoo, target)
    first = zoo.get("whisper_decoder")
    outputs = first.run()
    return {
        **first.inputs,
        **next_cache(outputs),
        "input_ids": outputs["logits"][:, -1:].argmax(-1),
        "cache_position": np.array([first.inputs["input_ids"].size]),
        "use_cache_branch": np.array([True]),
    }


RECIPES: dict[str, Recipe] = {
    "piper": published(PIPER, VOICE, piper_inputs),
    "kokoro": published(KOKORO, "onnx/model.onnx", kokoro_inputs),
    "silero_vad": partial(silero, "silero_vad.onnx"),
    "silero_vad_op15": partial(silero, "silero_vad_16k_op15.onnx"),
    "whisper_encoder": whisper_encoder,
    "whisper_encoder_fp16": converted("whisper_encoder", to_f16),
    "whisper_decoder": whisper_first_step,
    "whisper_decoder_past": partial(whisper_second_step, "decoder_with_past_model"),
    "whisper_decoder_merged": partial(whisper_second_step, "decoder_model_merged"),
}
