"""Each op of the graph API against NumPy, on the CPU device."""

import inspect
import itertools
import math
import operator
import re

import numpy as np
import pytest
from graph_checks import BF16, SIZINGS, Checks
from paths import TESTS

import ngraph as ng

pytestmark = pytest.mark.on_devices(one_in=6)

FLOATS = [np.float16, BF16, np.float32, np.float64]
erf = np.vectorize(math.erf)
each_sizing = pytest.mark.parametrize("sizing", SIZINGS)
each_float = pytest.mark.parametrize("dtype", FLOATS, ids=lambda dtype: np.dtype(dtype).name)


def test_every_public_op_is_in_some_test():
    tests = "".join(path.read_text(encoding="utf-8") for path in TESTS.rglob("*.py"))
    ops = [name for name in ng.__all__ if inspect.isfunction(getattr(ng, name))]
    assert [name for name in ops if not re.search(rf"\bng\.{name}\b", tests)] == []


# Leaves.


def test_constants():
    values = np.arange(6).reshape(2, 3)
    with Checks() as c:
        c.expect(ng.constant(3), "", 3)
        c.expect(ng.constant(1.5, c.axes("BA")), "BA", np.full((3, 2), 1.5))
        c.expect(ng.constant(values, c.axes("AB")), "AB", values)
        c.expect(ng.constant(values.T, c.axes("BA"), np.int8), "BA", values.T, np.int8)
        c.expect(ng.constant(0.1, dtype=np.float64), "", 0.1, np.float64)
        c.expect(ng.constant(2**62 + 1, dtype=np.int64), "", 2**62 + 1, np.int64)
        c.expect(ng.constant([0, 2], c.axes("A"), bool), "A", [False, True], bool)
        c.expect(ng.constant([np.inf, np.nan], c.axes("A"), "bf16"), "A", [np.inf, np.nan], BF16)
        for array in (values, np.arange(200.0).reshape(10, 20).T):
            fresh = ng.as_op(array)
            assert not fresh.axes & ng.constant(array).axes
            c.expect(fresh, fresh.axes.names, array)
            array += 1  # The constant has its own copy.
        assert ng.as_op(fresh) is fresh


@pytest.mark.parametrize("leaf", [ng.placeholder, ng.persistent_tensor, ng.variable])
def test_initial_values(leaf):
    values = np.arange(6.0).reshape(2, 3)
    with Checks() as c:
        axes = c.axes("AB")
        c.expect(leaf(axes, initial_value=2) + 0, "AB", np.full((2, 3), 2))
        c.expect(leaf(axes, np.int16, values) + 0, "AB", values, np.int16)
        c.expect(leaf(axes, initial_value=ng.constant(values)) + 0, "AB", values)
        c.expect(leaf(axes, initial_value=lambda axes: np.ones(axes.lengths)) + 0, "AB", np.ones((2, 3)))
        c.expect(ng.temporary(axes, np.int32) + 1, "AB", np.ones((2, 3)), np.int32)


def test_what_an_op_knows():
    axes = Checks().axes("AB")
    x = ng.placeholder(axes)
    w = ng.variable(axes[0])
    kept = ng.persistent_tensor(axes[1])
    product = x * w
    y = product + kept
    assert isinstance(y, ng.Op)
    assert (y.axes, y.shape, y.dtype, y.args, y.metadata) == (axes, (2, 3), np.float32, (product, kept), {})
    assert (list(y.variables()), list(y.placeholders())) == ([w], [x])
    assert y.name != product.name
    assert y.named("total") is y
    assert y.name == "total"
    assert y.one is y.one
    assert not y.one.axes
    assert [bool(each) for each in (x == w, x != w, x == x)] == [False, True, True]


# Elementwise ops.

ARITHMETIC = {
    ng.add: np.add,
    ng.subtract: np.subtract,
    ng.multiply: np.multiply,
    ng.floordivide: np.floor_divide,
    ng.mod: np.mod,
    ng.maximum: np.maximum,
    ng.minimum: np.minimum,
}
COMPARISONS = {
    ng.equal: np.equal,
    ng.not_equal: np.not_equal,
    ng.greater: np.greater,
    ng.less: np.less,
    ng.greater_equal: np.greater_equal,
    ng.less_equal: np.less_equal,
}
ON_ANY_NUMBER = {
    ng.negative: np.negative,
    ng.absolute: np.abs,
    ng.sign: np.sign,
    ng.square: np.square,
    ng.stop_gradient: lambda x: x,
    ng.relu: lambda x: np.maximum(x, 0),
}
ON_FLOATS = {
    ng.sin: np.sin,
    ng.cos: np.cos,
    ng.tanh: np.tanh,
    ng.exp: np.exp,
    ng.reciprocal: np.reciprocal,
    ng.sigmoid: lambda x: 1 / (1 + np.exp(-x)),
    ng.erf: erf,
    ng.gelu: lambda x: x * (1 + erf(x / math.sqrt(2))) / 2,
}
ON_POSITIVES = {ng.log: np.log, ng.sqrt: np.sqrt, ng.safelog: np.log}


