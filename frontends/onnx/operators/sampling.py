"""ONNX's operators that read an image at coordinates that are themselves tensors."""

from collections.abc import Callable, Sequence
from functools import partial, reduce

from xdsl.ir import SSAValue

from ngraph.dialects.attributes import Axis
from ngraph.dialects.symbolic.lengths import Length
from ngraph.dialects.tensor_axes import type_of
from ngraph.frontends.onnx.node import Node, computes
from ngraph.frontends.positional import Invalid, dtype_of, format_shape, fresh_names, shape_of
from ngraph.frontends.positional.interpolation import (
    Filter,
    Taps,
    clamp_to_axis,
    gather_index,
    in_range,
    interpolate,
    saturating_cast,
    weighted_taps,
    working_type,
)
from ngraph.support.dtypes import F64, I64, kind_of


def _image(node: Node, spatial: Sequence[str]) -> SSAValue:
    shape = shape_of(node[0])
    if len(shape) != len(spatial) + 2 or not spatial:
        raise Invalid(
            f"takes a batch, channels and {len(spatial) or 'some'} spatial axes, not {format_shape(shape)}"
        )
    for length in shape[2:]:
        node.build.evaluator.require(length - 1, f"cannot sample the empty image {format_shape(shape)}")
    return node.build.rename(node[0], ["N", "C", *spatial])


# Grids.


@computes("GridSample")
def grid_sample(node: Node) -> SSAValue:
    build, named, f = node.build, node.build.named, node.build.named.apply
    prefix = "bi" * (node.opset < 20)
    mode = node.choice("mode", f"{prefix}linear", "nearest", f"{prefix}cubic").removeprefix(prefix)
    has_zeros = node.choice("padding_mode", "zeros", "border", "reflection") == "zeros"
    spatial = fresh_names(max(len(shape_of(node[0])) - 2, 0))
    x, dtype, shape = _image(node, spatial), dtype_of(node[0]), shape_of(node[1])
    message = f"a grid of {format_shape(shape)} does not fit an image of {format_shape(shape_of(x))}"
    if len(shape) != len(shape_of(x)):
        raise Invalid(message)
    grid = build.fit(node[1], [shape_of(x)[0], *shape[1:-1], len(spatial)], message)
    grid = named.cast(build.rename(grid, ["N", *spatial, "A"]), F64 if dtype == F64 else dtype_of(grid))
    lengths = {along: type_of(x).lengths[along] for along in spatial}
    points = {
        along: _in_pixels(node, named.item(grid, "A", i), lengths[along])
        for i, along in enumerate(reversed(spatial))
    }
    if mode == "nearest":
        places = {along: f("round", _folded(node, points[along], n)) for along, n in lengths.items()}
        y = named.gather(
            x, {along: gather_index(named.expr(places[along]), n).value for along, n in lengths.items()}
        )
        if has_zeros:
            inside = (in_range(named.expr(places[along]), 0, n - 1).value for along, n in lengths.items())
            y = f("where", reduce(partial(f, "and"), inside), y, 0)
        return named.reorder(y, ["N", "C", *spatial])
    if kind_of(dtype) not in "fiu":
        raise Invalid(f"mode '{mode}' needs numbers, not {dtype}")
    taps = {}
    for along, length in lengths.items():
        if mode == "linear":
            each = Filter().taps(named.expr(_folded(node, points[along], length)), f"{along}_tap")
        else:  # A cubic reaches over the edge from inside, so it is the taps that are padded.
            each = Filter(-0.75).taps(named.expr(points[along]), f"{along}_tap")
            each = Taps(each.name, named.expr(_folded(node, each.coordinates.value, length)), each.weights)
        taps[along] = each.zero_padded(length) if has_zeros else each
    y = interpolate(named, named.cast(x, working_type(dtype)), taps)
    return named.reorder(saturating_cast(named.expr(y), dtype).value, ["N", "C", *spatial])


def _in_pixels(node: Node, at: SSAValue, length: Length) -> SSAValue:
    """From a coordinate that runs from -1 to 1."""
    named, f = node.build.named, node.build.named.apply
    if node.flag("align_corners"):
        return f("mul", f("mul", f("add", at, 1), 0.5), named.length(length - 1, dtype_of(at)))
    return f("mul", f("sub", f("mul", f("add", at, 1), named.length(length, dtype_of(at))), 1), 0.5)


