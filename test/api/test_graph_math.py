"""Rounding, clipping, accurate logs and exponentials, cumulative sums and top-k, against NumPy in f64."""

import numpy as np
import pytest
from graph_checks import BF16, Checks

import ngraph as ng

INF, NAN = np.inf, np.nan
EDGES = [-INF, -300, -2.5, -1, -0.5, -1e-4, 0, 1e-4, 0.5, 1.5, 2.5, 7.25, INF, NAN]
ROWS = [[1, 2, 3], [-INF, -INF, -INF], [6e4, 6e4, -6e4], [-INF, 0, -INF], [INF, 1, 2], [NAN, 1, 2]]
TYPES = [(np.float32, "unset"), (np.float64, "set later"), (np.float16, "fixed"), (BF16, "unset")]


@pytest.mark.on_devices(one_in=2)
@pytest.mark.parametrize(("dtype", "sizing"), TYPES)
def test_edge_values(dtype, sizing):
    with Checks(dtype, sizing, A=len(EDGES), N=len(ROWS)) as checks, np.errstate(all="ignore"):
        x, a = checks.input("A", EDGES)
        low, b = checks.input("B", [-1, 3, NAN])
        rows, r = checks.input("NB", ROWS)
        a, b, r = (each.astype(float) for each in (a, b, r))
        checks.expect(ng.floor(x), "A", np.floor(a))
        checks.expect(ng.round(x), "A", np.rint(a))
        checks.expect(ng.isnan(x), "A", np.isnan(a), np.float32)
        checks.expect(ng.log1p(x), "A", np.log1p(a))
        checks.expect(ng.expm1(x), "A", np.expm1(a))
        checks.expect(ng.clip(x, -1, None), "A", np.maximum(a, -1))
        checks.expect(ng.clip(x, None, 0.5), "A", np.minimum(a, 0.5))
        checks.expect(ng.clip(x, low, 2), "AB", np.clip(a[:, None], b, 2))
        checks.expect(ng.logsumexp(rows), "N", np.logaddexp.reduce(r, 1))
        checks.expect(ng.logsumexp(rows, out_axes=low.axes), "B", np.logaddexp.reduce(r, 0))
        shifted = r - r.max(1, keepdims=True)
        logs = shifted - np.logaddexp.reduce(shifted, 1, keepdims=True)
        checks.expect(ng.log_softmax(rows), "NB", logs.astype(dtype))
        checks.expect(ng.cumsum(rows, low.axes), "NB", np.cumsum(r, 1).astype(dtype))


@pytest.mark.on_devices
def test_log1p_and_expm1_are_accurate_near_zero(transformer):
    values = np.float32([sign * 10.0**power for power in range(-30, 0) for sign in (1, -3)])
    x = ng.placeholder(ng.make_axis())
    found = transformer.computation([ng.log1p(x), ng.expm1(x)], x)(values)
    np.testing.assert_allclose(found, [f(values.astype(float)) for f in (np.log1p, np.expm1)], rtol=4e-7)


def test_integers():
    with Checks(np.int32) as checks:
        x, a = checks.input("B", [2**31 - 1, 2**31 - 3, -5])
        checks.expect(ng.floor(x), "B", a)
        checks.expect(ng.round(x), "B", a)
        checks.expect(ng.clip(x, 0, 2**31 - 2), "B", np.clip(a, 0, 2**31 - 2))
        checks.expect(ng.clip(x, -0.5, 0.5), "B", np.clip(a, -0.5, 0.5), np.float32)
        checks.expect(ng.isnan(x, bool), "B", [False] * 3, np.bool_)
        checks.expect(ng.cumsum(x, x.axes), "B", np.cumsum(a, dtype=np.int64), np.int64)
        checks.expect(ng.top_k(x, 2, x.axes)[0], "B", a[:2])


def test_second_derivatives():
    with Checks(np.float64) as checks:
        x, _ = checks.input("AB", [[0, 0, 0], [-0.7, 0.3, 1.2]])
        for y in (ng.log1p(x), ng.expm1(x), ng.log_softmax(x), ng.logsumexp(x)):
            checks.gradients(y, order=2)


@pytest.mark.on_devices(one_in=2)
@pytest.mark.parametrize(
    ("length", "k", "dtype", "sizing"),
    [
        (7, 7, np.float16, "set later"),
        (7, 0, np.float64, "fixed"),
        (1000, 5, np.float32, "unset"),
        (1000, 1, BF16, "fixed"),
    ],
)
def test_top_k_puts_nan_first_and_breaks_ties_by_position(length, k, dtype, sizing):
    with Checks(dtype, sizing, A=length) as checks:
        values = checks.random.integers(-50, 50, (length, 3)).astype(float)
        values[1:4, 0] = [INF, NAN, -INF]
        x, _ = checks.input("AB", values)
        order = np.lexsort((-values, ~np.isnan(values)), axis=0)[:k]
        largest, indices = ng.top_k(x, k, x.axes[0])
        checks.expect(largest, "AB", np.take_along_axis(values, order, 0))
        checks.expect(indices, "AB", order, np.int32)


def test_top_k_needs_k_elements(transformer):
    with pytest.raises(ng.NGraphError, match="fewer than k = 3"):
        ng.top_k(ng.placeholder(ng.make_axis(2, "A")), 3, ng.make_axis(2, "A"))
    x = ng.placeholder(ng.make_axis())
    with pytest.raises(ng.NGraphError, match="fewer than k = 3"):
        transformer.computation(ng.top_k(x, 3, x.axes), x)([1, 2])
