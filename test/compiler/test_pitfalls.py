"""Small cases of the kinds of fault that compilers and importers are prone to, each with its right answer.

Each runs on every device. A length of 3 makes a vector's tail alone and a constant that stays in the IR;
67 adds whole vectors, and makes a constant a weight. Operands come both fed and stored, since what is
stored is folded, packed or hoisted.
"""

import numpy as np
import pytest
from onnx_models import assert_same, floats, ints, model, node

import ngraph as ng

pytestmark = [pytest.mark.on_devices, pytest.mark.usefixtures("transformer")]

F32 = np.float32
NAN = F32(np.nan)

each_length = pytest.mark.parametrize("n", [3, 67])
fed_and_stored = pytest.mark.parametrize("stored", [False, True], ids=["fed", "stored"])


def run(device, nodes, fed, operands=None, stored=True, outputs="y", opset=21):
    """Run ONNX nodes. The further operands are either stored in the model, or fed as well."""
    fed, weights = (fed, operands) if stored else (fed | operands, None)
    fed = {name: np.asarray(values) for name, values in fed.items()}
    return ng.compile(model(nodes, fed, weights, outputs.split(), opset), device=device)(**fed)


def leaf(values, axes, stored):
    values = np.asarray(values)
    return ng.constant(values, axes, values.dtype) if stored else ng.variable(axes, values.dtype, values)


def assert_equal(got, want):
    np.testing.assert_array_equal(got, want, strict=True)


# Fusion and the reuse of memory.


@each_length
@fed_and_stored
def test_fusion_keeps_a_value_that_is_also_a_result(device, n, stored):
    x = np.arange(n, dtype=F32) % 3
    nodes = [node("Mul", "x k", "t"), node("Sigmoid", "t", "s"), node("Mul", "x s")]
    s, y = run(device, nodes, {}, {"x": x, "k": F32(1.702)}, stored, "s y")
    assert (s[0], y[0]) == (0.5, 0)
    assert_same([s, y], [gate := 1 / (1 + np.exp(-1.702 * x)), x * gate])


@each_length
def test_a_read_does_not_move_past_a_write(transformer, n):
    A, start = ng.make_axis(n, "A"), np.arange(n, dtype=F32)
    source, copy = ng.variable(A, initial_value=start), ng.variable(A)
    steps = ng.sequential([ng.assign(copy, source), ng.assign(source, source + 1)])
    step = transformer.computation([steps, copy, source])
    for calls in range(2):
        assert_equal(step()[1:], [start + calls, start + calls + 1])


@pytest.mark.parametrize("n", [4, 67, 300])
def test_a_variable_is_flipped_and_transposed_in_place(transformer, n):
    R, S = ng.make_axis(n, "R"), ng.make_axis(n, "S")
    row, square = np.arange(1, n + 1, dtype=F32), floats(n, n)
    x, m = ng.variable(R, initial_value=row), ng.variable([R, S], initial_value=square)
    transformer.computation([ng.assign(x, x[::-1]), ng.assign(m, ng.cast_axes(m, [S, R]))])()
    assert_equal(transformer.get_tensor_view_value(x), row[::-1])
    assert_equal(transformer.get_tensor_view_value(m), square.T)


@each_length
@fed_and_stored
@pytest.mark.parametrize("outputs", ["y", "y t"])
def test_a_value_that_is_still_needed_is_not_overwritten(device, n, stored, outputs):
    nodes = [
        node("Exp", "x", "a"),
        node("Add", "a one", "b"),
        node("Mul", "a b"),
        node("Transpose", "a", "t"),
    ]
    a = np.exp(x := floats(n, n))
    results = run(device, nodes, {}, {"x": x, "one": F32(1)}, stored, outputs)
    assert_same(results, [a * (a + 1), a.T][: len(results)])


# Folding.


@fed_and_stored
@pytest.mark.parametrize(("channels", "width"), [(2, 1), (19, 67)])
def test_a_scale_after_a_transposed_convolution_goes_along_its_outputs(transformer, channels, width, stored):
    """At two channels, W[in, out] = [[1, 2], [3, 4]], x = [1, 0] and the scale [1, 10] give [1, 20]."""
    w = np.arange(1, channels**2 + 1, dtype=F32).reshape(channels, channels)
    x, scale = np.eye(channels, width, dtype=F32), 1 + 9 * np.arange(channels, dtype=F32)
    C, K, W = ng.make_axis(channels, "C"), ng.make_axis(channels, "K"), ng.make_axis(width, "W")
    D, H, N, T, R, S = (ng.make_axis(1, name) for name in "DHNTRS")
    image = leaf(x[:, None, None, :, None], [C, D, H, W, N], stored=False)
    filter = leaf(w.T[:, None, None, None], [K, T, R, S, C], stored)
    y = ng.deconvolution({}, image, filter, [K, D, H, W, N]) * leaf(scale, K, stored)
    assert_equal(transformer.computation(y)()[:, 0, 0, :, 0], scale[:, None] * (w.T @ x))


