"""16-bit floats keep f32's range inside an operator and, unless `strict` is set, between operators."""

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto
from onnx_models import floats, model, node, single

import ngraph as ng

pytestmark = [pytest.mark.on_devices, pytest.mark.usefixtures("transformer")]

F16 = np.float16
strict_or_not = pytest.mark.parametrize("strict", [False, True], ids=["default", "strict"])


def run(nodes, feed, weights=None, outputs="y", **options):
    return ng.compile(model(nodes, feed, weights, outputs.split()), **options)(**feed)


@strict_or_not
@pytest.mark.parametrize(
    "operator, x, want",
    [
        ("ReduceMean", np.full((256, 256), 0.5, F16), 0.5),
        ("ReduceMean", np.full(768, 200, F16), 200),
        ("LogSoftmax", np.zeros(128_000, F16), -np.log(128_000)),
    ],
    ids=["count", "sum", "log_softmax"],
)
def test_an_operator_holds_nothing_in_16_bits(operator, x, want, strict):
    proto, feed = single(operator, x)
    (got,) = ng.compile(proto, strict=strict)(**feed)
    assert got.dtype == F16
    assert np.all(got == F16(want))


RMS_NORM = [
    node("Pow", "x two", "squares"),
    node("ReduceMean", "squares", "power"),
    node("Add", "power epsilon", "padded"),
    node("Sqrt", "padded", "root"),
    node("Div", "x root"),
]


def test_a_written_out_rms_norm_keeps_its_squares():
    x = floats(256).astype(F16)
    x[3] = 300
    weights = {"two": F16(2), "epsilon": F16(1e-5)}
    wide = x.astype(np.float64)
    (got,) = run(RMS_NORM, {"x": x}, weights)
    np.testing.assert_allclose(got, wide / np.sqrt(np.mean(wide**2) + 1e-5), rtol=1e-3, atol=1e-7)
    assert got[3] == F16(15.98)


@pytest.mark.parametrize("dtype", [F16, ml_dtypes.bfloat16], ids=["f16", "bf16"])
def test_strict_rounds_after_each_op(dtype):
    feed = {"x": floats(67).astype(dtype), "large": np.full(67, 300, dtype)}
    nodes = [node("Add", "x large", "sum"), node("Sub", "sum large")]
    np.testing.assert_array_equal(run(nodes, feed, strict=True)[0], feed["x"] + feed["large"] - feed["large"])
    np.testing.assert_allclose(run(nodes, feed)[0].astype(float), feed["x"].astype(float), atol=1e-4)


def test_range_is_kept_through_views_products_and_wider_operators():
    nodes = [
        node("MatMul", "x w", "product"),
        node("Transpose", "product", "turned"),
        node("Concat", "turned turned", "twice", axis=0),
        node("ReduceL2", "twice", "length"),
        node("Cast", "length", to=TensorProto.FLOAT),
    ]
    (got,) = run(nodes, {"x": np.full((16, 32), 200, F16)}, {"w": np.full((32, 16), 100, F16)})
    np.testing.assert_allclose(got, 200 * 100 * 32 * np.sqrt(512), rtol=1e-5)


def test_a_cast_of_the_models_own_rounds_but_overflows_only_where_it_is_read_back():
    x = np.array([2.9999, 1e6, 1e-10, np.nan], np.float32)
    nodes = [
        node("Cast", "x", "half", to=TensorProto.FLOAT16),
        node("Cast", "half", "back", to=TensorProto.FLOAT),
        node("Floor", "half", "floor"),
        node("Sqrt", "half", "root"),
        node("IsInf", "half", "overflowed"),
    ]
    back, floor, root, overflowed = run(nodes, {"x": x}, outputs="back floor root overflowed")
    np.testing.assert_array_equal(back, [3, np.inf, 0, np.nan])
    np.testing.assert_array_equal(floor, [3, np.inf, 0, np.nan])
    np.testing.assert_array_equal(root, np.sqrt([3, 1e6, 1e-10, np.nan]).astype(F16))
    np.testing.assert_array_equal(overflowed, [False, True, False, False])


def test_a_loop_carries_f32s_range(transformer):
    steps = ng.make_axis(5000, "T")
    xs = ng.placeholder([steps], F16)
    total, _ = ng.scan(lambda before, x: (before + x, None), ng.constant(0, [], F16), xs, steps)
    assert transformer.computation(total, xs)(np.ones(5000, F16)) == 5000


@strict_or_not
def test_a_gradient_counts_in_f32(strict):
    axis = ng.make_axis(70_000, "F")
    x = ng.placeholder([axis], F16)
    gradient = ng.deriv(ng.max(x, out_axes=()), x, ng.constant(1000, [], F16))
    with ng.transformers.make_transformer_factory("cpu", strict=strict)() as transformer:
        got = transformer.computation(gradient, x)(np.ones(70_000, F16))
    assert np.all(got == F16(1000 / 70_000))


# Each is given six values of 90,000, which f16 cannot hold, and gives a multiple of that.
OPERATORS = {
    "mean": (lambda x, axis: ng.mean(x, axis), 1),
    "sum": (lambda x, axis: ng.sum(x, axis), 6),
    "max": (lambda x, axis: ng.max(x, axis), 1),
    "L1_norm": (lambda x, axis: ng.L1_norm(x, axis), 6),
    "L2_norm": (lambda x, axis: ng.L2_norm(x, reduction_axes=axis), 6**0.5),
    "dot": (lambda x, axis: ng.dot(ng.constant(1, [axis], F16), x), 6),
    "gelu": (lambda x, axis: ng.gelu(x), 1),
    "scaled": (lambda x, axis: x * 3, 3),
    "chosen": (lambda x, axis: ng.where(x > 0, x, 0), 1),
}


@pytest.mark.parametrize("name", OPERATORS)
def test_a_graph_operator_hands_f32s_range_to_the_next(transformer, device, name):
    if name == "dot" and "cuda" in device:
        pytest.skip("a GPU rounds a contraction's operands for its tensor cores")
    operator, multiple = OPERATORS[name]
    axis = ng.make_axis(6, "F")
    x = ng.placeholder([axis], F16)
    root = ng.sqrt(operator(x * x, axis) * 4)
    got = transformer.computation(root, x)(np.full(6, 300, F16))
    np.testing.assert_allclose(got, 600 * multiple**0.5, rtol=1e-3)
