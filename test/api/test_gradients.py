"""`ng.deriv` on the CPU device: against central differences in f64, and exactly where those cannot judge."""

import numpy as np
import pytest
from graph_checks import BF16, Checks
from xdsl.pattern_rewriter import RewritePattern

import ngraph as ng

pytestmark = pytest.mark.on_devices(one_in=8)

F64 = np.float64
fixed_and_unset = pytest.mark.parametrize(("sizing", "order"), [("fixed", 2), ("unset", 1)])


def test_unary_ops():
    smooth = [ng.negative, ng.sin, ng.cos, ng.tanh, ng.exp, ng.square, ng.sigmoid, ng.erf, ng.gelu]
    with Checks(F64) as c:
        x, _ = c.input("N")
        positive, _ = c.input("N", low=0.3)
        for op in smooth:
            c.gradients(op(x), order=2)
        for op in (ng.log, ng.safelog, ng.sqrt, ng.reciprocal):
            c.gradients(op(positive), order=2)
        for op in (ng.absolute, ng.sign, ng.relu, ng.safelog):
            c.gradients(op(x))
        c.gradients(ng.tanh(x * x), order=4)


@fixed_and_unset
def test_binary_ops(sizing, order):
    with Checks(F64, sizing) as c:
        x, _ = c.input("AB", low=0.3)
        y, _ = c.input("CA", low=0.3)
        for op in (ng.add, ng.subtract, ng.multiply, ng.divide, ng.power):
            c.gradients(op(x, y), order)
        for op in (ng.floordivide, ng.mod, ng.maximum, ng.minimum):
            c.gradients(op(x, y))
        c.gradients(ng.where(x > y, x * y, y))
        c.gradients(ng.less(x, y, F64) * x)


@fixed_and_unset
def test_dot(sizing, order):
    with Checks(F64, sizing) as c:
        x, _ = c.input("ABC")
        y, _ = c.input("BNA")
        z, _ = c.input("N")
        c.gradients(ng.dot(x, y), order)
        c.gradients(ng.dot(y, x, c.axes("B")), order)
        c.gradients(ng.dot(x, z))
        c.gradients(ng.dot(x, ng.Transpose(x)), order)


@fixed_and_unset
def test_reductions(sizing, order):
    with Checks(F64, sizing) as c:
        x, _ = c.input("ANB")
        for op in (ng.sum, ng.prod, ng.mean, ng.variance, ng.squared_L2, ng.L2_norm):
            c.gradients(op(x), order)
            c.gradients(op(x, out_axes=c.axes("BA")))
        for op in (ng.max, ng.min, ng.L1_norm):
            c.gradients(op(x))
            c.gradients(op(x, reduction_axes=()))


@fixed_and_unset
def test_costs(sizing, order):
    with Checks(F64, sizing) as c:
        x, _ = c.input("AB", [[0, 1, -2], [0.5, 0, 3]])
        t, _ = c.input("BA", low=0, high=1)
        y = ng.softmax(x, c.axes("B"))
        p = ng.sigmoid(x)
        c.gradients(y, order)
        c.gradients(ng.cross_entropy_multi(y, t), order)
        c.gradients(ng.cross_entropy_multi(y, t, usebits=True, enable_softmax_opt=False))
        c.gradients(ng.cross_entropy_multi(y, t, enable_diff_opt=False))
        c.gradients(ng.cross_entropy_binary(p, t), order)
        c.gradients(ng.cross_entropy_binary(p, t, enable_sig_opt=False))
        c.gradients(ng.cross_entropy_binary_inner(p, t, enable_diff_opt=False))


def test_costs_by_the_prediction():
    with Checks(F64) as c:
        x, a = c.input("B")
        t, b = c.input("B", low=0, high=1)
        y = ng.softmax(x)
        p = ng.sigmoid(x)
        c.expect(ng.deriv(ng.cross_entropy_multi(y, t), y), "B", -b * np.exp(a).sum() / np.exp(a))
        chance = 1 / (1 + np.exp(-a))
        c.expect(ng.deriv(ng.cross_entropy_binary(p, t), p), "B", (1 - b) / (1 - chance) - b / chance)