@each_float
def test_elementwise_ops_on_floats(dtype):
    with Checks(dtype) as c:
        x, a = c.input("ABC")
        y, b = c.input("CA")
        p, positive = c.input("BC", low=0.1)
        a = a.astype(float)
        b = b.astype(float).T[:, None]
        positive = positive.astype(float)
        for op, expected in (ARITHMETIC | {ng.divide: np.divide}).items():
            c.expect(op(x, y), "ABC", expected(a, b))
        c.expect(ng.power(p, x), "ABC", positive**a)
        for op, expected in (ON_ANY_NUMBER | ON_FLOATS).items():
            c.expect(op(x), "ABC", expected(a))
        for op, expected in ON_POSITIVES.items():
            c.expect(op(p), "BC", expected(positive))
        for op, expected in COMPARISONS.items():
            c.expect(op(ng.maximum(x, y), y), "ABC", expected(np.maximum(a, b), b), np.float32)
        c.expect(ng.where(x > 0, y, 7), "ABC", np.where(a > 0, b, 7))


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int32, np.int64, np.uint64])
def test_elementwise_ops_on_integers(dtype):
    with Checks(dtype) as c:
        x, a = c.input("AB", [[-7, 0, 100], [3, 9, -128]])
        y, b = c.input("BA", [[2, 3], [-4, -2], [7, 5]])
        for op, expected in ARITHMETIC.items():
            c.expect(op(y, x + 1), "AB", expected(b.T, a + 1))
        for op, expected in COMPARISONS.items():
            c.expect(op(y, x, dtype=bool), "AB", expected(b.T, a), bool)
        for op, expected in ON_ANY_NUMBER.items():
            c.expect(op(x), "AB", expected(a))
        c.expect(x**3, "AB", a**3)
        c.expect(ng.divide(y, x + 1, dtype=np.float64), "AB", b.T / (a + 1), np.float64)


def test_elementwise_ops_on_bools():
    with Checks(bool) as c:
        x, a = c.input("A", [0, 1])
        y, b = c.input("B", [0, 1, 1])
        for op in (ng.add, ng.multiply, ng.maximum, ng.minimum):
            c.expect(op(x, y), "AB", ARITHMETIC[op](a[:, None], b))
        for op, expected in COMPARISONS.items():
            c.expect(op(x, y), "AB", expected(a[:, None], b), np.float32)
        c.expect(ng.where(x, y, True), "AB", np.where(a[:, None], b, True))
        c.expect(ng.exp(x), "A", [1, math.e], np.float32)


def test_operators():
    with Checks() as c:
        x, a = c.input("AB", low=0.5)
        y, b = c.input("B", low=0.5)
        for name in ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "lt", "le", "gt", "ge"]:
            op = getattr(operator, name)
            c.expect(op(x, y), "AB", op(a, b))
            c.expect(op(1.5, x), "AB", op(1.5, a))
        c.expect(abs(-x) + (+x), "AB", 2 * a)
        c.expect(np.float64(2) * x, "AB", 2 * a)
        c.expect(np.arange(3) * y, "B", np.arange(3) * b)


@each_sizing
def test_the_order_of_a_broadcast_result(sizing):
    cases = ["AB,BA->BA", "AB,B->AB", "B,AB->AB", "BA,CB->BAC", "A,C->AC", "CA,ABC->ABC", ",BA->BA"]
    with Checks(sizing=sizing) as c:
        for case in cases:
            left, right, result = re.split(",|->", case)
            x, a = c.input(left)
            y, b = c.input(right)
            c.expect(x * y, result, np.einsum(case, a, b))


PROMOTIONS = [
    ("float16", "float32", "float32"),
    ("float32", "float64", "float64"),
    ("float16", "bfloat16", "float32"),
    ("bfloat16", "float64", "float64"),
    ("float16", "int64", "float16"),
    ("bfloat16", "bool", "bfloat16"),
    ("float32", "uint64", "float32"),
    ("int8", "uint8", "int16"),
    ("int32", "int64", "int64"),
    ("int64", "uint64", "float64"),
    ("bool", "uint16", "uint16"),
]


def test_types_promote():
    with Checks() as c:
        for left, right, result in PROMOTIONS:
            x, _ = c.input("A", [3, 4], left)
            y, _ = c.input("A", [1, 0], right)
            a = np.array([1, 1] if left == "bool" else [3, 4])
            c.expect(x + y, "A", a + np.array([1, 0]), result)
            assert {op.dtype.name for op in (y * x, ng.dot(x, y), ng.where(x, x, y))} == {result}


