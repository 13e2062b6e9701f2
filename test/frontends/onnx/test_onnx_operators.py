"""ONNX's operators against ONNX Runtime, at sizes that reach vector bodies and tails."""

import itertools

import ml_dtypes
import numpy as np
import pytest
from onnx_models import (
    assert_matches_onnx_runtime,
    assert_same,
    cases,
    check,
    floats,
    indices,
    ints,
    model,
    node,
    run_single,
    single,
)

import ngraph as ng

pytestmark = pytest.mark.on_devices(one_in=6)

F32 = np.float32
LAST = np.iinfo(np.int64).max


@cases(
    "x, w, attributes",
    ((2, 5, 67), (19, 5, 3), {}),
    ((1, 6, 41), (9, 2, 5), {"group": 3, "strides": [2], "dilations": [3], "pads": [7, 2]}),
    ((1, 3, 45, 39), (17, 3, 7, 7), {"strides": [2, 2], "pads": [3, 3, 3, 3], "kernel_shape": [7, 7]}),
    ((2, 19, 13, 21), (35, 19, 3, 3), {"pads": [1, 1, 1, 1]}),
    ((1, 33, 9, 11), (70, 33, 1, 1), {"strides": [2, 1]}),
    ((1, 5, 7, 9), (3, 5, 1, 1), {"pads": [2, 0, 1, 3]}),
    ((1, 7, 17, 19), (5, 7, 2, 5), {"strides": [3, 2], "dilations": [2, 1], "pads": [0, 3, 2, 1]}),
    ((2, 12, 11, 13), (34, 6, 3, 3), {"group": 2, "pads": [1, 0, 0, 1]}),
    ((1, 37, 15, 17), (37, 1, 3, 3), {"group": 37, "pads": [1, 1, 1, 1]}),
    ((2, 11, 15, 19), (33, 1, 5, 5), {"group": 11, "strides": [2, 2], "pads": [2, 1, 2, 1]}),
    ((1, 18, 9, 9), (6, 3, 3, 3), {"group": 6}),
    ((1, 4, 3, 3), (21, 4, 3, 3), {}),
    ((1, 3, 14, 17), (9, 3, 4, 3), {"auto_pad": "SAME_UPPER", "strides": [2, 3]}),
    ((1, 3, 14, 17), (9, 3, 3, 4), {"auto_pad": "SAME_LOWER", "strides": [2, 1]}),
    ((1, 3, 14, 16), (9, 3, 1, 2), {"auto_pad": "SAME_UPPER", "strides": [2, 3]}),
    ((1, 3, 14, 17), (9, 3, 3, 3), {"auto_pad": "VALID", "dilations": [2, 3]}),
    ((1, 4, 5, 9, 19), (18, 2, 2, 3, 3), {"group": 2, "strides": [1, 2, 1], "pads": [1, 0, 1, 0, 2, 1]}),
    ((0, 3, 9, 9), (5, 3, 3, 3), {}),
)
@pytest.mark.parametrize("fed", [1, 3], ids=["stored", "fed"])
def test_conv(x, w, attributes, fed):
    check("Conv", floats(*x), floats(*w), floats(w[0]), fed=fed, **attributes)


@cases(
    "shape, attributes",
    ((2, 3, 67), {"kernel_shape": [4], "strides": [3], "pads": [1, 2]}),
    ((1, 19, 23, 37), {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1, 1, 1, 1]}),
    ((1, 5, 14, 38), {"kernel_shape": [3, 3], "strides": [2, 2], "ceil_mode": 1}),
    ((1, 5, 17, 18), {"kernel_shape": [2, 3], "strides": [2, 2], "pads": [1, 1, 1, 1], "ceil_mode": 1}),
    ((1, 5, 17, 37), {"kernel_shape": [3, 2], "dilations": [2, 3], "pads": [2, 0, 1, 1]}),
    ((1, 2, 18, 20), {"kernel_shape": [3, 3], "dilations": [2, 2], "strides": [3, 4], "ceil_mode": 1}),
    ((1, 2, 1, 2), {"kernel_shape": [2, 3], "strides": [2, 2], "ceil_mode": 1}),
    ((1, 3, 14, 17), {"kernel_shape": [3, 4], "strides": [2, 2], "auto_pad": "SAME_UPPER"}),
    ((1, 3, 14, 17), {"kernel_shape": [3, 4], "strides": [2, 2], "auto_pad": "SAME_LOWER"}),
    ((1, 3, 14, 17), {"kernel_shape": [3, 4], "strides": [2, 2], "auto_pad": "VALID"}),
    ((1, 3, 5, 7, 19), {"kernel_shape": [2, 3, 2], "strides": [1, 2, 2], "pads": [0, 1, 1, 1, 1, 0]}),
)
@cases("operator, more", ("MaxPool", {}), ("AveragePool", {}), ("AveragePool", {"count_include_pad": 1}))
def test_pool(operator, more, shape, attributes):
    check(operator, floats(*shape) - 2, **attributes, **more)