def test_a_prediction_below_the_floor_keeps_its_gradient_unless_told_not_to():
    with Checks() as c:
        x, _ = c.input("A", [-200, 200])
        t, _ = c.input("A", [1, 0])
        for cost, y in [(ng.cross_entropy_multi, ng.softmax(x)), (ng.cross_entropy_binary, ng.sigmoid(x))]:
            c.expect(ng.deriv(cost(y, t), x), "A", [-1, 1])
            c.expect(ng.deriv(cost(y, t, enable_diff_opt=False), x), "A", [0, 0])
            c.expect(ng.deriv(cost(y + 0, t), x), "A", [0, 0])


@pytest.mark.parametrize("sizing", ["fixed", "unset"])
def test_shapes(sizing):
    with Checks(F64, sizing, X=2) as c:
        x, _ = c.input("ABC")
        y, _ = c.input("CAB")
        A, B, C = x.axes
        for result in [
            ng.cast_axes(x, [ng.make_axis(), ng.make_axis(), ng.make_axis()]),
            ng.map_roles(x, {"A": "B", "B": "A"}),
            ng.Transpose(x),
            ng.broadcast(x[0], y.axes),
            ng.expand_dims(x[:, 1], B, 1),
            ng.flatten(x, [B, [C, A]]),
            ng.unflatten(ng.sin(ng.flatten_at(x, 1))),
            x[::-1, 1:, ::3],
            x[-1, ::-2, 1:-1],
            x[:, 2:1],
            ng.stack([x, y], ng.make_axis(2, "X"), 1),
            ng.concat_along_axis([x, y[1:], x], C),
            ng.pad(x, [1, 0, (2, 1)]),
        ]:
            c.gradients(result)


@fixed_and_unset
def test_indexing(sizing, order):
    with Checks(F64, sizing) as c:
        x, _ = c.input("CA")
        updates, _ = c.input("AN")
        ids, _ = c.input("N", [3, 0, -1, 1, 0], np.int32)
        paired, _ = c.input("A", [2, 2], np.int64)
        along = x.axes[0]
        c.gradients(ng.sin(ng.gather(x, ids, along)), order)
        c.gradients(ng.gather(x, paired, along))
        c.gradients(ng.sin(ng.scatter_add(x, ids, updates, along)), order)
        c.gradients(ng.scatter_add(x, ids, updates[0], along))
        c.gradients(ng.lookuptable(x, ids, c.axes("AN")))
        c.gradients(ng.sort(x, along))


def test_rows_of_a_lookuptable_that_do_not_train():
    with Checks() as c:
        lut, _ = c.input("CA")
        idx, _ = c.input("N", [3, 0, 3, 1, 0])
        for options, counts in [({"pad_idx": 0}, [0, 1, 0, 2]), ({"update": False}, [0, 0, 0, 0])]:
            rows = ng.lookuptable(lut, idx, c.axes("NA"), **options)
            c.expect(ng.deriv(rows, lut, 1), "CA", np.outer(counts, [1, 1]))


SPACE = {"C": 2, "D": 3, "H": 4, "W": 6, "T": 2, "R": 3, "S": 2, "K": 2, "N": 2}


@pytest.mark.parametrize(
    ("image", "weights", "settings", "sizing", "order"),
    [
        ("NWC", "KSC", {"strides": 3, "padding": [(3, 0)]}, "fixed", 2),
        ("WCNH", "SKCR", {"strides": [2, 3], "padding": [(1, 2), (0, 1)], "dilation": [1, 2]}, "fixed", 2),
        ("WCNH", "SKCR", {"strides": [2, 3], "padding": [(1, 2), (0, 1)], "dilation": [1, 2]}, "unset", 1),
        ("HCWD", "RSTKC", {"strides": [1, 2, 2], "padding": 1, "dilation": [2, 1, 3]}, "fixed", 1),
    ],
)
def test_conv(image, weights, settings, sizing, order):
    with Checks(F64, sizing, **SPACE) as c:
        x, _ = c.input(image)
        filter, _ = c.input(weights)
        window = {a: t for a, t in zip(c.axes("DHW"), c.axes("TRS"), strict=True) if a in x.axes}
        c.gradients(ng.conv(x, filter, window, **settings), order)


