"""ONNX's RoiAlign and MaxRoiPool, which divide each region of interest into bins, and pool each bin.

The axis R lists the regions, and A lists the numbers of a region's box. H and W are the image's axes, and
also those of the bins. Expressions in this file match axes by name.

A sample's *taps* are the pixels that it reads, with their weights. A plain `Filter` gives linear ones.
"""

from collections.abc import Callable, Sequence
from functools import partial

from xdsl.ir import SSAValue

from ngraph.dialects.attributes import Axis
from ngraph.dialects.operators import ceil, floor, maximum, minimum, sign, where
from ngraph.dialects.symbolic.lengths import Length
from ngraph.dialects.tensor_axes import Expr, type_of
from ngraph.frontends.onnx.node import Node, translates_in_f32
from ngraph.frontends.positional import Invalid, dtype_of, format_shape, shape_of
from ngraph.frontends.positional.grid_sampling import sampled_image
from ngraph.frontends.positional.interpolation import (
    Filter,
    Taps,
    clamp_to_axis,
    gather_index,
    in_range,
    weighted_taps,
)
from ngraph.support.dtypes import I64

_CORNER_COLUMNS = {"H": (1, 3), "W": (0, 2)}
"""The positions of each axis's start and end in a box, which is `[x1, y1, x2, y2]`."""


def _read_boxes(node: Node, width: int) -> SSAValue:
    """Check that the second input has `width` numbers for each region, and name its axes R and A."""
    shape = shape_of(node[1])
    message = f"the regions must have the shape [count, {width}], not {format_shape(shape)}"
    if len(shape) != 2:
        raise Invalid(message)
    return node.build.rename(node.build.fit(node[1], [shape[0], width], message), ["R", "A"])


def _bin_axes(counts: Sequence[int]) -> list[Axis]:
    if len(counts) != 2 or min(counts) < 1:
        raise Invalid(f"its result needs a height and a width of at least 1, not {format_shape(counts)}")
    return [Axis("H", counts[0]), Axis("W", counts[1])]


def _for_each_region(node: Node, pool: Callable[..., SSAValue], *operands: SSAValue) -> SSAValue:
    """Call `pool` on each region's row of the operands, in a scan, and stack the results.

    Each region can then have its own data-dependent number of samples, instead of that of the largest.
    """

    def step(_: Sequence[SSAValue], rows: Sequence[SSAValue]) -> list[SSAValue]:
        # A length that is measured for one region is valid only inside this body.
        with node.build.evaluator.nested_scope():
            return [pool(*rows)]

    regions = type_of(operands[0]).data.axes[0]
    return node.build.named.scan(regions, [], operands, step)[0]


def _clamped_length(node: Node, count: Expr, limit: Length) -> Length:
    """Return a float as a data-dependent length from 1 to `limit`, even if it is not finite."""
    # `gather_index` rounds down and clamps to [0, limit - 1], and turns NaN into 0.
    last_index = gather_index(count - 1, limit).cast(I64)
    return node.build.evaluator.length(last_index.value) + 1


# RoiAlign.


@translates_in_f32("RoiAlign")
def roi_align(node: Node) -> SSAValue:
    """Pool a grid of bilinear samples in each bin. A `sampling_ratio` of 0 takes about one for each pixel."""
    build = node.build
    boxes = (build.named.expr(_read_boxes(node, 4)) * node.number("spatial_scale", 1)).value
    x = sampled_image(node.build, node[0], "HW")
    region_count = shape_of(boxes)[0]
    message = f"it has {region_count} regions, but batch indices of {format_shape(shape_of(node[2]))}"
    batch_indices = build.rename(build.fit(node[2], [region_count], message), ["R"])
    ratio = node.integer("sampling_ratio", 0)
    if ratio < 0:
        raise Invalid(f"sampling_ratio cannot be negative, but is {ratio}")
    pool = partial(_align_regions, node, x, ratio)
    y = pool(boxes, batch_indices) if ratio else _for_each_region(node, pool, boxes, batch_indices)
    return build.named.reorder(y, "RCHW")


def _align_regions(node: Node, x: SSAValue, ratio: int, box: SSAValue, batch_index: SSAValue) -> SSAValue:
    """Return RoiAlign's result for one region, or for all of them if the operands have the axis R."""
    named = node.build.named
    bins = _bin_axes([node.integer("output_height", 1), node.integer("output_width", 1)])
    taps = {}
    samples_per_bin = named.expr(named.scalar(1, dtype_of(x)))
    for axis in bins:
        starts, size = _bin_extents(node, box, axis)
        count = size.wrap(named.scalar(ratio, size.dtype)) if ratio else ceil(size)
        taps[axis.name] = _sample_taps(node, x, axis.name, starts, size, count, ratio)
        # A bin with no samples divides by 1, and so gives 0.
        samples_per_bin = samples_per_bin * where(count > 1, count, 1)

    terms = weighted_taps(named, x, taps, {"N": batch_index})
    over = ["H_sample", "W_sample", "H_tap", "W_tap"]
    if node.choice("mode", "avg", "max") == "max":
        # ONNX's tests and ONNX Runtime take the maximum of the weighted taps, and not of the samples.
        return named.reduce("max", terms, over)
    total = named.expr(named.reduce("sum", terms, over))
    return (total / samples_per_bin).value


