"""The ops of neural networks against TensorFlow itself."""

from functools import partial
from itertools import product

import numpy as np
import pytest
from tensorflow_oracle import agrees, assert_match, tf

import ngraph as ng

ops = tf.raw_ops
RANDOM = np.random.default_rng(0)
each = pytest.mark.parametrize
on_devices = each("device", ["reference", "cpu"])


def normal(*shape, dtype=np.float32):
    return RANDOM.standard_normal(shape).astype(dtype)


def positive(*shape):
    return np.abs(normal(*shape)) + np.float32(0.5)


def called(op, names, **attributes):
    return lambda *inputs: op(**dict(zip(names.split(), inputs, strict=True)), **attributes)


def with_gradients(function, count=None):
    """The results, and their gradients by the first so many inputs, through TensorFlow's gradient ops."""

    def both(*inputs):
        results = tf.nest.flatten(function(*inputs))
        floats = [y for y in results if y.dtype.is_floating]
        return [*results, *tf.gradients(floats, inputs[:count], [tf.cos(y * 3) for y in floats])]

    return both


def imported(function, *arrays, device="reference"):
    traced = tf.function(function).get_concrete_function(*(tf.TensorSpec(x.shape, x.dtype) for x in arrays))
    return ng.compile(traced, device=device)(*arrays)


def agrees_channels_first(function, x, *others):
    """`function(order, data_format, x, ...)` must order its lists. TensorFlow's CPU runs only NHWC."""
    rank = x.ndim

    def turned(x, *others):
        x = tf.transpose(x, [0, rank - 1, *range(1, rank - 1)])
        y = function(lambda a: [a[0], a[-1], *a[1:-1]], "NCHW" if rank == 4 else "NCDHW", x, *others)
        return tf.transpose(y, [0, *range(2, rank), 1])

    plain = partial(function, list, "NHWC" if rank == 4 else "NDHWC")
    wanted = tf.function(with_gradients(plain))(x, *others)
    assert_match(imported(with_gradients(turned), x, *others), wanted, 1e-4)


def paddings(kind):
    explicit = [0, 0, 1, 2, 0, 1, 0, 0] if kind == "EXPLICIT" else []
    return {"padding": kind, "explicit_paddings": explicit}


PADDINGS = ["SAME", "VALID", "EXPLICIT"]

# Convolutions.


@each("padding", PADDINGS)
@each("strides, dilations", [((1, 1), (1, 1)), ((2, 3), (1, 1)), ((1, 1), (2, 3)), ((5, 2), (1, 2))])
def test_conv(padding, strides, dilations):
    conv = called(
        ops.Conv2D,
        "input filter",
        strides=[1, *strides, 1],
        dilations=[1, *dilations, 1],
        **paddings(padding),
    )
    x, w = normal(2, 8, 9, 3), normal(3, 2, 3, 4)
    if dilations == (1, 1):
        agrees(with_gradients(conv), x, w, tolerance=1e-4)
    else:  # The CPU has no dilated gradient, unless XLA compiles it.
        wanted = tf.function(with_gradients(conv), jit_compile=True)(x, w)
        assert_match(imported(with_gradients(conv), x, w), wanted, 1e-4)


def test_grouped_conv():
    conv = with_gradients(lambda x, w: tf.nn.conv2d(x, w, 2, "SAME"))
    x, w = normal(2, 6, 7, 6), normal(3, 3, 2, 9)
    assert_match(imported(conv, x, w, device="cpu"), tf.function(conv, jit_compile=True)(x, w), 1e-4)


@each("padding, stride, multiplier", [*product(PADDINGS, [1, 2], [1, 3])])
def test_depthwise(padding, stride, multiplier):
    conv = called(
        ops.DepthwiseConv2dNative, "input filter", strides=[1, stride, stride, 1], **paddings(padding)
    )
    agrees(with_gradients(conv), normal(2, 6, 7, 2), normal(3, 2, 2, multiplier), tolerance=1e-4)


@on_devices
@each("padding", PADDINGS[:2])
def test_conv_3d(padding, device):
    conv = with_gradients(lambda x, w: tf.nn.conv3d(x, w, [1, 2, 1, 2, 1], padding))
    agrees(
        conv,
        normal(2, 5, 4, 6, 2),
        normal(2, 3, 3, 2, 3),
        tolerance=1e-4,
        device=device,
        free=device != "cpu",
    )


