"""A profile's kernel times, summed, beside the same call unprofiled. It exits with 1 if they are 10% apart.

The two take turns in one process, so they share its thread pool.
"""

import argparse
import statistics
import sys
import time

from harness import ROUND_SECONDS, print_heading, print_row
from models import MODELS
from training import NETWORKS, training_step

import ngraph as ng
from ngraph.profiling import checked_hardware, prepare

INFERENCE = ["resnet50", "mobilenet_v2", "minilm-xenova", "distilgpt2"]
TRAINING = ["Wide MLP", "CNN", "LSTM"]
TOLERANCE = 0.1


def median_seconds(call) -> float:
    times = []
    deadline = time.perf_counter() + ROUND_SECONDS
    while (start := time.perf_counter()) < deadline:
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def compare(name: str, threads: int, rounds: int) -> bool:
    """Print a model's or a training network's row, and tell whether the two times agree."""
    if name in NETWORKS:
        plain = training_step(threads, NETWORKS[name])
        inputs = NETWORKS[name].data()
        prepared = prepare(plain, {})
    else:
        path = MODELS[name].path()
        feed = MODELS[name].feed(1)
        plain = ng.compile(path, threads=threads)
        prepared = prepare(path, {"threads": threads})
        inputs = [feed[spec.name] for spec in plain.inputs]
    hardware = checked_hardware("7nm")
    pairs = [
        (prepared.profile(inputs, hardware, ROUND_SECONDS), median_seconds(lambda: plain(*inputs)))
        for _ in range(rounds)
    ]
    ratio = statistics.median(profile.seconds / seconds for profile, seconds in pairs)
    unprofiled = statistics.median(seconds for _, seconds in pairs)
    profile, _ = pairs[0]
    launches = sum(kernel.launches for kernel in profile.kernels)
    print_row(name, launches, f"{profile.flops / 1e9:.2f} G", f"{unprofiled * 1e3:.1f} ms", f"{ratio:.2f}")
    return abs(ratio - 1) <= TOLERANCE


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=INFERENCE + TRAINING, help="models or training networks")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=9)
    args = parser.parse_args()
    print_heading("Work", "Launches", "Operations", "Unprofiled call", "Kernel times, to that")
    met = [compare(name, args.threads, args.rounds) for name in args.names]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
