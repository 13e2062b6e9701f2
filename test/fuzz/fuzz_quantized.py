"""Check random quantized and narrow products against NumPy, with the microkernels that this machine can run.

The codes and zero points favour their types' extremes. Integer results must be exact, and floats must lie
within the rounding of their own terms.
"""

import argparse
import os
import random
import sys
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from importlib import import_module
from unittest.mock import patch

import numpy as np
from differential import Difference
from fuzz import outcomes
from graphs import Graph, runnable_targets

from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.attributes import Axis
from ngraph.dialects.symbolic.lengths import symbol
from ngraph.runtime.devices import Options
from ngraph.runtime.executable import Executable
from ngraph.support.dtypes import BF16, F16, F32, I8, I32, U8
from ngraph.support.settings import default_threads
from ngraph.support.targets import cpu_names, find_target
from ngraph.transforms.pipeline import optional_passes

ROWS = [1, 1, 2, 5, 7, 13, 30, 49, 300]
COLUMNS = [1, 3, 8, 16, 31, 64, 70, 130]
DEPTHS = [1, 3, 4, 6, 16, 33, 64, 100, 130, 1100]
DISABLED = [()] * 6 + [("fusion",), ("tiling",), ("folding",), ("canonicalization",), ("vectorization",)]
EPSILON = float(np.finfo(F32).eps)


class Case(Graph):
    """A random program, with the values of its inputs. Each tensor comes with its NumPy value."""

    def __init__(self, seed):
        super().__init__(seed)
        self.choose = random.Random(seed)
        self.inputs = []
        self.precision = "f32"

    def chance(self, probability):
        return self.choose.random() < probability

    def codes(self, shape, dtype):
        limits = np.iinfo(dtype)
        match self.choose.choice(["any", "any", "extremes", "one extreme"]):
            case "any":
                return self.random.integers(limits.min, limits.max + 1, shape).astype(dtype)
            case "extremes":
                return self.random.choice([limits.min, limits.max], shape).astype(dtype)
        return np.full(shape, self.choose.choice([limits.min, limits.max]), dtype)

    def tensor(self, values, names, is_weight, dynamic=""):
        """Add an input or a weight, whose axes lie in a random order."""
        values = np.asarray(values)
        order = self.choose.sample(range(len(names)), len(names))
        stored = np.array(values.transpose(order), order="C")
        lengths = {names[axis]: values.shape[axis] for axis in order}
        if not is_weight:
            self.inputs.append(stored)
            return self.input(values.dtype, **lengths | {name: symbol(name) for name in dynamic})
        if values.size == 1 and self.chance(0.7):
            return self.full(stored, axes.TensorType.of(lengths, values.dtype))
        weight = self.weight(values.dtype, **lengths)
        self.weights[weight.owner.key.data] = stored
        return weight

    def parameter(self, make, shape, names, varying, is_weight, dynamic=""):
        """Add a scale or a zero point along some axes. Return it, and values that broadcast to `shape`."""
        kept = [name for name in names if name in varying]
        values = np.asarray(make([length for name, length in zip(names, shape, strict=True) if name in kept]))
        is_weight = is_weight and not set(dynamic) & set(kept)
        tensor = self.tensor(values, kept, is_weight, [name for name in dynamic if name in kept])
        return tensor, values.reshape(
            [n if name in kept else 1 for name, n in zip(names, shape, strict=True)]
        )

    def scales(self, shape, dtype=F32):
        return (2.0 ** self.random.uniform(-9, -3, shape)).astype(dtype)

    def dequantized(self, shape, names, varying, is_weight, dtype, dynamic=""):
        """Return bytes minus their zero points, scaled unless `dtype` is i32."""
        code_type = self.choose.choice([U8, I8])
        codes = self.codes(shape, code_type)
        x = self.tensor(codes, names, is_weight, dynamic)
        zeros = self.choose.choice([partial(self.codes, dtype=code_type), partial(np.zeros, dtype=code_type)])
        parameter = partial(self.parameter, shape=shape, names=names, dynamic=dynamic)
        zero, zero_values = parameter(
            zeros, varying=self.choose.choice(["", varying]), is_weight=self.chance(0.8)
        )
        centred = codes.astype(np.int64) - zero_values
        if dtype == I32:
            return self.dequantize(x, self.scalar(1, I32), zero), centred
        scale, scale_values = parameter(self.scales, varying=varying, is_weight=self.chance(0.8))
        return self.dequantize(x, scale, zero), centred * scale_values.astype(float)

    def floats(self, shape, names, dynamic=""):
        values = self.random.standard_normal(shape).astype(F32)
        return self.tensor(values, names, False, dynamic), values.astype(float)

    def halves(self, shape, names):
        values = self.random.standard_normal(shape).astype(self.choose.choice([F16, BF16]))
        return self.cast(self.tensor(values, names, True), F32), values.astype(float)

    def operands(self, x_shape, x_names, w_shape, w_names, row_axis, column_axes):
        """Return the activations and the weights of a product, in one of the narrow formats."""
        dynamic = row_axis if self.chance(0.3) else ""
        kind = self.choose.choice(["integers", "integers", "scaled", "scaled", "weights", "halves", "bf16"])
        per_column = self.choose.choice(["", column_axes])
        if kind in ("integers", "scaled"):
            dtype = I32 if kind == "integers" else F32
            x = self.dequantized(x_shape, x_names, self.choose.choice(["", row_axis]), False, dtype, dynamic)
            return x, self.dequantized(w_shape, w_names, per_column, self.chance(0.85), dtype)
        if kind == "bf16":  # These are exact in bf16, so it does not matter which products are rounded.
            self.precision = "bf16"
            x, w = (
                self.random.standard_normal(shape).astype(BF16).astype(F32) for shape in (x_shape, w_shape)
            )
            return (self.tensor(x, x_names, False, dynamic), x * 1.0), (
                self.tensor(w, w_names, True),
                w * 1.0,
            )
        x = self.floats(x_shape, x_names, dynamic)
        if kind == "halves":
            return x, self.halves(w_shape, w_names)
        return x, self.dequantized(w_shape, w_names, per_column, True, F32)


