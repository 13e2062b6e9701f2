"""TensorFlow's ops that resize and crop images, and its non-maximum suppression of boxes.

An image has the axes N, H, W and C. A box is a row of four coordinates: y0, x0, y1 and x1.
"""

import math
from collections.abc import Sequence

from xdsl.ir import SSAValue

from ngraph.dialects.attributes import Axis
from ngraph.dialects.operators import ceil, floor, where
from ngraph.dialects.symbolic.lengths import Length, maximum
from ngraph.dialects.tensor_axes import Expr
from ngraph.frontends.positional import Invalid, dtype_of, format_shape, shape_of
from ngraph.frontends.positional.boxes import boxes_from_corners, non_max_suppression
from ngraph.frontends.positional.checking import check_vector, expect_axes
from ngraph.frontends.positional.gradients import vjp
from ngraph.frontends.positional.interpolation import Taps, gather_index, in_range, weighted_taps
from ngraph.frontends.positional.resizing import Alignment, resize_image
from ngraph.frontends.tensorflow.layouts import shape_input
from ngraph.frontends.tensorflow.node import Node, translates, translates_in_f32
from ngraph.support.dtypes import F32, F64, I32


def _as_image(node: Node, x: SSAValue) -> SSAValue:
    """Check that x has an image's four axes, and name them."""
    shape = shape_of(x)
    if len(shape) != 4:
        raise Invalid(
            f"takes a batch, a height, a width and channels, but got the shape {format_shape(shape)}"
        )
    return node.build.rename(x, "NHWC")


def _as_f32(node: Node, x: SSAValue) -> SSAValue:
    """Convert x to f32, in which these ops compute whatever type they are given."""
    named = node.build.named
    return named.cast(named.widen(x), F32)


def _size_input(node: Node, position: int) -> list[Length]:
    """Return the height and the width that an input holds."""
    size = shape_input(node, position)
    if len(size) != 2:
        raise Invalid(f"the size must be a height and a width, but is {format_shape(size)}")
    return size


def _cotangent_size(node: Node) -> list[Length]:
    """Return the height and the width of a gradient op's first input, and so of its forward op's result."""
    _, height, width, _ = shape_of(_as_image(node, node[0]))
    return [height, width]


# Resizing.

_METHODS = {"ResizeNearestNeighbor": "nearest", "ResizeBilinear": "bilinear", "ResizeBicubic": "bicubic"}


def _alignment(node: Node) -> Alignment:
    if not node.flag("align_corners"):
        return "half_pixel" if node.flag("half_pixel_centers") else "asymmetric"
    if node.flag("half_pixel_centers"):
        raise Invalid("align_corners and half_pixel_centers cannot both be set")
    return "align_corners"


def _resize(node: Node, x: SSAValue, size: Sequence[Length]) -> SSAValue:
    """Resize x by the method that the node, or its forward op, is named for."""
    method = _METHODS[node.op.removesuffix("Grad")]
    # The nearest neighbour only copies pixels, and so keeps their type. The other methods give f32.
    if method != "nearest":
        x = _as_f32(node, x)
    height, width = size
    return resize_image(node.build, _as_image(node, x), {1: height, 2: width}, method, _alignment(node))


@translates(*_METHODS)
def resize(node: Node) -> SSAValue:
    return _resize(node, node[0], _size_input(node, 1))


@translates_in_f32("ResizeBilinearGrad", "ResizeBicubicGrad", is_mixed=True)
def resize_gradient(node: Node) -> SSAValue:
    """Differentiate a resize. The inputs are the cotangent and the original image.

    The op is mixed: the cotangent is f32, as a resize's result is, even if the image has 16 bits.
    """
    size = _cotangent_size(node)
    return vjp(node.build, lambda x: _resize(node, x, size), node[1], cotangent=node[0])


@translates_in_f32("ResizeNearestNeighborGrad")
def resize_nearest_gradient(node: Node) -> SSAValue:
    """Differentiate a resize. The inputs are the cotangent and the original image's size."""
    batch, *size, channels = shape_of(_as_image(node, node[0]))
    # Resizing is linear, so the gradient is the same at any image.
    zeros = node.build.full([batch, *_size_input(node, 1), channels], 0, dtype_of(node[0]))
    return vjp(node.build, lambda x: _resize(node, x, size), zeros, cotangent=node[0])


