"""ONNX's softmax and normalization operators."""

import math
from collections.abc import Sequence

from xdsl.ir import SSAValue

from ngraph.dialects.operators import sqrt, stop_gradient, where
from ngraph.dialects.tensor_axes import Expr
from ngraph.frontends.onnx.node import Node, translates_in_f32
from ngraph.frontends.onnx.tensors import element_type
from ngraph.frontends.positional import Invalid, dtype_of, names_of, normalization, normalize_axis, shape_of
from ngraph.frontends.positional.checking import check_channels
from ngraph.frontends.positional.rearranging import divide_exactly
from ngraph.support.dtypes import F64, DType, kind_of


def per_channel(node: Node, position: int, x: SSAValue) -> SSAValue:
    """Return an input that has one value for each of x's channels, shaped to broadcast against x."""
    # A vector is a batch with one channel.
    with_channels = x if len(shape_of(x)) > 1 else node.build.unsqueeze(x, [-1])
    return normalization.along_axis(node.build, node[position], with_channels, 1, f"input {position}")


def _axes_from(x: SSAValue, axis: int) -> tuple[str, ...]:
    """Return the names of x's axes from one position to the last."""
    names = names_of(x)
    return names[normalize_axis(axis, len(names)) :]


@translates_in_f32("Softmax", "LogSoftmax")
def softmax(node: Node) -> SSAValue:
    x = node[0]
    if node.opset >= 13:
        over: Sequence[str] = node.build.axes_at(x, [node.integer("axis", -1)])
    else:  # All the axes from `axis` onwards count as one.
        over = _axes_from(x, node.integer("axis", 1))
    function = normalization.softmax if node.proto.op_type == "Softmax" else normalization.log_softmax
    return function(node.build.named, x, over)


def _epsilon(node: Node) -> float:
    return node.number("epsilon", 1e-5)


def _stash_type(node: Node) -> DType:
    """Return the `stash_type`, which is ONNX's name for the type in which the statistics are computed."""
    dtype = element_type(node.integer("stash_type", 1))  # 1 is ONNX's code for f32.
    if kind_of(dtype) != "f":
        raise Invalid(f"stash_type must be a float, not {dtype}")
    return dtype


def _widen_to_stash_type(node: Node, x: SSAValue) -> SSAValue:
    """Cast x to f64 if that is the `stash_type`. Precision is never lowered, and x is at least f32 here."""
    return node.build.named.cast(x, F64) if _stash_type(node) == F64 else x


def _standardize(node: Node, x: SSAValue, over: Sequence[str]) -> Expr:
    """Return `(x - mean) / sqrt(variance + epsilon)`, with x's own moments over some axes."""
    y = normalization.normalize(node.build.named, _widen_to_stash_type(node, x), over, _epsilon(node))
    return node.build.expr(y).cast(dtype_of(x))


@translates_in_f32("LayerNormalization")
def layer_normalization(node: Node) -> Sequence[Expr | SSAValue]:
    """Return the normalized input and, if either is used, its mean and its inverse standard deviation."""
    build = node.build
    x = node[0]
    over = _axes_from(x, node.integer("axis", -1))
    y = _standardize(node, x, over) * build.fit_to_broadcast(node[1], x)
    if node.optional(2) is not None:
        y = y + build.fit_to_broadcast(node[2], x)
    if not (node.is_output_used(1) or node.is_output_used(2)):
        return [y]

    def as_output(statistic: SSAValue) -> SSAValue:
        return build.unsqueeze(build.named.convert(statistic, _stash_type(node)), range(-len(over), 0))

    mean, variance = normalization.moments(build.named, _widen_to_stash_type(node, x), over)
    inverse_deviation = 1 / sqrt(build.expr(variance) + _epsilon(node))
    return [y, as_output(mean), as_output(inverse_deviation.value)]


@translates_in_f32("RMSNormalization")
def rms_normalization(node: Node) -> Expr:
    build = node.build
    named = build.named
    scale = node[1]
    x = named.expr(_widen_to_stash_type(node, node[0]))
    over = _axes_from(x.value, node.integer("axis", -1))
    y = x * normalization.inverse_rms(named, x.value, over, _epsilon(node))
    # The statistics broadcast by name, but the scale broadcasts by position.
    return build.expr(y.value).cast(dtype_of(scale)) * build.fit_to_broadcast(scale, x.value)


def inverse_rms_statistic(node: Node) -> SSAValue:
    """Return the factor by which `rms_normalization` multiplies its input, in the `stash_type`."""
    named = node.build.named
    x = _widen_to_stash_type(node, node[0])
    over = _axes_from(x, node.integer("axis", -1))
    factor = normalization.inverse_rms(named, x, over, _epsilon(node))
    return node.build.unsqueeze(named.convert(factor, _stash_type(node)), range(-len(over), 0))


@translates_in_f32("InstanceNormalization")
def instance_normalization(node: Node) -> Expr:
    x = node[0]
    y = _standardize(node, x, _axes_from(x, 2))
    return y * per_channel(node, 1, x) + per_channel(node, 2, x)


