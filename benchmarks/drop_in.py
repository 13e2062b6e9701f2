"""Two programs from PyPI that are written for ONNX Runtime, with that module and with our stand-in.

It exits with 1 if their results differ, or if ngraph is slower once warm.
"""

import argparse
import importlib
import statistics
import sys
import time
from collections.abc import Callable
from types import ModuleType
from unittest import mock

import numpy as np
import onnxruntime
from harness import print_heading, print_row
from huggingface_hub import hf_hub_download, snapshot_download

import ngraph.frontends.onnx.runtime as stand_in

TEXT = "A compiler turns a description of what to compute into a program that does so quickly."
VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
MAX_ERROR = 1e-2
"""The root mean square difference, as a share of the result's own. Rounding shifts a voice's phase."""

Program = Callable[[], np.ndarray]


def embedding(runtime: ModuleType) -> Program:
    """Return a call of fastembed, which embeds 16 sentences."""
    from fastembed import TextEmbedding

    folder = snapshot_download("Xenova/all-MiniLM-L6-v2", allow_patterns=["*.json", "onnx/model.onnx"])
    name = "Xenova/all-MiniLM-L6-v2"
    if name not in [model["model"] for model in TextEmbedding.list_supported_models()]:
        from fastembed.common.model_description import ModelSource, PoolingType

        TextEmbedding.add_custom_model(name, PoolingType.MEAN, True, ModelSource(hf=name), dim=384)
    with mock.patch("fastembed.common.onnx_model.ort", runtime):
        model = TextEmbedding(name, threads=2, specific_model_path=folder)
    sentences = [TEXT * (1 + number % 4) for number in range(16)]
    return lambda: np.stack(list(model.embed(sentences)))


def speech(runtime: ModuleType) -> Program:
    """Return a call of Piper, which speaks a sentence with its noise switched off."""
    piper = importlib.import_module("piper")
    files = [hf_hub_download("rhasspy/piper-voices", name) for name in (VOICE, f"{VOICE}.json")]
    with mock.patch("piper.voice.onnxruntime", runtime):
        voice = piper.PiperVoice.load(*files)
    settings = piper.SynthesisConfig(noise_scale=0, noise_w_scale=0)
    return lambda: np.concatenate([chunk.audio_float_array for chunk in voice.synthesize(TEXT, settings)])


def seconds(program: Program) -> float:
    time.sleep(0.3)  # The other engine's threads stop spinning meanwhile.
    program()
    start = time.perf_counter()
    for _ in range(3):
        program()
    return (time.perf_counter() - start) / 3


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    args = parser.parse_args()
    print_heading("Program", "ngraph", "ONNX Runtime", "Ratio", "Error")
    met = True
    for name, make in (("fastembed", embedding), ("Piper", speech)):
        ours, theirs = make(stand_in), make(onnxruntime)
        error = float(np.linalg.norm(ours() - theirs()) / np.linalg.norm(theirs()))
        rounds = [(seconds(ours), seconds(theirs)) for _ in range(args.rounds)]
        times = (f"{statistics.median(each) * 1e3:.1f} ms" for each in zip(*rounds, strict=True))
        ratio = statistics.median(a / b for a, b in rounds)
        print_row(name, *times, f"{ratio:.2f}", f"{error:.0e}")
        met &= ratio <= 1 and error <= MAX_ERROR
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
