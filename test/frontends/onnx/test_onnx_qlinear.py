"""The operators that ONNX Runtime's quantisers write, against ONNX Runtime.

The scales are chosen so that no result is near a tie, where the two might round differently.
"""

import numpy as np
import pytest
from onnx_domains import assert_close, codes, compare, one_node, refused
from onnx_models import floats, model, node, onnx_runtime

import ngraph as ng

either_sign = pytest.mark.parametrize("dtype", [np.uint8, np.int8])


def parameters(dtype, **scales):
    """Return the scale and the zero point of each named tensor. A zero point counts from the lowest code."""
    stored = {}
    for name, (scale, offset) in scales.items():
        stored[f"{name}_scale"] = np.float32(scale)
        if offset is not None:
            stored[f"{name}_zero_point"] = dtype(np.iinfo(dtype).min + offset)
    return stored


def weights(*shape, dtype=np.int8):
    """Return codes of 7 bits, since ONNX Runtime's products saturate at 16 bits on some CPUs."""
    return codes(*shape, dtype=dtype, seed=1) // 2


def scales(*shape):
    return 0.001 + np.abs(floats(*shape)) / 300


@pytest.mark.parametrize("dtype", [np.uint8, np.int16])
def test_conversions(dtype):
    x = np.float32([[0, -0.0, 0.25, 0.75], [1e9, -1e9, -0.25, 7.3]])
    scale = np.float32([0.5, 0.013])
    zero_point = dtype([3, 200])
    compare("com.microsoft.QuantizeLinear", {"x": x}, {"y_scale": scale, "y_zero_point": zero_point}, axis=0)
    stored = {"x_scale": scale, "x_zero_point": zero_point}
    compare("com.microsoft.DequantizeLinear", {"x": codes(3, 2, dtype=dtype)}, stored)


def test_conversions_by_axis_do_not_depend_on_the_standard_opset():
    proto = one_node("com.microsoft.DequantizeLinear", {"x": codes(3, 2)}, {"x_scale": scales(2)}, axis=1)
    proto.opset_import[0].version = 11
    assert_close(ng.compile(proto)(codes(3, 2)), onnx_runtime(proto, {"x": codes(3, 2)}))


@either_sign
@pytest.mark.parametrize("name", ["QLinearAdd", "QLinearMul"])
def test_arithmetic(name, dtype):
    first, second = ({"A": codes(rows, 9, dtype=dtype), "B": codes(9, dtype=dtype)} for rows in (5, 2))
    stored = parameters(dtype, A=(0.0213, 255), B=(0.0371, 0), Y=(0.0297, 140))
    compare(f"com.microsoft.{name}", first, stored, also=[second], dynamic={"A": ("N", 9)})


@either_sign
def test_activations_of_every_code(dtype):
    fed = {"X": np.arange(256).astype(dtype)}
    compare("com.microsoft.QLinearSigmoid", fed, parameters(dtype, X=(0.0713, 120), Y=(1 / 256, 0)))
    stored = parameters(dtype, X=(0.0713, None), Y=(0.0419, 70))
    compare("com.microsoft.QLinearLeakyRelu", fed, stored, alpha=0.23)


@either_sign
@pytest.mark.parametrize("opset", [11, 13])
def test_softmax(opset, dtype):
    stored = parameters(dtype, X=(0.0213, 99), Y=(1 / 256, 0))
    compare("com.microsoft.QLinearSoftmax", {"X": codes(2, 3, 4, dtype=dtype)}, stored, axis=1, opset=opset)


def test_an_omitted_zero_point_is_0():
    """ONNX Runtime refuses such a node, though its schema allows it."""
    fed = {"A": codes(9, dtype=np.int8), "B": codes(9, dtype=np.int8, seed=1)}
    zeros = parameters(np.int8, A=(0.0213, 128), B=(0.0371, 128), Y=(0.0297, 128))
    only_scales = {name: value for name, value in zeros.items() if name.endswith("scale")}
    expected = onnx_runtime(one_node("com.microsoft.QLinearAdd", fed, zeros), fed)
    assert_close(ng.compile(one_node("com.microsoft.QLinearAdd", fed, only_scales))(**fed), expected)


def test_where():
    fed = {"condition": floats(3, 1) > 0, "A": codes(3, 5), "B": codes(5)}
    compare(
        "com.microsoft.QLinearWhere", fed, parameters(np.uint8, A=(0.03, 9), B=(0.0713, 200), Y=(0.03, 9))
    )