def matmul(g):
    batch = g.choose.choice([1, 1, 3])
    rows, columns, depth = map(g.choose.choice, (ROWS, COLUMNS, DEPTHS))
    w_names = "GKN" if g.chance(0.2) else "KN"
    w_shape = [batch, depth, columns][-len(w_names) :]
    (x, x_values), (w, w_values) = g.operands([batch, rows, depth], "GMK", w_shape, w_names, "M", "N")
    y = g.dot(x, w, "K") if g.chance(0.8) else g.dot(w, x, "K")
    return g.reorder(y, "GMN"), lambda f: f(x_values) @ f(w_values)


def convolution(g):
    images = g.choose.choice([1, 1, 2, 17])
    groups, inputs, outputs = g.choose.choice(
        [(1, 3, 16), (1, 16, 24), (1, 32, 70), (1, 18, 33), (24, 1, 1), (2, 20, 16)]
    )
    windows = []
    for tap, along in ("RH", "SW"):
        size, stride, dilation = (
            g.choose.choice(options) for options in ([1, 2, 3, 3], [1, 1, 2], [1, 1, 2])
        )
        windows.append(
            axes.Window(Axis(tap, size), along, stride, dilation, *g.choose.choices([0, 1, 2], k=2))
        )
    x_shape = [images, groups, inputs, g.choose.randint(5, 9), g.choose.randint(5, 12)]
    w_shape = [groups, outputs, inputs, *(window.taps.length for window in windows)]
    (x, x_values), (w, w_values) = g.operands(x_shape, "NGCHW", w_shape, "GKCRS", "N", "GK")

    def oracle(f):
        padded = np.pad(f(x_values), [(0, 0)] * 3 + [(each.before, each.after) for each in windows])
        rows, columns = windows
        patches = np.lib.stride_tricks.sliding_window_view(padded, (rows.span, columns.span), (3, 4))
        patches = patches[:, :, :, :: rows.stride, :: columns.stride, :: rows.dilation, :: columns.dilation]
        return np.einsum("ngchwrs,gkcrs->ngkhw", patches, f(w_values), optimize=True)

    return g.reorder(g.conv(x, w, "C", windows), "NGKHW"), oracle


