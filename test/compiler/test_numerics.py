"""Scalar functions and reductions, at their edges, in vector bodies and tails."""

import math

import ml_dtypes
import numpy as np
import pytest
from graphs import Graph, assert_matches_reference, compile_for

import ngraph as ng
from ngraph.dialects import scalars
from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.attributes import LiteralAttr, NamesAttr
from ngraph.dialects.symbolic.lengths import symbol
from ngraph.support.dtypes import BY_NAME, HALVES, extremes, kind_of

pytestmark = pytest.mark.on_devices(one_in=4)

N = symbol("N")


def edges(dtype):
    if dtype.kind == "b":
        return np.array([False, True, True])
    if kind_of(dtype) == "f":
        info = ml_dtypes.finfo(dtype)
        sizes = [
            0,
            info.smallest_subnormal,
            info.tiny,
            0.5,
            1,
            1.5,
            2.5,
            3,
            88.7,
            127.9,
            300,
            2.0**31,
            2.0**63,
        ]
        sizes = [float(x) for x in (*sizes, info.max) if float(x) <= float(info.max)]
        return np.array([*(s * x for x in [*sizes, np.inf] for s in (1, -1)), np.nan], dtype)
    low, high = extremes(dtype)
    return np.array([x for x in (low, low + 1, -7, -2, -1, 0, 1, 2, 7, high - 1, high) if low <= x], dtype)


def assert_same_on_both_devices(graph, results, labels, feed):
    model = graph.model(*results)
    on_cpu, on_reference = compile_for(model)(*feed), ng.compile(model, device="reference")(*feed)
    for label, got, want in zip(labels, on_cpu, on_reference, strict=True):
        assert got.dtype == want.dtype
        if kind_of(want.dtype) == "f":
            info, ulps = ml_dtypes.finfo(want.dtype), 1 if want.dtype.itemsize == 2 else 6
            limits = {"rtol": ulps * float(info.eps), "atol": 2 * float(info.smallest_subnormal)}
            np.testing.assert_allclose(got.astype(float), want.astype(float), **limits, err_msg=label)
        else:
            np.testing.assert_array_equal(got, want, err_msg=label)


@pytest.mark.parametrize("name", BY_NAME)
def test_every_function_at_every_pair_of_edge_values(name):
    dtype, graph = BY_NAME[name], Graph()
    feed = [grid.ravel() for grid in np.meshgrid(edges(dtype), edges(dtype))]
    x, y = (graph.input(dtype, A=feed[0].size) for _ in feed)
    chosen = {
        n: f for n, f in scalars.FUNCTIONS.items() if kind_of(dtype) in f.kinds and n not in ("cast", "where")
    }
    divisor = y if kind_of(dtype) in "fb" else graph.apply("where", graph.apply("equal", y, 0), 1, y)
    base = graph.apply("where", graph.apply("equal", x, 0), 1, x) if kind_of(dtype) == "i" else x
    operands = {name: [x, divisor] for name in ("div", "floor_div", "mod")}
    operands["pow"] = [graph.apply("where", graph.apply("less", y, 0), base, x), y]
    results = [
        graph.apply(name, *operands.get(name, [x, y])[: function.arity]) for name, function in chosen.items()
    ]
    results += [
        graph.apply("where", graph.apply("less", x, y), x, y),
        *(graph.cast(x, to) for to in BY_NAME.values()),
    ]
    assert_same_on_both_devices(graph, results, [*chosen, "where", *BY_NAME], feed)


@pytest.mark.parametrize("name", BY_NAME)
def test_every_reduction_along_and_across_vectors(name):
    dtype, graph = BY_NAME[name], Graph()
    x = graph.input(dtype, A=13, B=37)
    kinds = [
        k for k, r in scalars.REDUCTIONS.items() if kind_of(dtype) in scalars.FUNCTIONS[r.function].kinds
    ]
    cases = [(kind, over) for kind in kinds for over in ("A", "B")]
    results = [graph.reduce(kind, x, [over]) for kind, over in cases]
    assert_same_on_both_devices(
        graph, results, list(map(str, cases)), [graph.values((13, 37), np.int8).astype(dtype)]
    )