@fed_and_stored
@pytest.mark.parametrize(("channels", "taps"), [(2, 1), (19, 1), (19, 3)])
def test_a_scale_leaves_a_shared_filter_alone(device, channels, taps, stored):
    x, other = floats(2, 1, channels, 8, 19)
    w, scale = floats(channels, channels, taps, taps), floats(channels, 1, 1)
    nodes = [node("Conv", "x w", "a"), node("Mul", "a scale"), node("Conv", "other w", "z")]

    def convolved(image):
        windows = np.lib.stride_tricks.sliding_window_view(image, (taps, taps), (2, 3))
        return np.einsum("nchwrs,kcrs->nkhw", windows, w)

    results = run(device, nodes, {"x": x, "other": other}, {"w": w, "scale": scale}, stored, "y z")
    assert_same(results, [convolved(x) * scale, convolved(other)])


# Windows.


@each_length
@fed_and_stored
def test_zero_padding_counts_in_a_max_pool(device, n, stored):
    nodes = [
        node("Constant", "", "pads", value_ints=[0, 0, 1, 1, 0, 0, 1, 1]),
        node("Pad", "x pads", "p"),
        node("MaxPool", "p", kernel_shape=[2, 2], strides=[2, 2]),
    ]
    x = -1 - np.arange(4 * n, dtype=F32).reshape(1, n, 2, 2)
    assert_equal(run(device, nodes, {}, {"x": x}, stored)[0], np.zeros_like(x))


@each_length
@pytest.mark.parametrize("operator", ["MaxPool", "AveragePool"])
def test_rounding_up_starts_no_window_in_the_padding(device, n, operator):
    x = floats(1, n, 17)
    pool = node(operator, "x", kernel_shape=[2], strides=[2], pads=[1, 1], ceil_mode=1)
    pairs = np.concatenate([x[..., :1], x], -1).reshape(1, n, 9, 2)
    assert_same(run(device, [pool], {"x": x}), [pairs.max(-1) if operator == "MaxPool" else pairs.mean(-1)])


@each_length
@fed_and_stored
def test_same_padding_is_uneven(device, n, stored):
    x, gains = F32([[[1, 2, 3, 4, 5, 6]]]), np.arange(1, n + 1, dtype=F32)[:, None]
    conv = node("Conv", "x w", strides=[2], auto_pad="SAME_UPPER")
    (y,) = run(device, [conv], {"x": x}, {"w": gains[:, None] * np.ones(3, F32)}, stored)
    assert_equal(y[0], gains * F32([6, 12, 11]))


# Floats.


@pytest.mark.parametrize("n", [4, 67])
@fed_and_stored
def test_an_old_softmax_flattens_its_last_axes(device, n, stored):
    (y,) = run(device, [node("Softmax", "x")], {}, {"x": np.zeros((2, 3, n), F32)}, stored, opset=11)
    assert_same([y], [np.full((2, 3, n), 1 / (3 * n), F32)])


@each_length
@fed_and_stored
def test_nan_wins_on_either_side_of_max_and_min(device, n, stored):
    x, other = np.where(np.eye(n), NAN, 1), np.ones((n, n), F32)
    cases = [("Relu", "x"), ("Clip", "x zero six")]
    cases += [(op, pair) for op in ("Max", "Min") for pair in ("x other", "other x")]
    nodes = [node(*case, f"y{i}") for i, case in enumerate(cases)]
    operands, outputs = {"other": other, "zero": F32(0), "six": F32(6)}, " ".join(y.output[0] for y in nodes)
    for y in run(device, nodes, {"x": x}, operands, stored, outputs):
        assert_equal(y, x)
    for y in run(device, nodes, {"other": other}, {"x": x, "zero": F32(0), "six": F32(6)}, stored, outputs):
        assert_equal(y, x)


@each_length
@fed_and_stored
def test_nan_wins_from_any_place_in_a_reduction(device, n, stored):
    nodes = [
        node("ReduceMax", "x", "along", axes=[2]),
        node("ReduceMax", "x", "across", axes=[1]),
        node("ReduceMin", "x", "least", axes=[2]),
        node("MaxPool", "x", "pooled", kernel_shape=[n]),
        node("LogSoftmax", "x"),
    ]
    x = np.where(np.eye(n), NAN, 1 + np.tri(n, dtype=F32))[None]
    for y in run(device, nodes, {}, {"x": x}, stored, "along across least pooled y", opset=13):
        assert np.isnan(y).all()


