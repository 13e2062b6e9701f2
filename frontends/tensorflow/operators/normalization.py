"""TensorFlow's softmaxes and normalisations, and their gradient ops."""

from xdsl.ir import SSAValue

from ngraph.dialects.operators import sqrt, stop_gradient
from ngraph.dialects.symbolic.lengths import Length, maximum, product
from ngraph.dialects.tensor_axes import Expr, type_of
from ngraph.frontends.positional import Invalid, dtype_of, format_shape, names_of, normalization, shape_of
from ngraph.frontends.positional.checking import expect_axes
from ngraph.frontends.positional.gradients import vjp
from ngraph.frontends.tensorflow.layouts import channel_axis
from ngraph.frontends.tensorflow.node import Node, translates_in_f32


@translates_in_f32("Softmax", "LogSoftmax")
def softmax(node: Node) -> SSAValue:
    function = normalization.softmax if node.op == "Softmax" else normalization.log_softmax
    return function(node.build.named, node[0], node.build.axes_at(node[0], [-1]))


def _local_response(node: Node, x: SSAValue) -> SSAValue:
    """Apply local response normalisation along the last axis of x, with the node's attributes."""
    radius = node.integer("depth_radius", 5)
    if radius < 0:
        raise Invalid(f"depth_radius cannot be {radius}")
    (along,) = node.build.axes_at(x, [-1])
    return normalization.local_response(
        node.build.named,
        x,
        along,
        size=2 * radius + 1,
        bias=node.number("bias", 1),
        alpha=node.number("alpha", 1),
        beta=node.number("beta", 0.5),
    )


@translates_in_f32("LRN")
def local_response(node: Node) -> SSAValue:
    return _local_response(node, node[0])


@translates_in_f32("LRNGrad")
def local_response_gradient(node: Node) -> SSAValue:
    return vjp(node.build, lambda x: _local_response(node, x), node[1], cotangent=node[0])


# Batch normalisation. The parameters and statistics of a 16-bit image are f32. That is what
# `is_mixed` declares: the inputs' float types may differ, and only the first result is rounded to 16 bits.

_DEFAULT_EPSILON = 1e-4


def _image_input(node: Node, position: int) -> SSAValue:
    x = node[position]
    shape = shape_of(x)
    if len(shape) not in (4, 5):
        raise Invalid(f"takes an image of 4 or 5 axes, but got the shape {format_shape(shape)}")
    return x


def _per_channel_input(node: Node, position: int, x: SSAValue) -> Expr:
    """Return an input that has a value for each channel of x, in x's type. It broadcasts with x by name."""
    channels = type_of(x).data.axes[channel_axis(node)]
    vector = expect_axes(node.build, node[position], f"input {position}", [channels])
    return node.build.named.expr(vector).cast(dtype_of(x))


def _reduced_axes(node: Node, x: SSAValue) -> list[str]:
    """Return the axes that a channel's statistics are taken over, which are all the others."""
    channels = names_of(x)[channel_axis(node)]
    return [name for name in names_of(x) if name != channels]


def _elements_per_channel(node: Node, x: SSAValue) -> Length:
    return product(type_of(x).lengths[name] for name in _reduced_axes(node, x))


def _normalize_by_stored_moments(
    node: Node, x: SSAValue, mean: Expr, variance: Expr, scale: Expr, offset: Expr, epsilon: float
) -> SSAValue:
    """Normalise x as in inference. The moments get no gradient, so that fine-tuning leaves them alone."""

    def along_channels(vector: Expr) -> SSAValue:
        return normalization.along_axis(node.build, vector.value, x, channel_axis(node), "a parameter")

    mean = stop_gradient(mean)
    variance = stop_gradient(variance)
    return normalization.batch_norm(
        node.build,
        x,
        along_channels(mean),
        along_channels(variance),
        along_channels(scale),
        along_channels(offset),
        epsilon,
    )


@translates_in_f32("BatchNormWithGlobalNormalization")
def global_batch_norm(node: Node) -> SSAValue:
    x = _image_input(node, 0)
    mean, variance, offset, scale = (_per_channel_input(node, position, x) for position in (1, 2, 3, 4))
    if not node.flag("scale_after_normalization"):
        scale = scale.wrap(node.build.named.full(1, type_of(scale.value)))
    epsilon = node.number("variance_epsilon")
    return _normalize_by_stored_moments(node, x, mean, variance, scale, offset, epsilon)


