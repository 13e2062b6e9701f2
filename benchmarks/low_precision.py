"""Quantised models and `precision="bf16"`, beside ONNX Runtime and OpenVINO at its default precision.

    python benchmarks/low_precision.py [PATTERN] [--rounds N]

All engines get the same file. Each error is the root mean square difference from the f32 model's result, as
a share of that result's own. It exits with 1 if a target is missed.
"""

import argparse
import re
import sys
from collections.abc import Callable
from functools import partial
from statistics import geometric_mean
from typing import NamedTuple

import numpy as np
import quantized_models as quantized
from harness import print_heading, print_row, race, time_ratio
from models import MODELS, Benchmark, Feed
from networks import ngraph, onnxruntime, openvino

ERROR_MARGIN = 1.1
"""How many times the worse peer's error ours may be, since each code rounds by chance."""


class Case(NamedTuple):
    name: str
    model: Benchmark
    original: Benchmark
    feed: Callable[[int], Feed]
    precision: str | None = None


class Group(NamedTuple):
    cases: list[Case]
    max_ratio: float
    max_mean_ratio: float


def static(name: str) -> Case:
    return Case(f"{name}, static int8", quantized.static(name), MODELS[name], MODELS[name].feed)


def dynamic(name: str) -> Case:
    return Case(f"{name}, dynamic int8", quantized.dynamic(name), MODELS[name], MODELS[name].feed)


def xenova(shape: str, feed: Callable[[int], Feed]) -> Case:
    return Case(f"minilm-xenova at {shape}, dynamic int8", quantized.XENOVA, MODELS["minilm-xenova"], feed)


def four_bits(model: Benchmark, rows: int) -> Case:
    return Case(f"{model.name} at {rows}", model, quantized.FEED_FORWARD, partial(quantized.rows, count=rows))


def bf16(name: str) -> Case:
    return Case(f"{name}, bf16", MODELS[name], MODELS[name], MODELS[name].feed, "bf16")


GROUPS = [
    Group([static(name) for name in ("resnet18", "resnet50", "mobilenet_v2", "squeezenet")], 1.15, 1.0),
    Group(
        [
            xenova("1 x 128", quantized.XENOVA.feed),
            xenova("16 x 64", quantized.sentences),
            dynamic("distilbert-128"),
            dynamic("dinov2-small"),
        ],
        0.8,
        0.8,
    ),
    Group(
        [
            four_bits(model, rows)
            for model in (quantized.FOUR_BITS, quantized.FOUR_BITS_BY_INT8)
            for rows in (1, 128)
        ],
        0.95,
        0.95,
    ),
    Group([bf16(name) for name in ("resnet50", "minilm", "distilbert-128", "dinov2-small")], 0.95, 0.95),
]


def error(got: np.ndarray, want: np.ndarray) -> float:
    return float(np.linalg.norm(got - want) / np.linalg.norm(want))


def compare(case: Case, max_ratio: float, threads: int, rounds: int) -> tuple[float, bool]:
    """Print a case's row, and return its ratio of times and whether it meets its targets."""
    feed = case.feed(1)
    want = onnxruntime(threads, case.original.path(), feed)()
    engines = {
        "ngraph": partial(ngraph, precision=case.precision),
        "onnxruntime": onnxruntime,
        "openvino": partial(openvino, precision=None),
    }
    ours, *peers = results = race(engines, threads, rounds, case.model.path(), feed).values()
    ratio = max(time_ratio(ours, peer) for peer in peers)
    our_error, *peer_errors = errors = [error(result.output, want) for result in results]
    is_met = ratio <= max_ratio and our_error <= ERROR_MARGIN * max(peer_errors)
    times = (f"{result.seconds * 1e3:.2f} ms" for result in results)
    listed_errors = ", ".join(f"{each:.2%}" for each in errors)
    compiling = f"{ours.first_result_seconds:.1f} s"
    print_row(case.name, *times, f"{ratio:.2f}", listed_errors, compiling, "met" if is_met else "MISSED")
    return ratio, is_met


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression for the cases' names")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=7)
    args = parser.parse_args()
    print_heading(
        "Model", "ngraph", "ONNX Runtime", "OpenVINO", "To the faster", "Errors", "Compile", "Targets"
    )
    all_met = True
    for group in GROUPS:
        cases = [case for case in group.cases if re.search(args.pattern, case.name)]
        if not cases:
            continue
        outcomes = [compare(case, group.max_ratio, args.threads, args.rounds) for case in cases]
        mean = geometric_mean(ratio for ratio, _ in outcomes)
        print_row("Geometric mean", "", "", "", f"{mean:.2f}", "", "", "")
        all_met &= mean <= group.max_mean_ratio and all(is_met for _, is_met in outcomes)
    return 0 if all_met else 1


if __name__ == "__main__":
    sys.exit(main())
