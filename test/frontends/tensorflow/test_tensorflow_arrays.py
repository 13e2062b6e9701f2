"""TensorFlow's math and array ops, against NumPy."""

import math

import numpy as np
import pytest
from tensorflow_array_cases import CASES, SQUARE, X, ints
from tensorflow_graphs import Graph, run

import ngraph as ng
from ngraph.support.errors import NGraphError


def reference(op, *inputs, **options):
    return run(op, *inputs, device="reference", **options)


@pytest.mark.parametrize("device", ["reference", "cpu"])
def test_floor_division_does_not_commute_with_negation(device):
    g = Graph()
    g.Neg(g.FloorDiv(g.Neg(g.placeholder("x", [None], np.int32)), 3), name="y")
    (y,) = ng.compile(g.proto, device=device)(np.tile(ints([3, 7, 10]), 13))
    assert y.tolist() == [1, 3, 4] * 13


@pytest.mark.parametrize(("op", "inputs", "attributes", "wanted"), CASES, ids=[case[0] for case in CASES])
@pytest.mark.parametrize("free", [False, True])
def test_results(op, inputs, attributes, wanted, free):
    y = reference(op, *inputs, free=free, **attributes)
    assert y.shape == np.shape(wanted)
    np.testing.assert_allclose(y, wanted, 1e-5, 1e-6)


@pytest.mark.parametrize(("dtype", "end", "tolerance"), [(np.float32, 9, 1e-5), (np.float64, 26, 1e-12)])
def test_erfc_is_accurate_in_its_tail(dtype, end, tolerance):
    x = np.linspace(-end, end, 1001).astype(dtype)
    np.testing.assert_allclose(run("Erfc", x), [*map(math.erfc, x)], tolerance)


def test_special_functions_in_f64():
    x = np.linspace(-40.3, 170, 500)
    np.testing.assert_allclose(reference("Lgamma", x), [*map(math.lgamma, x)], 1e-13, 1e-14)
    x = np.array([-0.999, -0.51, -1e-20, 0.3, 0.5, 0.9])
    np.testing.assert_allclose([*map(math.erf, reference("Erfinv", x))], x, 1e-14)
    # The terms on both sides of 0 make a sum that has a closed form.
    halves = reference("Zeta", np.float64(2), np.array([-20.25, 21.25]))
    assert halves.sum() == pytest.approx(2 * math.pi**2, 1e-13)


@pytest.mark.parametrize(
    ("op", "rest"),
    [
        *((op, []) for op in ("Erfc", "Erfinv", "Lgamma", "Digamma", "MatrixDeterminant", "MatrixInverse")),
        ("Cholesky", []),
        ("Atan2", [np.float64(-0.4)]),
        ("MatrixTriangularSolve", [np.float64(1)]),
    ],
)
def test_derivatives(op, rest):
    g, point = Graph(), np.array([[0.9, -0.2, 0.6], [-0.3, 0.8, 0.1], [0.2, -0.4, 0.7]])
    operands = [g.placeholder("x", [3, 3], np.float64), *(g.Fill([3, 3], value) for value in rest)]
    g.Sin(getattr(g, op)(*operands))
    model = ng.load(g.proto)
    x = ng.placeholder([ng.make_axis(3), ng.make_axis(3)], dtype=np.float64)
    total = ng.sum(model(x)[0])
    both = ng.transformers.Transformer("reference").computation([total, ng.deriv(total, x)], x)
    steps = 1e-6 * np.eye(9).reshape(9, 3, 3)
    slopes = [(both(point + step)[0] - both(point - step)[0]) / 2e-6 for step in steps]
    np.testing.assert_allclose(both(point)[1].ravel(), slopes, 1e-5, 1e-7)


def random_subscript(random):
    def bound():
        return None if random.random() < 0.3 else int(random.integers(-7, 8))

    parts = [
        int(random.integers(-3, 3))
        if random.random() < 0.3
        else slice(bound(), bound(), int(random.choice([-2, -1, 1, 3])))
        for _ in range(random.integers(1, 4))
    ]
    for extra in (None, ..., None):
        if random.random() < 0.4:
            parts.insert(random.integers(len(parts) + 1), extra)
    return tuple(parts)


def encoded(subscript):
    """As the begin, end and strides, and the masks."""
    ranges = [p if isinstance(p, slice) else slice(p if isinstance(p, int) else 0, 0, 1) for p in subscript]
    chosen = {
        "begin": [r.start is None for r in ranges],
        "end": [r.stop is None for r in ranges],
        "ellipsis": [p is ... for p in subscript],
        "new_axis": [p is None for p in subscript],
        "shrink_axis": [isinstance(p, int) for p in subscript],
    }
    bounds = [[getattr(r, field) or 0 for r in ranges] for field in ("start", "stop", "step")]
    return bounds, {f"{name}_mask": sum(b << i for i, b in enumerate(bits)) for name, bits in chosen.items()}