def test_python_numbers_are_weak():
    with Checks() as c:
        byte, a = c.input("A", [3, 200], np.uint8)
        wide, b = c.input("A", dtype=np.float64)
        half, h = c.input("A", dtype=np.float16)
        flag, _ = c.input("A", [0, 1], bool)
        c.expect(byte + 100, "A", a + 100, np.uint8)
        c.expect(byte * 0.5, "A", a * 0.5)
        c.expect(wide * 0.1, "A", b * 0.1, np.float64)
        c.expect(0.1 + half, "A", h + 0.1, np.float16)
        c.expect(flag + 2, "A", [2, 3], np.int64)
        c.expect(flag * 2.5, "A", [0, 2.5])
        c.expect(ng.add(1, 2), "", 3)
        # A number need only fit the type that the op computes in.
        c.expect(byte / 256, "A", a / 256)
        c.expect(ng.add(byte, 1000, dtype=np.int32), "A", [1003, 1200], np.int32)
        c.expect(ng.multiply(byte, 0.1, dtype=np.float64), "A", a * 0.1, np.float64)
        c.expect(ng.where(flag, half, 0.1, dtype=np.float64), "A", [0.1, h[1]], np.float64)
        c.expect(byte > -1, "A", [1, 1])
        c.expect(ng.equal(byte, 259), "A", [0, 0])


def test_a_chosen_type():
    with Checks() as c:
        x, a = c.input("C", [-1.75, 0, 0.5, 2.5])
        for dtype in (np.int32, bool, np.float16, BF16, np.float64):
            c.expect(ng.cast(x, dtype), "C", a.astype(dtype), dtype)
        c.expect(ng.multiply(x, 2, dtype=np.int32), "C", [-3, 0, 1, 5], np.int32)
        for op, expected in (ON_ANY_NUMBER | {ng.exp: np.exp, ng.gelu: ON_FLOATS[ng.gelu]}).items():
            c.expect(op(x, dtype=np.float64), "C", expected(a.astype(float)), np.float64)


@each_float
def test_safelog_has_a_floor(dtype):
    with Checks(dtype) as c:
        x, _ = c.input("N", [0, -1, 1e-30, 1, np.nan])
        c.expect(ng.safelog(x), "N", [-50, -50, -50, 0, np.nan])
        c.expect(ng.safelog(x, limit=-3), "N", [-3, -3, -3, 0, np.nan])
        c.expect(ng.safelog(x, limit=-1000)[:2], "N", [-1000, -1000])


# Dot products and reductions.


@pytest.mark.parametrize(
    ("dtype", "sizing"), [*((d, "fixed") for d in [*FLOATS, np.int32, bool]), (np.float32, "unset")]
)
def test_dot(dtype, sizing):
    cases = ["AB,BC->AC", "BA,CB->AC", "NAB,BCN->AC", "AB,BA->", "A,C->AC", ",BA->BA"]
    with Checks(dtype, sizing) as c:
        for case in [*cases, "NAB,CBN->NAC", "BA,AB->BA"]:
            left, right, result = re.split(",|->", case)
            x, a = c.input(left, low=-3, high=3)
            y, b = c.input(right, low=-3, high=3)
            over = None if case in cases else x.axes - c.axes(result)
            expected = np.einsum(case, a.astype(float), b.astype(float))
            c.expect(ng.dot(x, y, over), result, expected.astype(dtype))


REDUCTIONS = {
    ng.sum: np.sum,
    ng.max: np.max,
    ng.min: np.min,
    ng.prod: np.prod,
    ng.mean: np.mean,
    ng.variance: np.var,
}
NORMS = {
    ng.squared_L2: lambda x, axes: np.sum(x * x, axes),
    ng.L1_norm: lambda x, axes: np.sum(abs(x), axes),
    ng.L2_norm: lambda x, axes: np.sqrt(np.sum(x * x, axes) + 1e-8),
}


@pytest.mark.parametrize("sizing", ["fixed", "unset"])
def test_the_axes_of_reductions(sizing):
    with Checks(sizing=sizing) as c:
        x, a = c.input("A N B REC", low=-1.3, high=1.3)
        for op, expected in (REDUCTIONS | NORMS).items():
            if op in NORMS:
                c.expect(op(x), "N", expected(a, (0, 2, 3)))
            else:
                c.expect(op(x), "N REC", expected(a, (0, 2)))
            c.expect(op(x, reduction_axes=c.axes("N")[0]), "A B REC", expected(a, 1))
            c.expect(op(x, out_axes=c.axes("BA")), "BA", expected(a, (1, 3)).T)
            c.expect(op(x, out_axes=()), "", expected(a, None))
            c.expect(op(x, reduction_axes=()), "A N B REC", expected(a, ()))
        c.expect(ng.sum(x, c.axes("REC N"), c.axes("BA")), "BA", a.sum((1, 3)).T)
        c.expect(ng.L2_norm(x * 0, eps=4), "N", np.full(5, 2))
        c.expect(ng.tensor_size(x), "", 18)
        c.expect(ng.tensor_size(x, reduction_axes=c.axes("NA")), "", 10)
        c.expect(ng.tensor_size(x, out_axes=()), "", 90)
        c.expect(ng.batch_size(x), "", 5)