@cases(
    "a, b",
    ((37, 53), (53, 71)),
    ((53,), (53, 71)),
    ((37, 53), (53,)),
    ((131,), (131,)),
    ((19,), (2, 3, 19, 21)),
    ((2, 3, 21, 19), (19,)),
    ((3, 7, 19), (19, 35)),
    ((7, 19), (3, 19, 35)),
    ((2, 1, 7, 19), (3, 19, 17)),
    ((1, 3, 1, 1), (2, 1, 1, 17)),
    ((0, 5), (5, 3)),
)
@pytest.mark.parametrize("fed", [1, 2], ids=["stored", "fed"])
def test_matmul(a, b, fed):
    check("MatMul", floats(*a), floats(*b, seed=1), fed=fed)


@cases(
    "transposed, bias", *zip(itertools.product([0, 1], [0, 1]), [(), (35,), (13, 1), (13, 35)], strict=True)
)
def test_gemm(transposed, bias):
    a = floats(29, 13) if transposed[0] else floats(13, 29)
    b = floats(35, 29) if transposed[1] else floats(29, 35)
    check("Gemm", a, b, floats(*bias), transA=transposed[0], transB=transposed[1], alpha=0.5, beta=-2.0)


@cases(
    "old, new, allowzero",
    ((6, 35), (10, 21), 0),
    ((2, 3, 35), (0, -1), 0),
    ((2, 3, 35), (-1, 0, 5, 7), 0),
    ((1, 37, 1), (37, 1, 1, 1), 0),
    ((1, 1), (), 0),
    ((), (1, -1), 0),
    ((0, 3, 4), (-1, 6), 0),
    ((0, 3, 4), (0, 12), 0),
    ((0, 3, 4), (5, 0), 1),
)
def test_reshape(old, new, allowzero):
    check("Reshape", floats(*old), ints(*new), allowzero=allowzero)


@cases(
    "starts, ends, axes, steps",
    ([1], [LAST], [-1], [1]),
    ([-1], [-LAST], [2], [-1]),
    ([1, 60], [-1, 2], [1, 2], [2, -3]),
    ([-100, 100], [100, -100], [0, 2], [1, -2]),
    ([-100], [-200], [2], [-1]),
    ([5], [2], [1], [1]),
    ([2], [LAST], [2], [LAST]),
)
def test_slice(starts, ends, axes, steps):
    check("Slice", floats(3, 7, 67), *(ints(*each) for each in (starts, ends, axes, steps)))


@cases(
    "operator, chosen, attributes",
    ("Gather", indices(5, 2, 19), {}),
    ("Gather", indices(7), {"axis": 1}),
    ("Gather", indices(37, 21, dtype=np.int32), {"axis": -1}),
    ("Gather", indices(7, 0), {"axis": 1}),
    ("GatherElements", indices(37, 5, 7, 41), {"axis": 2}),
    ("GatherElements", indices(5, 9, 3, 19), {}),
    ("GatherND", indices(5, 19, 2), {}),
    ("GatherND", indices(5, 3), {}),
    ("GatherND", indices(7, 5, 19, 2), {"batch_dims": 1}),
    ("GatherND", indices(37, 5, 7, 1), {"batch_dims": 2}),
)
@pytest.mark.parametrize("fed", [1, 2], ids=["stored", "fed"])
def test_gather(operator, chosen, attributes, fed):
    check(operator, floats(5, 7, 37), chosen, fed=fed, **attributes)