def test_conv_with_batch_axes():
    conv = called(ops.Conv, "input filter", strides=[1, 2, 1, 1], padding="SAME", batch_dims=2)
    agrees(conv, normal(2, 3, 5, 6, 2), normal(3, 3, 2, 4), free=False)


@on_devices
@each("padding, length", [("SAME", 7), ("SAME", 8), ("VALID", 9), ("VALID", 10)])
def test_transposed_conv_to_lengths_that_are_fed(padding, length, device):
    conv = called(
        ops.Conv2DBackpropInput, "input_sizes filter out_backprop", strides=[1, 2, 2, 1], padding=padding
    )
    for sizes in ([2, length, length, 3], [length, length]):
        agrees(conv, np.int32(sizes), normal(3, 3, 3, 2), normal(2, 4, 4, 2), device=device, free=False)


@each(
    "function, shapes",
    [
        (
            lambda o, f, x, w: tf.nn.conv2d(x, w, o([1, 2, 1, 1]), o([[0, 0], [1, 2], [0, 1], [0, 0]]), f),
            [(2, 5, 6, 3), (3, 2, 3, 4)],
        ),
        (
            lambda o, f, x, w: tf.nn.depthwise_conv2d(x, w, o([1, 2, 2, 1]), "SAME", f),
            [(2, 5, 6, 3), (3, 2, 3, 2)],
        ),
        (
            lambda o, f, x, w: tf.nn.conv3d(x, w, o([1, 2, 1, 2, 1]), "SAME", f),
            [(2, 4, 5, 6, 3), (2, 3, 2, 3, 2)],
        ),
        (lambda o, f, x: tf.nn.max_pool2d(x, o([1, 3, 2, 1]), o([1, 2, 1, 1]), "SAME", f), [(2, 5, 6, 3)]),
        (
            lambda o, f, x: tf.nn.avg_pool3d(x, o([1, 3, 2, 2, 1]), o([1, 2, 1, 3, 1]), "SAME", f),
            [(2, 5, 6, 4, 3)],
        ),
        (lambda o, f, x, b: tf.nn.bias_add(x, b, f), [(2, 5, 6, 4, 3), (3,)]),
        (
            lambda o, f, x, a, b: tf.compat.v1.nn.fused_batch_norm(x, a, b, data_format=f)[0],
            [(2, 5, 6, 3), (3,), (3,)],
        ),
    ],
)
def test_channels_first(function, shapes):
    agrees_channels_first(function, *(normal(*shape) for shape in shapes))


@each("padding, stride, rate", [*product(PADDINGS[:2], [1, 2], [1, 2])])
def test_patches_and_dilation(padding, stride, rate):
    steps = {"strides": [1, stride, 1, 1], "rates": [1, rate, rate, 1], "padding": padding}
    agrees(called(ops.ExtractImagePatches, "images", ksizes=[1, 3, 2, 1], **steps), normal(2, 7, 6, 3))
    dilation = with_gradients(called(ops.Dilation2D, "input filter", **steps))
    agrees(dilation, normal(2, 7, 6, 3), normal(3, 2, 3), tolerance=1e-4)


def test_volume_patches():
    agrees(
        lambda x: tf.extract_volume_patches(x, [1, 2, 3, 2, 1], [1, 1, 2, 3, 1], "SAME"),
        normal(2, 3, 5, 4, 2),
    )


def test_dilation_with_ties():
    dilation = called(ops.Dilation2D, "input filter", strides=[1] * 4, rates=[1] * 4, padding="SAME")
    agrees(
        with_gradients(dilation), normal(1, 5, 5, 2).round(), np.zeros((3, 3, 2), np.float32), device="cpu"
    )
    agrees(dilation, (normal(1, 5, 5, 2) * 9).astype(np.int32), (normal(3, 3, 2) * 9).astype(np.int32))


# Pools.


