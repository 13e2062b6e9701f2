"""The geometry of the sliding windows of convolutions and pools. A tap is one element of a window.

`evaluator.require(n, message)` requires that n is at least 0, while importing or else in each call.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import TypeAlias

from xdsl.ir import SSAValue

from ngraph.dialects.attributes import Axis
from ngraph.dialects.symbolic.lengths import Length, ceildiv, maximum, minimum
from ngraph.dialects.tensor_axes import AxesBuilder, Expr, Window
from ngraph.dialects.tensor_axes.unfolding import unfold
from ngraph.frontends.positional.builder import PositionalBuilder
from ngraph.frontends.positional.shapes import Invalid, format_shape
from ngraph.support.dtypes import I64

Pads: TypeAlias = Sequence[tuple[Length, Length]]
"""The amounts of padding before and after each spatial axis."""
Padding: TypeAlias = str | Pads
"""Explicit amounts; or "VALID", which is none; or "SAME", which puts an odd element at the end."""

_USUAL_NAMES = [("D", "T"), ("H", "R"), ("W", "S")]


def spatial_names(rank: int) -> list[tuple[str, str]]:
    """Return a name for each spatial axis of an image, paired with a name for its window's taps."""
    extra = rank - len(_USUAL_NAMES)
    if extra <= 0:
        return _USUAL_NAMES[-extra:]
    return [(f"X{i}", f"T{i}") for i in range(extra)] + _USUAL_NAMES


def padded_windows(
    build: PositionalBuilder,
    rank: int,
    sizes: Sequence[Length],
    strides: Sequence[int],
    dilations: Sequence[int],
    pads: Pads,
) -> list[Window]:
    """Check an op's settings, and return a window along each of the axes that `spatial_names` gives."""
    message = f"its window, strides, dilations and pads do not fit {rank} spatial axes"
    if rank < 1 or any(len(setting) != rank for setting in (sizes, strides, dilations, pads)):
        raise Invalid(message)
    if min(*strides, *dilations) < 1:
        raise Invalid(message)
    for before, after in pads:
        build.evaluator.require(before, message)
        build.evaluator.require(after, message)
    for size in sizes:
        build.evaluator.require(size - 1, f"the window {format_shape(sizes)} is empty")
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
    """Return the windows over an image with these spatial lengths, for any kind of padding."""
    rank = len(lengths)
    if not isinstance(padding, str):
        return padded_windows(build, rank, sizes, strides, dilations, padding)
    if padding not in ("SAME", "VALID"):
        raise Invalid(f"padding '{padding}' is not supported")
    windows = padded_windows(build, rank, sizes, strides, dilations, [(0, 0)] * rank)
    if padding == "VALID":
        return windows
    return [
        with_total_padding(window, same_padding(window, length))
        for window, length in zip(windows, lengths, strict=True)
    ]


def same_padding(window: Window, length: Length) -> Length:
    """Return the total padding that makes the output's length `ceil(length / stride)`."""
    return maximum(window.span - 1 - (length - 1) % window.stride, 0)


def with_total_padding(window: Window, total: Length, odd_first: bool = False) -> Window:
    """Share some padding between a window's two ends. An odd element goes last, unless `odd_first`."""
    before = total - total // 2 if odd_first else total // 2
    return replace(window, before=before, after=total - before)


def pad_for_ceil_mode(window: Window, length: Length) -> Window:
    """Pad a window's far end, so that one more position covers the elements that are left over.

    That position is not added if it would start beyond the input.
    """
    last_rounded_up = ceildiv(length + window.before + window.after - window.span, window.stride)
    last_within_input = (length + window.before - 1) // window.stride
    # At most that one position is dropped, however much padding the op itself declares.
    last = maximum(minimum(last_rounded_up, last_within_input), last_rounded_up - 1)
    overhang = last * window.stride + window.span - length - window.before
    return replace(window, after=maximum(overhang, 0))


def output_length(build: PositionalBuilder, window: Window, length: Length) -> Length:
    """Return the number of positions that a window has along an axis, and require that there is one."""
    slack = length + window.before + window.after - window.span
    build.evaluator.require(slack, f"the window '{window}' does not fit in a length of {length}")
    return window.positions(length)


def covered_length(window: Window, count: Length) -> Length:
    """Return the length, padding included, that `count` positions of a window cover."""
    return (count - 1) * window.stride + window.span


def patches(named: AxesBuilder, x: SSAValue, windows: Sequence[Window]) -> SSAValue:
    """Return the im2col view of x, which has an axis for each window's taps. Padding reads as zeros."""
    for window in windows:
        x = unfold(named, x, window, 0)
    return x


def tap_indices(named: AxesBuilder, window: Window, count: Length) -> Expr:
    """Return the index that each tap reads at each of `count` positions. In padding it is out of range."""
    starts = named.expr(named.iota(Axis(window.along, count), I64)) * window.stride
    offsets = named.expr(named.iota(window.taps, I64)) * window.dilation - named.length(window.before, I64)
    return starts + offsets