X = floats(3, 5, 37)
WHOLE = indices(1000, 3, 5, 37, dtype=np.int32)
EXTREMES = np.resize(F32([-np.inf, -7, 0.5, 7, np.inf]), 37)
STATISTICS = [floats(5, seed=1), floats(5, seed=2), floats(5, seed=3), np.abs(floats(5))]


@cases(
    "operator, opset, operands, attributes",
    ("Clip", 7, [EXTREMES], {"min": -1.0, "max": 2.0}),
    ("Clip", 10, [EXTREMES], {"min": -1.0}),
    ("Clip", 11, [EXTREMES, None, F32(2)], {}),
    ("Clip", 13, [EXTREMES, F32(3), F32(2)], {}),
    ("Clip", 12, [WHOLE, np.int32(-5)], {}),
    ("Slice", 9, [X], {"starts": [1, -30], "ends": [1000, -1], "axes": [0, 2]}),
    ("Slice", 9, [X], {"starts": [1, 2], "ends": [2, 4]}),
    ("Pad", 10, [X], {"pads": [0, 1, 2, 1, 0, 3], "value": 1.5}),
    ("Pad", 11, [X, ints(0, -1, 2, 1, 2, -3), F32(-np.inf)], {}),
    ("Pad", 18, [WHOLE, ints(2, 1), None, ints(-1)], {}),
    ("Squeeze", 11, [floats(1, 37, 1)], {"axes": [-1]}),
    ("Squeeze", 7, [floats(1, 37, 1)], {}),
    ("Squeeze", 13, [floats(1, 37, 1), ints()], {}),
    ("Unsqueeze", 11, [X], {"axes": [-1, 1]}),
    ("Split", 11, [X], {"axis": -1, "split": [17, 0, 20], "results": 3}),
    ("Split", 7, [X], {"results": 3}),
    ("Split", 18, [X], {"axis": 2, "num_outputs": 3, "results": 3}),
    ("ReduceSum", 11, [X], {"axes": [0, -1], "keepdims": 0}),
    ("ReduceSum", 13, [X, ints()], {}),
    ("ReduceMean", 17, [X], {"axes": [1]}),
    ("ReduceMean", 18, [WHOLE, ints(2)], {}),
    ("ReduceMax", 7, [X], {"axes": [2]}),
    ("ReduceMin", 12, [WHOLE], {"keepdims": 0}),
    ("ReduceProd", 13, [X], {"axes": [1]}),
    ("ReduceL2", 13, [WHOLE], {"axes": [2]}),
    ("ReduceL2", 18, [X], {"noop_with_empty_axes": 1}),
    ("Softmax", 7, [X], {}),
    ("Softmax", 12, [X], {"axis": 0}),
    ("Softmax", 13, [X], {"axis": 1}),
    ("LogSoftmax", 11, [X], {"axis": -2}),
    ("LogSoftmax", 13, [X * 30], {}),
    ("Dropout", 7, [X], {"ratio": 0.5}),
    ("Dropout", 12, [X, F32(0.5)], {"results": 2}),
    ("BatchNormalization", 7, [X, *STATISTICS], {"spatial": 1, "epsilon": 0.1}),
    ("BatchNormalization", 15, [floats(37, 5), *STATISTICS], {}),
    ("InstanceNormalization", 7, [X, *STATISTICS[:2]], {}),
    ("LayerNormalization", 17, [X, floats(5, 37), floats(5, 37)], {"axis": 1, "results": 3}),
    ("LayerNormalization", 12, [X, floats(37), floats(37)], {}),
    ("GlobalAveragePool", 7, [X], {}),
    ("GlobalMaxPool", 7, [floats(2, 19, 7, 7)], {}),
    ("PRelu", 7, [X, floats(5, 1)], {}),
    ("Flatten", 11, [X], {"axis": -1}),
    ("Flatten", 7, [X], {"axis": 3}),
    ("Tile", 7, [X, ints(2, 1, 3)], {}),
    ("Tile", 13, [X, ints(2, 0, 1)], {}),
    ("Expand", 8, [floats(5, 1), ints(2, 1, 37)], {}),
    ("Concat", 11, [X, floats(3, 5, 0), floats(3, 5, 19)], {"axis": -1}),
    ("Trilu", 14, [X, ints(3)], {"upper": 0}),
    ("Mean", 8, [X, floats(37), floats(5, 1)], {}),
    ("Pow", 12, [X, np.int64(3)], {}),
    ("Pow", 15, [WHOLE, np.int64(3)], {}),
    ("Cast", 9, [X * 9], {"to": 6}),
    ("Range", 11, [F32(1), F32(-9), F32(-0.3)], {"fed": 0}),
)
def test_forms(operator, opset, operands, attributes):
    check(operator, *operands, opset=opset, **attributes)


