"""An f32 matmul with constant weights, beside NumPy's BLAS. It exits with 1 if a size misses the target."""

import argparse
import math
import sys
import tempfile
from pathlib import Path

import numpy as np
from harness import print_heading, print_row, race, relative_error, time_ratio

SIZES = [(1024, 1024, 1024), (128, 768, 3072), (3136, 64, 256)]
LEAST_SPEED = 0.95

PROGRAM = """
func.func @matmul(%x: !axes.tensor<M:{m}, K:{k}, f32>) -> !axes.tensor<M:{m}, N:{n}, f32> {{
  %w = axes.weight "w" : !axes.tensor<K:{k}, N:{n}, f32>
  %y = axes.dot %x, %w over [K] : !axes.tensor<M:{m}, N:{n}, f32>
  func.return %y : !axes.tensor<M:{m}, N:{n}, f32>
}}
"""


def operands(m, k, n):
    random = np.random.default_rng(0)
    return random.standard_normal((m, k), np.float32), random.standard_normal((k, n), np.float32)


def ngraph(threads, m, k, n):
    from safetensors.numpy import save_file

    import ngraph as ng

    x, w = operands(m, k, n)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "matmul.mlir")
        path.write_text(PROGRAM.format(m=m, k=k, n=n))
        save_file({"w": w}, path.with_suffix(".safetensors"))
        executable = ng.compile(path, threads=threads)
    return lambda: executable(x)[0]


def numpy(threads, m, k, n):
    x, w = operands(m, k, n)
    return lambda: x @ w


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=9)
    args = parser.parse_args()
    print_heading("M x K x N", "Threads", "ngraph", "NumPy", "Speed to NumPy's", "Target")
    all_met = True
    for size in SIZES:
        for threads in (1, 2):
            ours, theirs = race({"ngraph": ngraph, "numpy": numpy}, threads, args.rounds, *size).values()
            speed = 1 / time_ratio(ours, theirs)
            met = speed >= LEAST_SPEED and relative_error(ours.output, theirs.output) <= 1e-4
            all_met &= met
            rates = (f"{2 * math.prod(size) / result.seconds / 1e9:.0f} GFLOP/s" for result in (ours, theirs))
            print_row(" x ".join(map(str, size)), threads, *rates, f"{speed:.2f}", "met" if met else "MISSED")
    return 0 if all_met else 1


if __name__ == "__main__":
    sys.exit(main())
