"""Compile the hand-written network in digits.mlir, check it against the reference, and time it."""

import math
import statistics
import sys
import time
import timeit
from pathlib import Path

import numpy as np

import ngraph as ng

BATCH = 64
TOLERANCE = 1e-4

model = ng.load(Path(__file__).with_name("digits.mlir"))
start = time.perf_counter()
compiled = ng.compile(model)
compile_seconds = time.perf_counter() - start
reference = ng.compile(model, device="reference")

random = np.random.default_rng(0)
image, *weights = model.inputs
inputs = [random.standard_normal((BATCH, *image.shape[1:]), np.float32)]
for weight in weights:
    fan_in = math.prod(weight.shape[:-1])
    inputs.append(random.standard_normal(weight.shape, np.float32) / math.sqrt(fan_in))

(got,) = compiled(*inputs)
(want,) = reference(*inputs)
error = np.abs(got - want).max() / np.abs(want).max()
milliseconds = 1e3 * statistics.median(timeit.repeat(lambda: compiled(*inputs), number=1, repeat=100))
stats = compiled.stats

print(f"network    digits.mlir, {image} -> {model.outputs[0]}")
print(f"compiled   in {compile_seconds:.2f} s, for any N")
print(f"reference  {'matches' if error <= TOLERANCE else 'DIFFERS'}: relative error {error:.1e}")
print(f"kernels    {stats.kernels}, of which {stats.copies} only copy")
print(f"memory     {stats.arena_bytes:,} bytes of arena, for a peak of {stats.peak_live_bytes:,} live")
print(f"time       {milliseconds:.2f} ms for {BATCH} images")
sys.exit(0 if error <= TOLERANCE else 1)