@each("padding", PADDINGS)
@each("sizes, strides", [((2, 2), (2, 2)), ((3, 2), (1, 2)), ((3, 2), (4, 3))])
def test_pools_with_ties(padding, sizes, strides):
    x, window = normal(2, 7, 8, 3).round(), {"ksize": [1, *sizes, 1], "strides": [1, *strides, 1]}
    if padding == "EXPLICIT":
        pool = called(
            ops.MaxPool, "input", **window, padding=padding, explicit_paddings=[0, 0, 1, 1, 0, 1, 0, 0]
        )
        return agrees(with_gradients(pool), x)
    for op, name in ((ops.MaxPool, "input"), (ops.MaxPoolV2, "input"), (ops.AvgPool, "value")):
        agrees(with_gradients(called(op, name, **window, padding=padding)), x)
    for with_batch in (False, True):
        pool = called(
            ops.MaxPoolWithArgmax, "input", **window, padding=padding, include_batch_in_index=with_batch
        )
        agrees(with_gradients(pool), x)
    return None


@on_devices
@each("op, padding", [*product([ops.MaxPool3D, ops.AvgPool3D], PADDINGS[:2])])
def test_pools_3d(op, padding, device):
    pool = called(op, "input", ksize=[1, 2, 3, 2, 1], strides=[1, 2, 1, 3, 1], padding=padding)
    agrees(with_gradients(pool), normal(2, 5, 4, 6, 2).round(), device=device, free=device != "cpu")


def test_max_pool_over_channels():
    agrees(
        called(ops.MaxPool, "input", ksize=[1, 1, 1, 3], strides=[1, 1, 1, 3], padding="SAME"),
        normal(2, 3, 4, 6),
    )


def test_second_gradient_of_max_pool():
    def second(x, g):
        window = {"ksize": [1, 3, 2, 1], "strides": [1, 2, 2, 1], "padding": "SAME"}
        return ops.MaxPoolGradGrad(orig_input=x, orig_output=ops.MaxPool(input=x, **window), grad=g, **window)

    agrees(second, normal(2, 5, 6, 3), normal(2, 5, 6, 3))


# Normalisations, activations and losses.


@each("op", [ops.FusedBatchNorm, ops.FusedBatchNormV2, ops.FusedBatchNormV3])
@each("is_training, factor", [(False, 1.0), (True, 1.0), (True, 0.25)])
def test_batch_norm(op, is_training, factor):
    norm = called(op, "x scale offset mean variance", is_training=is_training, exponential_avg_factor=factor)
    inputs = normal(2, 3, 4, 5), normal(5), normal(5), normal(5), positive(5)
    agrees(lambda *x: norm(*x)[:3], *inputs)
    agrees(with_gradients(lambda *x: norm(*x)[0], 3), *inputs, tolerance=1e-4)


@each("shape, data_format", [((2, 3, 4, 2, 5), "NDHWC"), ((2, 5, 3, 4, 2), "NCDHW"), ((1, 1, 1, 5), "NHWC")])
@each("dtype, tolerance", [(np.float32, 1e-4), (np.float16, 2e-3)])
def test_batch_norm_of_other_images(shape, data_format, dtype, tolerance):
    norm = called(ops.FusedBatchNormV3, "x scale offset", mean=[], variance=[], data_format=data_format)
    agrees(
        lambda *x: norm(*x)[:3],
        normal(*shape, dtype=dtype),
        normal(5),
        normal(5),
        tolerance=tolerance,
        device="cpu",
    )


@each("radius, beta", [(0, 0.5), (2, 0.75), (9, 1.3)])
def test_local_response(radius, beta):
    agrees(with_gradients(lambda x: tf.nn.lrn(x, radius, 2.0, 0.3, beta)), normal(2, 3, 2, 7), tolerance=1e-4)


@on_devices
def test_activations(device):
    nn, x = tf.nn, np.float32([[-30, -6, -1, -0.3, 0, 0.2], [1, 3, 6, 7, 20, 1e-3]])
    functions = [
        nn.relu,
        nn.relu6,
        nn.leaky_relu,
        partial(nn.leaky_relu, alpha=-2.0),
        nn.elu,
        nn.selu,
        nn.softplus,
    ]
    functions += [nn.softsign, nn.softmax, nn.log_softmax, nn.l2_loss, tf.sigmoid, tf.tanh]
    agrees(lambda x: [with_gradients(f)(x) for f in functions], x, device=device, tolerance=1e-4)
    functions = [tf.sqrt, tf.math.rsqrt, tf.math.reciprocal]
    agrees(lambda x: [with_gradients(f)(x) for f in functions], positive(9), device=device, tolerance=1e-4)
    agrees(lambda x: [nn.relu(x), nn.relu6(x)], x.astype(np.int32), device=device)


