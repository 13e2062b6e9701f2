"""Convolutions and pools, on images with their channels first.

The axes are N for the batch, C for the input channels, K for the output channels and G for the groups.
`windows.spatial_names` names the others. The first two sections take ready-made windows. The last takes
strides and padding, and a filter in TensorFlow's order.
"""

import operator
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

from xdsl.ir import SSAValue

from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.attributes import NamesAttr
from ngraph.dialects.operators import clip, where
from ngraph.dialects.symbolic.lengths import Length, maximum, minimum, product
from ngraph.dialects.tensor_axes import Window, type_of
from ngraph.frontends.positional.builder import PositionalBuilder
from ngraph.frontends.positional.interpolation import in_range
from ngraph.frontends.positional.shapes import Invalid, as_static, dtype_of, format_shape, names_of, shape_of
from ngraph.frontends.positional.windows import Padding, spatial_names, tap_indices, windows_over
from ngraph.support.dtypes import I64


def name_image_axes(build: PositionalBuilder, x: SSAValue) -> SSAValue:
    """Rename the axes of a channels-first image to N, C, and then those of `spatial_names`."""
    rank = len(names_of(x)) - 2
    if rank < 1:
        raise Invalid(
            f"takes a batch, channels and spatial axes, but got the shape {format_shape(shape_of(x))}"
        )
    return build.rename(x, ["N", "C", *(along for along, _ in spatial_names(rank))])


def from_channels_last(build: PositionalBuilder, x: SSAValue) -> SSAValue:
    """Move an image's channels from last to second, and name its axes."""
    if len(shape_of(x)) > 2:
        x = build.move_axis(x, -1, 1)
    return name_image_axes(build, x)


def to_channels_last(build: PositionalBuilder, x: SSAValue) -> SSAValue:
    return build.move_axis(x, 1, -1)


def _assume_windows_fit(build: PositionalBuilder, y: SSAValue) -> None:
    """Tell the evaluator that the op which made y requires each of its windows to fit at least once.

    A requirement's `slack` is a length that must be at least 0. Knowing it, the evaluator can simplify later
    lengths without allowing for inputs that are too short.
    """
    assert isinstance(y.owner, axes.SlidingOp)
    for requirement in y.owner.requirements():
        build.evaluator.raise_lower_bound(requirement.slack)


# Convolutions with a filter of the shape [outputs, inputs in a group, *window].


def _name_filter_axes(build: PositionalBuilder, filter: SSAValue, windows: Sequence[Window]) -> SSAValue:
    return build.rename(filter, ["K", "C", *(window.taps.name for window in windows)])


def _mismatch_message(filter: SSAValue, groups: int, image: SSAValue) -> str:
    filter_shape = format_shape(shape_of(filter))
    return f"filter {filter_shape} in {groups} groups does not fit {format_shape(shape_of(image))}"


