"""Lengths that are measured in mid-call, and the ops that select by value, against NumPy."""

import numpy as np
import pytest
from graphs import Graph, compile_for

import ngraph as ng
from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.attributes import Axis
from ngraph.dialects.symbolic.lengths import symbol
from ngraph.dialects.tensor_axes.base import Requirement
from ngraph.support.dtypes import BOOL, BY_NAME, F32, F64, HALVES, I64, STORAGE_TYPES, U8

pytestmark = pytest.mark.on_devices

N = symbol("N")
X = np.linspace(-2, 3, 37)
NOT_A_LENGTH = "a length that depends on values is negative, or too large"


def compiled(graph, *results):
    """On the device, and on the reference."""
    model = graph.model(*results)
    return compile_for(model), ng.compile(model, device="reference")


def assert_gives(executables, inputs, expected):
    for executable in executables:
        for got, want in zip(executable(*inputs), expected, strict=True):
            assert got.shape == np.shape(want)
            np.testing.assert_allclose(got, want, rtol=1e-6, atol=1e-8)


def assert_refuses(executables, inputs, message):
    for executable in executables:
        with pytest.raises(ng.NGraphError, match=message):
            executable(*inputs)


def head(g, x, count, name="K"):
    return g.slice(x, "N", 0, g.measure(count, name))


def total(g, x):
    return g.reduce("sum", x, x.type.names)


def gradient(g, y, x):
    return g.make(axes.GradOp, [y, g.scalar(1, F64), x])


def test_results_of_measured_size_among_others():
    g = Graph()
    x, count = g.input(F64, N=N), g.input(I64)
    early = g.apply("exp", x)
    part = g.apply("tanh", head(g, x, count))
    outer = g.apply("mul", part, g.rename(part, {"N": "M"}))
    both = compiled(g, part, early, g.concat([early, part], "N"), total(g, part), outer, part)
    for k in (3, 37, 0, 1, 20):
        y = np.tanh(X[:k])
        assert_gives(both, [X, k], [y, np.exp(X), [*np.exp(X), *y], y.sum(), np.outer(y, y), y])

    first = both[0](X, 20)[0]
    both[0](-X, 20)
    np.testing.assert_allclose(first, np.tanh(X[:20]), err_msg="a later call changed the result")


def test_a_refused_length_leaves_the_executable_whole():
    g = Graph()
    k = g.measure(g.input(I64), "K")
    g.require(Requirement(k - 1, "nothing is left"))
    both = compiled(g, g.position({"A": k, "B": k}, I64))
    for count, message in [
        (0, "nothing is left"),
        *((count, NOT_A_LENGTH) for count in (-1, -(2**63), 2**48 + 1, 2**63 - 1)),
        *((count, "the result has too many elements") for count in (2**24 + 1, 2**32, 2**48)),
        (2**24, "there is not enough memory"),  # 2 PiB, which is beyond any address space.
    ]:
        assert_gives(both, [3], [np.arange(9).reshape(3, 3)])
        stats = both[0].stats
        assert_refuses(both[: 1 if "memory" in message else 2], [count], message)
        assert both[0].stats == stats
    assert_gives(both, [2], [[[0, 1], [2, 3]]])