@translates_in_f32("GroupNormalization")
def group_normalization(node: Node) -> SSAValue:
    build = node.build
    x = node[0]
    groups = node.integer("num_groups")
    check_channels(x)
    batch, channels, *spatial = shape_of(x)
    message = f"cannot divide {channels} channels into {groups} groups"
    channels_per_group = divide_exactly(build, channels, groups, message)
    grouped = build.reshape(x, [batch, groups, channels_per_group, *spatial])
    y = _standardize(node, grouped, _axes_from(grouped, 2))
    if node.opset >= 21:  # Before that, a scale and a bias belong to a whole group.
        y = y.wrap(build.reshape(y.value, shape_of(x)))
    y = y * per_channel(node, 1, y.value) + per_channel(node, 2, y.value)
    return build.reshape(y.value, shape_of(x))


@translates_in_f32("MeanVarianceNormalization")
def mean_variance_normalization(node: Node) -> Expr:
    """Return `(x - mean) / (sqrt(variance) + epsilon)`.

    ONNX's older function bodies take the variance as `E[x²] - E[x]²`, which cancels, so they are not used.
    """
    named = node.build.named
    x = node[0]
    # An empty list means all the axes, as it does for the ReduceMean in ONNX's definition.
    over = node.build.distinct_axes_at(x, node.integers("axes", [0, 2, 3])) or names_of(x)
    mean, variance = normalization.moments(named, x, over)
    deviation = sqrt(named.expr(variance)) + node.number("epsilon", 1e-9)
    return (named.expr(x) - mean) / deviation


@translates_in_f32("LpNormalization")
def lp_normalization(node: Node) -> Expr:
    """Divide the input by its L1 or L2 norm along an axis. A vector of zeros stays as it is."""
    named = node.build.named
    p = node.integer("p", 2)
    if p not in (1, 2):
        raise Invalid(f"p must be 1 or 2, but is {p}")
    x = named.expr(node[0])
    over = node.build.axes_at(x.value, [node.integer("axis", -1)])
    terms = abs(x) if p == 1 else x * x
    total = named.expr(named.reduce("sum", terms.value, over))
    total = where(total == 0, math.inf, total)  # Dividing by infinity gives 0, and not NaN.
    norm = total if p == 1 else sqrt(total)
    return x / norm


@translates_in_f32("BatchNormalization")
def batch_normalization(node: Node) -> Sequence[Expr | SSAValue]:
    """Return the normalized input and, in training, the updated running mean and variance."""
    build = node.build
    x = node[0]
    dtype = dtype_of(x)
    has_more_outputs = any(node.proto.output[1:])
    is_spatial = node.flag("spatial", True)  # Without it, each position has parameters of its own.
    # Before opset 14 there is no `training_mode`, and a node asks for training by having more outputs.
    is_training = node.flag("training_mode") if node.opset >= 14 else has_more_outputs
    if has_more_outputs and not is_training:
        raise Invalid("it gives the running mean and variance only with training_mode=1")

    def parameter(position: int) -> Expr:
        """Return an input with the axes that it has in x, so that it broadcasts by name."""
        kept = slice(1, 2 if is_spatial else None)
        values = node[position]
        if is_spatial and shape_of(values) != shape_of(x)[kept]:
            values = per_channel(node, position, x)
        return build.named.expr(build.rename(build.reshape(values, shape_of(x)[kept]), names_of(x)[kept]))

    scale = parameter(1).cast(dtype).value
    bias = parameter(2).cast(dtype).value
    # The running statistics are measured, and not trained.
    running_mean = stop_gradient(parameter(3))
    running_variance = stop_gradient(parameter(4))
    if not is_training:
        mean = running_mean.cast(dtype).value
        variance = running_variance.cast(dtype).value
        return [normalization.batch_norm(build.named, x, mean, variance, scale, bias, _epsilon(node))]

    over = list(names_of(x)[:1])
    if is_spatial:
        over += names_of(x)[2:]
    y = build.named.expr(_standardize(node, x, over).value) * scale + bias
    mean, variance = normalization.moments(build.named, x, over)
    new_mean = build.reshape(_moving_average(node, running_mean, mean), shape_of(node[3]))
    new_variance = build.reshape(_moving_average(node, running_variance, variance), shape_of(node[4]))
    # Opsets before 14 also have `saved_mean` and `saved_var`, but do not define them, and runtimes differ.
    return [y, new_mean, new_variance]


def _moving_average(node: Node, running: Expr, current: SSAValue) -> SSAValue:
    """Blend a running statistic with the current batch's, by the node's `momentum`."""
    momentum = node.number("momentum", 0.9)
    kept = running.cast(dtype_of(current)) * momentum
    added = running.wrap(node.build.reshape(current, shape_of(running.value))) * (1 - momentum)
    return (kept + added).cast(running.dtype).value


@translates_in_f32("LRN")
def local_response_normalization(node: Node) -> SSAValue:
    x = node[0]
    size = node.integer("size")
    check_channels(x)
    if size < 1:
        raise Invalid(f"size must be at least 1, but is {size}")
    bias = node.number("bias", 1)
    alpha = node.number("alpha", 1e-4)
    beta = node.number("beta", 0.75)
    channel_axis = names_of(x)[1]
    return normalization.local_response(node.build.named, x, channel_axis, size, bias, alpha / size, beta)