def _folded(node: Node, at: SSAValue, length: Length) -> SSAValue:
    """Brought into the image, unless zeros surround that."""
    named, f, padding = node.build.named, node.build.named.apply, node.text("padding_mode", "")
    if padding == "reflection":
        margin, span = (0.0, length - 1) if node.flag("align_corners") else (0.5, length)
        period, shifted = named.length(2 * span, dtype_of(at)), f("add", at, margin)
        laps = f("mul", f("round", f("div", shifted, f("max", period, 1))), period)
        at = f("sub", f("abs", f("sub", shifted, laps)), margin)
    return clamp_to_axis(named.expr(at), length).value if padding in ("border", "reflection") else at


@computes("AffineGrid")
def affine_grid(node: Node) -> SSAValue:
    """The body divides by zero at a length of 1, and takes its lengths from a Range of floats."""
    build, named, f, dtype = node.build, node.build.named, node.build.named.apply, dtype_of(node[0])
    size = node.integer_inputs(1)
    message = f"matrices of {format_shape(shape_of(node[0]))} do not fit the size {format_shape(size)}"
    if len(size) not in (4, 5):
        raise Invalid(message)
    batch, *lengths = (build.evaluator.length(n) for n in (size[0], *size[2:]))
    theta = build.fit(node[0], [batch, len(lengths), len(lengths) + 1], message)
    theta, spatial = build.rename(theta, ["N", "A", "B"]), fresh_names(len(lengths))
    y = named.item(theta, "B", len(lengths))
    for i, (along, length) in enumerate(zip(spatial, lengths, strict=True)):
        build.evaluator.require(length, f"the size {format_shape(size)} cannot be negative")
        at, count = f("mul", named.iota(Axis(along, length), dtype), 2), named.length(length, dtype)
        if node.flag("align_corners"):
            at = f("div", at, f("max", f("sub", count, 1), 1))
        else:
            at = f("div", f("add", at, 1), count)
        y = f("add", y, f("mul", named.item(theta, "B", len(lengths) - 1 - i), f("sub", at, 1)))
    return named.reorder(y, ["N", *spatial, "A"])


# Regions of interest.


def _boxes(node: Node, width: int) -> SSAValue:
    shape = shape_of(node[1])
    message = f"the regions must have the shape [count, {width}], not {format_shape(shape)}"
    if len(shape) != 2:
        raise Invalid(message)
    return node.build.rename(node.build.fit(node[1], [shape[0], width], message), ["R", "A"])


def _bins(counts: Sequence[int]) -> list[Axis]:
    if len(counts) != 2 or min(counts) < 1:
        raise Invalid(f"its result needs a height and a width of at least 1, not {format_shape(counts)}")
    return [Axis("H", counts[0]), Axis("W", counts[1])]


def _one_by_one(node: Node, pooled: Callable[..., SSAValue], *regions: SSAValue) -> SSAValue:
    """In a loop, so that each region measures its own number of samples and not that of the largest."""

    def step(_: Sequence[SSAValue], read: Sequence[SSAValue]) -> list[SSAValue]:
        with node.build.evaluator.nested_scope():
            return [pooled(*read)]

    return node.build.named.scan(type_of(regions[0]).data.axes[0], [], regions, step)[0]


def _measured(node: Node, count: SSAValue, most: Length) -> Length:
    """A float as a length from 1 to `most`, even if it is not finite."""
    named = node.build.named
    return (
        node.build.evaluator.length(
            named.cast(gather_index(named.expr(named.apply("sub", count, 1)), most).value, I64)
        )
        + 1
    )


@computes("RoiAlign")
def roi_align(node: Node) -> SSAValue:
    build, named, f = node.build, node.build.named, node.build.named.apply
    boxes = f("mul", _boxes(node, 4), node.number("spatial_scale", 1))
    x = _image(node, "HW")
    message = f"it has {shape_of(boxes)[0]} regions, but batch indices of {format_shape(shape_of(node[2]))}"
    images = build.rename(build.fit(node[2], shape_of(boxes)[:1], message), ["R"])
    if (ratio := node.integer("sampling_ratio", 0)) < 0:
        raise Invalid(f"sampling_ratio cannot be negative, but is {ratio}")
    pooled = partial(_aligned, node, x, ratio)
    y = pooled(boxes, images) if ratio else _one_by_one(node, pooled, boxes, images)
    return named.reorder(y, "RCHW")


