"""The kernels of a backward pass, at sizes that are large enough to be packed, split or skipped."""

import numpy as np
import pytest
from graphs import TARGETS, Graph, assert_matches_reference, compile_for
from guarded_memory import guarding
from hypothesis import given, settings
from hypothesis import strategies as st

from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.attributes import Axis
from ngraph.dialects.symbolic.lengths import symbol

pytestmark = pytest.mark.on_devices(one_in=8)

targets = st.sampled_from(TARGETS)


def gradients(graph, y, *by):
    seed = graph.input(axes.type_of(y).dtype, **axes.type_of(y).lengths)
    return [graph.make(axes.GradOp, [y, seed, x]) for x in by]


def check(graph, results, target="host", **lengths):
    with guarding(at_end=True):
        assert_matches_reference(graph.model(*results), graph.feed(**lengths), target=target)


@pytest.mark.parametrize(
    ("depth", "rows", "columns", "dtype", "target"),
    [
        ({"N": 203}, 397, 271, np.float32, "x86-64-v4"),
        ({"N": 203}, 397, 71, np.float64, "x86-64-v3"),
        ({"T": 31, "N": 50}, 131, 97, np.float32, "aarch64"),
        ({"N": 2503}, 197, 130, np.float32, "host"),
        ({"N": 2503}, 7, 3, np.float32, "x86-64-v2"),
        ({"N": symbol("N")}, 131, 97, np.float32, "host"),
        ({"T": 40, "N": symbol("N")}, 131, 97, np.float32, "host"),
    ],
)
def test_a_product_that_reads_both_operands_across(depth, rows, columns, dtype, target):
    graph = Graph()
    x, g = graph.input(dtype, **depth, F=rows), graph.input(dtype, **depth, H=columns)
    updated = graph.apply("sub", graph.input(dtype, F=rows, H=columns), graph.dot(x, g, list(depth)))
    check(graph, [updated], target=target, N=77)


@pytest.mark.parametrize(
    ("batch", "channels", "filters", "taps", "stride", "pad", "target"),
    [
        (19, 17, 33, 5, 1, 0, "host"),
        (24, 16, 16, 3, 2, 1, "x86-64-v4"),
        (37, 3, 20, 3, 1, 1, "aarch64"),
        (16, 32, 9, 4, 3, 3, "x86-64-v3"),
    ],
)
def test_a_convolution_and_its_gradients(batch, channels, filters, taps, stride, pad, target):
    graph = Graph()
    x, filter = graph.input(N=batch, C=channels, H=7, W=9), graph.input(C=channels, R=taps, S=taps, K=filters)
    windows = [axes.Window(Axis(t, taps), along, stride, 1, pad, pad) for t, along in ("RH", "SW")]
    y = graph.conv(x, filter, ["C"], windows)
    check(graph, [y, *gradients(graph, y, x, filter)], target=target)


@settings(max_examples=25)
@given(
    kind=st.sampled_from(["max", "max", "min", "sum", "prod"]),
    taps=st.integers(1, 5),
    stride=st.integers(1, 4),
    dilation=st.integers(1, 2),
    pads=st.tuples(st.integers(0, 2), st.integers(0, 2)),
    spare=st.integers(0, 6),
    is_free=st.booleans(),
    target=targets,
)
def test_a_pool_gives_its_gradient_to_the_right_elements(
    kind, taps, stride, dilation, pads, spare, is_free, target
):
    graph, window = Graph(), axes.Window(Axis("R", taps), "H", stride, dilation, *pads)
    length = window.span + spare
    x = graph.input(H=symbol("H") if is_free else length, C=3)
    compiled = compile_for(graph.model(*gradients(graph, graph.pool(kind, x, [window]), x)), target)
    values, seed = graph.feed(H=length)
    values, want = np.ceil(values) + 0.5, np.zeros_like(values)  # With ties.
    for position, channel in np.ndindex(seed.shape):
        met = position * stride + np.arange(taps) * dilation - pads[0]
        met = met[(met >= 0) & (met < length)]
        seen = values[met, channel]
        if kind in ("max", "min") and len(met):
            met = met[getattr(seen, f"arg{kind}")()]
        want[met, channel] += seed[position, channel] * (seen.prod() / seen if kind == "prod" else 1)
    np.testing.assert_allclose(compiled(values, seed)[0], want, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("steps", [0, 1, 9])
@pytest.mark.parametrize("reverse", [False, True])
def test_a_recurrent_weight_that_is_sliced_and_used_twice(steps, reverse):
    graph = Graph()
    start, xs = graph.input(H=11, N=3), graph.input(T=symbol("T"), N=3, H=11)
    w = graph.input(G=2, H=11, F=11)

    def step(carried, read):
        h = carried[0]
        for gate in (0, 1, 0):
            product = graph.dot(graph.item(w, "G", gate), graph.rename(h, {"H": "F"}), ["F"])
            h = graph.apply("tanh", graph.apply("add", graph.apply("mul", product, 0.2), read[0]))
        return [h, h]

    _, ys = graph.scan(Axis("T", symbol("T")), [start], [xs], step, reverse)
    check(graph, gradients(graph, ys, start, xs, w), T=steps)


def test_a_split_sum_has_the_same_bits_on_any_number_of_threads():
    graph = Graph()
    x, g = graph.input(N=6000, F=70), graph.input(N=6000, H=50)
    model, feed = graph.model(graph.dot(x, g, ["N"]), graph.reduce("sum", x, ["N", "F"])), graph.feed()
    alone, shared = (compile_for(model, threads=threads)(*feed) for threads in (1, 3))
    assert [a.tobytes() for a in alone] == [b.tobytes() for b in shared]