@pytest.mark.parametrize("seed", range(30))
def test_strided_slices_are_pythons(seed):
    x, subscript = (
        np.arange(60, dtype=np.float32).reshape(3, 4, 5),
        random_subscript(np.random.default_rng(seed)),
    )
    (bounds, masks), y, spread = encoded(subscript), np.array(x[subscript]), np.zeros_like(x)
    bounds = [*map(ints, bounds)] if seed % 3 == 0 else bounds
    options = masks | {"free": seed % 2 == 1, "device": "cpu" if seed < 2 else "reference"}
    spread[subscript] = y
    np.testing.assert_array_equal(run("StridedSlice", x, *bounds, **options), y, strict=True)
    np.testing.assert_array_equal(run("StridedSliceGrad", x.shape, *bounds, y, **options), spread)
    np.testing.assert_array_equal(run("TensorStridedSliceUpdate", x, *bounds, 0.0, **options), x - spread)


def test_the_shapes_that_gradients_compute_are_not_measured():
    g = Graph()
    shape, axes = g.Shape(x := g.placeholder("x", [None, 3, None])), g.FloorMod([-2], 3)
    kept = g.DynamicStitch(g.Range(0, 3, 1), axes, shape, g.Fill(g.Shape(axes), 1))
    tiled = g.Tile(g.Reshape(g.Sum(x, axes), kept), g.FloorDiv(shape, g.Maximum(kept, 1)))
    others = g.ListDiff(g.Range(0, g.Rank(x), 1), axes)
    order = g.ConcatV2(axes, others, 0)
    flat = g.Reshape(g.Transpose(tiled, order), g.Pack(-1, g.Prod(g.Gather(shape, others), 0)))
    g.Transpose(g.Reshape(flat, g.Gather(shape, order)), g.InvertPermutation(order), name="y")
    model = ng.load(g.proto)
    assert "measure" not in str(model)
    (y,) = ng.compile(model, device="reference")(X)
    np.testing.assert_array_equal(y, np.broadcast_to(X.sum(1, keepdims=True), X.shape))


def test_a_frozen_variable_can_be_scattered_into():
    g = Graph()
    g.Identity(g.ScatterDiv(g.constant([8.0, 6.0]), [0, 0], 2.0), name="y")
    assert ng.compile(g.proto, device="reference")()[0].tolist() == [2, 6]


BAD = [
    ("GatherV2", [X, ints([-1]), 0], {}, "out of range"),
    ("GatherNd", [X, ints([[0, -1]])], {}, "out of range"),
    ("TensorScatterUpdate", [X, ints([[-1]]), X[:1]], {}, "out of range"),
    ("UnsortedSegmentSum", [X, ints([0, 2]), 2], {}, "out of range"),
    ("Bincount", [ints([-1]), 2, ints([1])], {}, "out of range"),
    ("StridedSlice", [X, [2], [3], [1]], {"shrink_axis_mask": 1}, "index .2. is out of range"),
    ("StridedSlice", [X, [0], [3], [0]], {}, "step cannot be 0"),
    ("Slice", [X, [0, 2, 0], [1, 2, 1]], {}, "cannot take"),
    ("Range", [3, 0, 1], {}, "leads away"),
    ("Fill", [[-1], 0], {}, "negative"),
    ("Pad", [X[0], [[0, -1], [0, 0]]], {}, "negative"),
    ("MirrorPad", [X[0], [[3, 0], [0, 0]]], {"mode": "REFLECT"}, "cannot mirror 3 of 3"),
    ("AddN", [X, X[:1]], {}, "must be the same"),
    ("Select", [X[0] > 0, X, X], {}, "does not fit"),
    ("Pow", [ints([2]), ints([-1])], {}, "negative power"),
    ("InvertPermutation", [ints([0, 0])], {}, "repeats"),
    ("CheckNumerics", [np.float32([np.inf])], {"message": "the loss"}, "the loss"),
    ("MatrixInverse", [np.ones((2, 2))], {}, "not invertible"),
    ("Cast", [X], {"DstT": np.float16, "Truncate": True}, "Truncate"),
    ("Svd", [SQUARE], {}, "Svd"),
]


@pytest.mark.parametrize(("op", "inputs", "attributes", "message"), BAD, ids=[case[0] for case in BAD])
def test_bad_operands_are_refused(op, inputs, attributes, message):
    with pytest.raises(NGraphError, match=message):
        reference(op, *inputs, **attributes)


@pytest.mark.parametrize(
    ("op", "dtype", "limits", "mean", "deviation"),
    [
        ("RandomUniform", np.float32, (0, 1), 0.5, 12**-0.5),
        ("RandomUniform", np.float16, (0, 1), 0.5, 12**-0.5),
        ("RandomStandardNormal", np.float64, (-7, 7), 0, 1),
        ("TruncatedNormal", np.float32, (-2, 2), 0, 0.8796),
    ],
)
def test_distributions(op, dtype, limits, mean, deviation):
    y = reference(op, [200, 200], dtype=dtype, seed=1).astype(float)
    assert limits[0] <= y.min() and y.max() < limits[1]
    assert (y.mean(), y.std()) == pytest.approx((mean, deviation), abs=0.02)


def test_random_choices():
    counts = np.bincount(run("RandomUniformInt", [9000], -1, 2, seed=1) + 1)
    assert counts == pytest.approx([3000] * 3, abs=200)
    (drawn,) = reference("Multinomial", np.float32([[0, -np.inf, math.log(3)]]), 8000, seed=1)
    assert np.bincount(drawn) == pytest.approx([2000, 0, 6000], abs=200)
    shuffled = reference("RandomShuffle", np.arange(50), seed=1).tolist()
    assert shuffled != sorted(shuffled) == list(range(50))
