"""The geometry of sliding windows."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TypeAlias

from xdsl.ir import SSAValue

from ngraph.dialects.attributes import Axis
from ngraph.dialects.symbolic.lengths import Length, maximum
from ngraph.dialects.tensor_axes import AxesBuilder, Window
from ngraph.dialects.tensor_axes.unfolding import unfolded
from ngraph.frontends.positional.builder import PositionalBuilder, spatial_names
from ngraph.frontends.positional.shapes import Invalid, shown
from ngraph.support.dtypes import I64

Pads: TypeAlias = Sequence[tuple[Length, Length]]
"""Before and after each spatial axis."""
Padding: TypeAlias = str | Pads
"""Or "VALID", which is none, or "SAME", which has its odd element at the end."""


def padded_windows(
    build: PositionalBuilder,
    rank: int,
    sizes: Sequence[Length],
    strides: Sequence[int],
    dilations: Sequence[int],
    pads: Pads,
) -> list[Window]:
    """Along the axes that `build.channels_first` names."""
    message = f"its window, strides, dilations and pads do not fit {rank} spatial axes"
    if not len(sizes) == len(strides) == len(dilations) == len(pads) == rank > 0:
        raise Invalid(message)
    for slack in (min(*strides, *dilations) - 1, *(amount for pair in pads for amount in pair)):
        build.evaluator.require(slack, message)
    for size in sizes:
        build.evaluator.require(size - 1, f"the window {shown(sizes)} is empty")
    return [
        Window(Axis(taps, sizes[i]), along, strides[i], dilations[i], *pads[i])
        for i, (along, taps) in enumerate(spatial_names(rank))
    ]


def windows_over(
    build: PositionalBuilder,
    lengths: Sequence[Length],
    sizes: Sequence[Length],
    strides: Sequence[int],
    dilations: Sequence[int],
    padding: Padding,
) -> list[Window]:
    """For an image with these spatial lengths."""
    if isinstance(padding, str) and padding not in ("SAME", "VALID"):
        raise Invalid(f"padding '{padding}' is not supported")
    pads = [(0, 0)] * len(lengths) if isinstance(padding, str) else padding
    windows = padded_windows(build, len(lengths), sizes, strides, dilations, pads)
    if padding != "SAME":
        return windows
    return [padded_by(w, same_padding(w, length)) for w, length in zip(windows, lengths, strict=True)]


def same_padding(window: Window, length: Length) -> Length:
    """The total that gives one position for each stride that starts within the length."""
    return maximum(window.span - 1 - (length - 1) % window.stride, 0)


def padded_by(window: Window, total: Length, odd_first: bool = False) -> Window:
    before = total - total // 2 if odd_first else total // 2
    return replace(window, before=before, after=total - before)


def positions(build: PositionalBuilder, window: Window, length: Length) -> Length:
    room = length + window.before + window.after - window.span
    build.evaluator.require(room, f"the window '{window}' does not fit in a length of {length}")
    return window.positions(length)


def reach(window: Window, count: Length) -> Length:
    """The length, with its padding, that so many positions of a window cover."""
    return (count - 1) * window.stride + window.span


def patches(named: AxesBuilder, x: SSAValue, windows: Sequence[Window]) -> SSAValue:
    """x as the windows see it, with an axis for each one's taps. Padding is zeros."""
    for window in windows:
        x = unfolded(named, x, window, 0)
    return x


def tap_places(named: AxesBuilder, window: Window, count: Length) -> SSAValue:
    """What each tap reads at each of the window's positions. Padding is outside the axis."""
    f = named.apply
    starts = f("mul", named.iota(Axis(window.along, count), I64), window.stride)
    offsets = f(
        "sub", f("mul", named.iota(window.taps, I64), window.dilation), named.length(window.before, I64)
    )
    return f("add", starts, offsets)
