"""TensorFlow's convolutions, bias ops, patch extraction and morphological dilation, and their gradient ops.

A filter has the axes [*window, input channels, output channels]. Each translation moves an image's channels
first, and puts its result back in the node's own data format.
"""

from collections.abc import Sequence

import ml_dtypes
from xdsl.ir import SSAValue

from ngraph.dialects.attributes import Axis
from ngraph.dialects.operators import where
from ngraph.dialects.symbolic.lengths import Length, product
from ngraph.dialects.tensor_axes import Expr, Window
from ngraph.frontends.positional import Invalid, dtype_of, format_shape, names_of, shape_of
from ngraph.frontends.positional.checking import check_channels, check_vector, expect_axes
from ngraph.frontends.positional.convolution import (
    conv_transpose,
    convolution,
    depthwise_as_grouped,
    group_count,
    outputs_first,
)
from ngraph.frontends.positional.gradients import vjp
from ngraph.frontends.positional.normalization import along_axis
from ngraph.frontends.positional.windows import output_length, patches, windows_over
from ngraph.frontends.tensorflow.layouts import Layout, channel_axis, shape_input
from ngraph.frontends.tensorflow.node import Node, translates, translates_in_f32
from ngraph.support.dtypes import BOOL, DType, kind_of


def _filter_and_groups(layout: Layout, filter: SSAValue, channels: Length) -> tuple[SSAValue, int]:
    """Return a filter as that of a grouped convolution over `channels` inputs, and the number of groups."""
    layout.in_channels_first_order(shape_of(filter), "the filter")  # This only checks the rank.
    if layout.node.op.startswith("Depthwise"):
        return depthwise_as_grouped(layout.node.build, filter)
    return filter, group_count(channels, filter)


def _convolve(layout: Layout, x: SSAValue, filter: SSAValue) -> SSAValue:
    """Convolve x with the node's strides, dilations and padding, in the node's data format."""
    x = layout.to_channels_first(x)
    filter, groups = _filter_and_groups(layout, filter, channels=shape_of(x)[1])
    strides = layout.spatial_attribute("strides")
    y = convolution(layout.node.build, x, filter, strides, layout.dilations(), layout.padding(), groups)
    return layout.to_data_format(y)


@translates("Conv2D", "Conv3D", "DepthwiseConv2dNative")
def conv(node: Node) -> SSAValue:
    return _convolve(Layout.of(node), node[0], node[1])


@translates("Conv")
def conv_with_batch_axes(node: Node) -> SSAValue:
    """Convolve an image that has any number of batch axes, by flattening those into one."""
    shape = shape_of(node[0])
    batch_rank = node.integer("batch_dims", 1)
    spatial_rank = len(shape) - batch_rank - 1
    if batch_rank < 0 or spatial_rank < 1:
        raise Invalid(f"batch_dims cannot be {batch_rank} for the shape {format_shape(shape)}")
    batch_shape = shape[:batch_rank]
    x = node.build.reshape(node[0], [product(batch_shape), *shape[batch_rank:]])
    y = _convolve(Layout(node, spatial_rank), x, node[1])
    return node.build.reshape(y, [*batch_shape, *shape_of(y)[1:]])


_OPS_TAKING_PRIMAL = (
    "Conv2DBackpropInputV2",
    "Conv2DBackpropFilterV2",
    "Conv3DBackpropInput",
    "Conv3DBackpropFilter",
)
"""The gradient ops that take the primal, which is the tensor to differentiate by. Others take its shape."""


def _primal_shape(node: Node, position: int) -> Sequence[Length]:
    """Return the shape of a gradient op's result, from the input that is either the primal or its shape."""
    if node.op in _OPS_TAKING_PRIMAL:
        return shape_of(node[position])
    return shape_input(node, position)


@translates_in_f32(
    "Conv2DBackpropInput", "Conv2DBackpropInputV2", "Conv3DBackpropInput", "Conv3DBackpropInputV2"
)
@translates_in_f32("DepthwiseConv2dNativeBackpropInput")
def conv_input_gradient(node: Node) -> SSAValue:
    """Build a transposed convolution. The inputs are the image or its shape, the filter and the cotangent."""
    build = node.build
    layout = Layout.of(node)
    shape = _primal_shape(node, 0)
    cotangent = layout.to_channels_first(node[2])
    if len(shape) == layout.rank:  # The shape may list only the spatial lengths.
        batch = shape_of(cotangent)[0]
        # `outputs_first` reorders a filter to [output channels, input channels, *window].
        channels = shape_of(outputs_first(build, node[1]))[1]
        lengths = list(shape)
    else:
        batch, channels, *lengths = layout.in_channels_first_order(shape, "the input's shape")

    filter, groups = _filter_and_groups(layout, node[1], channels)
    filter = outputs_first(build, filter)
    outputs, group_inputs, *sizes = shape_of(filter)
    message = f"filter {format_shape(shape_of(node[1]))} does not fit {format_shape(shape)}"
    build.evaluator.require_equal(group_inputs * groups, channels, message)

    # The cotangent must have the shape that the forward convolution gives.
    strides = layout.spatial_attribute("strides")
    windows = windows_over(build, lengths, sizes, strides, layout.dilations(), layout.padding())
    output_lengths = [output_length(build, w, length) for w, length in zip(windows, lengths, strict=True)]
    message = f"convolving the shape {format_shape(shape)} does not give {format_shape(shape_of(node[2]))}"
    for length, wanted in zip(shape_of(cotangent), [batch, outputs, *output_lengths], strict=True):
        build.evaluator.require_equal(length, wanted, message)
    return layout.to_data_format(conv_transpose(build, cotangent, filter, windows, lengths, groups))


