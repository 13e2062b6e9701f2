"""TensorFlow's ops that resample images, and that choose among boxes."""

import math
from collections.abc import Sequence

from xdsl.ir import SSAValue

from ngraph.dialects.attributes import Axis
from ngraph.dialects.operators import where
from ngraph.dialects.symbolic.lengths import Length, maximum
from ngraph.frontends.positional import Invalid, dtype_of, format_shape, shape_of
from ngraph.frontends.positional.boxes import boxes_from_corners, non_max_suppression
from ngraph.frontends.positional.checking import check_vector, expect_axes
from ngraph.frontends.positional.gradients import vjp
from ngraph.frontends.positional.interpolation import Taps, gather_index, in_range, weighted_taps
from ngraph.frontends.positional.resizing import Alignment, resize_image
from ngraph.frontends.tensorflow.layouts import shape_input
from ngraph.frontends.tensorflow.node import Node, computes, translates
from ngraph.support.dtypes import F32, F64, I32


def _image(node: Node, x: SSAValue) -> SSAValue:
    if len(shape_of(x)) != 4:
        raise Invalid(
            f"takes a batch, a height, a width and channels, but got the shape {format_shape(shape_of(x))}"
        )
    return node.build.rename(x, "NHWC")


def _as_f32(node: Node, x: SSAValue) -> SSAValue:
    """Convert to the type in which these ops compute, whatever they are given."""
    return node.build.named.cast(node.build.named.widen(x), F32)


def _size(node: Node, position: int) -> list[Length]:
    if len(size := shape_input(node, position)) != 2:
        raise Invalid(f"the size must be a height and a width, but is {format_shape(size)}")
    return size


# Resizing.

_METHODS = {"ResizeNearestNeighbor": "nearest", "ResizeBilinear": "bilinear", "ResizeBicubic": "bicubic"}


def _alignment(node: Node) -> Alignment:
    if not node.flag("align_corners"):
        return "half_pixel" if node.flag("half_pixel_centers") else "asymmetric"
    if node.flag("half_pixel_centers"):
        raise Invalid("align_corners and half_pixel_centers cannot both be set")
    return "align_corners"


def _resized(node: Node, x: SSAValue, size: Sequence[Length]) -> SSAValue:
    method = _METHODS[node.op.removesuffix("Grad")]
    x = _image(node, x if method == "nearest" else _as_f32(node, x))
    return resize_image(node.build, x, dict(enumerate(size, 1)), method, _alignment(node))


@translates(*_METHODS)
def resize(node: Node) -> SSAValue:
    return _resized(node, node[0], _size(node, 1))


@computes("ResizeBilinearGrad", "ResizeBicubicGrad", is_mixed=True)
def resize_gradient(node: Node) -> SSAValue:
    size = shape_of(_image(node, node[0]))[1:3]
    return vjp(node.build, lambda x: _resized(node, x, size), node[1], node[0])


@computes("ResizeNearestNeighborGrad")
def nearest_gradient(node: Node) -> SSAValue:
    batch, *size, channels = shape_of(_image(node, node[0]))
    zeros = node.build.full([batch, *_size(node, 1), channels], 0, dtype_of(node[0]))
    return vjp(node.build, lambda x: _resized(node, x, size), zeros, node[0])


# Boxes.


def _corners(node: Node, boxes: SSAValue, count: Length) -> list[SSAValue]:
    boxes = expect_axes(node.build, boxes, "the boxes", [("box", count), ("corner", 4)])
    return [node.build.named.item(boxes, "corner", i) for i in range(4)]


def _vector(node: Node, x: SSAValue, what: str) -> SSAValue:
    check_vector(x, what)
    return node.build.rename(x, ["box"])


def _crop_coordinates(node: Node, start: SSAValue, end: SSAValue, old: Length, new: Axis) -> SSAValue:
    """Rounded step by step as in TensorFlow, since that decides whether a box's edge is inside the image."""
    named, f = node.build.named, node.build.named.apply
    for length in (old, new.length):
        node.build.evaluator.require(length - 1, "neither the image nor the crop can be empty")
    last, gaps = named.length(old - 1, F32), named.length(maximum(new.length - 1, 1), F32)
    step = f("div", f("mul", f("sub", end, start), last), gaps)
    if node.op == "CropAndResizeGradBoxes":
        step = f("mul", f("sub", end, start), f("div", last, gaps))
    spread = f("add", f("mul", start, last), f("mul", named.iota(new, F32), step))
    middle = f("mul", f("mul", f("add", start, end), 0.5), last)
    return f("where", f("greater", named.length(new.length, F32), 1), spread, middle)