def test_integer_powers_are_exact():
    base, exponent = ints(3, -7, 2, 0, 0, -1, -1, 2), ints(39, 21, 62, 0, 64, 65, -3, -1)
    assert run_single("Pow", base, exponent, fed=2).tolist() == [3**39, -(7**21), 2**62, 1, 0, -1, -1, 0]


def test_a_mean_of_integers_does_not_overflow():
    assert run_single("ReduceMean", np.full(37, 2**30, np.int32)).tolist() == [2**30]


@cases(
    "operator, operands, attributes, message",
    ("Relu", [X], {"alpha": 0.1}, "no attribute 'alpha' in opset 21"),
    ("Clip", [X, F32(0)], {"opset": 10}, "2 inputs, but opset 10 allows at most 1"),
    ("Clip", [X, floats(37)], {}, "input 1 must be one number"),
    ("Add", [X], {}, "input 1 is missing"),
    ("Add", [X, WHOLE], {}, "must have one type, but are float32 and int32"),
    ("Add", [X, floats(5)], {}, "do not broadcast"),
    ("Add", [X.astype(np.complex64)] * 2, {}, "complex64 is not supported"),
    ("LeakyRelu", [WHOLE], {}, "input 0 cannot be int32"),
    ("Reshape", [X, F32([np.nan])], {}, "input 1 cannot be float32"),
    ("Reshape", [X, ints(2, -1)], {}, "cannot reshape"),
    ("Reshape", [floats(0, 3), ints(-1, 0)], {"allowzero": 1}, "cannot reshape"),
    ("Reshape", [X, ints(7, -1)], {"fed": 2}, "cannot reshape"),
    ("Slice", [X, ints(0, 1), ints(2, 2), ints(2, -1)], {}, "repeat one"),
    ("Split", [X], {"results": 3, "num_outputs": 2}, "num_outputs is 2"),
    ("Gather", [X, ints(3)], {}, "out of range"),
    ("Gemm", [floats(1, 3), floats(3, 2), floats(4, 2)], {}, r"does not broadcast to \[1, 2\]"),
    ("Gemm", [np.ones((2, 2), np.uint32)] * 2, {"alpha": -1.0}, "a whole number that uint32 holds"),
    ("Conv", [X, floats(1, 5, 3), floats(37)], {}, "37 values for 1 channels"),
    ("Conv", [X, floats(2, 5, 3)], {"kernel_shape": [5]}, "kernel_shape is"),
    ("Conv", [X, floats(2, 5, 38)], {}, "does not fit in a length of 37"),
    ("MaxPool", [X], {"kernel_shape": [2], "pads": [0, -1], "ceil_mode": 1}, "do not fit"),
    (
        "BatchNormalization",
        [X, *STATISTICS],
        {"opset": 7, "spatial": 0},
        r"cannot reshape \[5\] to \[5, 37\]",
    ),
    ("MaxPool", [X], {"kernel_shape": [39]}, "does not fit in a length of 37"),
    ("MaxPool", [X], {"kernel_shape": [2], "ceil_mode": 2}, "must be 0 or 1"),
    ("Conv", [X, floats(2, 5, 2)], {"dilations": [2**62], "auto_pad": "SAME_LOWER"}, "too many elements"),
    ("Split", [X], {"opset": 13, "results": 2}, "cannot split a length of 3"),
    ("Add", [X, X], {"opset": 6}, "has opset 6"),
    ("Relu", [X], {"opset": 99}, "has opset 99"),
)
def test_refusals(operator, operands, attributes, message):
    with pytest.raises(ng.NGraphError, match=message):
        run_single(operator, *operands, **attributes)