@each_float
def test_reductions_of_floats(dtype):
    with Checks(dtype, A=3000) as c:
        x, a = c.input("AB", low=0.99, high=1.01)
        for op, expected in (REDUCTIONS | NORMS).items():
            c.expect(op(x, reduction_axes=c.axes("A")), "B", expected(a.astype(float), 0))


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int32, bool])
def test_reductions_of_integers_do_not_overflow(dtype):
    with Checks(dtype) as c:
        x, a = c.input("AB", [[100, 120, 7], [90, 0, 110]])
        for op in (ng.sum, ng.prod, ng.max, ng.min):
            expected = REDUCTIONS[op](a, 0)
            c.expect(op(x, c.axes("A")), "B", expected, expected.dtype)
        for op in (ng.squared_L2, ng.L1_norm):
            c.expect(op(x), "", NORMS[op](a.astype(int), None), a.sum().dtype)
        c.expect(ng.mean(x, dtype=np.float64), "", a.mean(), np.float64)
        c.expect(ng.variance(x, dtype=np.float64), "", a.var(), np.float64)


@pytest.mark.parametrize("dtype", [np.float32, BF16, np.int8, bool])
def test_argmax_and_argmin_find_the_first(dtype):
    with Checks(np.int32) as c:
        x, a = c.input("ANB", c.random.integers(0, 3, (2, 5, 3)), dtype)
        for op, expected in {ng.argmax: np.argmax, ng.argmin: np.argmin}.items():
            c.expect(op(x), "N", expected(a.transpose(1, 0, 2).reshape(5, 6), 1))
            c.expect(op(x, out_axes=c.axes("BA")), "BA", expected(a, 1).T)
            c.expect(op(x, out_axes=()), "", expected(a))
            c.expect(op(x, ()), "ANB", np.zeros(a.shape))


# Costs.


def softmax(x, axes):
    powers = np.exp(x - x.max(axes, keepdims=True))
    return powers / powers.sum(axes, keepdims=True)


def floored_log(x):
    return np.log(np.maximum(x, np.finfo(np.float32).smallest_normal))


@each_float
def test_silu_and_arange(dtype):
    values = np.array([-20, -1.5, 0, 0.25, 3, 20]).reshape(2, 3)
    with Checks() as c:
        x = ng.constant(values, c.axes("AB"), dtype)
        c.expect(ng.silu(x), "AB", values / (1 + np.exp(-values)), dtype)
        c.expect(ng.arange(c.axes("B")[0]), "B", np.arange(3), np.int32)


@each_float
def test_softmax(dtype):
    with Checks(dtype) as c:
        x, a = c.input("A N B REC", low=95, high=100)
        c.expect(ng.softmax(x), "A N B REC", softmax(a.astype(float), (0, 2)))
        c.expect(ng.softmax(x, c.axes("N")), "A N B REC", softmax(a.astype(float), 1))
        c.expect(ng.softmax(x, ()), "A N B REC", np.ones(a.shape))


@pytest.mark.parametrize("sizing", ["fixed", "unset"])
def test_cross_entropy_multi(sizing):
    with Checks(sizing=sizing) as c:
        x, a = c.input("C N REC", low=-60, high=60)
        t, b = c.input("C N REC", low=0, high=1)
        y = ng.softmax(x)
        p = softmax(a.astype(float), 0)
        terms = -b * np.log(p)
        assert p.min() < math.exp(-100)
        for from_logits, keeps_slope in itertools.product([False, True], repeat=2):
            cost = ng.cross_entropy_multi(y, t, enable_softmax_opt=from_logits, enable_diff_opt=keeps_slope)
            logs = np.log(p) if from_logits else floored_log(p)
            c.expect(cost, "N REC", -(b * (logs if keeps_slope else np.maximum(logs, -50))).sum(0))
        c.expect(
            ng.cross_entropy_multi(y + 0, t, usebits=True),
            "N REC",
            -(b * floored_log(p)).sum(0) / math.log(2),
        )
        c.expect(ng.cross_entropy_multi(y, ng.Transpose(t), out_axes=()), "", terms.sum())
        c.expect(ng.cross_entropy_multi(y, t, out_axes=c.axes("REC N")), "REC N", terms.sum(0).T)
        c.expect(ng.cross_entropy_multi(y, t[:, 0, 0]), "N REC", -np.tensordot(b[:, 0, 0], np.log(p), 1))


def test_cross_entropy_binary():
    with Checks() as c:
        x, a = c.input("NC", low=-90, high=90)
        t, b = c.input("CN", low=0, high=1)
        a = a.astype(float).T
        y = ng.sigmoid(x)
        for keeps_slope, most in ((False, 50), (True, np.inf)):
            terms = b * np.minimum(np.logaddexp(0, -a), most) + (1 - b) * np.minimum(np.logaddexp(0, a), most)
            c.expect(ng.cross_entropy_binary_inner(y, t, enable_diff_opt=keeps_slope), "CN", terms)
        c.expect(ng.cross_entropy_binary(y, t), "N", terms.sum(0))
        c.expect(ng.cross_entropy_binary(y, t, usebits=True, out_axes=()), "", terms.sum() / math.log(2))
        y, p = c.input("N", [0, 1, 0.25, 0.5, 0.75])
        plain = -(b * floored_log(p) + (1 - b) * floored_log(1 - p))
        c.expect(ng.cross_entropy_binary_inner(y, t), "CN", plain)
        x, _ = c.input("B", [30, np.inf, -np.inf])
        c.expect(ng.cross_entropy_binary_inner(ng.sigmoid(x), 0), "B", [30, np.inf, 0])
        c.expect(
            ng.cross_entropy_binary_inner(ng.sigmoid(x), 0, enable_sig_opt=False),
            "B",
            -floored_log([0, 0, 1]),
        )


