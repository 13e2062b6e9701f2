"""TensorFlow's convolutions and their gradients, and the other ops that see whole windows."""

from collections.abc import Sequence

import ml_dtypes
from xdsl.ir import SSAValue

from ngraph.dialects.attributes import Axis
from ngraph.dialects.symbolic.lengths import Length, product
from ngraph.dialects.tensor_axes import Window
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
from ngraph.frontends.tensorflow.node import Node, computes, translates
from ngraph.support.dtypes import BOOL, kind_of


def _grouped(layout: Layout, filter: SSAValue, channels: Length) -> tuple[SSAValue, int]:
    layout.ordered(shape_of(filter), "the filter")
    if layout.node.op.startswith("Depthwise"):
        return depthwise_as_grouped(layout.node.build, filter)
    return filter, group_count(channels, filter)


def _convolved(layout: Layout, x: SSAValue, filter: SSAValue) -> SSAValue:
    x = layout.taken(x)
    filter, groups = _grouped(layout, filter, shape_of(x)[1])
    steps = layout.spatial("strides"), layout.dilations()
    return layout.given(convolution(layout.node.build, x, filter, *steps, layout.padding(), groups))


@translates("Conv2D", "Conv3D", "DepthwiseConv2dNative")
def conv(node: Node) -> SSAValue:
    return _convolved(Layout.of(node), node[0], node[1])


@translates("Conv")
def conv_with_batch_axes(node: Node) -> SSAValue:
    shape, count = shape_of(node[0]), node.integer("batch_dims", 1)
    if not 0 <= count <= len(shape) - 2:
        raise Invalid(f"batch_dims cannot be {count} for the shape {format_shape(shape)}")
    x = node.build.reshape(node[0], [product(shape[:count]), *shape[count:]])
    y = _convolved(Layout(node, len(shape) - count - 1), x, node[1])
    return node.build.reshape(y, [*shape[:count], *shape_of(y)[1:]])


_GIVEN_THE_TENSOR = (
    *("Conv2DBackpropInputV2", "Conv2DBackpropFilterV2"),
    *("Conv3DBackpropInput", "Conv3DBackpropFilter"),
)
"""The others are given only the shape of what the gradient is by."""


def _wanted_shape(node: Node, position: int) -> Sequence[Length]:
    return shape_of(node[position]) if node.op in _GIVEN_THE_TENSOR else shape_input(node, position)


@computes("Conv2DBackpropInput", "Conv2DBackpropInputV2", "Conv3DBackpropInput", "Conv3DBackpropInputV2")
@computes("DepthwiseConv2dNativeBackpropInput")
def conv_by_input(node: Node) -> SSAValue:
    build, layout, shape = node.build, Layout.of(node), _wanted_shape(node, 0)
    y = layout.taken(node[2])
    if len(shape) == layout.rank:  # Only the spatial lengths.
        batch, channels, *lengths = shape_of(y)[0], shape_of(outputs_first(build, node[1]))[1], *shape
    else:
        batch, channels, *lengths = layout.ordered(shape, "the input's shape")
    filter, groups = _grouped(layout, node[1], channels)
    outputs, inputs, *sizes = shape_of(filter := outputs_first(build, filter))
    build.evaluator.require_equal(
        inputs * groups,
        channels,
        f"filter {format_shape(shape_of(node[1]))} does not fit {format_shape(shape)}",
    )
    steps = layout.spatial("strides"), layout.dilations()
    windows = windows_over(build, lengths, sizes, *steps, layout.padding())
    counts = [output_length(build, w, length) for w, length in zip(windows, lengths, strict=True)]
    message = f"convolving the shape {format_shape(shape)} does not give {format_shape(shape_of(node[2]))}"
    for length, wanted in zip(shape_of(y), [batch, outputs, *counts], strict=True):
        build.evaluator.require_equal(length, wanted, message)
    return layout.given(conv_transpose(build, y, filter, windows, lengths, groups))


@computes("Conv2DBackpropFilter", "Conv2DBackpropFilterV2", "Conv3DBackpropFilter", "Conv3DBackpropFilterV2")
@computes("DepthwiseConv2dNativeBackpropFilter")
def conv_by_filter(node: Node) -> SSAValue:
    zeros = node.build.full(_wanted_shape(node, 1), 0, dtype_of(node[0]))
    return vjp(node.build, lambda filter: _convolved(Layout.of(node), node[0], filter), zeros, node[2])


# Biases.


def _bias_axis(node: Node) -> int:
    check_channels(node[0])
    return channel_axis(node)


@translates("BiasAdd", "BiasAddV1")
def bias_add(node: Node) -> SSAValue:
    check_vector(node[1], "the bias")
    bias = along_axis(node.build, node[1], node[0], _bias_axis(node), "the bias")
    return node.build.apply("add", node[0], bias)


@translates("BiasAddGrad")
def bias_gradient(node: Node) -> SSAValue:
    kept = node.build.axes_at(node[0], [_bias_axis(node)])
    return node.build.named.reduce("sum", node[0], [name for name in names_of(node[0]) if name not in kept])


# Windows as axes.


def _windows(layout: Layout, x: SSAValue, sizes: Sequence[Length]) -> list[Window]:
    build, lengths, steps = layout.node.build, shape_of(x)[2:], layout.spatial("strides")
    windows = windows_over(build, lengths, sizes, steps, layout.dilations("rates"), layout.padding())
    for window, length in zip(windows, lengths, strict=True):
        output_length(build, window, length)
    return windows


@translates("ExtractImagePatches", "ExtractVolumePatches")
def extract_patches(node: Node) -> SSAValue:
    named, layout = node.build.named, Layout.of(node)
    x = layout.taken(node[0])
    windows = _windows(layout, x, layout.spatial("ksizes"))
    flat = named.merge(patches(named, x, windows), [*(w.taps.name for w in windows), "C"], "C")
    return layout.given(named.reorder(flat, names_of(x)))


def _dilated(node: Node, x: SSAValue, filter: SSAValue) -> SSAValue:
    build, named, layout, dtype = node.build, node.build.named, Layout.of(node), dtype_of(x)
    x = layout.taken(x)
    windows = _windows(layout, x, shape_of(filter)[:-1])
    filter = expect_axes(build, filter, "the filter", [*(w.taps for w in windows), ("C", shape_of(x)[1])])
    inside = patches(named, build.rename(build.full(shape_of(x)[2:], True, BOOL), names_of(x)[2:]), windows)
    lowest = float(ml_dtypes.finfo(dtype).min) if kind_of(dtype) == "f" else int(ml_dtypes.iinfo(dtype).min)
    sums = named.apply("add", patches(named, x, windows), filter)
    sums = named.apply("where", inside, sums, named.scalar(lowest, dtype))
    # A pool, unlike a reduction, gives the whole gradient to the first of a tie.
    y = named.pool("max", sums, [Window(Axis(f"{w.along}_tap", w.taps.length), w.taps.name) for w in windows])
    for w in windows:
        y = named.split(y, w.taps.name, {})
    return layout.given(named.reorder(y, names_of(x)))


@translates("Dilation2D")
def dilation(node: Node) -> SSAValue:
    return _dilated(node, node[0], node[1])


@computes("Dilation2DBackpropInput")
def dilation_by_input(node: Node) -> SSAValue:
    return vjp(node.build, lambda x: _dilated(node, x, node[1]), node[0], node[2])


@computes("Dilation2DBackpropFilter")
def dilation_by_filter(node: Node) -> SSAValue:
    return vjp(node.build, lambda filter: _dilated(node, node[0], filter), node[1], node[2])