# Dynamic dimensions.


def cnn(shape, *flatten):
    nodes = [
        node("Conv", "x w b", "c", pads=[1, 1, 1, 1], strides=[2, 1]),
        node("Relu", "c", "r"),
        node("MaxPool", "r", "m", kernel_shape=[2, 2], strides=[2, 2]),
        node("AveragePool", "m", "a", kernel_shape=[3, 3], pads=[1, 1, 1, 1]),
        node("GlobalAveragePool", "a", "g"),
        *flatten,
        node("Gemm", "f v", "l", transB=1),
        node("Softmax", "l"),
    ]
    weights = {"w": floats(19, 3, 3, 3) / 5, "b": floats(19), "v": floats(10, 19) / 4}
    return model(nodes, {"x": shape}, weights)


def constant(name, *values):
    return node("Constant", "", name, value_ints=list(values))


@pytest.mark.parametrize(
    "flatten",
    [
        [node("Flatten", "g", "f")],
        *([constant("s", *s), node("Reshape", "g s", "f")] for s in [(0, -1), (-1, 19)]),
    ],
)
def test_a_free_batch_compiles_once(flatten):
    proto = cnn(["N", 3, 13, 21], *flatten)
    compiled = assert_matches_onnx_runtime(proto, *({"x": floats(n, 3, 13, 21)} for n in (1, 2, 7, 33)))
    assert compiled(floats(0, 3, 13, 21))[0].shape == (0, 10)
    assert compiled.stats.compilations == 1


def test_free_height_and_width_compile_once():
    proto = cnn([None, 3, "H", "W"], node("Flatten", "g", "f"))
    feeds = ({"x": floats(2, 3, h, w)} for h, w in [(3, 2), (13, 21), (32, 67)])
    assert assert_matches_onnx_runtime(proto, *feeds).stats.compilations == 1


@pytest.mark.parametrize("name", ["N", "2*s0 + 1", "批次 größe", 'a"b\\', "?", "min", "d0", "7", None, -1])
def test_any_text_names_a_length(name):
    nodes = [node("MatMul", "x w", "h"), node("Tanh", "h", "t"), node("MatMul", "t v")]
    proto = model(nodes, {"x": [name, None, 19]}, {"w": floats(19, 35) / 4, "v": floats(35, 5)})
    feeds = [{"x": floats(n, 2, 19)} for n in (0, 1, 37)]
    assert assert_matches_onnx_runtime(proto, *feeds).stats.compilations == 1


def test_shape_arithmetic_compiles_once():
    nodes = [
        node("Shape", "x", "s"),
        node("Gather", "s one", "t"),
        node("Mul", "t two", "u"),
        node("Concat", "rest u", "new", axis=0),
        node("Reshape", "x new"),
    ]
    proto = model(nodes, {"x": ["N", "T", 6]}, {"one": ints(1), "two": ints(2), "rest": ints(-1)})
    feeds = ({"x": floats(n, t, 6)} for n, t in [(1, 5), (3, 19), (1, 5), (3, 19)])
    assert assert_matches_onnx_runtime(proto, *feeds).stats.compilations == 1


@pytest.mark.parametrize("other", ["N", "M"])
def test_free_lengths_may_broadcast(other):
    proto = model([node("Sub", "a b")], {"a": ["N", 19], "b": [other, 19]})
    feeds = ({"a": floats(n, 19), "b": floats(m, 19, seed=1)} for n, m in [(5, 5), (1, 5), (5, 1), (0, 1)])
    compiled = assert_matches_onnx_runtime(proto, *feeds)
    with pytest.raises(ng.NGraphError, match="do not broadcast"):
        compiled(floats(2, 19), floats(3, 19))


def test_lengths_that_never_agree_may_still_broadcast():
    proto = model(
        [node("Concat", "x one", "c", axis=0), node("Add", "c x")], {"x": ["N"]}, {"one": floats(1)}
    )
    assert_matches_onnx_runtime(proto, {"x": floats(1)}, {"x": floats(0)})