def _cropped(node: Node, x: SSAValue, boxes: SSAValue, images: SSAValue, size: Sequence[Length]) -> SSAValue:
    named, f = node.build.named, node.build.named.apply
    x, images = _image(node, _as_f32(node, x)), _vector(node, images, "box_ind")
    (batch, *lengths, _), corners = shape_of(x), _corners(node, boxes, shape_of(images)[0])
    node.build.evaluator.check(
        in_range(named.expr(images), 0, batch - 1).value, "box_ind must choose images of the batch"
    )
    taps, places, inside = {}, {"N": images}, []
    for i, (along, old, new) in enumerate(zip("HW", lengths, size, strict=True)):
        at = _crop_coordinates(node, corners[i], corners[i + 2], old, Axis(along, new))
        inside.append(in_range(named.expr(at), 0, old - 1).value)
        if node.choice("method", "bilinear", "nearest") == "nearest":
            places[along] = gather_index(named.expr(f("add", named.cast(at, F64), 0.5)), old).value
            continue
        is_lower, part = f("equal", named.iota(Axis(f"{along}_tap", 2), I32), 0), f("sub", at, f("floor", at))
        around = f("where", is_lower, f("floor", at), f("ceil", at))
        taps[along] = Taps(
            f"{along}_tap", named.expr(around), where(named.expr(is_lower), 1 - named.expr(part), part)
        )
    y = (
        named.reduce("sum", weighted_taps(named, x, taps, places), ["H_tap", "W_tap"])
        if taps
        else named.gather(x, places)
    )
    return f("where", f("and", *inside), y, node.number("extrapolation_value", 0), order=["box", *"HWC"])


@translates("CropAndResize")
def crop_and_resize(node: Node) -> SSAValue:
    return _cropped(node, node[0], node[1], node.indices(2), _size(node, 3))


@translates("CropAndResizeGradImage")
def crop_by_image(node: Node) -> SSAValue:
    zeros = node.build.full(shape_input(node, 3), 0, node.dtype("T"))
    size = shape_of(_image(node, node[0]))[1:3]
    return vjp(node.build, lambda x: _cropped(node, x, node[1], node.indices(2), size), zeros, node[0])


@translates("CropAndResizeGradBoxes")
def crop_by_boxes(node: Node) -> SSAValue:
    size = shape_of(_image(node, node[0]))[1:3]
    return vjp(node.build, lambda x: _cropped(node, node[1], x, node.indices(3), size), node[2], node[0])


def _kept_boxes(node: Node) -> SSAValue:
    build, f = node.build, node.build.apply
    scores = _vector(node, _as_f32(node, node[1]), "the scores")
    corners = _corners(node, _as_f32(node, node[0]), shape_of(scores)[0])
    bounds = boxes_from_corners(build, *(build.unsqueeze(each, [0]) for each in corners))
    overlap, least = (
        _as_f32(node, node.scalar(position)) if position < len(node.inputs) else build.full([], default, F32)
        for position, default in ((3, node.number("iou_threshold", 0.5)), (4, -math.inf))
    )
    build.evaluator.check(
        in_range(build.named.expr(overlap), 0, 1).value, "iou_threshold must be from 0 to 1"
    )
    build.evaluator.check(f("greater_equal", node.scalar(2), 0), "max_output_size cannot be negative")
    scores = build.unsqueeze(scores, [0, 1])
    rows = non_max_suppression(build, bounds, scores, f("greater", scores, least), node.scalar(2), overlap)
    return build.named.cast(build.squeeze(build.slice(rows, 1, 2, 3), [1]), I32)


def _padded_and_counted(node: Node, *vectors: SSAValue) -> list[SSAValue]:
    build, (count,) = node.build, shape_of(vectors[0])
    if node.flag("pad_to_max_output_size"):
        most = build.evaluator.length(node.integer_input(2))
        vectors = tuple(build.named.embed(build.rename(each, ["box"]), "box", 0, most) for each in vectors)
    return [*vectors, build.evaluator.tensor(count, I32)]


@translates("NonMaxSuppression", "NonMaxSuppressionV2", "NonMaxSuppressionV3")
def select_boxes(node: Node) -> SSAValue:
    return _kept_boxes(node)


@translates("NonMaxSuppressionV4", outputs="selected_indices valid_outputs")
def non_max_suppression_with_count(node: Node) -> list[SSAValue]:
    return _padded_and_counted(node, _kept_boxes(node))


@translates("NonMaxSuppressionV5", outputs="selected_indices selected_scores valid_outputs")
def non_max_suppression_with_scores(node: Node) -> list[SSAValue]:
    node.build.evaluator.check(
        node.build.apply("equal", node.scalar(5), 0), "only a soft_nms_sigma of 0 is supported"
    )
    kept = _kept_boxes(node)
    return _padded_and_counted(node, kept, node.build.gather(node[1], [kept], 0))