def _aligned(node: Node, x: SSAValue, ratio: int, box: SSAValue, image: SSAValue) -> SSAValue:
    named, f, dtype = node.build.named, node.build.named.apply, dtype_of(x)
    shifts = ("half_pixel", "output_half_pixel") if node.opset >= 16 else ("output_half_pixel",)
    is_shifted = node.choice("coordinate_transformation_mode", *shifts) == "half_pixel"
    taps, samples, area = {}, [], named.scalar(1, dtype)
    bins = _bins([node.integer("output_height", 1), node.integer("output_width", 1)])
    for axis, column, length in zip(bins, (1, 0), shape_of(x)[2:], strict=True):
        start, end = (f("sub", named.item(box, "A", column + i), 0.5 * is_shifted) for i in (0, 2))
        extent = f("sub", end, start) if is_shifted else f("max", f("sub", end, start), 1)
        size = f("div", extent, named.length(axis.length, dtype))
        start = f("add", start, f("mul", named.iota(axis, dtype), size))
        count = named.scalar(ratio, dtype) if ratio else f("ceil", size)
        samples.append(name := f"{axis.name}_sample")
        if ratio:
            sample = named.iota(Axis(name, ratio), dtype)
        else:
            # Samples are over half an element apart, so however large a bin is, few of them meet the image.
            skipped = f(
                "max", f("floor", f("sub", f("div", f("mul", f("sub", -1, start), count), size), 1)), 0
            )
            sample = f("add", named.iota(Axis(name, _measured(node, count, 2 * length + 8)), dtype), skipped)
        at = f("add", start, f("div", f("mul", f("add", sample, 0.5), size), count))
        # A sample just outside the image reads its edge.
        used = in_range(named.expr(at), -1, length) & (named.expr(count) > 0)
        if not ratio:
            used &= named.expr(sample) < count
        taps[axis.name] = (
            Filter().taps(clamp_to_axis(named.expr(at), length), f"{axis.name}_tap").masked(used)
        )
        area = f("mul", area, f("where", f("greater", count, 1), count, 1))
    terms, over = (
        weighted_taps(named, x, taps, {"N": image}),
        [*samples, *(each.name for each in taps.values())],
    )
    if node.choice("mode", "avg", "max") == "max":
        # Not of the samples but of their weighted corners, as the standard's tests and ONNX Runtime have it.
        return named.reduce("max", terms, over)
    return f("div", named.reduce("sum", terms, over), area)


@computes("MaxRoiPool")
def max_roi_pool(node: Node) -> SSAValue:
    named, f = node.build.named, node.build.named.apply
    x, boxes, bins = _image(node, "HW"), _boxes(node, 5), _bins(node.integers("pooled_shape"))
    scale, dtype = node.number("spatial_scale", 1), dtype_of(boxes)

    def corner(box: SSAValue, column: int) -> SSAValue:
        at = f("mul", named.item(box, "A", column), scale)
        return f("mul", f("sign", at), f("floor", f("add", f("abs", at), 0.5)))

    def pooled(box: SSAValue) -> SSAValue:
        places, filled = {"N": named.cast(named.item(box, "A", 0), I64)}, []
        for axis, column, length in zip(bins, (2, 1), shape_of(x)[2:], strict=True):
            start, bin = corner(box, column), named.iota(axis, dtype)
            extent = f("max", f("add", f("sub", corner(box, column + 2), start), 1), 1)
            size = f("div", extent, named.length(axis.length, dtype))
            first, end = (
                clamp_to_axis(
                    named.expr(f("add", start, f(rounding, f("mul", edge, size)))), length + 1
                ).value
                for rounding, edge in (("floor", bin), ("ceil", f("add", bin, 1)))
            )
            most = _measured(node, named.reduce("max", f("sub", end, first), [axis.name]), length)
            # A smaller bin reads its last element again.
            at = f(
                "min", f("add", first, named.iota(Axis(f"{axis.name}_tap", most), dtype)), f("sub", end, 1)
            )
            places[axis.name] = gather_index(named.expr(at), length).value
            filled.append(f("less", first, end))
        return f(
            "where", f("and", *filled), named.reduce("max", named.gather(x, places), ["H_tap", "W_tap"]), 0
        )

    return named.reorder(_one_by_one(node, pooled, boxes), "RCHW")
