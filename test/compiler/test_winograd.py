"""Tests of convolution by Winograd's method, run in guarded memory, and of the cases that it must leave."""

import numpy as np
import pytest
from graphs import TARGETS, Graph, assert_matches_reference, count_ops, relative_error
from guarded_memory import guarding

import ngraph as ng
from ngraph.dialects import kernels
from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.attributes import Axis
from ngraph.dialects.symbolic.lengths import symbol
from ngraph.transforms.kernels.cpu.winograd import selection
from ngraph.transforms.kernels.cpu.winograd.matrices import POINTS, transform_matrices

FORMS = [(size - taps + 1, taps) for size in POINTS for taps in range(2, size)]
"""Every F(outputs, taps) for which there are transforms."""
MIXES = 3
"""The `kernels.mix` ops in one convolution, which transform the image, the filter and the products."""


@pytest.fixture
def forced_winograd(monkeypatch):
    """Use Winograd even where it does not pay, so that the cases can be small."""
    monkeypatch.setattr(selection, "MUST_GAIN", 1e6)


def window(tap, count, along, before=0, after=0, **steps):
    return axes.Window(Axis(tap, count), along, before=before, after=after, **steps)


SAME = [window("R", 3, "H", 1, 1), window("S", 3, "W", 1, 1)]
"""A 3 x 3 window, padded so that the image keeps its size."""


def check(model, *feeds, target="host", convolutions=1):
    """Check that each convolution uses Winograd, and that the results match the reference device's."""
    assert count_ops(model, kernels.MixOp, target) == MIXES * convolutions
    # The targets take turns to have the inaccessible page after each buffer, or before it.
    with guarding(at_end=TARGETS.index(target) % 2 == 0):
        assert_matches_reference(model, *feeds, target=target)


@pytest.mark.parametrize("outputs, taps", FORMS)
def test_each_form_is_a_convolution(outputs, taps):
    random = np.random.default_rng(0)
    x = random.standard_normal(outputs + taps - 1)
    w = random.standard_normal(taps)
    matrices = transform_matrices(outputs, taps)
    products = (matrices.filter @ w) * (matrices.input @ x)
    np.testing.assert_allclose(matrices.output @ products, np.correlate(x, w))


@pytest.mark.parametrize("size", POINTS)
def test_each_form_in_one_dimension(size, forced_winograd, monkeypatch):
    monkeypatch.setattr(selection, "POINTS", {size: POINTS[size]})
    g = Graph()
    results = [
        g.conv(g.input(H=13, C=8), g.weight(R=taps, C=8, K=8), "C", [window("R", taps, "H", 1, 2)])
        for taps in range(2, size)
    ]
    check(g.model(*results), g.feed(), convolutions=len(results))


@pytest.mark.parametrize(
    "target, image, windows",
    [
        ("x86-64-v2", {"H": 7, "W": 9}, [window("R", 3, "H", 6, 0), window("S", 1, "W")]),
        ("x86-64-v3", {"G": 2, "H": 5, "W": 11}, [window("R", 3, "H", 1, 1), window("S", 5, "W", 0, 7)]),
        ("x86-64-v4", {"H": 1, "W": 6}, [window("R", 2, "H", 1, 1), window("S", 4, "W")]),
        ("aarch64", {"D": 7, "H": 5, "W": 3}, [*SAME, window("T", 3, "D", stride=2)]),
    ],
)
def test_filters_and_padding(target, image, windows, forced_winograd):
    g = Graph()
    filter_axes = dict(w.taps for w in windows)
    if "G" in image:  # This is a grouped convolution.
        filter_axes["G"] = image["G"]
    y = g.conv(g.input(C=9, **image), g.weight(K=19, C=9, **filter_axes), "C", windows)
    check(g.model(y), g.feed(), target=target)


