"""Attention as one kernel, in guarded memory, and the near misses that must stay apart."""

import numpy as np
import pytest
from graphs import TARGETS, Graph, assert_matches_reference, compile_for, count_ops
from guarded_memory import guarding

from ngraph.dialects import kernels
from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.attributes import Axis, NamesAttr
from ngraph.dialects.symbolic.lengths import symbol
from ngraph.support.dtypes import F32, I32

M, N = symbol("M"), symbol("N")


def softmax(g, scores, over="N"):
    return g.make(axes.SoftmaxOp, [scores], over=NamesAttr(tuple(over)))


def attend(g, q, k, v, adjust=lambda scores: scores, is_lenient=False):
    weights = softmax(g, adjust(g.dot(q, k, "K")))
    if is_lenient:
        weights = g.apply("where", g.apply("not_equal", weights, weights), 0, weights)
    return g.dot(weights, v, "N")


def check(model, *feeds, target="host"):
    assert count_ops(model, kernels.SoftmaxOp, target) == 1
    with guarding(at_end=TARGETS.index(target) % 2 == 0):
        assert_matches_reference(model, *feeds, target=target)


@pytest.mark.parametrize("target", TARGETS[1:])
def test_free_lengths_under_a_causal_mask(target):
    g = Graph()

    def causal(scores):
        is_past = g.apply("less_equal", g.iota(Axis("N", N), I32), g.iota(Axis("M", M), I32))
        return g.apply("where", is_past, g.apply("mul", scores, 0.3), -np.inf)

    y = attend(g, g.input(H=2, M=M, K=9), g.input(H=2, N=N, K=9), g.input(H=2, N=N, D=35), causal)
    sizes = [(0, 3), (3, 0), (1, 1), (33, 7), (200, 365)]
    check(g.model(y), *(g.feed(M=m, N=n) for m, n in sizes), target=target)


@pytest.mark.parametrize("is_lenient", [False, True])
def test_scores_and_values_that_are_not_finite(is_lenient):
    g = Graph()
    q, k, v, mask = g.input(M=11, K=8), g.input(N=400, K=8), g.input(N=400, D=8), g.input(M=11, N=400)
    model = g.model(attend(g, q, k, v, lambda scores: g.apply("add", scores, mask), is_lenient))
    *_, values, mask = feed = g.feed()
    mask[0], mask[1, :390], mask[2, 5:] = -np.inf, -np.inf, -np.inf
    mask[3, 0], mask[4, 399], mask[5, 0], mask[6, 200] = np.inf, np.inf, np.nan, np.nan
    mask[7, 300], mask[8] = 1e21, -1e30
    spoiled = values.copy()
    spoiled[17, 3] = np.nan
    check(model, feed, [*feed[:2], spoiled, mask])


@pytest.mark.parametrize("keys", [300, N], ids=["fixed", "dynamic"])
def test_the_mean_of_values_near_the_largest_float_does_not_overflow(keys):
    g = Graph()
    model = g.model(attend(g, g.input(M=8, K=8), g.input(N=keys, K=8), g.input(N=keys, D=8)))
    assert count_ops(model, kernels.SoftmaxOp) == 1
    (got,) = compile_for(model)(np.ones((8, 8), F32), np.ones((300, 8), F32), np.full((300, 8), 3e38, F32))
    np.testing.assert_allclose(got, 3e38, rtol=1e-5)


def test_shared_heads_with_transposed_keys_and_a_looked_up_bias():
    g = Graph()
    bias = g.gather(g.weight(H=3, V=5), {"V": g.input(np.int32, M=19, N=23)})
    mask = g.input(bool, G=2, N=23)

    def adjust(scores):
        return g.apply("where", mask, g.apply("add", scores, bias), -np.inf)

    y = attend(g, g.input(G=2, H=3, K=10, M=19), g.input(G=2, K=10, N=23), g.input(G=2, D=12, N=23), adjust)
    check(g.model(g.merge(y, "HD", "F")), g.feed())


def test_constant_keys_and_values_in_a_loop():
    g = Graph()
    k, v = g.weight(N=20, K=16), g.weight(N=20, D=16)

    def step(carried, _):
        return [g.apply("add", g.rename(attend(g, *carried, k, v), {"D": "K"}), *carried)]

    check(g.model(*g.scan(Axis("T", 2), [g.input(M=21, K=16)], [], step)), g.feed())


def test_the_arena_does_not_grow_with_the_scores():
    g = Graph()
    compiled = compile_for(g.model(attend(g, g.input(M=M, K=8), g.input(N=N, K=8), g.input(N=N, D=8))))
    compiled(*g.feed(M=2000, N=2000))
    assert compiled.stats.arena_bytes <= 3 * 2000 * 8 * F32.itemsize


NEAR_MISSES = {
    "another axis": lambda g, s, v: [g.dot(softmax(g, s, "M"), v, "N")],
    "both axes": lambda g, s, v: [g.dot(softmax(g, s, "MN"), v, "N")],
    "weights returned": lambda g, s, v: [w := softmax(g, s), g.dot(w, v, "N")],
    "scores returned": lambda g, s, v: [s, g.dot(softmax(g, s), v, "N")],
    "part of a row": lambda g, s, v: [g.dot(*(g.slice(x, "N", 0, 12) for x in (softmax(g, s), v)), "N")],
    "a diagonal": lambda g, s, v: [
        g.dot(g.slice(g.merge(softmax(g, s), "MN", "N"), "N", 0, 16, 17), g.input(M=16, N=16, D=16), "N")
    ],
    "NaN to one": lambda g, s, v: [
        g.dot(g.apply("where", g.apply("not_equal", w := softmax(g, s), w), 1, w), v, "N")
    ],
    "constant weights": lambda g, s, v: [attend(g, g.weight(M=16, K=8), g.weight(N=16, K=8), v)],
    "scores in f64": lambda g, s, v: [
        attend(g, g.input(np.float64, M=16, K=8), g.input(np.float64, N=16, K=8), v, lambda s: g.cast(s, F32))
    ],
}


@pytest.mark.parametrize("case", NEAR_MISSES)
def test_a_near_miss_stays_apart(case):
    g = Graph()
    scores = g.dot(g.input(M=16, K=8), g.input(N=16, K=8), "K")
    assert count_ops(g.model(*NEAR_MISSES[case](g, scores, g.input(N=16, D=16))), kernels.SoftmaxOp) == 0


def test_values_that_only_one_layout_could_stream():
    g = Graph()
    made = g.make(axes.DotOp, [g.input(W=5, D=9, C=8), g.weight(C=8, H=32)], "HWD", over=NamesAttr(("C",)))
    v = g.slice(g.merge(made, "HW", "N"), "N", 0, 157)
    assert_matches_reference(g.model(attend(g, g.input(M=16, K=8), g.input(N=157, K=8), v)), g.feed())