def test_concat():
    fed = {"first": codes(2, 3, dtype=np.int8), "second": codes(2, 5, dtype=np.int8)}
    stored = parameters(np.int8, Y=(0.03, 9), first=(0.03, 9), second=(0.0713, 200))
    proto = one_node("com.microsoft.QLinearConcat", fed, stored, axis=-1)
    inputs = proto.graph.node[0].input
    inputs[2:] = [f"{name}{part}" for name in fed for part in ("", "_scale", "_zero_point")]
    assert_close(ng.compile(proto)(**fed), onnx_runtime(proto, fed))
    del inputs[-1]
    with pytest.raises(ng.NGraphError, match="inputs 5 to 7 must be int8 codes, a scale and a zero point"):
        ng.load(proto)


@pytest.mark.parametrize(
    "name, attributes",
    [
        ("QLinearGlobalAveragePool", {}),
        ("QLinearGlobalAveragePool", {"channels_last": 1}),
        ("QLinearAveragePool", {"kernel_shape": [3, 2], "pads": [1, 0, 1, 1], "count_include_pad": 1}),
        (
            "QLinearAveragePool",
            {"kernel_shape": [2, 2], "strides": [2, 2], "ceil_mode": 1, "channels_last": 1},
        ),
        ("QLinearAveragePool", {"kernel_shape": [3, 3], "auto_pad": "SAME_UPPER"}),
    ],
)
def test_pools(name, attributes):
    stored = parameters(np.uint8, X=(0.0213, 99), Y=(0.01371, 80))
    compare(f"com.microsoft.{name}", {"X": codes(2, 3, 5, 4)}, stored, **attributes)


def test_reduce_mean():
    """ONNX Runtime declares this operator but has no kernel for it, so it runs the operator's definition."""
    fed = {"X": codes(2, 3, 5)}
    stored = parameters(np.uint8, X=(0.0213, 99), Y=(0.01371, 80))
    definition = [
        node("DequantizeLinear", "X X_scale X_zero_point", "real"),
        node("ReduceMean", "real", "mean", axes=[0, -1], keepdims=0),
        node("QuantizeLinear", "mean Y_scale Y_zero_point"),
    ]
    proto = one_node("com.microsoft.QLinearReduceMean", fed, stored, axes=[0, -1], keepdims=0)
    assert_close(ng.compile(proto)(**fed), onnx_runtime(model(definition, fed, stored, opset=13), fed))


def test_refusals_of_qlinear_operators():
    fed = {"X": codes(1, 2, 3)}
    stored = parameters(np.uint8, X=(1, 0), Y=(1, 0))
    sigmoid = "com.microsoft.QLinearSigmoid"
    refused("X_scale must be one number", sigmoid, fed, stored | {"X_scale": scales(3)})
    refused("must have one type", sigmoid, fed, stored | {"Y_zero_point": np.int8(0)})
    refused(r"input 0 \(X\) cannot be float32", sigmoid, {"X": floats(3)}, stored)
    refused("'opset' is missing", "com.microsoft.QLinearSoftmax", fed, stored)
    refused("no attribute 'dilations'", "com.microsoft.QLinearAveragePool", fed, stored, dilations=[2])
    refused("no attribute 'block_size'", "com.microsoft.DequantizeLinear", {"x": codes(4)}, block_size=2)


# Products.


def test_gemm():
    stored = parameters(np.uint8, a=(0.0213, 255), y=(0.0531, 100))
    stored |= {
        "B": weights(5, 7),
        "b_scale": scales(5),
        "b_zero_point": weights(5),
        "C": np.int32(weights(5)) * 99,
    }
    compare("com.microsoft.QGemm", {"A": codes(3, 7)}, stored, dynamic={"A": ("N", 7)}, transB=1, alpha=0.7)
    stored = parameters(np.uint8, a=(0.0213, 0), b=(0.01, 77)) | {"B": codes(7, 5)}
    compare("com.microsoft.QGemm", {"A": codes(7, 3)}, stored, transA=1)
    refused(
        "all of y_scale, y_zero_point", "com.microsoft.QGemm", {"A": codes(3, 7), "y_scale": scales()}, stored
    )
    refused("A must have 2 axes", "com.microsoft.QGemm", {"A": codes(1, 3, 7)}, stored)