@on_devices
def test_cross_entropies(device):
    dense = called(ops.SoftmaxCrossEntropyWithLogits, "features labels")
    agrees(dense, normal(4, 5) * 30, positive(4, 5), device=device)
    agrees(dense, normal(4, 5), positive(1, 5), device=device)
    logits = normal(4, 5)
    logits[0, 1] = -np.inf
    sparse = called(ops.SparseSoftmaxCrossEntropyWithLogits, "features labels")
    agrees(sparse, logits, np.int64([0, 4, 2, 2]), device=device)


def test_no_labels_and_no_boxes():
    agrees(called(ops.SparseSoftmaxCrossEntropyWithLogits, "features labels"), normal(0, 5), np.int32([]))
    crop = called(ops.CropAndResize, "image boxes box_ind", crop_size=[2, 3])
    agrees(crop, normal(1, 4, 4, 2), normal(0, 4), np.int32([]))


@each("k", [0, 1, 2, 9])
def test_in_top_k(k):
    x, labels = normal(9, 5).round(), np.int32([0, 1, 2, 3, 4, 5, -1, 2, 0])
    x[0, 1], x[1, 1], x[2, 4] = np.nan, np.inf, -np.inf
    agrees(called(ops.InTopK, "predictions targets", k=k), x, labels)
    agrees(called(ops.InTopKV2, "predictions targets k"), x, labels, np.int32(k), device="cpu")


# Cells.

LSTM = "x cs_prev h_prev w wci wcf wco b"


def lstm_inputs(*steps):
    return normal(*steps, 2, 3), normal(2, 4), normal(2, 4), normal(7, 16), *normal(3, 4), normal(16)


@each("peephole, clip", [(False, -1.0), (True, 0.7)])
def test_lstm_cell(peephole, clip):
    cell = called(ops.LSTMBlockCell, LSTM, use_peephole=peephole, cell_clip=clip, forget_bias=0.5)
    agrees(cell, *lstm_inputs())
    back = called(ops.LSTMBlockCellGrad, f"{LSTM} i cs f o ci co cs_grad h_grad", use_peephole=peephole)
    agrees(back, *lstm_inputs(), *normal(8, 2, 4))


@each("op", [ops.BlockLSTM, ops.BlockLSTMV2])
@each("peephole, steps, device", [(False, 5, "reference"), (True, 3, "reference"), (True, 4, "cpu")])
def test_block_lstm(op, peephole, steps, device):
    def lstm(*inputs):
        return called(op, f"{LSTM} seq_len_max", use_peephole=peephole)(*inputs)

    inputs = *lstm_inputs(5), np.int64(steps)
    agrees(lambda *x: [y[:steps] for y in lstm(*x)], *inputs, device=device, free=False)
    # Beyond the last step TensorFlow leaves the gradient by x unset.
    both = with_gradients(lambda *x: [(y := lstm(*x)).cs, y.h], 8)
    agrees(lambda *x: [*(y := both(*x))[:2], y[2][:steps], *y[3:]], *inputs, device=device, tolerance=1e-4)


@on_devices
def test_gru_cell(device):
    names = "x h_prev w_ru w_c b_ru b_c"
    inputs = normal(2, 3), normal(2, 4), normal(7, 8), normal(7, 4), normal(8), normal(4)
    agrees(called(ops.GRUBlockCell, names), *inputs, device=device)
    agrees(called(ops.GRUBlockCellGrad, f"{names} r u c d_h"), *inputs, *normal(4, 2, 4), device=device)


# Images.

RESIZES = [ops.ResizeNearestNeighbor, ops.ResizeBilinear, ops.ResizeBicubic]
ALIGNMENTS = [{}, {"align_corners": True}, {"half_pixel_centers": True}]