def test_dynamic_dimensions_and_a_filter_that_is_an_input(forced_winograd):
    g = Graph()
    x = g.input(N=symbol("N"), H=symbol("H"), W=symbol("W"), C=8)
    y = g.conv(x, g.input(R=3, S=3, C=8, K=8), "C", [window("R", 3, "H", 2, 1), window("S", 3, "W", 1, 1)])
    sizes = [(2, 9, 6), (0, 3, 3), (1, 0, 1), (1, 3, 4)]
    check(g.model(y), *(g.feed(N=n, H=h, W=w) for n, h, w in sizes))


def test_views_on_both_sides_and_an_epilogue_with_two_results(forced_winograd):
    g = Graph()
    x = g.flip(g.concat([g.input(H=2, W=6, C=8), g.input(H=5, W=6, C=8)], "H"), "W")
    y = g.apply("add", g.conv(x, g.weight(R=3, S=3, C=8, K=8), "C", SAME), g.input(K=8, H=7, W=6))
    joined = g.concat([g.input(H=7, W=6, K=3), g.flip(g.apply("relu", y), "H")], "K")
    check(g.model(joined, y), g.feed())


def test_a_patch_reads_nothing_beyond_a_slice(forced_winograd):
    g = Graph()
    y = g.conv(g.slice(g.input(H=16, C=8), "H", 1, 9), g.weight(R=3, C=8, K=8), "C", [window("R", 3, "H")])
    (x,) = g.feed()
    x[0] = x[10:] = np.nan
    check(g.model(y), [x])


def test_a_gradient(forced_winograd):
    g = Graph()
    x = g.input(H=9, C=8)
    y = g.conv(x, g.input(R=3, C=8, K=9), "C", SAME[:1])
    check(g.model(g.make(axes.GradOp, [y, y, x])), g.feed(), convolutions=2)


def test_a_loop_that_carries_the_image_and_the_filter(forced_winograd):
    g = Graph()

    def step(carried, _):
        x, w = carried
        return [g.rename(g.conv(x, w, "C", SAME[:1]), {"K": "C"}), g.apply("mul", w, 0.5)]

    results = g.scan(Axis("T", 3), [g.input(H=9, C=8), g.input(R=3, C=8, K=8)], [], step)
    check(g.model(*results), g.feed())


@pytest.mark.parametrize(
    "dtype, windows",
    [
        (np.float32, [window("R", 3, "H", stride=2)]),
        (np.float32, [window("R", 3, "H", dilation=2)]),
        (np.float32, [window("R", 6, "H")]),
        (np.float32, [*SAME, window("T", 3, "D")]),
        (np.float64, SAME),
        (np.int32, SAME),
    ],
)
def test_unsupported_convolutions_stay_plain_sums(dtype, windows, forced_winograd):
    g = Graph()
    filter = g.weight(dtype, K=8, C=8, **dict(w.taps for w in windows))
    y = g.conv(g.input(dtype, D=8, H=8, W=8, C=8), filter, "C", windows)
    assert count_ops(g.model(y), kernels.MixOp) == 0


def test_winograd_is_the_default_and_can_be_turned_off():
    """Sums of small whole numbers are exact, unless they go through the fractions in the transforms."""
    g = Graph()
    y = g.conv(g.input(H=28, W=28, C=64), g.weight(R=3, S=3, C=64, K=64), "C", SAME)
    g.weights["w0"] = g.weights["w0"].round()
    model = g.model(y)
    x = g.feed()[0].round()
    (want,) = ng.compile(model, device="reference")(x)
    assert all(count_ops(model, kernels.MixOp, target) == MIXES for target in ("x86-64-v3", "x86-64-v4"))
    executable = ng.compile(model)
    assert relative_error(executable(x)[0], want) < 1e-5
    assert executable.stats.copies == 0
    for options in ({"strict": True}, {"disable": ["winograd"]}):
        executable = ng.compile(model, **options)
        assert executable.stats.kernels == 1
        np.testing.assert_array_equal(executable(x)[0], want)