@pytest.mark.parametrize("dtype", HALVES, ids=str)
def test_every_16_bit_float_converts_exactly_and_rounds_to_even(dtype):
    graph = Graph()
    compiled = compile_for(
        graph.model(
            graph.cast(graph.input(dtype, A=2**16), np.dtype(np.float32)), graph.cast(graph.input(B=N), dtype)
        )
    )
    halves = np.arange(2**16).astype(np.uint16).view(dtype)
    with np.errstate(all="ignore"):
        exact = halves.astype(np.float32)
        ties = exact[:-1] / 2 + exact[1:] / 2
        singles = np.concatenate(
            [
                exact,
                ties,
                np.nextafter(ties, np.inf),
                np.nextafter(ties, -np.inf),
                edges(exact.dtype),
                [65519, 65520],
            ],
            dtype=np.float32,
        )
        wide, narrow = compiled(halves, singles)
        np.testing.assert_array_equal(wide, exact)
        np.testing.assert_array_equal(narrow.astype(np.float32), singles.astype(dtype).astype(np.float32))


@pytest.mark.parametrize("dtype", HALVES, ids=str)
def test_16_bit_floats_accumulate_in_f32(dtype):
    graph = Graph()
    x = graph.input(dtype, M=7, K=4096)
    compiled = compile_for(
        graph.model(graph.reduce("sum", x, ["K"]), graph.dot(x, graph.input(dtype, K=4096, N=17), ["K"]))
    )
    for total in compiled(np.ones((7, 4096)), np.ones((4096, 17))):
        assert total.dtype == dtype
        assert (total == 4096).all()


def unary(function, dtype=np.float32):
    graph = Graph()
    compiled = compile_for(graph.model(graph.apply(function, graph.input(dtype, A=N))))
    return lambda x: compiled(x)[0]


def assert_within_ulps(got, exact, operands, ulps):
    wider = np.float64 if got.dtype == np.float32 else np.longdouble
    with np.errstate(all="ignore"):
        want = exact(*(x.astype(wider) for x in operands))
        rounded = want.astype(got.dtype)
        finite = np.isfinite(rounded)
        errors = np.abs(got[finite] - want[finite]) / np.spacing(np.abs(rounded[finite]))
    np.testing.assert_array_equal(got[~finite], rounded[~finite])
    assert errors.max() <= ulps


@pytest.mark.parametrize(
    ("function", "exact", "ulps"),
    [
        ("exp", np.exp, 2),
        ("log", np.log, 2),
        ("tanh", np.tanh, 2),
        ("sigmoid", lambda x: 1 / (1 + np.exp(-x)), 3),
        ("erf", np.vectorize(math.erf), 7),
        ("sin", np.sin, 2),
        ("cos", np.cos, 2),
        ("atan", np.arctan, 3),
    ],
)
@pytest.mark.cpu_only
def test_polynomials_across_all_of_f32(function, exact, ulps):
    x = np.arange(0, 2**32, 2039, dtype=np.uint64).astype(np.uint32).view(np.float32)
    assert_within_ulps(unary(function)(x), exact, [x], ulps)


@pytest.mark.parametrize(
    ("function", "exact", "ulps"),
    [
        ("exp", np.exp, 2),
        ("log", np.log, 2),
        ("tanh", np.tanh, 3),
        ("sin", np.sin, 3),
        ("cos", np.cos, 3),
        ("atan", np.arctan, 3),
    ],
)
@pytest.mark.cpu_only
@pytest.mark.skipif(np.finfo(np.longdouble).nmant < 60, reason="the oracle needs a wider type than f64")
def test_series_across_all_of_f64(function, exact, ulps):
    random = np.random.default_rng(0)
    any_bits = random.integers(0, 2**64, 100_000, np.uint64).view(np.float64)
    usual = random.standard_normal(300_000) * 10 ** random.uniform(-3, 3, 300_000)
    # The reduction of an angle cancels most beside a multiple of π/2.
    quarter_turns = np.arange(1, 700_000, 7) * (np.pi / 2)
    x = np.concatenate([any_bits, usual, quarter_turns, 1 + usual * 1e-6, edges(usual.dtype)])
    assert_within_ulps(unary(function, np.float64)(x), exact, [x], ulps)


