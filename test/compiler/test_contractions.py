"""Matmul and convolution at sizes that fit no tile, under every target's schedule."""

import numpy as np
import pytest
from graphs import TARGETS, Graph, assert_matches_reference, compile_for, relative_error
from hypothesis import given, settings
from hypothesis import strategies as st

from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.attributes import Axis, NamesAttr
from ngraph.dialects.symbolic.lengths import symbol

pytestmark = pytest.mark.on_devices(one_in=6)

targets = st.sampled_from(TARGETS)


def tensor(graph, is_weight, lengths, flip, dtype=np.float32):
    order = list(lengths)[:: -1 if flip else 1]
    return (graph.weight if is_weight else graph.input)(dtype, **{name: lengths[name] for name in order})


@settings(max_examples=120)
@given(
    m=st.integers(1, 70),
    k=st.integers(1, 70) | st.sampled_from([1025, 2051]),
    n=st.integers(1, 140),
    batch=st.sampled_from([{}, {}, {"B": 3}]),
    constant=st.sampled_from(["left", "right", "right", "neither"]),
    flips=st.tuples(st.booleans(), st.booleans()),
    dtype=st.sampled_from([np.float32, np.float32, np.float64]),
    target=targets,
)
def test_matmul_of_any_size(m, k, n, batch, constant, flips, dtype, target):
    graph = Graph()
    a = tensor(graph, constant == "left", batch | {"M": m, "K": k}, flips[0], dtype)
    b = tensor(graph, constant == "right", batch | {"K": k, "N": n}, flips[1], dtype)
    y = graph.apply("relu", graph.apply("add", graph.dot(a, b, ["K"]), graph.weight(dtype, N=n)))
    assert_matches_reference(graph.model(graph.reorder(y, [*batch, "M", "N"])), graph.feed(), target=target)


@pytest.mark.parametrize("target", TARGETS)
def test_one_compilation_multiplies_every_size(target):
    graph = Graph()
    m, k, n = map(symbol, "MKN")
    compiled = compile_for(
        graph.model(graph.dot(graph.input(M=m, K=k), graph.input(K=k, N=n), ["K"])), target
    )

    @settings(max_examples=200)
    @given(st.integers(0, 150), st.integers(0, 40) | st.integers(1020, 1030), st.integers(0, 150))
    def check(m, k, n):
        a, b = graph.feed(M=m, K=k, N=n)
        assert relative_error(compiled(a, b)[0], (a.astype(np.float64) @ b).astype(np.float32)) < 1e-5

    check()
    assert compiled.stats.compilations == 1


@settings(max_examples=100)
@given(
    groups=st.sampled_from([1, 1, 1, 3, 19]),
    channels=st.sampled_from([1, 3, 8, 17, 32]),
    filters=st.sampled_from([1, 2, 9, 16, 37]),
    size=st.tuples(st.integers(5, 13), st.integers(5, 13)),
    taps=st.tuples(st.integers(1, 3), st.integers(1, 3)),
    stride=st.integers(1, 3),
    dilation=st.integers(1, 2),
    pads=st.tuples(st.integers(0, 2), st.integers(0, 2)),
    batch=st.sampled_from([1, 2, symbol("N")]),
    channels_last=st.booleans(),
    target=targets,
)
def test_convolution_of_any_size(
    groups, channels, filters, size, taps, stride, dilation, pads, batch, channels_last, target
):
    graph = Graph()
    x = tensor(
        graph, False, {"N": batch, "G": groups, "C": channels, "H": size[0], "W": size[1]}, channels_last
    )
    filter = graph.weight(G=groups, K=filters, C=channels, R=taps[0], S=taps[1])
    windows = tuple(
        axes.Window(Axis(name, count), along, stride, dilation, *pads)
        for name, count, along in zip("RS", taps, "HW", strict=True)
    )
    y = graph.make(axes.ConvOp, [x, filter], over=NamesAttr(("C",)), windows=axes.WindowsAttr(windows))
    y = graph.apply("add", graph.merge(y, ["G", "K"], "C"), graph.weight(C=groups * filters))
    assert_matches_reference(graph.model(y), graph.feed(N=3), target=target)


def test_reference_convolution_by_hand():
    graph = Graph()
    windows = axes.WindowsAttr((axes.Window(Axis("R", 3), "H", stride=2, after=1),))
    y = graph.make(axes.ConvOp, [graph.input(H=6), graph.input(R=3)], over=NamesAttr(()), windows=windows)
    feed = [np.arange(1, 7), [1, 10, 100]]
    compiled = assert_matches_reference(graph.model(y), feed)
    assert compiled(*feed)[0].tolist() == [321, 543, 65]


def test_a_long_sum_of_products_does_not_drift():
    graph = Graph()
    compiled = compile_for(
        graph.model(graph.dot(graph.input(M=7, K=400_000), graph.input(K=400_000, N=16), ["K"]))
    )
    (y,) = compiled(np.full((7, 400_000), 0.1, np.float32), np.ones((400_000, 16), np.float32))
    np.testing.assert_allclose(y, 40_000, rtol=2e-5)


def test_an_infinity_stays_in_its_own_row_and_column():
    graph = Graph()
    x, w = graph.input(M=13, K=20), graph.input(K=20, N=21)
    a, b = graph.feed()
    a[12, 3], b[5, 20] = np.inf, np.nan
    assert_matches_reference(graph.model(graph.dot(x, w, ["K"])), [a, b])


def test_the_gradient_of_a_convolution_of_padding_alone():
    graph = Graph()
    x, filter = graph.input(H=symbol("H")), graph.input(R=2)
    y = graph.conv(x, filter, [], [axes.Window(Axis("R", 2), "H", before=1, after=2)])
    slopes = [graph.make(axes.GradOp, [y, y, by]) for by in (x, filter)]
    assert_matches_reference(graph.model(*slopes), graph.feed(H=0), graph.feed(H=5))