# Shapes.


@each_sizing
def test_renaming_and_reordering(sizing):
    with Checks(sizing=sizing, X=2, Y=3) as c:
        x, a = c.input("AB")
        c.input("CXY")  # An unset axis takes its length from a parameter.
        (new,) = c.axes("C")
        c.expect(ng.cast_axes(x, c.axes("XY")), "XY", a)
        c.expect(ng.cast_role(x, c.axes("XB")), "XB", a)
        c.expect(ng.map_roles(x, {"A": "B", "B": "A", "Q": "R"}), "BA", a)
        c.expect(ng.axes_with_order(x, c.axes("BA")), "BA", a.T)
        c.expect(ng.Transpose(x), "BA", a.T)
        c.expect(ng.broadcast(x, c.axes("BCA")), "BCA", np.repeat(a.T[:, None], 4, 1))
        c.expect(ng.expand_dims(x, new, 0), "CAB", np.repeat(a[None], 4, 0))
        c.expect(ng.expand_dims(x, new, 2), "ABC", np.repeat(a[..., None], 4, 2))
        c.expect(ng.batch_size(ng.cast_axes(x, [ng.make_axis(name="N"), ng.make_axis()])), "", 2)


@each_sizing
def test_flattening(sizing):
    with Checks(sizing=sizing) as c:
        x, a = c.input("ABC")
        A, B, C = x.axes
        for flat, lengths in [
            (ng.flatten(x), [24]),
            (ng.flatten_at(x, 0), [24]),
            (ng.flatten_at(x, 1), [2, 12]),
            (ng.flatten_at(x, 2), [6, 4]),
            (ng.flatten_at(x, 3), [24]),
        ]:
            c.expect(flat, flat.axes.names, a.reshape(lengths))
            c.expect(ng.unflatten(flat), "ABC", a)
        assert ng.flatten_at(x, 1).axes[0] is A
        flat = ng.flatten(x, [B, [C, A]])
        c.expect(flat, ng.make_axes([B, [C, A]]).names, a.transpose(1, 2, 0).reshape(3, 8))
        c.expect(ng.unflatten(flat * 2), "BCA", 2 * a.transpose(1, 2, 0))
        c.expect(ng.unflatten(flat, x.axes), "ABC", a)
        c.expect(ng.unflatten(ng.unflatten(ng.flatten(flat))), "BCA", a.transpose(1, 2, 0))


@each_sizing
def test_slices(sizing):
    s = np.s_
    items = [s[1], s[-1, 2], s[:, 1:], s[::-1, -2:], s[..., 1:4:2], s[:, ::-2, 0], s[0, 0, 0], s[:, 2:1]]
    items += [s[:, -9:9, 3:0:-1], s[..., 9::-3], s[..., :-9:-1], s[np.int64(1), ...]]
    with Checks(sizing=sizing) as c:
        x, a = c.input("ABN")
        for item in items:
            c.expect(x[item], x[item].axes.names, a[item])
        c.expect(x[1, 1:], "BN", a[1, 1:])
        c.expect(x[..., 1:] - x[..., :-1], "ABN", np.diff(a))
        c.expect(ng.tensor_slice(x, [0, s[:2], 1], [ng.make_axis(2, "X")]), "X", a[0, :2, 1])
        c.expect(ng.slice_along_axis(x, x.axes[1], 2), "AN", a[:, 2])


@each_sizing
def test_joining_and_padding(sizing):
    with Checks(sizing=sizing, X=3) as c:
        x, a = c.input("AB")
        y, b = c.input("BA")
        z, d = c.input("BA", dtype=np.int8)
        (new,) = c.axes("X")
        c.expect(ng.concat_along_axis([x, y[:2], z], x.axes[1]), "AB", np.hstack([a, b[:2].T, d.T]))
        c.expect(ng.concat_along_axis([y], x.axes[0]), "BA", b)
        for position, order in enumerate(["XAB", "AXB", "ABX"]):
            c.expect(ng.stack([x, y, z], new, position), order, np.stack([a, b.T, d.T], position))
        c.expect(ng.pad(x, [1, (0, 2)]), "AB", np.pad(a, [(1, 1), (0, 2)]))
        renamed = [ng.make_axis(2, "P"), ng.make_axis(4, "Q")]
        c.expect(ng.pad(x, [0, (1, 0)], renamed), "PQ", np.pad(a, [(0, 0), (1, 0)]))


