"""Transposes, strided accesses and sliding windows, which a CPU does by shuffles and in strips."""

import numpy as np
import pytest
from graphs import TARGETS, Graph, assert_matches_reference, compile_for
from guarded_memory import guarding
from hypothesis import given, settings
from hypothesis import strategies as st

from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.attributes import Axis
from ngraph.dialects.symbolic.lengths import symbol

targets = st.sampled_from(TARGETS)
dtypes = st.sampled_from([np.float32, np.float32, np.float64, np.int8, np.float16, np.int64, np.bool_])
lengths = st.sampled_from([1, 2, 3, 4, 7, 16, 17, 40, 64])


def distinct(shape, dtype):
    """Return values among which an element that is out of place would show."""
    return np.random.default_rng(0).integers(0, 2 if dtype is np.bool_ else 127, shape).astype(dtype)


def run(graph, result, target, *feed):
    compiled = compile_for(graph.model(result), target)
    with guarding(at_end=True):
        return compiled(*feed)[0]


@settings(max_examples=40)
@given(
    shape=st.tuples(lengths, lengths, lengths),
    order=st.permutations(range(3)),
    dynamic=st.sets(st.sampled_from("ABC")),
    dtype=dtypes,
    target=targets,
)
def test_a_transpose(shape, order, dynamic, dtype, target):
    graph = Graph()
    declared = {name: symbol(name) if name in dynamic else n for name, n in zip("ABC", shape, strict=True)}
    y = graph.reorder(graph.input(dtype, **declared), ["ABC"[axis] for axis in order])
    x = distinct(shape, dtype)
    np.testing.assert_array_equal(run(graph, y, target, x), x.transpose(order), strict=True)


@pytest.mark.parametrize("target", TARGETS)
def test_a_transposed_read_beside_a_plain_and_a_padded_one(target):
    graph = Graph()
    plain = graph.input(A=37, B=70)
    across = graph.input(B=70, A=37)
    padded = graph.pad(graph.input(B=67, A=37), "B", 2, 1, 5.0)
    y = graph.apply("sub", graph.apply("mul", plain, across), padded)
    a, b, c = graph.feed()
    want = a * b.T - np.pad(c, [(2, 1), (0, 0)], constant_values=5).T
    np.testing.assert_array_equal(run(graph, y, target, a, b, c), want)


@settings(max_examples=30)
@given(step=st.sampled_from([-4, -3, -2, -1, 2, 3, 4, 5]), count=lengths, dtype=dtypes, target=targets)
def test_a_strided_read_stops_at_the_last_element(step, count, dtype, target):
    length = abs(step) * (count - 1) + 1
    graph = Graph()
    y = graph.slice(graph.input(dtype, A=3, B=length), "B", 0 if step > 0 else length - 1, count, step)
    x = distinct((3, length), dtype)
    np.testing.assert_array_equal(run(graph, y, target, x), x[:, ::step], strict=True)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    ("wide", "narrow"), [(np.int64, np.int32), (np.int64, np.int8), (np.int32, np.int16)]
)
def test_a_last_lane_that_is_narrowed_writes_only_its_own_bytes(target, wide, narrow):
    graph = Graph()
    x = graph.input(wide, A=64, B=70)
    lengths = (5, 9, 17, 33, 65)
    results = [graph.cast(graph.slice(x, "B", 0, length), np.dtype(narrow)) for length in lengths]
    compiled = compile_for(graph.model(*results), target, disable=["merging", "fuse-results"])
    values = distinct((64, 70), wide)
    with guarding(at_end=True):
        for got, length in zip(compiled(values), lengths, strict=True):
            np.testing.assert_array_equal(got, values[:, :length].astype(narrow), strict=True)


@settings(max_examples=40)
@given(
    kind=st.sampled_from(["max", "sum", "depthwise"]),
    order=st.sampled_from(["CHW", "HWC"]),
    taps=st.sampled_from([2, 3, 5, 7, 9]),
    stride=st.integers(1, 3),
    dilation=st.integers(1, 2),
    pads=st.tuples(st.integers(0, 1), st.integers(0, 1)),
    spare=st.sampled_from([0, 1, 6, 19]),
    channels=st.sampled_from([3, 16, 32, 37]),
    is_dynamic=st.booleans(),
    target=targets,
)
def test_a_window(kind, order, taps, stride, dilation, pads, spare, channels, is_dynamic, target):
    graph = Graph()
    windows = [axes.Window(Axis(tap, taps), along, stride, dilation, *pads) for tap, along in ("RH", "SW")]
    width = windows[0].span + spare
    declared = {"C": channels, "H": windows[0].span + 2, "W": symbol("W") if is_dynamic else width}
    x = graph.input(**{name: declared[name] for name in order})
    if kind == "depthwise":
        y = graph.conv(x, graph.weight(C=channels, R=taps, S=taps), [], windows)
    else:
        y = graph.pool(kind, x, windows)
    with guarding(at_end=True):
        assert_matches_reference(graph.model(graph.reorder(y, order)), graph.feed(W=width), target=target)