@fed_and_stored
def test_tanh_never_exceeds_one(device, stored):
    every_float = np.arange(*F32([7, 9]).view(np.int32), dtype=np.int32).view(F32)
    (y,) = run(device, [node("Tanh", "x")], {}, {"x": every_float}, stored)
    assert 0.9999 < y.min() <= y.max() <= 1


@each_length
@fed_and_stored
def test_attention_to_huge_scores_does_not_overflow(device, n, stored):
    nodes = [node("MatMul", "q k", "s"), node("Mul", "s scale", "t"), node("Softmax", "t", "p")]
    q, k, v = floats(n, 8) * F32(1e10), floats(8, n) * F32(1e11), floats(n, 5)
    chosen, operands = (q @ k).argmax(1), {"k": k, "v": v, "scale": F32(0.35)}
    nodes.append(node("MatMul", "p v"))
    assert_equal(run(device, nodes, {"q": q}, operands, stored, "p")[0], np.eye(n, dtype=F32)[chosen])
    assert_equal(run(device, nodes, {"q": q}, operands, stored, "y")[0], v[chosen])


@each_length
@fed_and_stored
@pytest.mark.parametrize("uniform", [True, False], ids=["scalars", "arrays"])
def test_products_are_rounded_before_they_are_added(device, n, stored, uniform):
    nodes = [node("Mul", "a x", "p"), node("Mul", "b x", "q"), node("Add", "p q")]
    a = F32(1e20) if uniform else np.linspace(1e20, 2e20, n, dtype=F32)
    (y,) = run(device, nodes, {"x": np.full(n, 1e10, F32)}, {"a": a, "b": -a}, stored)
    assert_equal(y, np.zeros(n, F32))


# Integers and sizes.


@each_length
@fed_and_stored
@pytest.mark.parametrize("dtype", [np.int32, F32])
def test_floor_division_of_a_negation_rounds_down(transformer, n, stored, dtype):
    A = ng.make_axis(n, "A")
    x, three = np.resize(dtype([3, 7, 10]), n), leaf(dtype(3), (), stored)
    results = [-ng.floordivide(-leaf(x, A, is_constant), three) for is_constant in (False, True)]
    for y in transformer.computation(results)():
        assert_equal(y, np.resize(dtype([1, 3, 4]), n))


@each_length
@fed_and_stored
def test_onnx_integer_division_truncates(device, n, stored):
    a, b = np.resize(ints(-7, 7), n), np.resize(ints(2, -2), n)
    nodes = [node("Div", "x b", "y"), node("Div", "a b", "folded"), node("Div", "x two", "halved")]
    results = run(device, nodes, {"x": a}, {"a": a, "b": b, "two": np.int64(2)}, stored, "y folded halved")
    assert_same(results, [np.full(n, -3), np.full(n, -3), np.resize(ints(-3, 3), n)])


@pytest.mark.parametrize("n", [4, 67])
@fed_and_stored
def test_an_empty_sum_is_zero(device, n, stored):
    (y,) = run(device, [node("MatMul", "a b")], {"a": floats(n, 0)}, {"b": floats(0, n)}, stored)
    assert_equal(y, np.zeros((n, n), F32))


@pytest.mark.parametrize("n", [4, 67])
def test_a_sum_that_is_empty_at_run_time_keeps_nothing_of_the_last_call(device, n):
    nodes = [node("MatMul", "a b", "p"), node("MatMul", "p p")]
    compiled = ng.compile(model(nodes, {"a": [n, "K"], "b": ["K", n]}), device=device)
    assert compiled(floats(n, 5), floats(5, n))[0].all()
    assert_equal(compiled(floats(n, 0), floats(0, n))[0], np.zeros((n, n), F32))


@each_length
@pytest.mark.parametrize("rows", ["fixed", "free"])
def test_a_row_beyond_32_bit_offsets_is_gathered(device, n, rows):
    table = np.zeros((2**31 // n + 3, n), np.int8)  # Pages that are never touched take no memory.
    table[-1] = np.arange(1, n + 1)
    ids = np.int32([len(table) - 1, 0, -1])
    proto = model([node("Gather", "table ids")], {"table": table, "ids": ids})
    compiled = ng.compile(proto, device=device, shapes={"table": (None, n)} if rows == "free" else None)
    assert_equal(compiled(table, ids)[0], table[ids])


def test_a_scan_that_changes_nothing_still_refuses_a_negative_count(device):
    type = "!axes.tensor<N:?N, f32>"
    compiled = ng.compile(
        f"""func.func @f(%x: {type}) -> {type} {{
          %y = axes.scan [T:?N - 2] carrying (%x) reading () {{
          ^bb0(%h: {type}):
            axes.yield %h
          }} : {type}
          func.return %y : {type}
        }}""",
        device=device,
    )
    assert compiled([1, 2, 3])[0].tolist() == [1, 2, 3]
    with pytest.raises(ng.NGraphError, match="'T'"):
        compiled([1])