@pytest.mark.parametrize(("function", "exact"), [("pow", np.power), ("mod", np.mod)])
@pytest.mark.cpu_only
def test_powers_and_remainders_across_f32(function, exact):
    random = np.random.default_rng(0)
    any_bits = random.integers(0, 2**32, (2, 200_000), np.uint32).view(np.float32)
    usual = random.standard_normal((2, 200_000)) * 10 ** random.uniform(-3, 3, (2, 200_000))
    operands = np.concatenate([any_bits, usual, usual.round(), abs(usual)], 1, dtype=np.float32)
    graph = Graph()
    compiled = compile_for(graph.model(graph.apply(function, graph.input(A=N), graph.input(A=N))))
    assert_within_ulps(compiled(*operands)[0], exact, operands, 0.51)


@pytest.mark.parametrize(("function", "low", "high"), [("erf", 3, 5), ("sigmoid", 14, 18)])
def test_an_approximation_stays_in_its_range(function, low, high):
    every_float = np.arange(*np.array([low, high], np.float32).view(np.int32), dtype=np.int32).view(
        np.float32
    )
    assert unary(function)(every_float).max() <= 1


@pytest.mark.parametrize("kind", ["max", "min", "sum"])
def test_nan_survives_a_reduction_from_any_place(kind):
    graph = Graph()
    compiled = compile_for(graph.model(graph.reduce(kind, graph.input(A=N, B=N), ["B"])))
    for length in (1, 2, 8, 33, 70):
        assert np.isnan(compiled(np.where(np.eye(length), np.nan, 1))[0]).all()


def test_integer_division_truncates_and_never_traps():
    graph = Graph()
    compiled = compile_for(
        graph.model(graph.apply("div", graph.input(np.int32, A=4), graph.input(np.int32, A=4)))
    )
    assert compiled([-7, 7, 5, -(2**31)], [2, -2, 6, -1])[0].tolist() == [-3, -3, 0, -(2**31)]


@pytest.mark.parametrize("dtype", [np.int32, np.uint32])
def test_integer_division_is_exact_beside_a_multiple(dtype):
    random = np.random.default_rng(0)
    highest = np.iinfo(dtype).max
    divisors = np.maximum(random.integers(1, highest, 30_000) >> random.integers(0, 31, 30_000), 1)
    dividends = (highest // divisors * divisors - random.integers(0, 2, 30_000)).astype(dtype)
    graph = Graph()
    compiled = compile_for(graph.model(graph.apply("div", graph.input(dtype, A=N), graph.input(dtype, A=N))))
    np.testing.assert_array_equal(compiled(dividends, divisors.astype(dtype))[0], dividends // divisors)


@pytest.mark.parametrize("shape", [{"A": 2**24 + 5}, {"A": 2**20 + 5, "B": 8}])
def test_a_long_sum_does_not_drift(shape):
    graph = Graph()
    compiled = compile_for(graph.model(graph.reduce("sum", graph.input(**shape), ["A"])))
    np.testing.assert_allclose(
        compiled(np.full(list(shape.values()), 0.1, np.float32))[0], 0.1 * shape["A"], rtol=2e-5
    )


def test_softmax_of_huge_and_masked_scores():
    graph = Graph()
    y = graph.make(axes.SoftmaxOp, [graph.input(A=3, K=37)], over=NamesAttr(("K",)))
    (scores,) = graph.feed()
    scores[0] *= 1e21
    scores[1, :35] = -np.inf
    scores[2] = -np.inf
    (got,) = assert_matches_reference(graph.model(y), [scores])(scores)
    np.testing.assert_allclose(got.sum(1), [1, 1, np.nan], rtol=1e-6)


def test_normalising_a_row_with_a_large_mean():
    graph = Graph()
    epsilon = LiteralAttr.of(1e-5, np.dtype(np.float32))
    y = graph.make(axes.NormalizeOp, [graph.input(A=5, F=389)], over=NamesAttr(("F",)), epsilon=epsilon)
    assert_matches_reference(graph.model(y), [graph.feed()[0] + 300], tolerance=1e-4)