def blocks(g):
    """A product with packed weights that have a scale for each block, and activations of f32 or of bytes."""
    rows, columns = g.choose.choice(ROWS), g.choose.choice(COLUMNS)
    count, size, bits = (
        g.choose.choice(options) for options in ([1, 2, 3, 8, 35], [16, 32, 32, 128], [2, 4, 4])
    )
    fields = 8 // bits
    packed = g.codes([columns, count, size // fields], U8)
    codes = np.stack([packed // 2 ** (bits * field) % 2**bits for field in range(fields)], -1)
    parameter = partial(g.parameter, shape=codes.shape, names="NBJF", is_weight=True)
    scale, scales = parameter(partial(g.scales, dtype=g.choose.choice([F32, F16, BF16])), varying="NB")
    zero, zeros = parameter(lambda shape: g.codes(shape, U8) % 2**bits, varying=g.choose.choice(["", "NB"]))
    w = g.dequantize(g.unpack(g.tensor(packed, "NBJ", True), "F", bits), g.cast(scale, F32), zero)
    w_values = (codes.astype(int) - zeros) * scales.astype(float)

    x_shape = [rows, *codes.shape[1:]]
    dynamic = "M" if g.chance(0.5) else ""
    if g.chance(0.5):
        x, x_values = g.floats(x_shape, "MBJF", dynamic)
    else:
        x, x_values = g.dequantized(x_shape, "MBJF", g.choose.choice(["MB", "M", ""]), False, F32, dynamic)
    return g.reorder(g.dot(x, w, "BJF"), "MN"), lambda f: np.tensordot(
        f(x_values), f(w_values), [(1, 2, 3)] * 2
    )


def with_epilogue(g, y, want, slack):
    """Add a bias and a ReLU and quantize, and return the result with its least and greatest allowed codes."""
    spread = np.abs(want).max() or 1
    bias = F32.type(g.random.standard_normal() * spread / 4)
    scale = F32.type(spread / g.choose.choice([50, 300]))
    zero = g.codes([], g.choose.choice([U8, I8]))
    y = g.apply("relu", g.apply("add", y, g.scalar(bias, F32)))
    limits = np.iinfo(zero.dtype)
    slack = slack + 8 * EPSILON * (abs(want) + abs(bias))
    ends = [np.rint(np.maximum(want + bias + side * slack, 0) / float(scale)) + int(zero) for side in (-1, 1)]
    return g.quantize(y, g.scalar(scale, F32), g.scalar(zero, zero.dtype)), *np.clip(
        ends, limits.min, limits.max
    )


def generate(seed):
    """Return a seed's case, its model, and the least and the greatest value of each element of its result."""
    g = Case(seed)
    product = g.choose.choice([matmul, matmul, convolution, convolution, blocks])
    y, oracle = product(g)
    want = oracle(lambda values: values.astype(float))
    if y.type.dtype == I32:
        return g, g.model(y), want, want
    # Terms that are alike round the same way each time, so a sum's error may grow with its length.
    slack = 300 * EPSILON * oracle(lambda values: np.abs(values.astype(float)))
    if product is convolution:  # Winograd's error follows the largest input in a window.
        slack = np.maximum(slack, slack.max() / 30)
    if g.chance(0.4):
        y, low, high = with_epilogue(g, y, want, slack)
        return g, g.model(y), low, high
    return g, g.model(y), want - slack, want + slack


def check(seed, device="cpu"):
    g, model, low, high = generate(seed)
    target = g.choose.choice(["host", *cpu_names()]) if device == "cpu" else "sm_90"
    options = Options(
        g.choose.choice([1, 2]),
        optional_passes(g.choose.choice(DISABLED)),
        target,
        g.precision,
        g.chance(0.1),
    )
    # A target's schedules run anywhere. Where this machine has its instructions, those are used too.
    instructions = find_target(target if target in runnable_targets() else "host")
    instructions = replace(instructions, triple=find_target("host").triple)
    guarding = (
        import_module("guarded_memory").guarding(at_end=bool(seed % 2)) if device != "cuda" else nullcontext()
    )
    with (
        patch.dict(os.environ, {"NGRAPH_CACHE_MB": "0", "NGRAPH_VERIFY": str(int(seed % 4 == 0))}),
        patch("ngraph.runtime.cpu.machine_code.find_target", lambda _: instructions),
        guarding,
    ):
        (got,) = Executable(model._runtime_model, device, options)(*g.inputs)
    is_wrong = ~((low <= got) & (got <= high))
    if is_wrong.any():
        at = tuple(map(int, np.argwhere(is_wrong)[0]))
        raise Difference(
            f"{is_wrong.sum()} of {got.size} elements, with {options}. "
            f"At {list(at)} got {got[at]}, want [{low[at]}, {high[at]}]"
        )
    return [True]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--start", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=2000, help="how many seeds")
    parser.add_argument("--device", default="cpu", help="cpu (the default) or cuda-emulator")
    arguments = parser.parse_args()
    seeds = range(arguments.start, arguments.start + arguments.count)
    results = outcomes(seeds, default_threads(), partial(check, device=arguments.device))
    failures = [outcome for outcome in results if outcome.failure]
    for outcome in failures:
        print(f"seed {outcome.seed} {outcome.failure}")
    print(f"{len(seeds)} products: {len(failures)} failed.")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
