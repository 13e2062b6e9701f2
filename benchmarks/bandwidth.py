"""Kernels that memory should limit, beside a copy into a fresh array. It exits with 1 if one is too slow."""

import argparse
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
from harness import print_heading, print_row, race, time_ratio

import ngraph as ng

SHAPE = 16384, 1024
"""The input's shape, which is 64 MB of f32."""
MAX_TIME_RATIO = 1.25


def values():
    return np.random.default_rng(0).standard_normal(SHAPE, np.float32)


def layer_norm(x):
    centred = x - ng.mean(x)
    features = x.axes.feature_axes()
    gain, bias = (ng.constant(np.linspace(start, 2, SHAPE[1]), features) for start in (0, 1))
    return centred / ng.sqrt(ng.mean(ng.square(centred)) + 1e-5) * gain + bias


def ten_ops(x):
    y = ng.relu(x * 1.5 + 0.25)
    return ng.minimum(ng.absolute((y - x) * y + x) * y, 6) - x


KERNELS = {"Softmax": ng.softmax, "Layer norm": layer_norm, "Ten elementwise ops": ten_ops}


def ours(name, threads):
    x = ng.placeholder(map(ng.make_axis, SHAPE, "NF"))
    transformer = ng.transformers.make_transformer_factory("cpu", threads=threads)()
    return partial(transformer.computation(KERNELS[name](x), x), values())


def copy(threads):
    given = values()
    pool = ThreadPoolExecutor(threads)

    def call():
        fresh = np.empty_like(given)
        list(pool.map(np.copyto, np.array_split(fresh, threads), np.array_split(given, threads)))
        return fresh

    return call


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=9)
    args = parser.parse_args()
    engines = {"copy": copy} | {name: partial(ours, name) for name in KERNELS}
    results = race(engines, args.threads, args.rounds)
    print_heading("Kernel", "Time", "To the copy")
    ratios = {name: time_ratio(result, results["copy"]) for name, result in results.items()}
    for name, ratio in ratios.items():
        print_row(name, f"{results[name].seconds * 1e3:.1f} ms", f"{ratio:.2f}")
    return 0 if max(ratios.values()) <= MAX_TIME_RATIO else 1


if __name__ == "__main__":
    sys.exit(main())
