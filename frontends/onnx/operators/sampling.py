"""ONNX's GridSample, which reads an image at the points of a grid, and AffineGrid, which makes such a grid.

A grid's last axis, A, lists a point's coordinates. They run from -1 to 1, and come in the reverse order of
the image's axes: x before y. Expressions in this file match axes by name.

A `Filter` is linear unless it is given a cubic's coefficient. Its *taps* are the pixels that a point reads,
with their weights.

`evaluator.require(n, message)` requires that n is at least 0, while importing or else in each call.
"""

import operator
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import reduce

from xdsl.ir import SSAValue

from ngraph.dialects.attributes import Axis
from ngraph.dialects.operators import maximum, rint, where
from ngraph.dialects.symbolic.lengths import Length
from ngraph.dialects.tensor_axes import Expr, type_of
from ngraph.frontends.onnx.node import Node, translates_in_f32
from ngraph.frontends.positional import Invalid, dtype_of, format_shape, fresh_names, names_of, shape_of
from ngraph.frontends.positional.interpolation import (
    Filter,
    clamp_to_axis,
    gather_index,
    in_range,
    interpolate,
    saturating_cast,
    working_type,
)
from ngraph.support.dtypes import F64, kind_of


def input_image(node: Node, spatial: Sequence[str]) -> SSAValue:
    """Check that the first input is an image that has pixels, and name its axes N, C and `spatial`."""
    shape = shape_of(node[0])
    if len(shape) != len(spatial) + 2 or not spatial:
        raise Invalid(
            f"takes a batch, channels and {len(spatial) or 'some'} spatial axes, not {format_shape(shape)}"
        )
    for length in shape[2:]:
        node.build.evaluator.require(length - 1, f"cannot sample the empty image {format_shape(shape)}")
    return node.build.rename(node[0], ["N", "C", *spatial])


def _interpolation_mode(node: Node) -> str:
    """Return "linear", "nearest" or "cubic", whatever the opset calls them."""
    if node.opset < 20:
        return node.choice("mode", "bilinear", "nearest", "bicubic").removeprefix("bi")
    return node.choice("mode", "linear", "nearest", "cubic")


def _padding_mode(node: Node) -> str:
    return node.choice("padding_mode", "zeros", "border", "reflection")


@translates_in_f32("GridSample")
def grid_sample(node: Node) -> SSAValue:
    mode = _interpolation_mode(node)
    spatial_rank = max(len(shape_of(node[0])) - 2, 0)
    x = input_image(node, fresh_names(spatial_rank))
    points = _read_grid(node, x)
    y = _sample_nearest(node, x, points) if mode == "nearest" else _sample_filtered(node, x, points, mode)
    return node.build.named.reorder(y.value, names_of(x))


def _read_grid(node: Node, x: SSAValue) -> dict[str, Expr]:
    """Check the grid against the image x, and return its coordinates in pixels along each spatial axis."""
    build = node.build
    named = build.named
    spatial = names_of(x)[2:]
    shape = shape_of(node[1])
    message = f"a grid of {format_shape(shape)} does not fit an image of {format_shape(shape_of(x))}"
    if len(shape) != len(shape_of(x)):
        raise Invalid(message)
    grid = build.fit(node[1], [shape_of(x)[0], *shape[1:-1], len(spatial)], message)
    grid = build.rename(grid, ["N", *spatial, "A"])
    # The weights are computed in the grid's type, which must not be coarser than the image's.
    if dtype_of(x) == F64:
        grid = named.cast(grid, F64)
    points = {}
    for i, along in enumerate(reversed(spatial)):
        points[along] = _to_pixels(node, named.expr(named.item(grid, "A", i)), type_of(x).lengths[along])
    return points


def _to_pixels(node: Node, at: Expr, length: Length) -> Expr:
    """Convert coordinates from -1 to 1 into pixels.

    With `align_corners`, -1 and 1 are the centres of the outermost pixels, and otherwise their outer edges.
    """
    named = node.build.named
    if node.flag("align_corners"):
        return (at + 1) * 0.5 * named.length(length - 1, at.dtype)
    return ((at + 1) * named.length(length, at.dtype) - 1) * 0.5