def test_measures_that_depend_on_one_another():
    g = Graph()
    x, count = g.input(F64, N=N), g.input(I64)
    first = g.apply("neg", head(g, x, count))
    positive = total(g, g.cast(g.apply("greater", first, 0), I64))
    second = g.apply("exp", head(g, first, positive, "J"))
    joined = g.concat([second, first], "N")
    third = head(g, joined, g.length((symbol("K") + symbol("J")) // 2, I64), "L")
    both = compiled(g, g.cumsum(third, "N"), first, second)
    for k in (30, 5, 0, 37):
        j = np.sum(-X[:k] > 0)
        whole = np.concatenate([np.exp(-X[:j]), -X[:k]])
        assert_gives(both, [X, k], [np.cumsum(whole[: (k + j) // 2]), -X[:k], np.exp(-X[:j])])
    assert_refuses(both, [X, 38], "the slice reaches position")


def test_each_step_of_a_loop_measures_anew():
    g = Graph()
    x, counts = g.input(F64, N=N), g.input(I64, T=symbol("T"))

    def step(_, read):
        sums = g.cumsum(g.apply("exp", head(g, x, read[0])), "N")
        return [total(g, sums)]

    def shrink(carried):
        sums = g.cumsum(head(g, x, carried[0]), "N")
        half = g.length(symbol("K") // 2, I64)
        return [g.apply("greater", half, 0), half, g.apply("add", carried[1], total(g, sums))]

    scanned = g.scan(Axis("T", symbol("T")), [], [counts], step)[0]
    halved = g.while_loop(g.scalar(True, BOOL), [g.length(N, I64), g.scalar(0, F64)], shrink)[1]
    both = compiled(g, scanned, halved)
    halves = sum(np.cumsum(X[:k]).sum() for k in (37, 18, 9, 4, 2, 1))
    for ks in ([2, 37, 0, 5], [], [1]):
        assert_refuses(both, [X, np.array([4, -1, 2])], NOT_A_LENGTH)
        assert_gives(both, [X, np.array(ks, I64)], [[np.cumsum(np.exp(X[:k])).sum() for k in ks], halves])


def test_a_loop_of_measured_steps_carries_a_measured_size():
    g = Graph()
    part = head(g, g.input(F64, N=N), g.input(I64))

    def step(carried, read):
        return [g.apply("add", g.flip(carried[0], "N"), read[0]), carried[0]]

    both = compiled(g, *g.scan(Axis("T", symbol("K")), [part], [g.rename(part, {"N": "T"})], step))
    for k in (4, 0, 19):
        rows = [X[:k]]
        for x in X[:k]:
            rows.append(rows[-1][::-1] + x)
        assert_gives(both, [X, k], [rows[-1], np.reshape(rows[:-1], (k, k))])


def test_a_branch_that_is_not_taken_measures_nothing():
    g = Graph()
    x, count, taken = g.input(F64, N=N), g.input(I64), g.input(BOOL)

    def then():
        return [total(g, g.cumsum(g.slice(x, "N", 0, g.measure(count, "K") - 20), "N"))]

    both = compiled(g, *g.branch(taken, then, lambda: [total(g, x)]))
    assert_gives(both, [X, 0, False], [X.sum()])
    idle = both[0].stats
    assert idle.peak_live_bytes >= 0
    assert idle.arena_bytes >= 0
    for refused in (-5, 2**60):
        assert_gives(both, [X, 50, True], [np.cumsum(X[:30]).sum()])
        assert both[0].stats.arena_bytes >= 30 * 8
        assert_refuses(both, [X, refused, True], NOT_A_LENGTH)
        assert_gives(both, [X, refused, False], [X.sum()])
        assert both[0].stats == idle


def test_a_read_stays_behind_the_check_that_bounds_it():
    """Fused, the two slices read x far out of bounds at a place that does not depend on the measure."""
    g = Graph()
    x, counts = g.input(F64, N=N), g.input(I64, T=2)

    def step(_, read):
        sums = g.cumsum(g.slice(head(g, x, read[0]), "N", 2**40, 4), "N")
        return [g.apply("mul", sums, g.cast(read[0], F64))]

    both = compiled(g, *g.scan(Axis("T", 2), [], [counts], step))
    for count in (5, 2**41):
        assert_refuses(both, [X, np.array([count, count])], "the slice reaches position")


def test_pieces_of_measured_size_are_not_copied():
    g = Graph()
    part = head(g, g.input(F64, N=N), g.input(I64))
    both = compiled(g, g.concat([g.cumsum(part, "N"), g.cumsum(g.apply("exp", part), "N")], "N"))
    assert_gives(both, [X, 9], [[*np.cumsum(X[:9]), *np.cumsum(np.exp(X[:9]))]])
    assert both[0].stats.copies == 0


def test_gradients_through_measures():
    """The body's symbol is set again before the gradient replays the body."""
    g = Graph()
    x, counts, count = g.input(F64, N=N), g.input(I64, T=3), g.input(I64)

    def step(carried, read):
        return [g.apply("add", carried[0], total(g, g.apply("sin", head(g, x, read[0]))))]

    looped = g.scan(Axis("T", 3), [g.scalar(0, F64)], [counts], step)[0]
    part = head(g, x, count)
    y = g.apply("add", looped, total(g, g.apply("atan", part)))
    both = compiled(g, gradient(g, y, x), gradient(g, y, part))
    for ks, k in [([3, 37, 0], 10), ([1, 1, 2], 0)]:
        uses, slopes = np.sum(np.arange(37) < np.c_[ks], 0), 1 / (1 + X[:k] ** 2)
        assert_gives(both, [X, np.array(ks), k], [uses * np.cos(X) + np.pad(slopes, (0, 37 - k)), slopes])


def test_gradients_on_either_side_of_a_measure():
    g = Graph()
    x, count, one = g.input(F64, N=N), g.input(I64), g.scalar(1, F64)
    y = total(g, g.apply("sin", x))
    before = g.make(axes.GradOp, [y, one, x])
    after = g.make(axes.GradOp, [y, one, head(g, x, count)])
    assert_gives(compiled(g, before, after), [X, 4], [np.cos(X), np.zeros(4)])


UFUNCS = {"prod": np.multiply, "max": np.maximum, "min": np.minimum}


def scattered(kind, table, updates, ids):
    table = table.copy()
    for place, update in zip(ids.ravel(), updates.ravel(), strict=True):
        table[place] = update if kind == "last" else UFUNCS[kind](table[place], update)
    return table


def slopes_of(function, values, step=1e-6):
    """Central differences."""
    nudges = step * np.eye(values.size).reshape(-1, *values.shape)
    slopes = [(function(values + nudge) - function(values - nudge)) / (2 * step) for nudge in nudges]
    return np.reshape(slopes, values.shape)


def test_the_last_update_is_the_last_in_the_order_of_their_type():
    """Their layout in memory, and that of the indices, would favour the other order."""
    g = Graph()
    table, updates, ids = g.input(V=7), g.input(A=5, B=19), g.input(I64, A=5, B=19)
    orders = [updates, g.reorder(updates, ["B", "A"])]
    both = compiled(g, *(g.scatter("last", table, each, {"V": ids}) for each in orders))
    t, u, i = g.feed()
    assert_gives(both, [t, u, i], [scattered("last", t, u, i), scattered("last", t, u.T, i.T)])
    assert_refuses(both, [t, u, i + 5], "an index is out of range for axis 'V'")


def test_a_running_total_keeps_its_order_when_written_transposed():
    g = Graph()
    sums = g.split(g.cumsum(g.input(F64, T=35), "T"), "T", {"A": 5, "B": 7})
    assert_gives(compiled(g, g.reorder(sums, ["B", "A"])), [X[:35]], [np.cumsum(X[:35]).reshape(5, 7).T])


def test_a_scatter_leaves_its_table_for_others_to_read():
    g = Graph()
    table, updates, ids = g.apply("exp", g.input(V=7)), g.input(N=4), g.input(I64, N=4)
    both = compiled(g, g.scatter("last", table, updates, {"V": ids}), table)
    x, u, i = g.feed()
    assert_gives(both, [x, u, i], [scattered("last", np.exp(x), u, i), np.exp(x)])


@pytest.mark.parametrize("kind", ["last", *UFUNCS])
def test_scatters_and_their_gradients(kind):
    g = Graph()
    table, updates, ids, seed = g.input(F64, V=5), g.input(F64, N=N), g.input(I64, N=N), g.input(F64, V=5)
    y = g.scatter(kind, table, updates, {"V": ids})
    both = compiled(g, y, *(g.make(axes.GradOp, [y, seed, x]) for x in (table, updates)))
    i, s, t = np.array([0, 0, -1, 4, 1, 2, 2]), X[:5], np.array([0.5, 0, 1.5, 2, -1])
    # The second has one zero among the factors at some places, and two at another.
    for u in (np.array([1, 3, -2, 4, 0.7, -0.5, 2.5]), np.array([0, 3, 0, 0, 0.7, 1.5, 1.5])):
        by_table = slopes_of(lambda t, u=u: scattered(kind, t, u, i) @ s, t)
        by_updates = slopes_of(lambda u: scattered(kind, t, u, i) @ s, u)
        if kind in ("max", "min") and u[0] == 0:  # Three tie, and share equally.
            by_table[2] = by_updates[5] = by_updates[6] = s[2] / 3
        assert_gives(both, [t, u, i, s], [scattered(kind, t, u, i), by_table, by_updates])
    assert_gives(both, [t, X[:0], i[:0], s], [t, s, []])


def test_the_gradients_of_running_totals_and_atan():
    g = Graph()
    x = g.input(F64, A=2, N=N)
    first = gradient(g, total(g, g.apply("atan", g.cumsum(x, "N"))), x)
    both = compiled(g, first, gradient(g, total(g, first), x))

    def slopes(x):
        return np.cumsum(1 / (1 + np.cumsum(x, 1) ** 2)[:, ::-1], 1)[:, ::-1]

    values = g.values((2, 5), F64)
    np.testing.assert_allclose(slopes(values), slopes_of(lambda x: np.arctan(x.cumsum(1)).sum(), values))
    assert_gives(both, [values], [slopes(values), slopes_of(lambda x: slopes(x).sum(), values)])


def test_running_totals_of_every_type_along_and_across_vectors():
    g = Graph()
    xs = [g.input(dtype, A=3, B=37) for dtype in BY_NAME.values() if dtype != BOOL]
    both = compiled(g, *(g.cumsum(x, along) for x in xs for along in "AB"))
    values = g.random.integers(0, 100, (3, 37))  # Small integers wrap, and halves round once.
    feed = [values.astype(x.type.dtype) for x in xs]
    expected = [values.cumsum(axis).astype(x.dtype) for x in feed for axis in (0, 1)]
    for executable in both:
        for got, want in zip(executable(*feed), expected, strict=True):
            np.testing.assert_array_equal(got, want, strict=True)


def test_a_bitcast_keeps_every_bit():
    """Among the bits are those of signalling NaNs, which any arithmetic or conversion would change."""
    g = Graph()
    pairs = [("u16", "f16"), ("i16", "bf16"), ("u32", "f32"), ("i64", "f64"), ("f16", "bf16"), ("i8", "u8")]
    pairs = [(BY_NAME[a], BY_NAME[b]) for pair in pairs for a, b in (pair, pair[::-1])]
    pairs += [(U8, STORAGE_TYPES["f8e4m3fn"]), (STORAGE_TYPES["f8e5m2"], U8)]
    results = [g.flip(g.bitcast(g.input(source, N=N), target), "N") for source, target in pairs]
    special = [0x7C01, 0x7F81, 0x7F800001, 0x7FF0000000000001]
    bits = np.array([*special, *g.random.integers(0, 2**63, 33)])
    feed = [bits.astype(f"u{source.itemsize}").view(source) for source, _ in pairs]
    for executable in compiled(g, *results):
        for got, x, (_, target) in zip(executable(*feed), feed, pairs, strict=True):
            assert (got.dtype, got.tobytes()) == (target, x[::-1].tobytes())


def test_a_bitcast_sees_a_rounded_half():
    g = Graph()
    x = g.input(F32, N=N)
    results = [g.bitcast(g.apply("mul", g.cast(x, half), 3), BY_NAME["u16"]) for half in HALVES]
    values = X.astype(F32)
    expected = [(values.astype(half).astype(F32) * 3).astype(half).view(np.uint16) for half in HALVES]
    assert_gives(compiled(g, *results), [values], expected)


def test_a_gradient_needs_the_window_to_fit_though_it_drops_the_convolution():
    g = Graph()
    x, w = g.input(T=N), g.input(R=3)
    y = g.conv(x, w, [], [axes.Window(Axis("R", 3), "T")])
    compiled = compile_for(g.model(g.make(axes.GradOp, [y, g.scalar(1, F32), w], w.type)))
    assert compiled([1, 2, 3, 4], [0, 0, 0])[0].tolist() == [3, 5, 7]
    with pytest.raises(ng.NGraphError, match="the window 'R:3 along T' does not fit"):
        compiled([1, 2], [0, 0, 0])