@pytest.mark.parametrize("dtype", [np.float16, BF16, np.float64, np.int8, np.uint64, bool])
def test_moving_elements_of_any_type(dtype):
    with Checks(dtype) as c:
        x, a = c.input("AB", [[1, 0, 2], [0, 3, 1]])
        c.expect(ng.pad(ng.Transpose(x)[::-1], [0, 1]), "BA", np.pad(a.T[::-1], [(0, 0), (1, 1)]))
        c.expect(ng.concat_along_axis([x, x], x.axes[0]), "AB", np.vstack([a, a]))
        c.expect(ng.gather(x, 2, x.axes[1]), "A", a[:, 2])
        c.expect(ng.sort(x, x.axes[1]), "AB", np.sort(a.astype(float)))
        c.expect(ng.one_hot(x, c.axes("C")[0]), "CAB", np.arange(4)[:, None, None] == a, np.float32)


def test_a_length_may_be_set_again():
    c = Checks(D=1, H=4, W=4, T=1, R=1, S=1, K=2, N=7)
    x = ng.placeholder(c.axes("CDHWN"))
    filter = ng.constant(1, c.axes("CTRSK"))
    results = [
        ng.convolution({}, x, filter, c.axes("KDHWN")),
        ng.pooling({}, x, x.axes),
        ng.map_roles(x, {"N": "M"}),
        ng.cast_axes(x, [ng.make_axis() for _ in x.axes]),
        ng.pad(x, [1, 0, 0, 0, 0])[1:],
    ]
    for length in (2, 3):
        x.axes[-1].length = length
        found = ng.transformers.make_transformer().computation(results, x)(np.ones(x.shape))
        assert [y.shape for y in found] == [y.shape for y in results]
        assert {y.shape[-1] for y in found} == {length}


# Convolution and pooling.


def windows(x, sizes, strides, padding, dilation, fill):
    """Yield each tap's index, and what it sees at every position of x, which is (channels, *space, batch)."""
    x = np.pad(x.astype(float), [(0, 0), *padding, (0, 0)], constant_values=fill)
    for tap in np.ndindex(*sizes):
        slices = []
        for offset, size, stride, gap, length in zip(
            tap, sizes, strides, dilation, x.shape[1:], strict=False
        ):
            slices.append(slice(offset * gap, length - (size - 1 - offset) * gap, stride))
        yield tap, x[:, *slices]


def convolved(x, filter, strides, padding, dilation, groups=1):
    """Convolve in NumPy, with a filter of (channels, *taps, outputs)."""
    parts = [
        sum(
            np.einsum("c...,ck->k...", seen, weights[:, *tap].astype(float))
            for tap, seen in windows(image, weights.shape[1:-1], strides, padding, dilation, 0)
        )
        for image, weights in zip(np.split(x, groups), np.split(filter, groups, -1), strict=True)
    ]
    return np.concatenate(parts)


def pooled(op, x, *settings):
    """Pool in NumPy. The padding is NaN, which the reduction leaves out."""
    reduce = np.nanmax if op == "max" else np.nanmean
    return reduce([seen for _, seen in windows(x, *settings, np.nan)], 0)


SPACE = {"D": 4, "H": 5, "W": 7, "T": 2, "R": 3, "S": 2, "K": 6, "N": 2}
# Each case has the spatial axes, the filter's taps, the strides, the padding, the dilation and the groups.
SLIDES = [
    ("W", "S", [1], [(0, 0)], [1], 1),
    ("W", "S", [3], [(2, 0)], [2], 2),
    ("HW", "RS", [2, 1], [(1, 2), (0, 1)], [1, 3], 1),
    ("HW", "RS", [1, 2], [(1, 1), (1, 0)], [2, 1], 2),
    ("DHW", "TRS", [2, 1, 3], [(0, 1), (1, 1), (1, 0)], [1, 2, 1], 2),
]


def shuffled(c, axes, values):
    """Return an input that holds the values with its axes in a random order."""
    order = c.random.permutation(len(axes))
    return c.input([axes[i] for i in order], values.transpose(order))[0]