def _apply_padding(node: Node, at: Expr, length: Length) -> Expr:
    """Clamp or reflect coordinates into the image, by `padding_mode`. With "zeros" they may stay outside."""
    mode = _padding_mode(node)
    if mode == "zeros":
        return at
    if mode == "reflection":
        # The two mirrors are `span` apart, and the first is `margin` ahead of pixel 0.
        margin, span = (0.0, length - 1) if node.flag("align_corners") else (0.5, length)
        period = at.wrap(node.build.named.length(2 * span, at.dtype))
        from_mirror = at + margin
        whole_periods = rint(from_mirror / maximum(period, 1)) * period
        at = abs(from_mirror - whole_periods) - margin
    return clamp_to_axis(at, length)


def _sample_nearest(node: Node, x: SSAValue, points: Mapping[str, Expr]) -> Expr:
    named = node.build.named
    lengths = dict(type_of(x).data.axes[2:])
    pixels = {along: rint(_apply_padding(node, points[along], length)) for along, length in lengths.items()}
    indices = {along: gather_index(pixels[along], length).value for along, length in lengths.items()}
    y = named.expr(named.gather(x, indices))
    if _padding_mode(node) != "zeros":
        return y
    within_axes = (in_range(pixels[along], 0, length - 1) for along, length in lengths.items())
    is_inside: Expr = reduce(operator.and_, within_axes)
    return where(is_inside, y, 0)


def _sample_filtered(node: Node, x: SSAValue, points: Mapping[str, Expr], mode: str) -> Expr:
    """Interpolate x at some points, with a "linear" or a "cubic" filter."""
    named = node.build.named
    dtype = dtype_of(x)
    if kind_of(dtype) not in "fiu":
        raise Invalid(f"mode '{mode}' needs numbers, not {dtype}")
    taps_by_axis = {}
    for along, length in type_of(x).data.axes[2:]:
        if mode == "linear":
            taps = Filter().taps(_apply_padding(node, points[along], length), f"{along}_tap")
        else:  # A cubic reaches over the edge from inside, so the padding applies to each of its taps.
            taps = Filter(cubic=-0.75).taps(points[along], f"{along}_tap")
            taps = replace(taps, coordinates=_apply_padding(node, taps.coordinates, length))
        taps_by_axis[along] = taps.zero_padded(length) if _padding_mode(node) == "zeros" else taps
    y = interpolate(named, named.cast(x, working_type(dtype)), taps_by_axis)
    return saturating_cast(named.expr(y), dtype)


@translates_in_f32("AffineGrid")
def affine_grid(node: Node) -> SSAValue:
    """Apply each of a batch of affine matrices to the coordinates of an image's pixels.

    ONNX's function body is not inlined, because it divides by zero at a length of 1. It also makes the
    coordinates by a Range of floats, whose length the importer cannot relate to a dynamic size.
    """
    build = node.build
    named = build.named
    size = node.integer_inputs(1)
    message = f"matrices of {format_shape(shape_of(node[0]))} do not fit the size {format_shape(size)}"
    if len(size) not in (4, 5):
        raise Invalid(message)
    batch = build.evaluator.length(size[0])
    lengths = [build.evaluator.length(number) for number in size[2:]]
    rank = len(lengths)
    matrices = build.rename(build.fit(node[0], [batch, rank, rank + 1], message), ["N", "A", "B"])

    def column(position: int) -> Expr:
        return named.expr(named.item(matrices, "B", position))

    spatial = fresh_names(rank)
    grid = column(rank)  # The last column is the translation.
    for i, (along, length) in enumerate(zip(spatial, lengths, strict=True)):
        build.evaluator.require(length, f"the size {format_shape(size)} cannot be negative")
        coordinates = _pixel_coordinates(node, Axis(along, length))
        grid = grid + column(rank - 1 - i) * coordinates
    return named.reorder(grid.value, ["N", *spatial, "A"])


def _pixel_coordinates(node: Node, axis: Axis) -> Expr:
    """Return the coordinate from -1 to 1 of each pixel along an axis. This is the inverse of `_to_pixels`."""
    named = node.build.named
    dtype = dtype_of(node[0])
    doubled = named.expr(named.iota(axis, dtype)) * 2
    count = named.expr(named.length(axis.length, dtype))
    if node.flag("align_corners"):
        return doubled / maximum(count - 1, 1) - 1
    return (doubled + 1) / count - 1
