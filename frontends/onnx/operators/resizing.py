"""ONNX's Resize and Upsample, which are computed one axis at a time.

Each new position is mapped to an f64 coordinate on the old axis. The input is then read at the nearest
element, or interpolated there. Expressions in this file match axes by name.

A `Filter` is linear, or cubic if it is given a coefficient. Its *taps* are the old elements that contribute
to each new one, with their weights.

`evaluator.require(n, message)` requires that n is at least 0, while importing or else in each call.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import reduce
from typing import NamedTuple

import numpy as np
from xdsl.ir import SSAValue

from ngraph.dialects.attributes import Axis
from ngraph.dialects.operators import ceil, floor, minimum, rint, where
from ngraph.dialects.symbolic import lengths
from ngraph.dialects.symbolic.lengths import Length, exact_quotient, size_hint
from ngraph.dialects.tensor_axes import Expr, type_of
from ngraph.frontends.onnx.node import Node, translates_in_f32
from ngraph.frontends.positional import Invalid, dtype_of, format_shape, names_of
from ngraph.frontends.positional.checking import expect_axes
from ngraph.frontends.positional.interpolation import (
    Filter,
    gather_index,
    in_range,
    interpolate,
    repeat_elements,
    saturating_cast,
    working_type,
)
from ngraph.support.dtypes import F32, F64, kind_of

_HALF_PIXEL_MODES = ("half_pixel", "pytorch_half_pixel", "half_pixel_symmetric")
_CROP = "tf_crop_and_resize"
_MAX_EXACT_DENOMINATOR = 1024
"""The largest denominator of a scale that is taken as exact, and not as the rounding of another fraction."""
_F32_KEEPS_HALVES_BELOW = 2**22
_F64_KEEPS_INTEGERS_UP_TO = 2**53


class _Region(NamedTuple):
    """The part of an axis that `tf_crop_and_resize` reads, as f64 fractions of the whole axis."""

    start: Expr
    end: Expr


class _Scale(NamedTuple):
    """The ratio of a new length to the old one. It is kept as two f64s, so that a coordinate rounds once."""

    numerator: Expr
    denominator: Expr


@dataclass(frozen=True)
class _AxisResize:
    """The resizing of one axis, from an `old` length to a `new` one."""

    name: str
    old: Length
    new: Length
    scale: _Scale
    integer_scale: int | None
    """The scale, if it is known to be an integer."""
    region: _Region | None
    has_f32_scale: bool = False
    """Whether the node gave the scale as an f32, and not by sizes."""


@translates_in_f32("Resize", "Upsample")
def resize(node: Node) -> SSAValue:
    named = node.build.named
    x = node[0]
    dtype = dtype_of(x)
    order = names_of(x)
    mode = _interpolation_mode(node)
    if mode != "nearest" and kind_of(dtype) not in "fiu":
        raise Invalid(f"mode '{mode}' needs numbers, not {dtype}")

    outside_masks = []
    for axis in _resizes_in_order(node):
        # Either the old length is at least 1, or the new one is 0.
        node.build.evaluator.require(lengths.maximum(axis.old - 1, -axis.new), "cannot resize an empty axis")
        if mode == "nearest" and axis.integer_scale and _nearest_only_repeats(node):
            x = repeat_elements(named, x, axis.name, axis.integer_scale)
            continue
        at = _source_coordinates(node, axis)
        if axis.region is not None:
            outside_masks.append(~in_range(_round_to_f32(at), 0, axis.old - 1))
        if mode == "nearest":
            index = gather_index(_round_to_nearest(node, axis, at), axis.old)
            x = named.gather(x, {axis.name: index.value})
        else:
            x = _interpolate_axis(node, named.cast(x, working_type(dtype)), axis, at)
        x = named.reorder(x, order)

    if dtype_of(x) != dtype:  # Integers were interpolated as floats.
        x = saturating_cast(rint(named.expr(x)), dtype).value
    for is_outside in outside_masks:
        extrapolation_value = named.expr(named.scalar(node.number("extrapolation_value", 0), F64))
        fill = saturating_cast(extrapolation_value, dtype)
        x = named.apply("where", is_outside.value, fill.value, x, order=names_of(x))
    return x


def _resizes_in_order(node: Node) -> list[_AxisResize]:
    """Return the resizes that can change anything, in the order in which they cost least."""
    # A scale of 1 leaves an axis as it is, except in these two modes, which crop or shift it.
    shifts_at_scale_one = _coordinate_mode(node) in (_CROP, "tf_half_pixel_for_nn")
    axes = [axis for axis in _read_resizes(node) if shifts_at_scale_one or axis.integer_scale != 1]
    # The last axis costs most, since it is read one element at a time. So do it while the tensor is small.
    grows = sum(size_hint(axis.new) - size_hint(axis.old) for axis in axes) > 0
    return sorted(axes, key=lambda axis: names_of(node[0]).index(axis.name), reverse=grows)


def _f64_length(node: Node, length: Length) -> Expr:
    return node.build.named.expr(node.build.named.length(length, F64))


def _to_length(node: Node, count: Expr) -> Length:
    """Return a scalar with no fraction as a length, which is data-dependent if it cannot be evaluated now."""
    evaluator = node.build.evaluator
    return evaluator.length(evaluator.integers(count.value)[0])


def _round_to_f32(x: Expr) -> Expr:
    """Round an f64 to the precision of a scale, so that 10 times 0.7 is 7.

    A number so large that this would lose its halves is left alone.
    """
    return where(abs(x) < _F32_KEEPS_HALVES_BELOW, x.cast(F32).cast(F64), x)


# The attributes.


def _is_legacy(node: Node) -> bool:
    """Tell whether the node is an Upsample, or a Resize of opset 10. Those have only scales and a mode."""
    return node.proto.op_type == "Upsample" or node.opset < 11


def _interpolation_mode(node: Node) -> str:
    if _is_legacy(node):
        return node.choice("mode", "nearest", "linear")
    return node.choice("mode", "nearest", "linear", "cubic")


def _coordinate_mode(node: Node) -> str:
    if _is_legacy(node):
        return "asymmetric"
    modes = ["half_pixel", "pytorch_half_pixel"]
    if node.opset >= 19:
        modes.append("half_pixel_symmetric")
    modes += ["align_corners", "asymmetric", _CROP]
    if node.opset < 13:
        modes.append("tf_half_pixel_for_nn")
    return node.choice("coordinate_transformation_mode", *modes)


def _nearest_mode(node: Node) -> str:
    if _is_legacy(node):
        return "floor"
    return node.choice("nearest_mode", "round_prefer_floor", "round_prefer_ceil", "floor", "ceil")


def _nearest_only_repeats(node: Node) -> bool:
    """Tell whether, under an integer scale, the nearest element to position i is `i // scale`."""
    coordinate_mode = _coordinate_mode(node)
    if coordinate_mode in _HALF_PIXEL_MODES:
        return _nearest_mode(node).startswith("round")
    return coordinate_mode in ("asymmetric", "tf_half_pixel_for_nn") and _nearest_mode(node) == "floor"


# The new lengths.


def _nonempty_input(node: Node, position: int) -> SSAValue | None:
    """Return an input, or None if it is left out or empty, which Resize takes to mean the same."""
    x = node.optional(position)
    return None if x is None or type_of(x).size == 0 else x


def _unpack_vector(node: Node, vector: SSAValue | None, count: int, what: str) -> list[Expr]:
    """Check that a vector is given and has `count` elements, and return those. Errors call it `what`."""
    if vector is None:
        raise Invalid(f"it needs {what}")
    build = node.build
    vector = expect_axes(build, vector, what, [("d0", count)])
    return [build.named.expr(element) for element in build.unstack(vector, 0, count)]


def _read_regions(node: Node, count: int) -> list[_Region | None]:
    """Return the region of each of `count` axes, or None for each if the node does not crop."""
    if _coordinate_mode(node) != _CROP:
        return [None] * count
    roi = _unpack_vector(node, _nonempty_input(node, 1), 2 * count, "roi")
    starts_and_ends = zip(roi[:count], roi[count:], strict=True)
    return [_Region(start.cast(F64), end.cast(F64)) for start, end in starts_and_ends]


def _read_resizes(node: Node) -> list[_AxisResize]:
    """Return the resize of each axis that the node lists, from either its scales or its sizes."""
    x = node[0]
    names = node.build.distinct_axes_at(x, node.integers("axes", []) or range(len(names_of(x))))
    regions = _read_regions(node, len(names))
    scales = _nonempty_input(node, 1 if _is_legacy(node) else 2)
    # An Upsample before opset 9 has its scales in an attribute.
    if node.has("scales"):
        scales = node.build.constant(np.array(node.numbers("scales"), F32), "scales")
    sizes = _nonempty_input(node, 3)
    if not _is_legacy(node) and (scales is None) == (sizes is None):
        raise Invalid("it needs either scales or sizes, and not both")
    if sizes is not None:
        return _resizes_to_sizes(node, names, _unpack_vector(node, sizes, len(names), "sizes"), regions)
    axis_scales = _unpack_vector(node, scales, len(names), "scales")
    return [
        _resize_by_scale(node, name, scale, region)
        for name, scale, region in zip(names, axis_scales, regions, strict=True)
    ]


def _check_scale(node: Node, scale: Expr) -> None:
    if node.proto.op_type == "Upsample":
        is_large_enough = scale >= 1
        lower_limit = "at least 1"
    else:
        is_large_enough = scale > 0
        lower_limit = "above 0"
    is_valid = is_large_enough & (scale < 2**31)
    node.build.evaluator.check(is_valid.value, f"a scale must be {lower_limit}, and below 2^31")


def _resize_by_scale(node: Node, name: str, scale: Expr, region: _Region | None) -> _AxisResize:
    """Return the resize of one axis to `floor(old * scale)`, where a region shortens the old length."""
    evaluator = node.build.evaluator
    old = type_of(node[0]).lengths[name]
    _check_scale(node, scale)
    # A constant scale that is a simple fraction gives a symbolic length. For any other scale, or with a
    # region, the length is computed in floats.
    known_scale = evaluator.value_of(scale.value) if region is None else None
    ratio = None if known_scale is None else Fraction(known_scale.item())
    if ratio is not None and ratio.denominator <= _MAX_EXACT_DENOMINATOR:
        new = old * ratio.numerator // ratio.denominator
    else:
        unrounded = _f64_length(node, old) * scale.cast(F64)
        if region is not None:
            unrounded = unrounded * (region.end - region.start)
            is_valid = in_range(unrounded, 0, _F64_KEEPS_INTEGERS_UP_TO)
            evaluator.check(is_valid.value, "with scales, a region cannot end before it starts")
        new = _to_length(node, floor(_round_to_f32(unrounded)))
    integer_scale = ratio.numerator if ratio is not None and ratio.denominator == 1 else None
    as_ratio = _Scale(scale.cast(F64), _f64_length(node, 1))
    return _AxisResize(name, old, new, as_ratio, integer_scale, region, has_f32_scale=True)


def _resizes_to_sizes(
    node: Node, names: Sequence[str], sizes: Sequence[Expr], regions: Sequence[_Region | None]
) -> list[_AxisResize]:
    """Return the resizes of some axes to the given sizes, or as near as `keep_aspect_ratio_policy` allows."""
    new_lengths = [_to_length(node, size) for size in sizes]
    axes = []
    for name, new, region in zip(names, new_lengths, regions, strict=True):
        node.build.evaluator.require(new, f"the sizes {format_shape(new_lengths)} cannot be negative")
        old = type_of(node[0]).lengths[name]
        scale = _Scale(_f64_length(node, new), _f64_length(node, old))
        quotient = exact_quotient(new, old)
        integer_scale = quotient if isinstance(quotient, int) else None
        axes.append(_AxisResize(name, old, new, scale, integer_scale, region))
    policy = node.choice("keep_aspect_ratio_policy", "stretch", "not_larger", "not_smaller")
    if policy == "stretch":
        return axes
    for axis in axes:
        node.build.evaluator.require(axis.old - 1, "cannot keep the aspect ratio of an empty axis")
    return _keep_aspect_ratio(axes, takes_smallest=policy == "not_larger")


def _keep_aspect_ratio(axes: Sequence[_AxisResize], takes_smallest: bool) -> list[_AxisResize]:
    """Give all axes one scale, which is the smallest or the largest of their own scales."""
    common = axes[0].scale
    for axis in axes[1:]:
        # The two fractions are compared by cross-multiplying.
        candidate = axis.scale.numerator * common.denominator
        current = common.numerator * axis.scale.denominator
        wins = candidate < current if takes_smallest else candidate > current
        common = _Scale(
            where(wins, axis.scale.numerator, common.numerator),
            where(wins, axis.scale.denominator, common.denominator),
        )

    def new_length(old: Length) -> Length:
        # Each candidate is `old * axis.new / axis.old`, rounded to the nearest integer.
        candidates = [(2 * axis.new * old + axis.old) // (2 * axis.old) for axis in axes]
        return reduce(lengths.minimum if takes_smallest else lengths.maximum, candidates)

    return [replace(axis, new=new_length(axis.old), scale=common, integer_scale=None) for axis in axes]


# The new elements.


def _source_coordinates(node: Node, axis: _AxisResize) -> Expr:
    """Return where each new position lies on the old axis, by `coordinate_transformation_mode`."""
    named = node.build.named
    mode = _coordinate_mode(node)
    position = named.expr(named.iota(Axis(axis.name, axis.new), F64))
    new_length = _f64_length(node, axis.new)
    last_old = _f64_length(node, axis.old - 1)

    def unscale(distance: Expr) -> Expr:
        return distance * axis.scale.denominator / axis.scale.numerator

    if mode in ("align_corners", _CROP):
        at = position * last_old / _f64_length(node, lengths.maximum(axis.new - 1, 1))
        if axis.region is None:
            return at
        start, end = axis.region
        at = where(new_length > 1, at, last_old * 0.5)  # A single sample reads the region's middle.
        return start * last_old + at * (end - start)
    if mode == "asymmetric":
        return unscale(position)
    if mode == "tf_half_pixel_for_nn":
        return unscale(position + 0.5)
    if mode == "half_pixel_symmetric":
        return unscale(position + 0.5 - new_length * 0.5) + last_old * 0.5
    at = unscale(position + 0.5) - 0.5
    return where(new_length > 1, at, 0) if mode == "pytorch_half_pixel" else at


def _round_to_nearest(node: Node, axis: _AxisResize, at: Expr) -> Expr:
    """Round coordinates to those of elements, by `nearest_mode`."""
    mode = _nearest_mode(node)
    if mode == "round_prefer_floor":
        at = at - 0.5
    elif mode == "round_prefer_ceil":
        at = at + 0.5
    # A scale or a region is only as exact as an f32, and its error must not decide which element is read.
    if axis.has_f32_scale or axis.region is not None:
        at = _round_to_f32(at)
    if _is_legacy(node):
        # The old specification does not say how to round. ONNX Runtime rounds up when it shrinks.
        return where(axis.scale.numerator < axis.scale.denominator, ceil(at), floor(at))
    return ceil(at) if mode in ("ceil", "round_prefer_floor") else floor(at)


def _interpolate_axis(node: Node, x: SSAValue, axis: _AxisResize, at: Expr) -> SSAValue:
    """Sample x at some coordinates along one axis, with a linear or a cubic filter."""
    # `mode` needs no default here: that is "nearest", which does not interpolate.
    filter = Filter(node.number("cubic_coeff_a", -0.75)) if node.text("mode") == "cubic" else Filter()
    tap_name = f"{axis.name}_tap"
    # An integer scale never shrinks the axis, so there is no aliasing to prevent.
    is_antialiased = node.flag("antialias") and not axis.integer_scale
    if is_antialiased:
        # The filter widens as much as the axis shrinks. It is capped at twice the old length, since a
        # scale that small gives an empty result anyway.
        numerator, denominator = axis.scale
        stretch = where(numerator < denominator, denominator / numerator, 1)
        stretch = minimum(stretch, _f64_length(node, 2 * axis.old + 1))
        radius = _to_length(node, ceil(stretch * filter.radius))
        taps = filter.antialiased_taps(at, Axis(tap_name, 2 * radius), stretch.value)
    else:
        taps = filter.taps(at, tap_name)
    excludes_outside = node.flag("exclude_outside")
    if excludes_outside:
        taps = taps.zero_padded(axis.old)
    if is_antialiased or excludes_outside:
        taps = taps.normalized()
    # A scale may turn out to be 1, as for a batch, and one image's NaN must not then reach the next.
    return interpolate(node.build.named, x, {axis.name: taps.masked(taps.weights != 0)})