@pytest.mark.parametrize(
    ("dtype", "sizing"),
    [(np.float32, "fixed"), (np.float32, "unset"), (np.float64, "set later"), (np.float16, "fixed")],
)
def test_conv_and_pool_go_by_name(dtype, sizing):
    with Checks(dtype, sizing, **SPACE) as c:
        for space, taps, strides, padding, dilation, groups in SLIDES:
            along = c.axes(space)
            sizes = [SPACE[tap] for tap in taps]
            a = c.random.normal(size=(4, *(SPACE[name] for name in space), 2)).astype(dtype)
            w = c.random.normal(size=(4 // groups, *sizes, 6)).astype(dtype)
            x = shuffled(c, c.axes(f"C{space}N"), a)
            filter = shuffled(c, [ng.make_axis(len(w), "C"), *c.axes(taps), ng.make_axis(6, "K")], w)
            order = [f"C{space}N".index(name) for name in x.axes.names]
            settings = {"strides": strides, "padding": padding, "dilation": dilation}
            c.expect(
                ng.conv(x, filter, dict(zip(along, c.axes(taps), strict=True)), groups=groups, **settings),
                "".join(x.axes.names).replace("C", "K"),
                convolved(a, w, strides, padding, dilation, groups).transpose(order),
            )
            for op in ("max", "avg"):
                y = ng.pool(x, dict(zip(along, sizes, strict=True)), op, **settings)
                c.expect(y, x.axes.names, pooled(op, a, sizes, strides, padding, dilation).transpose(order))


def test_other_ways_to_describe_a_window():
    with Checks(np.int32, **SPACE) as c:
        x, a = c.input("CHWN", low=-9, high=9)
        C, H, W, _ = x.axes
        taps = [ng.make_axis(3, "H"), ng.make_axis(2, "W")]
        filter, w = c.input([C, *taps, *c.axes("K")], low=-9, high=9)
        y = ng.conv(x, filter, {H: taps[0], W: taps[1]}, strides={W: 2}, padding={"H": (0, 1)}, dilation=2)
        c.expect(y, "KHWN", convolved(a, w, [1, 2], [(0, 1), (0, 0)], [2, 2]))
        y = ng.pool(x, {H: 2, W: 2}, strides=2, padding=1)
        c.expect(y, "CHWN", pooled("max", a, [2, 2], [2, 2], [(1, 1)] * 2, [1, 1]))
        signal, filter = c.input("W", low=-9, high=9), c.input("R", low=-9, high=9)
        c.expect(ng.conv(signal[0], filter[0], {W: c.axes("R")[0]}), "W", np.correlate(signal[1], filter[1]))


PARAMS = {"pad_d": 0, "pad_h": 1, "pad_w": 2, "str_d": 1, "str_h": 2, "str_w": 3, "dil_d": 2, "dil_w": 1}
SETTINGS = [1, 2, 3], [(0, 0), (1, 1), (2, 2)], [2, 1, 1]


@each_sizing
def test_convolution_and_pooling_go_by_position(sizing):
    with Checks(sizing=sizing, **SPACE) as c:
        (x, a), (filter, w) = c.input("CWDHN"), c.input("CTSRK")  # The names play no part.
        expected = convolved(a, w, *SETTINGS)
        axes = [ng.make_axis(n, name) for n, name in zip(expected.shape, "KMPQN", strict=True)]
        c.expect(ng.convolution(PARAMS, x, filter, axes), "KMPQN", expected)
        params = {"J": 2, "T": 1, "R": 2, "S": 3, "str_c": 2, "str_w": 2, "pad_c": 1, "pad_h": 1}
        padding = [(1, 1), (0, 0), (1, 1), (0, 0)]
        for op in ("max", "avg"):
            y = ng.pooling(params | {"op": op}, x, [ng.make_axis(name=name) for name in "KMPQN"])
            c.expect(y, "KMPQN", pooled(op, a[None], [2, 1, 2, 3], [2, 1, 1, 2], padding, [1] * 4)[0])


@pytest.mark.parametrize("sizing", ["fixed", "set later"])
@pytest.mark.parametrize("space", [(4, 5, 7), (4, 6, 8)], ids=["least", "longer"])
def test_deconvolution_is_the_transpose_of_convolution(sizing, space):
    lengths = dict(zip("DHW", space, strict=True))
    with Checks(sizing=sizing, **SPACE | lengths | {"K": 2, "M": 2, "P": 3, "Q": 4}) as c:
        y, b = c.input("CMPQN")
        filter, w = c.input("KTRSC")
        units = np.eye(2 * math.prod(space)).reshape(2, *space, -1)
        expected = np.einsum("cmpqu,cmpqn->un", convolved(units, w, *SETTINGS), b).reshape(2, *space, 2)
        c.expect(ng.deconvolution(PARAMS, y, filter, c.axes("KDHWN")), "KDHWN", expected)
        unsized = [ng.make_axis(name=name) for name in "KXYZN"]
        c.expect(ng.deconvolution(PARAMS, y, filter, unsized), "KXYZN", expected[:, :4, :5, :7])


# Indexing, sorting and CTC.


@each_sizing
def test_gather_and_scatter_add(sizing):
    with Checks(sizing=sizing) as c:
        x, a = c.input("ACB")
        u, updates = c.input("BNA")
        along = x.axes[1]
        ids, at = c.input("N", [3, 0, -1, 1, 0], np.int32)
        c.expect(ng.gather(x, ids, along), "ANB", a[:, at])
        c.expect(ng.gather(x, ng.cast(ids, np.float32), along), "ANB", a[:, at])
        paired, each = c.input("BA", [[0, 1], [3, 3], [2, 0]], np.uint8)
        c.expect(ng.gather(x, paired, along), "AB", np.take_along_axis(a, each.T[:, None], 1)[:, 0])
        totals, counts = a.copy(), a.copy()
        np.add.at(totals, np.s_[:, at], updates.T)
        np.add.at(counts, np.s_[:, at], 1)
        c.expect(ng.scatter_add(x, ids, u, along), "ACB", totals)
        c.expect(ng.scatter_add(x, ids, 1, along), "ACB", counts)


def test_an_index_out_of_range_fails_the_call():
    x = ng.constant([1, 2, 3])
    at = ng.placeholder((), np.int32)
    pick = ng.transformers.make_transformer().computation(ng.gather(x, at, x.axes[0]), at)
    with pytest.raises(ValueError, match="out of range"):
        pick(3)


@each_sizing
def test_lookuptable(sizing):
    with Checks(sizing=sizing, V=6) as c:
        lut, table = c.input("VC")
        idx, at = c.input("AB", [[5, 0, 0], [2, 1, 5]])
        rows = table[at.astype(int)]
        c.expect(ng.lookuptable(lut, idx, c.axes("ABC")), "ABC", rows)
        c.expect(ng.lookuptable(ng.Transpose(lut), idx, c.axes("BCA")), "BCA", rows.transpose(1, 2, 0))
        c.expect(ng.lookuptable(lut, idx, c.axes("CBA"), update=False, pad_idx=0), "CBA", rows.T)


@pytest.mark.parametrize(("length", "sizing"), [(1, "fixed"), (8, "fixed"), (37, "fixed"), (37, "unset")])
def test_sorting_is_stable_and_puts_nan_last(length, sizing):
    with Checks(sizing=sizing, W=length) as c:
        x, a = c.input("AWB", c.random.choice([-np.inf, -1, 0, 2, 3.5, np.inf, np.nan], (2, length, 3)))
        c.expect(ng.sort(x, x.axes[1]), "AWB", np.sort(a, 1))
        c.expect(ng.argsort(x, x.axes[1]), "AWB", np.argsort(a, 1, kind="stable"), np.int32)


def cost_over_alignments(logits, labels):
    """Return the CTC cost by brute force, summing over every path that collapses to the labels."""
    chances = softmax(logits.astype(float), 1)
    total = sum(
        math.prod(chances[step, symbol] for step, symbol in enumerate(path))
        for path in itertools.product(range(logits.shape[1]), repeat=len(logits))
        if [symbol for symbol, _ in itertools.groupby(path) if symbol] == labels
    )
    return -math.log(total) if total else math.inf


@pytest.mark.parametrize(
    ("dtype", "sizing"), [(np.float32, "fixed"), (np.float64, "unset"), (np.float16, "set later")]
)
def test_ctc_sums_over_alignments(dtype, sizing):
    # Each item has its labels, and its duration in percent.
    items = [([1, 2], 100), ([2, 2], 60), ([], 100), ([1, 2, 1, 1], 100), ([1, 1], 40), ([2], 39), ([], 0)]
    items += [([1, 2, 1, 2, 1], 100), ([1, 2, 1, 2, 1, 2], 100), ([2, 1], 80)]
    flat = [label for labels, _ in items for label in labels]
    with Checks(dtype, sizing, REC=5, N=len(items), V=3, L=len(flat)) as c:
        x, a = c.input("REC N V")
        labels, _ = c.input("L", flat, np.int32)
        percents, _ = c.input("N", [percent for _, percent in items], np.uint8)
        counts, _ = c.input("N", [len(labels) for labels, _ in items], np.float32)
        costs = [cost_over_alignments(a[: 5 * p // 100, n], wanted) for n, (wanted, p) in enumerate(items)]
        c.expect(ng.ctc(x, labels, percents, counts), "N", costs)


@pytest.mark.parametrize("index", [np.nan, 1.7, -0.5])
def test_a_float_index_must_be_whole(transformer, index):
    A = ng.make_axis(3, "A")
    at = ng.placeholder(())
    compiled = transformer.computation(ng.gather(ng.constant([4, 5, 6], A), at, A), at)
    assert compiled(-1.0) == 6
    with pytest.raises(ng.NGraphError, match="out of range"):
        compiled(index)


def test_the_padding_row_may_be_counted_from_the_end(transformer):
    V, F, T = ng.make_axis(3, "V"), ng.make_axis(1, "F"), ng.make_axis(3, "T")
    table = ng.variable([V, F])
    rows = ng.lookuptable(table, ng.constant([0, 2, -1], T), [T, F], pad_idx=-1)
    assert transformer.computation(ng.deriv(rows, table, 1))().tolist() == [[1], [0], [0]]


def test_ctc_refuses_labels_and_lengths_that_cannot_be(transformer):
    T, N, V, L = (ng.make_axis(length) for length in (4, 1, 3, 2))
    labels, percents, counts = ng.placeholder(L), ng.placeholder(N), ng.placeholder(N)
    compiled = transformer.computation(
        ng.ctc(ng.constant(0, [T, N, V]), labels, percents, counts), labels, percents, counts
    )
    assert np.isfinite(compiled([1, 2], [100], [2]))
    for wrong in [([1, -1], [100], [2]), ([0, 2], [100], [2]), ([1, 2], [150], [2]), ([1, 2], [100], [-1])]:
        with pytest.raises(ng.NGraphError, match="out of range"):
            compiled(*wrong)
