"""ONNX's Conv, ConvTranspose and DeformConv. A tap is one element of a filter's window.

`evaluator.require(n, message)` requires that n is at least 0, while importing or else in each call.
"""

from collections.abc import Sequence

from xdsl.ir import SSAValue

from ngraph.dialects.symbolic.lengths import Length, maximum, product
from ngraph.dialects.tensor_axes import Expr, Window
from ngraph.frontends.onnx.node import Node, translates_in_f32
from ngraph.frontends.onnx.operators.normalization import per_channel
from ngraph.frontends.onnx.windows import (
    auto_pad_mode,
    declared_windows,
    windows_of,
    with_auto_padding,
)
from ngraph.frontends.positional import Invalid, dtype_of, format_shape, names_of, shape_of
from ngraph.frontends.positional.checking import expect_axes
from ngraph.frontends.positional.convolution import conv, conv_transpose, name_image_axes
from ngraph.frontends.positional.interpolation import Filter, interpolate
from ngraph.frontends.positional.rearranging import divide_exactly
from ngraph.frontends.positional.windows import covered_length, output_length, tap_indices


def _filter_sizes(node: Node, filter: SSAValue) -> Sequence[Length]:
    """Return a filter's spatial lengths, checked against `kernel_shape` if the node has one."""
    sizes = shape_of(filter)[2:]
    if declared := node.integers("kernel_shape", []):
        message = f"kernel_shape is {declared}, but the filter's is {list(sizes)}"
        if len(declared) != len(sizes):
            raise Invalid(message)
        for size, wanted in zip(sizes, declared, strict=True):
            node.build.evaluator.require_equal(size, wanted, message)
    return sizes


def _add_bias(node: Node, y: SSAValue, position: int) -> Expr:
    """Add the optional input at `position` to y, as a bias for each channel."""
    result = node.build.expr(y)
    if node.optional(position) is None:
        return result
    return result + per_channel(node, position, y)


def convolve(node: Node, x: SSAValue, filter: SSAValue) -> SSAValue:
    """Convolve x with a filter, using the node's strides, dilations, padding and groups."""
    x = name_image_axes(node.build, x)
    windows = windows_of(node, x, _filter_sizes(node, filter))
    return conv(node.build, x, filter, windows, node.integer("group", 1))


@translates_in_f32("Conv")
def convolution(node: Node) -> Expr:
    return _add_bias(node, convolve(node, node[0], node[1]), position=2)


def _transposed_geometry(node: Node, input_lengths: Sequence[Length]) -> tuple[list[Window], list[Length]]:
    """Return the windows of the convolution that a ConvTranspose transposes, and its result's lengths."""
    rank = len(input_lengths)
    windows = declared_windows(node, rank, _filter_sizes(node, node[1]))
    output_padding = node.integers("output_padding", []) or [0] * rank
    output_shape = node.integers("output_shape", [])
    if len(output_shape) == rank + 2:  # Some exporters list the batch and channels.
        output_shape = output_shape[2:]
    if len(output_padding) != rank or min(output_padding) < 0 or len(output_shape) not in (0, rank):
        raise Invalid(f"its output_padding and output_shape do not fit {rank} spatial axes")

    output_lengths = []
    for i, (window, input_length) in enumerate(zip(windows, input_lengths, strict=True)):
        uncropped = covered_length(window, input_length) + output_padding[i]
        if output_shape or auto_pad_mode(node).startswith("SAME"):
            # The length is given, and the padding is whatever crops the result to it.
            length = output_shape[i] if output_shape else input_length * window.stride
            windows[i] = with_auto_padding(node, window, maximum(uncropped - length, 0))
        else:
            length = uncropped - window.before - window.after
        node.build.evaluator.require(length - 1, f"its result would have a length of {length}")
        output_lengths.append(length)
    return windows, output_lengths


@translates_in_f32("ConvTranspose")
def transposed_convolution(node: Node) -> Expr:
    x = name_image_axes(node.build, node[0])
    windows, lengths = _transposed_geometry(node, shape_of(x)[2:])
    y = conv_transpose(node.build, x, node[1], windows, lengths, node.integer("group", 1))
    return _add_bias(node, y, position=2)


@translates_in_f32("DeformConv")
def deform_conv(node: Node) -> Expr:
    """Gather the windows as im2col does, with each tap at its own offset, and contract them with the filter.

    The axis G lists the filter's groups, and K the output channels of one group.
    """
    build = node.build
    named = build.named
    x = name_image_axes(build, node[0])
    filter = node[1]
    windows = windows_of(node, x, _filter_sizes(node, filter))

    groups = node.integer("group", 1)
    filter_shape = shape_of(filter)
    message = (
        f"filter {format_shape(filter_shape)} in {groups} groups does not fit {format_shape(shape_of(x))}"
    )
    outputs_per_group = divide_exactly(build, filter_shape[0], groups, message)
    inputs_per_group = filter_shape[1]
    build.evaluator.require_equal(inputs_per_group * groups, shape_of(x)[1], message)

    tap_axes = [window.taps.name for window in windows]
    columns = named.split(_deformed_windows(node, x, windows), "C", {"G": groups, "C": inputs_per_group})
    filter = build.rename(filter, ["K", "C", *tap_axes])
    filter = named.split(filter, "K", {"G": groups, "K": outputs_per_group})
    y = named.merge(named.dot(columns, filter, ["C", *tap_axes]), ["G", "K"], "C")
    return _add_bias(node, named.reorder(y, names_of(x)), position=3)


def _deformed_windows(node: Node, x: SSAValue, windows: Sequence[Window]) -> SSAValue:
    """Return the element of x under each tap of each window, interpolated at its offset, times its mask.

    The axis O lists the groups of channels that share their offsets, and A lists an offset's coordinates.
    """
    build = node.build
    named = build.named
    batch, channels, *lengths = shape_of(x)
    output_lengths = {
        window.along: output_length(build, window, length)
        for window, length in zip(windows, lengths, strict=True)
    }
    offset_groups = node.integer("offset_group", 1)
    message = f"cannot divide {channels} channels into {offset_groups} offset groups"
    channels_per_group = divide_exactly(build, channels, offset_groups, message)

    def per_tap_input(position: int, what: str, **inner_axes: int) -> SSAValue:
        """Check an input whose channels list the offset groups, taps and `inner_axes`, and split those."""
        parts = {"O": offset_groups, **dict(window.taps for window in windows), **inner_axes}
        wanted = [("N", batch), ("C", product(parts.values())), *output_lengths.items()]
        return named.split(expect_axes(build, node[position], what, wanted), "C", parts)

    offsets = per_tap_input(2, "the offsets", A=len(windows))
    neighbours = {}
    for i, (window, length) in enumerate(zip(windows, lengths, strict=True)):
        offset = named.expr(named.item(offsets, "A", i))
        at = offset + tap_indices(named, window, output_lengths[window.along]).cast(dtype_of(x))
        # A plain `Filter` interpolates linearly. Its own taps are the two pixels around each coordinate.
        neighbours[window.along] = Filter().taps(at, f"{window.along}_tap").zero_padded(length)
    grouped = named.split(x, "C", {"O": offset_groups, "C": channels_per_group})
    columns = named.expr(interpolate(named, grouped, neighbours))
    if node.optional(4) is not None:
        columns = columns * per_tap_input(4, "the mask")
    return named.merge(columns.value, ["O", "C"], "C")
