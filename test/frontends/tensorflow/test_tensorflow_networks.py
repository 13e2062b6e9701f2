"""TensorFlow's ops of neural networks, against NumPy."""

import numpy as np
import pytest
from tensorflow_graphs import Graph, Shape, run

import ngraph as ng

RANDOM = np.random.default_rng(0)
each = pytest.mark.parametrize
ONES = [1, 1, 1, 1]


def normal(*shape):
    return RANDOM.standard_normal(shape).astype(np.float32)


def close(got, wanted):
    assert got.shape == np.shape(wanted)
    np.testing.assert_allclose(got, wanted, 1e-4, 1e-5)


def evaluated(op, *inputs, **attributes):
    return run(op, *inputs, device="reference", **attributes)


def row(*values):
    return np.float32(values).reshape(1, 1, -1, 1)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


@each("free", [False, True])
def test_same_padding_has_its_odd_element_at_the_end(free):
    ones = np.ones((1, 3, 1, 1)).tolist()
    y = run("Conv2D", row(1, 2, 3, 4, 5, 6), ones, strides=[1, 1, 2, 1], padding="SAME", free=free)
    close(y, row(6, 12, 11))


def test_grouped_dilated_conv_with_channels_first():
    x, w = normal(2, 4, 5, 6), normal(2, 3, 2, 6)
    pads = {"padding": "EXPLICIT", "explicit_paddings": [0, 0, 0, 0, 1, 0, 0, 2]}
    y = evaluated("Conv2D", x, w, strides=[1, 1, 2, 1], dilations=[1, 1, 1, 2], data_format="NCHW", **pads)
    padded = np.pad(x, [(0, 0), (0, 0), (1, 0), (0, 2)]).reshape(2, 2, 2, 6, 8)
    seen = np.lib.stride_tricks.sliding_window_view(padded, (2, 5), (3, 4))[:, :, :, ::2, :, :, ::2]
    close(y, np.einsum("ngchwrs,rscgk->ngkhw", seen, w.reshape(2, 3, 2, 2, 3)).reshape(2, 6, 3, 4))


@each("op, outputs", [("Conv2D", 2), ("DepthwiseConv2dNative", 6)])
def test_gradients_of_a_conv_are_its_transposes(op, outputs):
    x, w, g = normal(2, 6, 5, 3), normal(3, 2, 3, 2), normal(2, 3, 3, outputs)
    window = {"strides": [1, 2, 2, 1], "padding": "SAME"}
    total = np.vdot(evaluated(op, x, w, **window), g)
    close(np.vdot(evaluated(f"{op}BackpropInput", list(x.shape), w, g, **window), x), total)
    close(np.vdot(evaluated(f"{op}BackpropFilter", x, list(w.shape), g, **window), w), total)


@each("rank, tensor, shape", [(2, "V2", ""), (3, "", "V2")])
def test_gradients_that_are_given_the_tensor_for_its_shape(rank, tensor, shape):
    x, w, g = normal(2, *[3] * rank, 3), normal(*[2] * rank, 3, 2), normal(2, *[3] * rank, 2)
    op, window = f"Conv{rank}DBackprop", {"strides": [1] * (rank + 2), "padding": "SAME"}
    for by, inputs in (("Input", (list(x.shape), w, g)), ("Filter", (x, list(w.shape), g))):
        close(evaluated(op + by + tensor, x, w, g, **window), evaluated(op + by + shape, *inputs, **window))


def test_pools_leave_padding_out():
    window = {"ksize": [1, 1, 3, 1], "strides": [1, 1, 2, 1], "padding": "SAME"}
    close(evaluated("AvgPool", row(1, 2, 3, 4), **window), row(2, 3.5))
    y, places = evaluated("MaxPoolWithArgmax", row(-2, -1, -4, -3), outputs=2, **window)
    close(y, row(-1, -3))
    assert places.ravel().tolist() == [1, 3]


def test_ties_in_a_max_pool():
    x, y, g = row(1, 1, 0, 2), row(1, 2), row(5, 7)
    flat = {"ksize": [1, 1, 2, 1], "strides": [1, 1, 2, 1], "padding": "VALID"}
    close(run("MaxPoolGrad", x, y, g, **flat), row(5, 0, 0, 7))
    deep = {"ksize": [1, 1, 1, 2, 1], "strides": [1, 1, 1, 2, 1], "padding": "VALID"}
    close(evaluated("MaxPool3DGrad", x[None], y[None], g[None], **deep)[0], row(5, 5, 0, 7))


