"""ONNX's GridSample, which reads an image at the points of a grid, and AffineGrid, which makes such a grid.

A grid's last axis, A, lists a point's coordinates. They run from -1 to 1, and come in the reverse order of
the image's axes: x before y. Expressions in this file match axes by name.

`evaluator.require(n, message)` requires that n is at least 0, while importing or else in each call.
"""

from xdsl.ir import SSAValue

from ngraph.dialects.attributes import Axis
from ngraph.dialects.operators import maximum
from ngraph.dialects.tensor_axes import Expr
from ngraph.frontends.onnx.node import Node, translates_in_f32
from ngraph.frontends.positional import Invalid, dtype_of, format_shape, fresh_names, shape_of
from ngraph.frontends.positional.grid_sampling import GridSampler


def _interpolation_mode(node: Node) -> str:
    """Return "linear", "nearest" or "cubic", whatever the opset calls them."""
    if node.opset < 20:
        return node.choice("mode", "bilinear", "nearest", "bicubic").removeprefix("bi")
    return node.choice("mode", "linear", "nearest", "cubic")


@translates_in_f32("GridSample")
def grid_sample(node: Node) -> SSAValue:
    padding = node.choice("padding_mode", "zeros", "border", "reflection")
    sampler = GridSampler(node.build, _interpolation_mode(node), padding, node.flag("align_corners"))
    return sampler.sample(node[0], node[1])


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
    """Return the coordinate from -1 to 1 of each pixel along an axis."""
    named = node.build.named
    dtype = dtype_of(node[0])
    doubled = named.expr(named.iota(axis, dtype)) * 2
    count = named.expr(named.length(axis.length, dtype))
    if node.flag("align_corners"):
        return doubled / maximum(count - 1, 1) - 1
    return (doubled + 1) / count - 1