_BATCH_NORM_OUTPUTS = "y batch_mean batch_variance reserve_space_1 reserve_space_2"


@translates_in_f32("FusedBatchNorm", "FusedBatchNormV2", outputs=_BATCH_NORM_OUTPUTS, is_mixed=True)
def batch_norm(node: Node) -> list[Expr | SSAValue]:
    """Return the normalised x, the new running mean and variance, and the mean and variance that were used.

    The inputs are x, the scale, the offset, and the running mean and variance. The last two results are the
    "reserve spaces", which TensorFlow hands to the gradient op.
    """
    named = node.build.named
    x = _image_input(node, 0)
    epsilon = node.number("epsilon", _DEFAULT_EPSILON)
    scale = _per_channel_input(node, 1, x)
    offset = _per_channel_input(node, 2, x)
    if not node.flag("is_training", True):
        mean = _per_channel_input(node, 3, x)
        variance = _per_channel_input(node, 4, x)
        y = _normalize_by_stored_moments(node, x, mean, variance, scale, offset, epsilon)
        return [y, mean, variance, mean, variance]

    over = _reduced_axes(node, x)
    normalized = named.expr(normalization.normalize(named, x, over, epsilon))
    y = (normalized * scale + offset).value
    mean, variance = map(named.expr, normalization.moments(named, x, over))

    # The running variance is the unbiased estimate.
    count = _elements_per_channel(node, x)
    dtype = dtype_of(x)
    bessel_correction = named.expr(named.length(count, dtype)) / named.length(maximum(count - 1, 1), dtype)
    running_mean = mean
    running_variance = variance * bessel_correction
    factor = node.number("exponential_avg_factor", 1)
    if factor != 1:  # At 1 the old running moments are not read, and may be empty.
        running_mean = _per_channel_input(node, 3, x) * (1 - factor) + running_mean * factor
        running_variance = _per_channel_input(node, 4, x) * (1 - factor) + running_variance * factor
    return [y, running_mean, running_variance, mean, variance]


@translates_in_f32("FusedBatchNormV3", outputs=f"{_BATCH_NORM_OUTPUTS} reserve_space_3", is_mixed=True)
def batch_norm_v3(node: Node) -> list[Expr | SSAValue]:
    """Return the results of `batch_norm`, and a placeholder for a third reserve space, which is unused."""
    return [*batch_norm(node), node.build.full([], 0, dtype_of(node[1]))]


_GRADIENT_OUTPUTS = "x_backprop scale_backprop offset_backprop"


@translates_in_f32(
    "FusedBatchNormGrad",
    "FusedBatchNormGradV2",
    outputs=f"{_GRADIENT_OUTPUTS} reserve_space_3 reserve_space_4",
    is_mixed=True,
)
@translates_in_f32(
    "FusedBatchNormGradV3", outputs=f"{_GRADIENT_OUTPUTS} reserve_space_4 reserve_space_5", is_mixed=True
)
def batch_norm_gradient(node: Node) -> list[Expr | SSAValue]:
    """Return the cotangents of x, the scale and the offset, and two empty placeholders.

    The inputs are the cotangent of y, x, the scale, and the mean and variance that the forward op used.
    """
    build = node.build
    named = build.named
    x = _image_input(node, 1)
    d_y = named.expr(expect_axes(build, _image_input(node, 0), "the gradient", type_of(x).data.axes))
    over = _reduced_axes(node, x)
    scale, mean, variance = (_per_channel_input(node, position, x) for position in (2, 3, 4))

    inverse_deviation = 1 / sqrt(variance + node.number("epsilon", _DEFAULT_EPSILON))
    normalized = (x - mean) * inverse_deviation
    d_scale = named.expr(named.reduce("sum", (d_y * normalized).value, over))
    d_offset = named.expr(named.reduce("sum", d_y.value, over))
    if node.flag("is_training", True):  # The moments then depend on x too.
        count = named.length(_elements_per_channel(node, x), dtype_of(x))
        via_variance = normalized * (d_scale / count)
        via_mean = d_offset / count
        d_y = d_y - via_mean - via_variance
    d_x = d_y * (scale * inverse_deviation)
    empty = build.full([0], 0, dtype_of(x))
    return [d_x, d_scale, d_offset, empty, empty]