@each("op, alignment", [*product(RESIZES, ALIGNMENTS)])
def test_resize(op, alignment):
    for size in ([10, 18], [3, 13], [1, 6]):
        agrees(
            with_gradients(called(op, "images", size=size, **alignment)), normal(2, 5, 6, 2), tolerance=1e-4
        )
    pixels = RANDOM.integers(0, 256, (1, 7, 9, 3), np.uint8)
    agrees(called(op, "images size", **alignment), pixels, np.int32([11, 4]), device="cpu", free=False)


@each("alignment", ALIGNMENTS)
def test_nearest_rounds_as_tensorflow_does(alignment):
    resize = tf.function(called(ops.ResizeNearestNeighbor, "images size", **alignment))
    traced = resize.get_concrete_function(tf.TensorSpec([1, None, 1, 1]), tf.TensorSpec([2], tf.int32))
    compiled = ng.compile(traced, device="cpu")
    for old, new in product(range(1, 40), range(1, 100, 3)):
        inputs = np.arange(old, dtype=np.float32).reshape(1, -1, 1, 1), np.int32([new, 1])
        assert_match(compiled(*inputs), [traced(*inputs)], 0)
    for old, new in [(2, 82), (26, 22), (14, 46), (3, 141)]:
        fixed = called(ops.ResizeNearestNeighbor, "images", size=[new, 1], **alignment)
        agrees(fixed, normal(1, old, 1, 1), device="cpu", free=False)


@on_devices
@each("method, size", [("bilinear", [4, 7]), ("bilinear", [1, 3]), ("nearest", [5, 3])])
def test_crop_and_resize(method, size, device):
    boxes = np.float32(
        [
            [0, 0, 1, 1],
            [0.9, 0.8, 0.1, 0.3],
            [-0.2, 0.1, 0.7, 1.4],
            *([a, a, 1, 1] for a in RANDOM.random(40)),
        ]
    )
    crop = called(
        ops.CropAndResize, "image boxes box_ind", crop_size=size, method=method, extrapolation_value=7.0
    )
    inputs = normal(2, 6, 8, 3), boxes, np.arange(len(boxes), dtype=np.int32) % 2
    agrees(with_gradients(crop, 2 if method == "bilinear" else 1), *inputs, device=device, tolerance=1e-4)


@each(
    "count, most, device", [(30, 8, "cpu"), (30, 40, "reference"), (30, 0, "reference"), (0, 3, "reference")]
)
def test_non_max_suppression(count, most, device):
    def suppress(boxes, scores, most):
        given = {"boxes": boxes, "scores": scores, "max_output_size": most, "iou_threshold": 0.3}
        least = {"score_threshold": 0.0}
        return [
            *(ops.NonMaxSuppression(**given), ops.NonMaxSuppressionV2(**given)),
            ops.NonMaxSuppressionV3(**given, **least),
            ops.NonMaxSuppressionV4(**given, **least, pad_to_max_output_size=True),
            ops.NonMaxSuppressionV5(**given, **least, soft_nms_sigma=0.0),
        ]

    agrees(
        suppress,
        normal(count, 4).round(1),
        normal(count).round(1),
        np.int32(most),
        device=device,
        free=device != "cpu",
    )


@on_devices
@each("bits, narrow", [(8, False), (3, True)])
def test_fake_quantization(bits, narrow, device):
    levels, x = {"num_bits": bits, "narrow_range": narrow}, normal(50, 5) * 2
    lows, highs = np.float32([-1, 0.3, -3, -0.1, -6]), np.float32([1, 2, -1, 2.7, 6])
    agrees(with_gradients(called(ops.FakeQuantWithMinMaxArgs, "inputs", **levels)), x, device=device)
    by_channel = called(ops.FakeQuantWithMinMaxVarsPerChannel, "inputs min max", **levels)
    agrees(with_gradients(by_channel), x, lows, highs, device=device, tolerance=1e-4)
    whole = with_gradients(called(ops.FakeQuantWithMinMaxVars, "inputs min max", **levels))
    for ends in [*zip(lows, highs, strict=True), np.float32([0, 0])][:: 5 if device == "cpu" else 1]:
        agrees(whole, x, *ends, device=device, tolerance=1e-4, free=False)


# Optimizers.