def test_conv_in_groups():
    with Checks(F64, **SPACE | {"C": 4, "K": 6}) as c:
        x, _ = c.input("WNC")
        filter, _ = c.input([ng.make_axis(2, "C"), *c.axes("KS")])
        c.gradients(ng.conv(x, filter, {x.axes[0]: filter.axes[2]}, 2, [(0, 1)], groups=2), order=2)


def test_convolution_deconvolution_and_pooling():
    params = {"pad_h": 1, "str_h": 2, "str_w": 2, "dil_w": 2}
    with Checks(F64, **SPACE | {"D": 1, "T": 1, "H": 3, "W": 4}) as c:
        x, _ = c.input("CDHWN")
        filter, _ = c.input("CTRSK")
        axes = [ng.make_axis() for _ in range(5)]
        c.gradients(ng.convolution(params, x, filter, axes))
        c.gradients(ng.deconvolution(params, x, filter, axes), order=2)
        for op in ("max", "avg"):
            c.gradients(ng.pooling({"op": op, "J": 2, "R": 2, "S": 3, "pad_w": 1, "str_w": 2}, x, axes))


@fixed_and_unset
def test_pool(sizing, order):
    with Checks(F64, sizing, **SPACE) as c:
        x, _ = c.input("WNHD")
        W, _, H, D = x.axes
        for op in ("max", "avg"):
            c.gradients(ng.sin(ng.pool(x, {W: 3}, op, strides=2, padding=[(2, 0)])), order)
            c.gradients(ng.pool(x, {D: 2, H: 2, W: 2}, op, [1, 3, 2], [(0, 1), 1, 0], [1, 1, 2]))


@fixed_and_unset
def test_ctc(sizing, order):
    with Checks(F64, sizing, REC=4, N=3, V=3, L=4) as c:
        x, _ = c.input("REC N V")
        lists = [("L", [1, 1, 2, 1]), ("N", [100, 75, 50]), ("N", [2, 2, 0])]
        c.gradients(ng.ctc(x, *(c.input(axes, values, np.int32)[0] for axes, values in lists)), order)


def slope(y, x):
    """Return the gradient of the sum of y's elements."""
    return ng.deriv(y, x, 1)


def test_divide_and_power_at_zero():
    with Checks() as c:
        x, _ = c.input("C", [0, 0, 0, 0])
        y, _ = c.input("C", [0, 1, 2, 3])
        c.expect(slope(x / (y + 1), x), "C", [1, 1 / 2, 1 / 3, 1 / 4])
        c.expect(slope(x / (y + 1), y), "C", [0, 0, 0, 0])
        c.expect(slope(x**y, x), "C", [0, 1, 0, 0])
        c.expect(slope(slope(x**y, x), x), "C", [0, 0, 2, 0])
        c.expect(slope(x ** (y + 1), y), "C", [0, 0, 0, 0])
        c.expect(slope(slope(slope(x**2, x), x), x), "C", [0, 0, 0, 0])
        c.expect(slope((x - 2) ** 3, x), "C", [12, 12, 12, 12])
        c.expect(slope(ng.safelog(y), y), "C", [0, 1, 1 / 2, 1 / 3])
        c.expect(slope(ng.L2_norm(x), x), "C", [0, 0, 0, 0])


def test_prod_at_zeros():
    with Checks(F64) as c:
        x, _ = c.input("BC", [[2, 3, 4, 5], [2, 0, 4, 5], [0, 3, 0, 5]])
        y = ng.prod(x, c.axes("C"))
        c.expect(slope(y, x), "BC", [[60, 40, 30, 24], [0, 40, 0, 0], [0, 0, 0, 0]])
        c.gradients(y, order=2)


