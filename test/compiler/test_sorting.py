"""Sorting and selection, at sizes on each side of a vector, of a run, and of the filter's buffer."""

import ml_dtypes
import numpy as np
import pytest
from graphs import TARGETS, Graph, compile_for
from guarded_memory import guarding

from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.attributes import NameAttr
from ngraph.dialects.symbolic.lengths import symbol
from ngraph.support.dtypes import BY_NAME, extremes, kind_of

pytestmark = pytest.mark.on_devices(one_in=8)

RANDOM = np.random.default_rng(0)
ORDERS = {
    "random": lambda n: RANDOM.standard_normal(n),
    "rising": lambda n: np.arange(n),
    "falling": lambda n: -np.arange(n),
    "few values": lambda n: RANDOM.integers(0, 3, n),
    "equal": lambda n: np.ones(n),
}
"""In falling order every value passes the filter, and among equal values only the positions decide."""


def rows_in_every_order(length):
    return np.array([order(length) for order in ORDERS.values()], np.float32)


def lowest_positions(dtype, length, count, target="host"):
    graph = Graph()
    positions = graph.argsort(graph.input(dtype, N=symbol("N"), K=length), "K")
    compiled = compile_for(graph.model(graph.slice(positions, "K", 0, count)), target)

    def run(x):
        with guarding(at_end=True):
            return compiled(x)[0]

    return run


@pytest.mark.parametrize(
    ("length", "count"),
    [(2, 2), (3, 1), (9, 9), (16, 5), (17, 17), (33, 8), (100, 24), (1000, 1000), (8400, 300), (50257, 50)],
)
def test_static_sizes(length, count):
    x = rows_in_every_order(length)
    got = lowest_positions(np.float32, length, count)(x)
    np.testing.assert_array_equal(got, np.argsort(x, kind="stable")[:, :count])


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("count", [1, 7, symbol("K")], ids=["one", "some", "all"])
def test_dynamic_sizes(target, count):
    run = lowest_positions(np.float32, symbol("K"), count, target)
    kept = count if isinstance(count, int) else None
    for length in (0, 1, 2, 7, 15, 16, 17, 31, 32, 33, 49, 257, 1500):
        if length >= (kept or 0):
            x = rows_in_every_order(length)
            np.testing.assert_array_equal(run(x), np.argsort(x, kind="stable")[:, :kept])


@pytest.mark.parametrize("name", BY_NAME)
@pytest.mark.parametrize("count", [20, 301])
def test_every_type_at_its_extremes(name, count):
    dtype = BY_NAME[name]
    if kind_of(dtype) == "f":
        info = ml_dtypes.finfo(dtype)
        sizes = [0.0, float(info.smallest_subnormal), 1.0, 1 + float(info.eps), float(info.max), np.inf]
        values = [*sizes, *(-size for size in sizes), np.nan, -np.nan]
    else:
        low, high = map(int, extremes(dtype))
        values = [low, low + 1, 0, 1, high // 2, high // 2 + 1, high - 1, high]
    x = RANDOM.choice(np.array(values, dtype), (3, 301))
    want = np.argsort(x.astype(np.float64) if kind_of(dtype) == "f" else x, kind="stable")
    np.testing.assert_array_equal(lowest_positions(dtype, 301, count)(x), want[:, :count])


def test_the_sort_op_runs_on_every_device():
    graph = Graph()
    x = graph.input(np.int64, K=symbol("K"), N=3)
    result = axes.TensorType.of({"K": 4, "N": 3}, np.dtype(np.int64))
    compiled = compile_for(graph.model(graph.make(axes.SortOp, [x], result, along=NameAttr("K"))))
    values = RANDOM.integers(-(2**63), 2**63, (70, 3))
    np.testing.assert_array_equal(compiled(values)[0], np.sort(values, 0)[:4])
