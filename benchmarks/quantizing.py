"""What `ng.quantize` loses, beside ONNX Runtime's quantisers, and how fast its models run.

    python benchmarks/quantizing.py [SENTENCES.txt]

Each error is the root mean square difference from the f32 model's result, as a share of that result's own.
The sentiment model labels the first 500 lines of the text, by default the Penn Treebank's validation set, and
the next 32 lines calibrate it. It exits with 1 if a target is missed.
"""

import sys
from pathlib import Path

import numpy as np
import quantized_models as quantized
from harness import print_heading, print_row, race
from low_precision import error
from models import MODELS, SENTIMENT, Benchmark
from networks import ngraph, onnxruntime

import ngraph as ng

DEFAULT_TEXT = Path(__file__).resolve().parents[2] / "shared" / "data" / "ptb" / "ptb.valid.txt"
SENTENCES = 500
CALIBRATION_SENTENCES = 32
MIN_AGREEMENT = 0.99
TEST_SEEDS = range(10, 14)
THREADS = 2
ROUNDS = 3


def compare_errors(name: str, to: str, is_calibrated: bool, theirs: Benchmark) -> bool:
    source = MODELS[name]
    calibration = [source.feed(seed) for seed in quantized.CALIBRATION_SEEDS] if is_calibrated else None
    model = ng.quantize(source.path(), to, calibration=calibration)
    path = source.path().with_name("quantized.ngraph")
    model.save(path)
    feeds = [source.feed(seed) for seed in TEST_SEEDS]
    executable = ng.compile(path)
    want = np.array([onnxruntime(THREADS, source.path(), feed)() for feed in feeds])
    our_error = error(np.array([executable(**feed)[0] for feed in feeds]), want)
    their_error = error(np.array([onnxruntime(THREADS, theirs.path(), feed)() for feed in feeds]), want)
    seconds = race({"ngraph": ngraph}, THREADS, ROUNDS, path, feeds[0])["ngraph"].seconds
    sizes = (f"{file.stat().st_size / 1e6:.0f} MB" for file in (path, theirs.path()))
    kind = f"{to}, calibrated" if is_calibrated else to
    print_row(name, kind, f"{our_error:.2%}", f"{their_error:.2%}", *sizes, f"{seconds * 1e3:.1f} ms")
    path.unlink()
    return our_error <= their_error


def compare_labels(text: Path) -> bool:
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(SENTIMENT)
    lines = text.read_text(encoding="utf-8").splitlines()[: SENTENCES + CALIBRATION_SENTENCES]
    sentences = [np.array([tokenizer(line)["input_ids"]]) for line in lines]
    tested = sentences[:SENTENCES]

    def labels(source) -> np.ndarray:
        executable = ng.compile(source)
        return np.array([executable(ids)[0].argmax() for ids in tested])

    path = MODELS["distilbert-sst2"].path()
    want = labels(path)
    print_heading("Sentiment model", "Labels kept")
    shares = {}
    for kind, source in {
        "int8": ng.quantize(path, "int8"),
        "int8, calibrated": ng.quantize(path, "int8", calibration=sentences[SENTENCES:]),
        "int4": ng.quantize(path, "int4"),
        "ONNX Runtime's dynamic int8": quantized.dynamic("distilbert-sst2").path(),
    }.items():
        shares[kind] = np.mean(labels(source) == want)
        print_row(kind, f"{shares[kind]:.1%}")
    return shares["int8"] >= MIN_AGREEMENT


def main() -> int:
    print_heading("Model", "To", "Error", "ONNX Runtime's tool", "Size", "Its size", "Our time")
    outcomes = [
        compare_errors("resnet50", "int8", True, quantized.static("resnet50")),
        compare_errors("mobilenet_v2", "int8", True, quantized.static("mobilenet_v2")),
        compare_errors("minilm", "int8", False, quantized.dynamic("minilm")),
        compare_errors("distilbert-128", "int8", False, quantized.dynamic("distilbert-128")),
        compare_errors("minilm", "int4", False, quantized.four_bits("minilm")),
    ]
    print()
    outcomes.append(compare_labels(Path(sys.argv[1]) if len(sys.argv) > 1 else DEFAULT_TEXT))
    return 0 if all(outcomes) else 1


if __name__ == "__main__":
    sys.exit(main())