def test_an_input_without_a_shape():
    proto = model([node("Softmax", "x")], {"x": None})
    assert_matches_onnx_runtime(proto, {"x": floats(37)}, {"x": floats(2, 3, 19)})


def outcome(function, x):
    try:
        return function(x)
    except ng.NGraphError:
        return ()


@cases(
    "operator, operands, attributes",
    ("Reshape", [ints(0, -1)], {}),
    ("Reshape", [ints(-1, 0, 2)], {}),
    ("Reshape", [ints(0, 0, -1, 1)], {}),
    ("Reshape", [ints(-1, 4)], {}),
    ("Flatten", [], {"axis": 2}),
    ("Squeeze", [], {}),
    ("Squeeze", [ints(0)], {}),
    ("Expand", [ints(3, 1, 1)], {}),
    ("Tile", [ints(2, 1, 3)], {}),
    ("Slice", [ints(1), ints(LAST), ints(2)], {}),
    ("Pad", [ints(1, 0, -2, 0, 0, 1)], {}),
    ("Pad", [ints(0, 0, -1, 0, 0, -1)], {}),
    ("Concat", [floats(3, 2, 1)], {"axis": 2}),
    ("Gather", [ints(-1, 1)], {"axis": 2}),
    ("GatherElements", [indices(2, 3, 2, 2)], {"axis": 1}),
    ("GatherND", [indices(2, 3, 1)], {"batch_dims": 1}),
    ("Add", [floats(3, 1, 1)], {}),
    ("MatMul", [floats(6, 5)], {}),
    ("ReduceMean", [ints(0, 2)], {}),
    ("ReduceMax", [ints(2)], {}),
    ("LogSoftmax", [], {}),
    ("InstanceNormalization", [floats(2), floats(2)], {}),
    ("Trilu", [], {}),
    ("Size", [], {}),
    ("Conv", [floats(3, 2, 3)], {"strides": [2], "pads": [1, 1]}),
    ("Conv", [floats(3, 2, 2)], {"auto_pad": "SAME_LOWER"}),
    ("MaxPool", [], {"kernel_shape": [3], "strides": [2]}),
    ("MaxPool", [], {"kernel_shape": [3], "strides": [2], "ceil_mode": 1}),
    ("AveragePool", [], {"kernel_shape": [3], "pads": [1, 2]}),
    ("AveragePool", [], {"kernel_shape": [3], "pads": [1, 2], "count_include_pad": 1}),
)
def test_free_and_fixed_lengths_agree(operator, operands, attributes):
    proto, _ = single(operator, floats(1, 2, 1), *operands, **attributes)
    free = ng.compile(proto, shapes={"x0": ["N", 2, "T"]})

    def fixed(x):
        return ng.compile(proto, shapes={"x0": x.shape}, device="reference")(x)

    for shape in [(3, 2, 6), (1, 2, 1), (0, 2, 6), (3, 2, 0), (2, 2, 37)]:
        got, want = outcome(free, floats(*shape)), outcome(fixed, floats(*shape))
        assert_same(got, want)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_clip_without_limits_stops_at_the_largest_16_bit_float(dtype):
    x, largest = np.array([-np.inf, 1, np.inf], dtype), float(ml_dtypes.finfo(dtype).max)
    (y,) = ng.compile(model([node("Clip", "x")], {"x": x}))(x)
    assert y.astype(float).tolist() == [-largest, 1, largest]


@pytest.mark.parametrize("operator", ["MaxPool", "AveragePool", "LpPool"])
def test_a_pool_whose_same_padding_would_crop_its_input_is_refused(operator):
    x = np.arange(1, 9, dtype=np.float32).reshape(1, 1, 8)
    proto, _ = single(operator, x, kernel_shape=[1], strides=[4], auto_pad="SAME_UPPER")
    with pytest.raises(ng.NGraphError, match=r"SAME padding negative.*explicit pads"):
        ng.compile(proto, device="reference")
    free = ng.compile(proto, shapes={"x0": (1, 1, None)}, device="reference")
    np.testing.assert_array_equal(free(x[..., :6])[0].ravel(), [1, 5])
    with pytest.raises(ng.NGraphError, match="SAME padding negative"):
        free(x)