def test_batch_norm_corrects_only_the_running_variance():
    x, (scale, offset, mean), variance = normal(2, 3, 2, 4), normal(3, 4), np.float32([1, 2, 3, 4])
    inputs, over = (x, scale, offset, mean, variance), (0, 1, 2)
    y, _, running = evaluated("FusedBatchNormV3", *inputs, outputs=3, exponential_avg_factor=0.25)
    close(y, (x - x.mean(over)) / np.sqrt(x.var(over) + 1e-4) * scale + offset)
    close(running, 0.75 * variance + 0.25 * x.var(over, ddof=1))
    unit = (x - mean) / np.sqrt(variance + 1e-4)
    close(evaluated("FusedBatchNorm", *inputs, is_training=False), unit * scale + offset)
    for scales in (False, True):
        old = {"variance_epsilon": 1e-4, "scale_after_normalization": scales}
        y = evaluated("BatchNormWithGlobalNormalization", x, mean, variance, offset, scale, **old)
        close(y, unit * (scale if scales else 1) + offset)


@each("name", ["Relu", "Relu6", "LeakyRelu", "Elu", "Selu", "Softplus", "Softsign"])
def test_gradient_of_an_activation(name):
    x = np.float64([-7, -0.5, 0.5, 7])
    below, y, above = evaluated(name, np.stack([x - 1e-6, x, x + 1e-6]))
    slope = evaluated(f"{name}Grad", np.ones(4), y if name in ("Elu", "Selu") else x)
    close(slope, (above - below) / 2e-6)


def test_cross_entropies():
    x, labels = normal(3, 4), np.int32([3, 0, 1])
    chances, hot = np.exp(x) / np.exp(x).sum(1, keepdims=True), np.eye(4, dtype=np.float32)[labels]
    for op, given in (("", hot), ("Sparse", labels)):
        loss, gradient = evaluated(f"{op}SoftmaxCrossEntropyWithLogits", x, given, outputs=2)
        close(loss, -np.log(chances[range(3), labels]))
        close(gradient, chances - hot)


def test_block_lstm():
    x, (cs, h), w, b = normal(4, 2, 3), normal(2, 2, 5), normal(8, 20), normal(20)
    results = run("BlockLSTMV2", np.array(3), x, cs, h, w, *normal(3, 5), b, outputs=7)
    for step in range(3):
        i, f, c, o = np.split(np.hstack([x[step], h]) @ w + b, 4, 1)
        cs = sigmoid(i) * np.tanh(c) + sigmoid(f) * cs
        close(results[-1][step], h := sigmoid(o) * np.tanh(cs))
    assert not results[-1][3].any()


@each(
    "op, alignment, wanted",
    [
        ("ResizeBilinear", {}, [0, 3, 6, 6]),
        ("ResizeBilinear", {"align_corners": True}, [0, 2, 4, 6]),
        ("ResizeBilinear", {"half_pixel_centers": True}, [0, 1.5, 4.5, 6]),
        ("ResizeNearestNeighbor", {}, [0, 0, 6, 6]),
        ("ResizeNearestNeighbor", {"align_corners": True}, [0, 0, 6, 6]),
    ],
)
def test_resize(op, alignment, wanted):
    close(evaluated(op, row(0, 6), [1, 4], free=True, **alignment), row(*wanted))


def test_boxes():
    boxes = np.float32([[0, 0, 1, 1], [1, 1.1, 0, 0.1], [0, 0.5, 1, 2]])
    crops = evaluated("CropAndResize", row(0, 4), boxes[::2], [0, 0], [1, 2], extrapolation_value=9.0)
    close(crops, np.concatenate([row(0, 4), row(2, 9)]))
    kept, count = evaluated(
        "NonMaxSuppressionV4", boxes, [0.5, 0.9, 0.7], 3, 0.5, 0.0, outputs=2, pad_to_max_output_size=True
    )
    assert (kept.tolist(), count) == ([1, 2, 0], 2)


def test_fake_quantization_makes_zero_a_level():
    y = evaluated("FakeQuantWithMinMaxVars", np.float32([-5, 0, 0.6, 5]), -0.8, 2.2, num_bits=2)
    close(y, [-1, 0, 1, 2])


