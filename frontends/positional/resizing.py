"""Resizing images as TensorFlow and Keras do. Coordinates are f32, whose rounding decides what is nearest.

A new pixel's *taps* are the old pixels that it reads, with their weights. A `Filter` gives them, and is
linear unless it has a cubic's coefficient.

`evaluator.require(n, message)` requires that n is at least 0, while importing or else in each call.
"""

from collections.abc import Mapping
from typing import Literal, TypeAlias

from xdsl.ir import SSAValue

from ngraph.dialects.attributes import Axis
from ngraph.dialects.operators import rint
from ngraph.dialects.symbolic.lengths import Length, exact_quotient, maximum, size_hint
from ngraph.dialects.tensor_axes import AxesBuilder, Expr, type_of
from ngraph.frontends.positional.builder import PositionalBuilder
from ngraph.frontends.positional.interpolation import Filter, Taps, gather_index, interpolate, repeat_elements
from ngraph.frontends.positional.shapes import Invalid, names_of
from ngraph.support.dtypes import F32, F64

Alignment: TypeAlias = Literal["half_pixel", "align_corners", "asymmetric"]
"""The points at which two images align: their outer edges, their corner pixels, or only the first pixel."""

_CUBIC_TABLE_SIZE = 1024
"""The steps per pixel of the table from which TensorFlow reads a cubic's weights."""


def resize_image(
    build: PositionalBuilder,
    x: SSAValue,
    lengths: Mapping[int, Length],
    method: str,
    alignment: Alignment = "half_pixel",
) -> SSAValue:
    """Resize x, one axis at a time. `lengths` maps an axis's position to its new length.

    `method` is "nearest", or for floats also "bilinear" or "bicubic".
    """
    if method not in ("nearest", "bilinear", "bicubic"):
        raise Invalid(f"the interpolation '{method}' is not supported")
    named = build.named
    order = names_of(x)
    old_lengths = type_of(x).lengths
    names = build.distinct_axes_at(x, list(lengths))
    new_axes = [Axis(name, length) for name, length in zip(names, lengths.values(), strict=True)]
    # The last axis costs most, since it is read one element at a time. So do it while the tensor is small.
    grows = sum(size_hint(new.length) - size_hint(old_lengths[new.name]) for new in new_axes) > 0
    for new in sorted(new_axes, key=lambda axis: order.index(axis.name), reverse=grows):
        old = old_lengths[new.name]
        for length in (old, new.length):
            build.evaluator.require(length - 1, f"cannot resize a length of {old} to {new.length}")
        if old == new.length:
            continue
        if method == "nearest":
            x = _resize_nearest(named, x, old, new, alignment)
        else:
            x = interpolate(named, x, {new.name: _taps(named, old, new, method, alignment)})
        x = named.reorder(x, order)
    return x


def _scaled_positions(named: AxesBuilder, old: Length, new: Axis, alignment: Alignment) -> Expr:
    """Return each new pixel's position, or for "half_pixel" its centre, in units of old pixels."""
    positions = named.expr(named.iota(new, F32))
    if alignment == "align_corners":
        old_extent = old - 1
        new_extent = maximum(new.length - 1, 1)
    else:
        old_extent = old
        new_extent = new.length
    scale = named.expr(named.length(old_extent, F32)) / named.length(new_extent, F32)
    if alignment == "half_pixel":
        positions = positions + 0.5
    return positions * scale


def _resize_nearest(
    named: AxesBuilder, x: SSAValue, old: Length, new: Axis, alignment: Alignment
) -> SSAValue:
    factor = exact_quotient(new.length, old)
    if isinstance(factor, int):
        # An asymmetric position lies on a pixel's edge, so only an exact scale is sure not to round below it.
        is_power_of_two = factor.bit_count() == 1
        if alignment == "half_pixel" or (alignment == "asymmetric" and is_power_of_two):
            return repeat_elements(named, x, new.name, factor)
    at = _scaled_positions(named, old, new, alignment)
    if alignment == "align_corners":
        # This mode rounds to the nearest pixel, and `gather_index` rounds down. An f32 sum could round up to
        # the next pixel.
        at = at.cast(F64) + 0.5
    return named.gather(x, {new.name: gather_index(at, old).value})


def _taps(named: AxesBuilder, old: Length, new: Axis, method: str, alignment: Alignment) -> Taps:
    """Return the taps that resize one axis by "bilinear" or "bicubic"."""
    name = f"{new.name}_tap"
    at = _scaled_positions(named, old, new, alignment)
    if alignment == "half_pixel":
        at = at - 0.5
    if method == "bilinear":
        taps = Filter().taps(at, name)
        # A NaN or an infinity in a pixel of weight 0 must not reach the result.
        return taps.masked(taps.weights != 0)
    # TensorFlow has two cubics. The half-pixel one drops the taps outside the image, and the other reads the
    # edge for them.
    at = rint(at * _CUBIC_TABLE_SIZE) / _CUBIC_TABLE_SIZE
    if alignment == "half_pixel":
        return Filter(cubic=-0.5).taps(at, name).zero_padded(old).normalized()
    return Filter(cubic=-0.75).taps(at, name)