def test_ties():
    with Checks() as c:
        x, _ = c.input("N", [1, 1, 0, 2, 2])
        c.expect(slope(ng.max(x, out_axes=()), x), "N", [0, 0, 0, 0.5, 0.5])
        c.expect(slope(ng.maximum(x, 1), x), "N", [0.5, 0.5, 0, 1, 1])
        c.expect(slope(ng.minimum(x, x), x), "N", [1, 1, 1, 1, 1])
        c.expect(slope(ng.relu(x) + ng.absolute(x), x), "N", [2, 2, 0, 2, 2])
        # In a pool, the first of a tie takes all.
        c.expect(slope(ng.pool(x, {x.axes[0]: 2}, padding=1), x), "N", [2, 1, 0, 2, 1])


@pytest.mark.parametrize("sizing", ["fixed", "set later", "unset"])
def test_a_gradient_is_by_any_op_and_has_its_axes(sizing):
    with Checks(sizing=sizing) as c:
        x, a = c.input("AB")
        other, _ = c.input("CN")
        error, e = c.input("BA")
        inner = ng.Transpose(x) * 2
        three = ng.constant(3)
        w = ng.variable((), initial_value=2)
        y = inner * inner * three * w
        total = ng.sum(y, out_axes=())
        c.expect(ng.deriv(total, x), "AB", 48 * a)
        c.expect(ng.deriv(total, inner), "BA", 24 * a.T)
        c.expect(ng.deriv(total, three), "", 8 * (a * a).sum())
        c.expect(ng.deriv(total, w), "", 12 * (a * a).sum())
        c.expect(ng.deriv(total, total), "", 1)
        c.expect(ng.deriv(y, x, error), "AB", 48 * a * e.T)
        c.expect(ng.deriv(y, x, error[0]), "AB", 48 * a * e[0, :, None])
        c.expect(ng.deriv(x, x, error), "AB", e.T)
        c.expect(ng.deriv(x * x, x, x), "AB", 2 * a * a)
        for unconnected, shape in [(other, (4, 5)), (other[1:], (3, 5)), (x * 2, (2, 3))]:
            c.expect(ng.deriv(total, unconnected), unconnected.axes.names, np.zeros(shape))
        c.expect(slope(ng.stop_gradient(x) * x, x), "AB", a)
        c.expect(slope(ng.cast(ng.cast(x, np.int32), np.float32), x), "AB", np.zeros((2, 3)))
        c.expect(slope(ng.one_hot(x, other.axes[0]), x), "AB", np.zeros((2, 3)))


@pytest.mark.parametrize("dtype", [np.float16, BF16, F64])
def test_a_gradient_has_the_type_of_its_independent(dtype):
    with Checks(dtype) as c:
        x, a = c.input("AB")
        y, b = c.input("B", dtype=np.float32)
        a = a.astype(float)
        c.expect(slope(x * y, x), "AB", np.tile(b, (2, 1)))
        c.expect(slope(x * y, y), "B", a.sum(0), np.float32)
        c.expect(slope(ng.mean(ng.tanh(x)), x), "AB", (1 - np.tanh(a) ** 2) / 6)
        c.expect(slope(ng.prod(x, x.axes[0]), x), "AB", a[::-1])
        c.expect(slope(ng.pool(x, {x.axes[1]: 3}), x), "AB", a == a.max(1, keepdims=True))
        c.expect(
            slope(ng.cross_entropy_multi(ng.softmax(x), 1 / 6), x), "AB", np.exp(a) / np.exp(a).sum() - 1 / 6
        )


def test_gradients_of_one_dependent_share_their_work():
    class Counter(RewritePattern):
        found = 0

        def match_and_rewrite(self, op, rewriter):
            if op.name == "axes.cos":
                self.found += 1

    xs = [ng.placeholder(()) for _ in range(3)]
    y = ng.sin(xs[0] * xs[1] * xs[2])
    transformer = ng.transformers.make_transformer()
    counter = Counter()
    transformer.register_graph_pass(counter)
    transformer.computation([ng.deriv(y, x) for x in xs], *xs)
    assert counter.found == 1