# Cropping. A box's coordinates are fractions of the image, from 0 at its first pixel to 1 at its last.


def _box_coordinates(node: Node, boxes: SSAValue, count: Length) -> list[SSAValue]:
    """Return y0, x0, y1 and x1 of `count` boxes, each as a vector along the axis "box"."""
    boxes = expect_axes(node.build, boxes, "the boxes", [("box", count), ("corner", 4)])
    return [node.build.named.item(boxes, "corner", i) for i in range(4)]


def _per_box(node: Node, x: SSAValue, what: str) -> SSAValue:
    """Check that x is a vector, and name its axis "box". Errors call it `what`."""
    check_vector(x, what)
    return node.build.rename(x, ["box"])


def _sample_coordinates(node: Node, start: Expr, end: Expr, image_length: Length, samples: Axis) -> Expr:
    """Return the pixel coordinates of evenly spaced samples from `start` to `end`, or of one midway.

    The operations are in TensorFlow's order, since their rounding decides whether a box's edge is inside the
    image. Its op for the boxes' gradient has an order of its own.
    """
    named = node.build.named
    for length in (image_length, samples.length):
        # `require` demands that its first argument is not negative.
        node.build.evaluator.require(length - 1, "neither the image nor the crop can be empty")
    last_pixel = named.expr(named.length(image_length - 1, F32))
    gap_count = named.length(maximum(samples.length - 1, 1), F32)
    if node.op == "CropAndResizeGradBoxes":
        step = (end - start) * (last_pixel / gap_count)
    else:
        step = (end - start) * last_pixel / gap_count
    evenly_spaced = start * last_pixel + named.iota(samples, F32) * step
    midway = (start + end) * 0.5 * last_pixel
    has_several = named.expr(named.length(samples.length, F32)) > 1
    return where(has_several, evenly_spaced, midway)


def _linear_taps(at: Expr, name: str) -> Taps:
    """Return the pixels at the floor and the ceiling of each coordinate, along a new axis called `name`."""
    named = at.build
    is_floor = named.expr(named.iota(Axis(name, 2), I32)) == 0
    fraction = at - floor(at)
    coordinates = where(is_floor, floor(at), ceil(at))
    return Taps(name, coordinates, weights=where(is_floor, 1 - fraction, fraction))


def _crop_and_resize(
    node: Node, x: SSAValue, boxes: SSAValue, image_indices: SSAValue, size: Sequence[Length]
) -> SSAValue:
    """Sample each box on a grid of `size`, from the image of the batch x that `image_indices` names for it.

    A sample that falls outside the image is the node's `extrapolation_value`.
    """
    named = node.build.named
    x = _as_image(node, _as_f32(node, x))
    batch, height, width, _ = shape_of(x)
    image_indices = _per_box(node, image_indices, "box_ind")
    y0, x0, y1, x1 = map(named.expr, _box_coordinates(node, boxes, shape_of(image_indices)[0]))
    is_in_batch = in_range(named.expr(image_indices), 0, batch - 1)
    node.build.evaluator.check(is_in_batch.value, "box_ind must choose images of the batch")

    rows = _sample_coordinates(node, y0, y1, height, Axis("H", size[0]))
    columns = _sample_coordinates(node, x0, x1, width, Axis("W", size[1]))
    if node.choice("method", "bilinear", "nearest") == "nearest":
        # Round to the nearest pixel. In f32, adding the half could itself round up to the next one.
        nearest_row = gather_index(rows.cast(F64) + 0.5, height)
        nearest_column = gather_index(columns.cast(F64) + 0.5, width)
        samples = named.gather(x, {"N": image_indices, "H": nearest_row.value, "W": nearest_column.value})
    else:
        taps = {"H": _linear_taps(rows, "H_tap"), "W": _linear_taps(columns, "W_tap")}
        terms = weighted_taps(named, x, taps, {"N": image_indices})
        samples = named.reduce("sum", terms, ["H_tap", "W_tap"])

    is_inside = in_range(rows, 0, height - 1) & in_range(columns, 0, width - 1)
    outside = node.number("extrapolation_value", 0)
    return named.apply("where", is_inside.value, samples, outside, order=["box", "H", "W", "C"])


@translates("CropAndResize")
def crop_and_resize(node: Node) -> SSAValue:
    return _crop_and_resize(node, node[0], node[1], node.indices(2), _size_input(node, 3))


