"""What calls and compiling cost in the graph API. It exits with 1 if a target is missed."""

import statistics
import sys
import time
import timeit

import numpy as np
from harness import print_heading, print_row

import ngraph as ng

F, H = ng.make_axis(8, "F"), ng.make_axis(8, "H")
X = np.ones(8, np.float32)


def seconds(function, *arguments):
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


def median_seconds(function):
    return statistics.median(seconds(function) for _ in range(15))


def call_seconds(compiled, *inputs):
    return statistics.median(timeit.repeat(lambda: compiled(*inputs), number=2000, repeat=25)) / 2000


def tiny_call():
    x, y = ng.placeholder(F), ng.placeholder(F)
    return call_seconds(ng.transformers.make_transformer().computation(x + y, x, y), X, X)


def tiny_training_step():
    x, w = ng.placeholder(F), ng.variable(F, initial_value=1)
    loss = ng.square(ng.dot(x, w))
    step = ng.sequential([ng.assign(w, w - 1e-3 * ng.deriv(loss, w)), loss])
    return call_seconds(ng.transformers.make_transformer().computation(step, x), X)


def ten_ops():
    x, w, b = ng.placeholder(F), ng.variable([F, H], initial_value=0.1), ng.variable(H)
    h = ng.tanh(ng.dot(x, w) + b)
    y = ng.sqrt(ng.sum(ng.square(ng.exp(h * 2) - h)) + 1)
    ng.transformers.make_transformer().computation(y, x)(X)


def ten_op_network():
    N, Pixel, Hidden, Digit = map(ng.make_axis, (128, 784, 100, 10), ("N", "Pixel", "Hidden", "Digit"))
    x = ng.placeholder([N, Pixel])
    h = ng.tanh(ng.dot(x, ng.variable([Pixel, Hidden], initial_value=0.1)) + ng.variable(Hidden))
    y = ng.softmax(ng.dot(h, ng.variable([Hidden, Digit], initial_value=0.1)) + ng.variable(Digit))
    total = ng.sum(ng.square(y * 2 - 1), out_axes=())
    ng.transformers.make_transformer().computation(total, x)(np.ones((128, 784), np.float32))


def recurrence(steps):
    T = ng.make_axis(steps, "REC")
    x, w = ng.placeholder([T, F]), ng.variable([F, H], initial_value=0.1)

    def step(hidden, row):
        return ng.tanh(ng.cast_axes(ng.dot(hidden, w), F) + row), None

    last, _ = ng.scan(step, ng.constant(0, F), x, T)
    ng.transformers.make_transformer().computation(ng.deriv(ng.sum(last), w), x)


def chain(ops):
    x = y = ng.placeholder(F)
    for i in range(ops // 4):
        y = ng.absolute(y * (1 + i / ops) - x) + x
    ng.transformers.make_transformer().computation(y, x)(X)


def main() -> int:
    ten_ops()  # This imports the compiler.
    pairs = [(seconds(recurrence, 10), seconds(recurrence, 10_000)) for _ in range(9)]
    short, long = np.median(pairs, axis=0)
    few, many = seconds(chain, 2_000), seconds(chain, 20_000)
    rows = [
        ("Call, x + y", tiny_call() * 1e6, "us", 10),
        ("Call, a training step", tiny_training_step() * 1e6, "us", 10),
        ("Build and run ten ops on small tensors", median_seconds(ten_ops), "s", 0.1),
        ("Build and run a ten-op MLP, 128 x 784 x 100 x 10", median_seconds(ten_op_network), "s", 0.1),
        (f"Compile a 10,000-step recurrence, to a 10-step one ({short:.2f} s)", long / short, "x", 1.2),
        (f"Compile a chain of 20,000 ops, to one of 2,000 ({few:.1f} s)", many / few, "x", 12),
    ]
    print_heading("Work", "Measured", "Target", "")
    for label, figure, unit, target in rows:
        print_row(label, f"{figure:.3g} {unit}", f"{target} {unit}", "met" if figure <= target else "MISSED")
    return 0 if all(figure <= target for _, figure, _, target in rows) else 1


if __name__ == "__main__":
    sys.exit(main())