def variables(graph, *firsts):
    names = [graph.VariableV2(dtype=np.float32, shape=Shape(first.shape)) for first in firsts]
    for name, first in zip(names, firsts, strict=True):
        graph.Assign(name, first, name=f"{name}/Assign")
    return names


def test_adam_keeps_its_slots_between_calls():
    graph, x, (m, v) = Graph(), normal(5), np.zeros((2, 5), np.float32)
    graph.ApplyAdam(
        *variables(graph, x, m, v), 0.5, 0.75, 0.1, 0.9, 0.99, 1e-3, graph.placeholder("g", [5]), name="y"
    )
    step = ng.compile(graph.proto, outputs=["y"])
    for g in normal(3, 5):
        m, v = 0.9 * m + 0.1 * g, 0.99 * v + 0.01 * g * g
        close(step(g)[0], x := x - 0.1 * m / (np.sqrt(v) + 1e-3))


def test_a_repeated_row_takes_its_gradients_in_turn():
    graph, x, total, g, rows = Graph(), normal(4, 3), np.ones((4, 3), np.float32), normal(3, 3), [2, 0, 2]
    inputs = graph.placeholder("g", [None, 3]), graph.placeholder("rows", [None], np.int32)
    graph.SparseApplyAdagrad(*variables(graph, x, total), 0.5, *inputs, name="y")
    step = ng.compile(graph.proto, outputs=["y"])
    for at, part in zip(rows, g, strict=True):
        total[at] += part * part
        x[at] -= 0.5 * part / np.sqrt(total[at])
    close(step(g, np.int32(rows))[0], x)
    with pytest.raises(ng.NGraphError, match="out of range"):
        step(g, np.int32([0, -1, 2]))


X, W = normal(1, 4, 4, 2), normal(2, 2, 2, 2)
SAME = {"strides": ONES, "padding": "SAME"}


@each(
    "op, inputs, attributes, message",
    [
        ("Conv2D", (X[0], W), SAME, "must have 4 axes"),
        ("Conv2D", (X, W[0]), SAME, "must have 4 axes"),
        ("Conv2D", (X, normal(2, 2, 3, 2)), SAME, "does not fit"),
        ("Conv2D", (X, W), SAME | {"strides": [2, 1, 1, 1]}, "strides must be 1 for the batch"),
        ("Conv2D", (X, W), SAME | {"strides": [1, 0, 1, 1]}, "strides"),
        ("Conv2D", (X, W), SAME | {"padding": "FULL"}, "padding 'FULL'"),
        ("Conv2D", (X, W), SAME | {"padding": "EXPLICIT", "explicit_paddings": [1] * 8}, "explicit_paddings"),
        ("Conv2D", (X, W), SAME | {"data_format": "NCHW_VECT_C"}, "NCHW_VECT_C"),
        ("Conv2DBackpropInput", ([1, 5, 4, 2], W, X), SAME, "does not give"),
        ("Conv2DBackpropFilter", (X, [2, 2, 2, 3], X), SAME, "the gradient must have the shape"),
        ("Dilation2D", (X, W), SAME | {"rates": ONES}, "do not fit"),
        ("AvgPool", (X,), SAME | {"ksize": [1, 1, 1, 2]}, "not supported on the batch or the channels"),
        ("BiasAdd", (X, normal(3)), {}, "3 values for 2 channels"),
        ("Softmax", (1.0,), {}, "out of range"),
        (
            "SparseSoftmaxCrossEntropyWithLogits",
            (normal(2, 3), np.int32([0, -1])),
            {},
            "not one of 3 classes",
        ),
        ("ResizeBilinear", (X, [0, 3]), {}, "cannot resize"),
        ("ResizeBilinear", (X, [3, 3]), {"align_corners": True, "half_pixel_centers": True}, "cannot both"),
        ("CropAndResize", (X, normal(1, 4), np.int32([1]), [2, 2]), {}, "box_ind"),
        ("NonMaxSuppressionV5", (normal(2, 4), normal(2), 2, 0.5, 0.0, 0.5), {}, "soft_nms_sigma"),
        ("ApplyGradientDescent", (X, 0.1, X), {}, "must be a variable"),
    ],
)
def test_refusals(op, inputs, attributes, message):
    with pytest.raises(ng.NGraphError, match=message):
        evaluated(op, *inputs, **attributes)