def conv(
    build: PositionalBuilder, x: SSAValue, filter: SSAValue, windows: Sequence[Window], groups: int
) -> SSAValue:
    """Convolve an image whose axes `name_image_axes` has named. The result has the same names."""
    named = build.named
    filter = _name_filter_axes(build, filter, windows)
    outputs, group_inputs, *_ = shape_of(filter)
    message = _mismatch_message(filter, groups, x)
    if groups < 1 or as_static(outputs % groups) != 0:
        raise Invalid(message)
    batch, _, *spatial_lengths = shape_of(x)
    x = build.fit(x, [batch, group_inputs * groups, *spatial_lengths], message)
    spatial_axes = names_of(x)[2:]
    output_axes = ["K"]
    if groups > 1:
        x = named.split(x, "C", {"G": groups, "C": group_inputs})
        filter = named.split(filter, "K", {"G": groups, "K": outputs // groups})
        output_axes = ["G", "K"]
    order = ["N", *output_axes, *spatial_axes]
    y = named.make(
        axes.ConvOp, [x, filter], order, over=NamesAttr(("C",)), windows=axes.WindowsAttr(tuple(windows))
    )
    _assume_windows_fit(build, y)
    return named.merge(y, output_axes, "C")


def conv_transpose(
    build: PositionalBuilder,
    y: SSAValue,
    filter: SSAValue,
    windows: Sequence[Window],
    lengths: Sequence[Length],
    groups: int,
) -> SSAValue:
    """Apply the transpose of `conv` to y, giving an image with these spatial lengths."""
    named = build.named
    y = named.rename(name_image_axes(build, y), {"C": "K"})
    batch, _, *output_lengths = shape_of(y)
    outputs = shape_of(filter)[0]
    message = _mismatch_message(filter, groups, y)
    if groups < 1 or len(output_lengths) != len(windows):
        raise Invalid(message)
    build.evaluator.require_equal(outputs % groups, 0, message)
    y = build.fit(y, [batch, outputs, *output_lengths], message)
    filter = _name_filter_axes(build, filter, windows)
    channels: dict[str, Length] = {"C": type_of(filter).lengths["C"]}
    if groups > 1:
        grouped_outputs = {"G": groups, "K": outputs // groups}
        y = named.split(y, "K", grouped_outputs)
        filter = named.split(filter, "K", grouped_outputs)
        channels = {"G": groups, **channels}
    spatial = {window.along: length for window, length in zip(windows, lengths, strict=True)}
    x = named.transposed_conv(y, filter, windows, {"N": batch, **channels, **spatial})
    return named.reorder(named.merge(x, list(channels), "C"), ["N", "C", *spatial])


# Pools.


def reduce_windows(build: PositionalBuilder, kind: str, x: SSAValue, windows: Sequence[Window]) -> SSAValue:
    """Reduce each window of x, by a `kind` such as "max" or "sum"."""
    y = build.named.pool(kind, x, windows)
    _assume_windows_fit(build, y)
    return y


def average_pool(
    build: PositionalBuilder, x: SSAValue, windows: Sequence[Window], counted: Sequence[Window] | None = None
) -> SSAValue:
    """Average each window, by dividing its sum by the same pool over ones.

    Padding does not count, except for that of the windows `counted`, which lack what `ceil_mode` adds.
    """
    ones = build.rename(build.full(shape_of(x)[2:], 1, dtype_of(x)), names_of(x)[2:])
    counting_windows = list(windows)
    for position, (window, declared) in enumerate(zip(windows, counted or (), strict=False)):
        ones = build.named.pad(ones, window.along, window.before, minimum(window.after, declared.after), 1)
        counting_windows[position] = replace(
            window, before=0, after=maximum(window.after - declared.after, 0)
        )
    sums = build.expr(reduce_windows(build, "sum", x, windows))
    counts = reduce_windows(build, "sum", ones, counting_windows)
    return (sums / counts).value


def max_pool_indices(
    build: PositionalBuilder, x: SSAValue, y: SSAValue, windows: Sequence[Window]
) -> SSAValue:
    """Return where each element of y, a max pool of x, came from, as a row-major index into x's spatial axes.

    The first element of a window that equals the maximum, or is NaN, is chosen.
    """
    named = build.named
    flat_index = named.expr(named.scalar(0, I64))
    conditions = []
    indices = {}
    for window in windows:
        length = type_of(x).lengths[window.along]
        index = tap_indices(named, window, type_of(y).lengths[window.along])
        conditions.append(in_range(index, 0, length - 1))
        index = clip(index, 0, named.length(length - 1, I64))
        flat_index = flat_index * named.length(length, I64) + index
        indices[window.along] = index.value
    elements = named.expr(named.gather(x, indices))
    conditions.append((elements == y) | (elements != elements))
    # A tap that does not qualify gets the highest index, so that it never lowers the minimum.
    last_index = named.length(product(shape_of(x)[2:]) - 1, I64)
    candidates = where(reduce(operator.and_, conditions), flat_index, last_index)
    first = named.reduce("min", candidates.value, [window.taps.name for window in windows])
    return named.reorder(first, names_of(y))


# TensorFlow's and Keras's forms, with a filter of the shape [*window, inputs in a group, outputs].


def outputs_first(build: PositionalBuilder, filter: SSAValue) -> SSAValue:
    """Transpose a filter from TensorFlow's order to the one that `conv` takes."""
    shape = shape_of(filter)
    if len(shape) < 3:
        raise Invalid(f"a filter has a window, inputs and outputs, but got {format_shape(shape)}")
    return build.transpose(filter, [-1, -2, *range(len(shape) - 2)])


def group_count(channels: Length, filter: SSAValue) -> int:
    """Return how many times a filter's inputs go into an image's channels, or 1 if either is dynamic."""
    group_inputs = shape_of(filter)[-2]
    if isinstance(channels, int) and isinstance(group_inputs, int) and group_inputs != 0:
        return max(channels // group_inputs, 1)
    return 1


def depthwise_as_grouped(build: PositionalBuilder, filter: SSAValue) -> tuple[SSAValue, int]:
    """Return a depthwise filter, [*window, channels, multiplier], as a grouped one, and its group count."""
    multiplier, channels, *sizes = shape_of(outputs_first(build, filter))
    return build.reshape(filter, [*sizes, 1, channels * multiplier]), as_static(channels)


def convolution(
    build: PositionalBuilder,
    x: SSAValue,
    filter: SSAValue,
    strides: Sequence[int],
    dilations: Sequence[int],
    padding: Padding,
    groups: int = 1,
) -> SSAValue:
    """Convolve a channels-first image with a filter in TensorFlow's order."""
    x = name_image_axes(build, x)
    filter = outputs_first(build, filter)
    windows = windows_over(build, shape_of(x)[2:], shape_of(filter)[2:], strides, dilations, padding)
    return conv(build, x, filter, windows, groups)


def depthwise_convolution(
    build: PositionalBuilder,
    x: SSAValue,
    filter: SSAValue,
    strides: Sequence[int],
    dilations: Sequence[int],
    padding: Padding,
) -> SSAValue:
    filter, groups = depthwise_as_grouped(build, filter)
    return convolution(build, x, filter, strides, dilations, padding, groups)


def transposed_convolution(
    build: PositionalBuilder,
    y: SSAValue,
    filter: SSAValue,
    lengths: Sequence[Length],
    strides: Sequence[int],
    dilations: Sequence[int],
    padding: Padding,
    groups: int = 1,
) -> SSAValue:
    """Apply the transpose of `convolution` to y, giving an image with these spatial lengths."""
    filter = outputs_first(build, filter)
    windows = windows_over(build, lengths, shape_of(filter)[2:], strides, dilations, padding)
    return conv_transpose(build, y, filter, windows, lengths, groups)


def pool(
    build: PositionalBuilder,
    kind: str,
    x: SSAValue,
    sizes: Sequence[Length],
    strides: Sequence[int],
    padding: Padding,
) -> SSAValue:
    """Pool a channels-first image by "max" or "mean". Padding takes no part in either."""
    x = name_image_axes(build, x)
    dilations = [1] * len(sizes)
    windows = windows_over(build, shape_of(x)[2:], sizes, strides, dilations, padding)
    if kind == "mean":
        return average_pool(build, x, windows)
    return reduce_windows(build, kind, x, windows)