@translates_in_f32(
    "Conv2DBackpropFilter", "Conv2DBackpropFilterV2", "Conv3DBackpropFilter", "Conv3DBackpropFilterV2"
)
@translates_in_f32("DepthwiseConv2dNativeBackpropFilter")
def conv_filter_gradient(node: Node) -> SSAValue:
    """Differentiate a convolution. The inputs are the image, the filter or its shape, and the cotangent."""
    # A convolution is linear in its filter, so the gradient is the same at any filter.
    zeros = node.build.full(_primal_shape(node, 1), 0, dtype_of(node[0]))
    return vjp(node.build, lambda filter: _convolve(Layout.of(node), node[0], filter), zeros, node[2])


# Biases.


def _bias_axis(node: Node) -> int:
    """Check that the first input has channels, and return their position."""
    check_channels(node[0])
    return channel_axis(node)


@translates("BiasAdd", "BiasAddV1")
def bias_add(node: Node) -> Expr:
    check_vector(node[1], "the bias")
    bias = along_axis(node.build, node[1], node[0], _bias_axis(node), "the bias")
    return node.expr(0) + bias


@translates("BiasAddGrad")
def bias_gradient(node: Node) -> SSAValue:
    """Sum the cotangent over every axis but the channels."""
    cotangent = node[0]
    (channels,) = node.build.axes_at(cotangent, [_bias_axis(node)])
    other_axes = [name for name in names_of(cotangent) if name != channels]
    return node.build.named.reduce("sum", cotangent, other_axes)


# Ops on the patches of an image, which have an axis for each window's taps, as in im2col.


def _patch_windows(layout: Layout, x: SSAValue, sizes: Sequence[Length]) -> list[Window]:
    """Return the node's windows over a channels-first image, and require that each fits at least once."""
    build = layout.node.build
    lengths = shape_of(x)[2:]
    strides = layout.spatial_attribute("strides")
    windows = windows_over(build, lengths, sizes, strides, layout.dilations("rates"), layout.padding())
    for window, length in zip(windows, lengths, strict=True):
        output_length(build, window, length)  # This is called only for its check.
    return windows


@translates("ExtractImagePatches", "ExtractVolumePatches")
def extract_patches(node: Node) -> SSAValue:
    """Flatten each patch into the channels, with the original channel varying fastest."""
    named = node.build.named
    layout = Layout.of(node)
    x = layout.to_channels_first(node[0])
    windows = _patch_windows(layout, x, layout.spatial_attribute("ksizes"))
    tap_axes = [window.taps.name for window in windows]
    flat = named.merge(patches(named, x, windows), [*tap_axes, "C"], "C")
    return layout.to_data_format(named.reorder(flat, names_of(x)))


def _lowest_finite(dtype: DType) -> float:
    if kind_of(dtype) == "f":
        return float(ml_dtypes.finfo(dtype).min)
    return int(ml_dtypes.iinfo(dtype).min)


def _dilate(node: Node, x: SSAValue, filter: SSAValue) -> SSAValue:
    """Return a morphological dilation: the maximum of `x + filter` over each window, in each channel."""
    build = node.build
    named = build.named
    layout = Layout.of(node)
    x = layout.to_channels_first(x)
    _, channels, *lengths = shape_of(x)
    windows = _patch_windows(layout, x, shape_of(filter)[:-1])
    tap_axes = [window.taps for window in windows]
    filter = expect_axes(build, filter, "the filter", [*tap_axes, ("C", channels)])

    # Padding reads as zero, so the patches of an all-true image tell which taps are inside it.
    all_true = build.rename(build.full(lengths, True, BOOL), names_of(x)[2:])
    is_inside = named.expr(patches(named, all_true, windows))
    sums = named.expr(patches(named, x, windows)) + filter
    # A tap outside the image gets the lowest finite number, from which TensorFlow starts its maximum.
    sums = where(is_inside, sums, named.scalar(_lowest_finite(sums.dtype), sums.dtype))

    # A pool, unlike a reduction, gives the whole gradient to the first of tied maxima, as TensorFlow does.
    # Each of these windows covers a whole axis of taps, and leaves it with length 1.
    over_all_taps = [Window(Axis(f"{w.along}_tap", w.taps.length), w.taps.name) for w in windows]
    y = named.pool("max", sums.value, over_all_taps)
    for axis in tap_axes:
        y = named.split(y, axis.name, {})  # A split into no parts drops the axis.
    return layout.to_data_format(named.reorder(y, names_of(x)))


@translates("Dilation2D")
def dilation(node: Node) -> SSAValue:
    return _dilate(node, node[0], node[1])


@translates_in_f32("Dilation2DBackpropInput")
def dilation_input_gradient(node: Node) -> SSAValue:
    return vjp(node.build, lambda x: _dilate(node, x, node[1]), node[0], cotangent=node[2])


@translates_in_f32("Dilation2DBackpropFilter")
def dilation_filter_gradient(node: Node) -> SSAValue:
    return vjp(node.build, lambda filter: _dilate(node, node[0], filter), node[1], cotangent=node[2])