@translates("CropAndResizeGradImage")
def crop_image_gradient(node: Node) -> SSAValue:
    """Differentiate a crop. The inputs are the cotangent, the boxes, their images' indices and x's shape."""
    zeros = node.build.full(shape_input(node, 3), 0, node.dtype("T"))
    size = _cotangent_size(node)

    def crop(x: SSAValue) -> SSAValue:
        return _crop_and_resize(node, x, node[1], node.indices(2), size)

    return vjp(node.build, crop, zeros, cotangent=node[0])


@translates("CropAndResizeGradBoxes")
def crop_boxes_gradient(node: Node) -> SSAValue:
    """Differentiate a crop. The inputs are the cotangent, x, the boxes and their images' indices."""
    size = _cotangent_size(node)

    def crop(boxes: SSAValue) -> SSAValue:
        return _crop_and_resize(node, node[1], boxes, node.indices(3), size)

    return vjp(node.build, crop, node[2], cotangent=node[0])


# Non-maximum suppression. Each version of the op takes a longer prefix of these inputs.

_BOXES, _SCORES, _MAX_OUTPUT_SIZE, _IOU_THRESHOLD, _SCORE_THRESHOLD, _SOFT_NMS_SIGMA = range(6)


def _threshold(node: Node, position: int, default: float) -> SSAValue:
    """Return a scalar input as f32, or `default` if this version of the op lacks that input."""
    if position < len(node.inputs):
        return _as_f32(node, node.scalar(position))
    return node.build.full([], default, F32)


@translates("NonMaxSuppression", "NonMaxSuppressionV2", "NonMaxSuppressionV3")
def select_boxes(node: Node) -> SSAValue:
    """Return the indices of the boxes that non-maximum suppression keeps, best first."""
    build = node.build
    scores = _per_box(node, _as_f32(node, node[_SCORES]), "the scores")
    coordinates = _box_coordinates(node, _as_f32(node, node[_BOXES]), shape_of(scores)[0])
    # The shared operator takes several images and classes, so it is given one of each.
    boxes = boxes_from_corners(build, *(build.unsqueeze(each, [0]) for each in coordinates))
    scores = build.unsqueeze(scores, [0, 1])

    iou_threshold = _threshold(node, _IOU_THRESHOLD, node.number("iou_threshold", 0.5))
    score_threshold = _threshold(node, _SCORE_THRESHOLD, -math.inf)
    is_fraction = in_range(build.expr(iou_threshold), 0, 1)
    build.evaluator.check(is_fraction.value, "iou_threshold must be from 0 to 1")
    max_count = node.scalar(_MAX_OUTPUT_SIZE)
    build.evaluator.check((build.expr(max_count) >= 0).value, "max_output_size cannot be negative")

    is_eligible = build.expr(scores) > score_threshold
    rows = non_max_suppression(build, boxes, scores, is_eligible.value, max_count, iou_threshold)
    # Each row holds an image, a class and a box.
    box_column = build.slice(rows, axis=1, start=2, end=3)
    return build.named.cast(build.squeeze(box_column, [1]), I32)


def _pad_and_count(node: Node, vectors: list[SSAValue]) -> list[SSAValue]:
    """Return vectors of one length, padded to `max_output_size` if the node asks, and then that length."""
    build = node.build
    (count,) = shape_of(vectors[0])
    if node.flag("pad_to_max_output_size"):
        max_count = build.evaluator.length(node.integer_input(_MAX_OUTPUT_SIZE))
        vectors = [build.named.embed(build.rename(each, ["box"]), "box", 0, max_count) for each in vectors]
    return [*vectors, build.evaluator.tensor(count, I32)]


@translates("NonMaxSuppressionV4", outputs="selected_indices valid_outputs")
def select_boxes_with_count(node: Node) -> list[SSAValue]:
    return _pad_and_count(node, [select_boxes(node)])


@translates("NonMaxSuppressionV5", outputs="selected_indices selected_scores valid_outputs")
def select_boxes_with_scores(node: Node) -> list[SSAValue]:
    build = node.build
    sigma = build.expr(node.scalar(_SOFT_NMS_SIGMA))
    build.evaluator.check((sigma == 0).value, "only a soft_nms_sigma of 0 is supported")
    kept = select_boxes(node)
    return _pad_and_count(node, [kept, build.gather(node[_SCORES], [kept], 0)])
