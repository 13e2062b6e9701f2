"""Convolutions and pools. Every image here has its channels first, and `windows_over` gives the windows."""

from collections.abc import Sequence
from functools import partial, reduce

from xdsl.ir import SSAValue

from ngraph.dialects.symbolic.lengths import Length, product
from ngraph.dialects.tensor_axes import Window, type_of
from ngraph.frontends.positional.builder import PositionalBuilder
from ngraph.frontends.positional.interpolation import within
from ngraph.frontends.positional.shapes import Invalid, dtype_of, fixed, names_of, shape_of, shown
from ngraph.frontends.positional.windows import Padding, tap_places, windows_over
from ngraph.support.dtypes import I64


def from_channels_last(build: PositionalBuilder, x: SSAValue) -> SSAValue:
    return build.channels_first(build.move_axis(x, -1, 1) if len(shape_of(x)) > 2 else x)


def to_channels_last(build: PositionalBuilder, x: SSAValue) -> SSAValue:
    return build.move_axis(x, 1, -1)


# Convolutions with a filter in TensorFlow's order: the window's axes, inputs in a group, outputs.


def outputs_first(build: PositionalBuilder, filter: SSAValue) -> SSAValue:
    """In the order that `build.conv` and `transposed` take."""
    if (rank := len(shape_of(filter))) < 3:
        raise Invalid(f"a filter has a window, inputs and outputs, but got {shown(shape_of(filter))}")
    return build.transpose(filter, [-1, -2, *range(rank - 2)])


def groups_of(channels: Length, filter: SSAValue) -> int:
    """How many times the filter's inputs go into the channels. A free count is taken to be one group."""
    inputs = shape_of(filter)[-2]
    return (
        max(channels // inputs, 1) if isinstance(channels, int) and isinstance(inputs, int) and inputs else 1
    )


def convolution(
    build: PositionalBuilder,
    x: SSAValue,
    filter: SSAValue,
    strides: Sequence[int],
    dilations: Sequence[int],
    padding: Padding,
    groups: int = 1,
) -> SSAValue:
    x, filter = build.channels_first(x), outputs_first(build, filter)
    windows = windows_over(build, shape_of(x)[2:], shape_of(filter)[2:], strides, dilations, padding)
    return build.conv(x, filter, windows, groups)


def as_groups(build: PositionalBuilder, filter: SSAValue) -> tuple[SSAValue, int]:
    """A depthwise filter, whose last axes are channels and a multiplier, as one with a group for each."""
    multiplier, channels, *sizes = shape_of(outputs_first(build, filter))
    return build.reshape(filter, [*sizes, 1, channels * multiplier]), fixed(channels)


def depthwise_convolution(
    build: PositionalBuilder,
    x: SSAValue,
    filter: SSAValue,
    strides: Sequence[int],
    dilations: Sequence[int],
    padding: Padding,
) -> SSAValue:
    filter, groups = as_groups(build, filter)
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
    """The transpose of `convolution` on an image of these spatial lengths. y has the filter's outputs."""
    filter = outputs_first(build, filter)
    windows = windows_over(build, lengths, shape_of(filter)[2:], strides, dilations, padding)
    return transposed(build, y, filter, windows, lengths, groups)


def transposed(
    build: PositionalBuilder,
    y: SSAValue,
    filter: SSAValue,
    windows: Sequence[Window],
    lengths: Sequence[Length],
    groups: int,
) -> SSAValue:
    """The transpose of `build.conv` on an image of these spatial lengths."""
    named, y = build.named, build.named.rename(build.channels_first(y), {"C": "K"})
    (batch, _, *counts), outputs = shape_of(y), shape_of(filter)[0]
    message = f"filter {shown(shape_of(filter))} in {groups} groups does not fit {shown(shape_of(y))}"
    if groups < 1 or len(counts) != len(windows):
        raise Invalid(message)
    build.evaluator.same(outputs % groups, 0, message)
    y = build.fit(y, [batch, outputs, *counts], message)
    filter = build.rename(filter, ["K", "C", *(window.taps.name for window in windows)])
    channels: dict[str, Length] = {"G": groups} if groups > 1 else {}
    if groups > 1:
        y, filter = (named.split(each, "K", {"G": groups, "K": outputs // groups}) for each in (y, filter))
    channels["C"] = type_of(filter).lengths["C"]
    spatial = {window.along: length for window, length in zip(windows, lengths, strict=True)}
    x = named.transposed_conv(y, filter, windows, {"N": batch, **channels, **spatial})
    return named.reorder(named.merge(x, list(channels), "C"), ["N", "C", *spatial])


# Pools.


def pool(
    build: PositionalBuilder,
    kind: str,
    x: SSAValue,
    sizes: Sequence[Length],
    strides: Sequence[int],
    padding: Padding,
) -> SSAValue:
    """`kind` is max or mean. Padding takes no part in either."""
    x = build.channels_first(x)
    windows = windows_over(build, shape_of(x)[2:], sizes, strides, [1] * len(sizes), padding)
    return average_pool(build, x, windows) if kind == "mean" else build.pool(kind, x, windows)


def average_pool(build: PositionalBuilder, x: SSAValue, windows: Sequence[Window]) -> SSAValue:
    """The divisor is the same pool over ones."""
    ones = build.rename(build.full(shape_of(x)[2:], 1, dtype_of(x)), names_of(x)[2:])
    return build.apply("div", build.pool("sum", x, windows), build.pool("sum", ones, windows))


def max_origins(build: PositionalBuilder, x: SSAValue, y: SSAValue, windows: Sequence[Window]) -> SSAValue:
    """The flat position, in its plane of x, of the first element of each window that is its max y, or NaN."""
    named, f, lengths = build.named, build.named.apply, type_of(x).lengths
    flat, found, places = named.scalar(0, I64), [], {}
    for w in windows:
        at, length = tap_places(named, w, type_of(y).lengths[w.along]), lengths[w.along]
        found.append(within(named, at, 0, length - 1))
        places[w.along] = f("min", f("max", at, 0), named.length(length - 1, I64))
        flat = f("add", f("mul", flat, named.length(length, I64)), places[w.along])
    seen = named.gather(x, places)
    found.append(f("or", f("equal", seen, y), f("not_equal", seen, seen)))
    last = named.length(product(shape_of(x)[2:]) - 1, I64)
    candidates = f("where", reduce(partial(f, "and"), found), flat, last)
    return named.reorder(named.reduce("min", candidates, [w.taps.name for w in windows]), names_of(y))