def test_matmul_integer_to_float():
    operator = "com.microsoft.MatMulIntegerToFloat"
    fed = {"A": codes(2, 3, 7)} | parameters(np.uint8, a=(0.0213, 131))
    stored = {"B": weights(7, 5), "b_scale": scales(5), "b_zero_point": weights(5), "bias": floats(5)}
    compare(operator, fed, stored)
    by_row = {"A": codes(2, 3, 7, dtype=np.int8), "a_scale": scales(2, 3, 1)}
    compare(operator, by_row, {"B": weights(2, 7, 5), "b_scale": scales(1)})
    refused("a_zero_point must be one number", operator, fed | {"a_zero_point": codes(3)}, stored)
    refused("do not broadcast", operator, fed, stored | {"b_scale": scales(7)})


@either_sign
def test_dynamic_quantize_matmul(dtype):
    stored = {"B": weights(7, 5, dtype=dtype), "b_scale": scales(5), "b_zero_point": weights(5, dtype=dtype)}
    others = [{"A": a} for a in (0 * floats(2, 7), 1 + np.abs(floats(4, 7)), -1e20 * np.abs(floats(1, 7)))]
    operator = "com.microsoft.DynamicQuantizeMatMul"
    compare(operator, {"A": floats(3, 7)}, stored | {"bias": floats(5)}, also=others, dynamic={"A": ("N", 7)})


def test_attention():
    fed = {"input": codes(2, 3, 6), "mask_index": np.int32([5, 3]), "past": floats(2, 2, 2, 2, 4)}
    stored = parameters(np.uint8, input=(0.0213, 131)) | {"bias": floats(24)}
    stored |= {"weight": weights(6, 24), "weight_scale": scales(24), "weight_zero_point": weights(24)}
    compare("com.microsoft.QAttention", fed, stored, outputs="y present", num_heads=2, unidirectional=1)
    refused("do_rotary 1 is not supported", "com.microsoft.QAttention", fed, stored, num_heads=2, do_rotary=1)


def test_embeddings():
    operator = "com.microsoft.QEmbedLayerNormalization"
    ids = np.int32([[0, 10, 3], [7, 7, 1]])
    fed = {"input_ids": ids, "segment_ids": ids % 2, "mask": np.int32(ids > 2)}
    shapes = {"word_embedding": (11, 8), "position_embedding": (4, 8), "segment_embedding": (2, 8)}
    stored = {}
    for number, (name, shape) in enumerate((shapes | {"gamma": (8,), "beta": (8,)}).items(), 1):
        stored[name] = codes(*shape, seed=number)
        stored |= parameters(np.uint8, **{name: (0.003 * number, 40 * number)})
    compare(operator, fed, stored, outputs="y count")
    del stored["segment_embedding_scale"]
    refused("all of segment_ids, segment_embedding_scale", operator, fed, stored, outputs="y count")


def lstm_weights(directions, by_column):
    shape = (directions, 16) if by_column else (directions,)
    stored = {"W": weights(directions, 5, 16), "R": weights(directions, 4, 16), "B": floats(directions, 32)}
    for name in "WR":
        stored[f"{name}_scale"] = 3 * scales(*shape)
        stored[f"{name}_zero_point"] = np.full(shape, 0 if by_column else 5, np.int8)
    return stored


def test_lstm():
    operator = "com.microsoft.DynamicQuantizeLSTM"
    options = {"outputs": "y h c", "hidden_size": 4}
    compare(
        operator,
        {"X": floats(3, 2, 5)},
        lstm_weights(2, by_column=True),
        also=[{"X": floats(5, 1, 5)}],
        dynamic={"X": ("T", "N", 5)},
        direction="bidirectional",
        **options,
    )
    fed = {"X": floats(3, 2, 5), "initial_h": floats(1, 2, 4), "initial_c": floats(1, 2, 4, seed=1)}
    stored = lstm_weights(1, by_column=False) | {"P": floats(1, 12)}
    compare(operator, fed, stored, **options)
    # ONNX Runtime measures the range of other steps when the sequences differ in length.
    compare(operator, fed | {"sequence_lens": np.int32([3, 1])}, stored, tolerance=0.02, **options)
    refused(
        r"W must have the shape \[1, 5, 16\]", operator, fed, stored | {"W": weights(1, 16, 5)}, **options
    )
    refused("no attribute 'layout'", operator, fed, stored, layout=0, **options)