SCALARS = {"lr_power": -0.6, "epsilon": 0.1, "l1": 0.3, "lr": 0.2, "rho": 0.9}
OPTIMIZERS = [
    *((name, 1, {}) for name in ("GradientDescent", "ProximalGradientDescent")),
    *((name, 2, {"use_nesterov": on}) for name in ("Momentum", "KerasMomentum") for on in (False, True)),
    *((name, 2, {"update_slots": on}) for name in ("Adagrad", "AdagradV2") for on in (False, True)),
    ("ProximalAdagrad", 2, {}),
    *(("Adam", 3, {"use_nesterov": on}) for on in (False, True)),
    *((name, 3, {}) for name in ("AdaMax", "RMSProp", "Adadelta")),
    *((name, 3, {"multiply_linear_by_lr": on}) for name in ("Ftrl", "FtrlV2") for on in (False, True)),
    *((name, 4, {}) for name in ("AdamWithAmsgrad", "CenteredRMSProp")),
]


@each(
    "op, count, attributes",
    [
        (f"{kind}{name}", count, attributes)
        for name, count, attributes in OPTIMIZERS
        for kind in ("Apply", "SparseApply", "ResourceApply", "ResourceSparseApply")
        if hasattr(ops, f"{kind}{name}")
    ],
)
def test_optimizer(op, count, attributes):
    from tensorflow.python.framework import op_def_registry

    v1, names = tf.compat.v1, [argument.name for argument in op_def_registry.get(op).input_arg]
    is_resource, indices = op.startswith("Resource"), np.int32([3, 0, 3, 1, 3])
    with tf.Graph().as_default() as graph:
        firsts = [normal(5, 3), *(positive(5, 3) + 9 * i * i for i in range(count - 1))]
        variables = [v1.Variable(first, use_resource=is_resource) for first in firsts]
        g = v1.placeholder(tf.float32, [5, 3], "g")
        given = {"grad": g, "delta": g, "indices": indices}
        inputs = [v.handle if is_resource else v for v in variables]
        inputs += [given.get(name, SCALARS.get(name, 0.4 + i / 30)) for i, name in enumerate(names)][count:]
        with tf.control_dependencies(
            [getattr(ops, op)(**dict(zip(names, inputs, strict=True)), **attributes)]
        ):
            outputs = [v.read_value() + 0 for v in variables]
        start = v1.global_variables_initializer()
    device = "cpu" if op.endswith("ApplyMomentum") else "reference"
    compiled = ng.compile(graph.as_graph_def(), outputs=[y.name for y in outputs], device=device)
    with v1.Session(graph=graph) as session:
        session.run(start)
        for gradient in normal(2, 5, 3):
            assert_match(compiled(gradient), session.run(outputs, {g: gradient}), 1e-4)


@each("optimizer", ["AdamOptimizer", "AdagradOptimizer", "RMSPropOptimizer"])
def test_a_training_graph_trains_alike(optimizer):
    v1 = tf.compat.v1
    with tf.Graph().as_default() as graph:
        ids, labels = v1.placeholder(tf.int32, [None, 6, 6]), v1.placeholder(tf.int32, [None])
        firsts = normal(9, 2), normal(3, 3, 2, 4), positive(4), normal(4), normal(36, 3) / 6
        table, filter, scale, offset, weights = (v1.Variable(x, use_resource=False) for x in firsts)
        x = tf.nn.conv2d(tf.gather(table, ids), filter, 1, "SAME")
        x = tf.nn.max_pool2d(tf.nn.relu(v1.nn.fused_batch_norm(x, scale, offset)[0]), 2, 2, "SAME")
        logits = tf.reshape(x, [-1, 36]) @ weights
        loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits))
        train, start = getattr(v1.train, optimizer)(0.05).minimize(loss), v1.global_variables_initializer()
    device = "cpu" if optimizer == "AdagradOptimizer" else "reference"
    step = ng.compile(graph.as_graph_def(), outputs=[loss.name, train.name], device=device)
    with v1.Session(graph=graph) as session:
        session.run(start)
        for batch in (4, 3, 5, 4):
            fed = RANDOM.integers(0, 9, (batch, 6, 6), np.int32), RANDOM.integers(0, 3, batch, np.int32)
            wanted = session.run([loss, train], {ids: fed[0], labels: fed[1]})
            assert_match(step(*fed)[:1], wanted[:1], 1e-3)