def _is_half_pixel(node: Node) -> bool:
    """Tell whether a box's coordinates count from the edge of the first pixel, and not from its centre."""
    modes = ("half_pixel", "output_half_pixel") if node.opset >= 16 else ("output_half_pixel",)
    return node.choice("coordinate_transformation_mode", *modes) == "half_pixel"


def _bin_extents(node: Node, box: SSAValue, bins: Axis) -> tuple[Expr, Expr]:
    """Return the coordinate at which each of RoiAlign's bins starts along one axis, and the size of a bin."""
    named = node.build.named
    is_half_pixel = _is_half_pixel(node)
    offset = 0.5 if is_half_pixel else 0.0
    start, end = (named.expr(named.item(box, "A", column)) - offset for column in _CORNER_COLUMNS[bins.name])
    extent = end - start
    # The older mode makes every region at least one pixel large.
    if not is_half_pixel:
        extent = maximum(extent, 1)
    size = extent / named.length(bins.length, extent.dtype)
    return start + named.expr(named.iota(bins, extent.dtype)) * size, size


def _sample_taps(
    node: Node, x: SSAValue, along: str, starts: Expr, size: Expr, count: Expr, ratio: int
) -> Taps:
    """Return the linear taps along one axis of x, for `count` evenly spaced samples in each bin.

    The samples are listed along `<along>_sample`, and each sample's taps along `<along>_tap`.
    """
    named = node.build.named
    length = type_of(x).lengths[along]

    def sample_indices(listed: Length) -> Expr:
        return named.expr(named.iota(Axis(f"{along}_sample", listed), size.dtype))

    if ratio:
        sample = sample_indices(ratio)
    else:
        # Samples are over half a pixel apart, so however large a bin is, few of them meet the image. Only
        # those are listed, with a margin for rounding.
        skipped = maximum(floor((-1 - starts) * count / size - 1), 0)
        max_listed = 2 * length + 8
        sample = sample_indices(_clamped_length(node, count, max_listed)) + skipped
    at = starts + (sample + 0.5) * size / count

    # A sample just outside the image reads its edge.
    is_used = in_range(at, -1, length) & (count > 0)
    if not ratio:
        is_used = is_used & (sample < count)
    return Filter().taps(clamp_to_axis(at, length), f"{along}_tap").masked(is_used)


# MaxRoiPool.


@translates_in_f32("MaxRoiPool")
def max_roi_pool(node: Node) -> SSAValue:
    """Take the maximum of the whole pixels in each bin, or 0 if it has none."""
    named = node.build.named
    x = sampled_image(node.build, node[0], "HW")
    boxes = _read_boxes(node, 5)  # Each box has its batch index ahead of its corners.
    bins = _bin_axes(node.integers("pooled_shape"))

    def pool(box: SSAValue) -> SSAValue:
        indices = {"N": named.cast(named.item(box, "A", 0), I64)}
        has_pixels = {}
        for axis in bins:
            length = type_of(x).lengths[axis.name]
            first, end = _bin_pixel_ranges(node, box, axis, length)
            widest_bin = named.expr(named.reduce("max", (end - first).value, [axis.name]))
            taps = Axis(f"{axis.name}_tap", _clamped_length(node, widest_bin, length))
            at = minimum(first + named.iota(taps, first.dtype), end - 1)  # A narrower bin repeats its last.
            indices[axis.name] = gather_index(at, length).value
            has_pixels[axis.name] = first < end
        is_filled = has_pixels["H"] & has_pixels["W"]
        maxima = named.reduce("max", named.gather(x, indices), ["H_tap", "W_tap"])
        return where(is_filled, maxima, 0).value

    return named.reorder(_for_each_region(node, pool, boxes), "RCHW")


def _bin_pixel_ranges(node: Node, box: SSAValue, bins: Axis, length: Length) -> tuple[Expr, Expr]:
    """Return the first pixel of each of MaxRoiPool's bins along one axis, and the pixel after its last."""
    named = node.build.named

    def corner(column: int) -> Expr:
        at = named.expr(named.item(box, "A", 1 + column)) * node.number("spatial_scale", 1)
        return sign(at) * floor(abs(at) + 0.5)  # Halves round away from zero.

    start, last = (corner(column) for column in _CORNER_COLUMNS[bins.name])
    size = maximum(last - start + 1, 1) / named.length(bins.length, start.dtype)
    bin_index = named.expr(named.iota(bins, start.dtype))
    first = clamp_to_axis(start + floor(bin_index * size), length + 1)
    end = clamp_to_axis(start + ceil((bin_index + 1) * size), length + 1)
    return first, end
