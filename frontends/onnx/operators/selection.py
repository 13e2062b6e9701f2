"""ONNX's operators that choose elements by their values, mostly with results of data-dependent length."""

from collections.abc import Sequence

from xdsl.ir import SSAValue

from ngraph.frontends.onnx.node import Node, translates, translates_in_f32
from ngraph.frontends.positional import Invalid, format_shape, ranking, selection, shape_of
from ngraph.frontends.positional.boxes import Boxes, boxes_from_corners, non_max_suppression
from ngraph.support.dtypes import BOOL, F32, I64


@translates("TopK")
def top_k(node: Node) -> Sequence[SSAValue]:
    k = node.integer("k") if node.opset < 10 else node.integer_input(1)
    count = node.build.evaluator.length(k)
    return ranking.top_k(node.build, node[0], node.integer("axis", -1), count, node.flag("largest", True))


@translates("NonZero")
def nonzero(node: Node) -> SSAValue:
    return selection.nonzero(node.build, node[0])


def _input_and_axis(node: Node) -> tuple[SSAValue, int]:
    """Return the first input and the axis to select along. A node with no `axis` flattens its input."""
    if node.has("axis"):
        return node[0], node.integer("axis")
    return selection.ravel(node.build, node[0]), 0


@translates("Compress")
def compress(node: Node) -> SSAValue:
    x, axis = _input_and_axis(node)
    return selection.compress(node.build, x, node[1], axis)


@translates("Unique")
def unique(node: Node) -> Sequence[SSAValue]:
    x, axis = _input_and_axis(node)
    return selection.unique(node.build, x, axis, node.flag("sorted", True))


@translates_in_f32("NonMaxSuppression")
def select_boxes(node: Node) -> SSAValue:
    """Translate NonMaxSuppression. Inputs 2 to 4 are a limit per class, and the IoU and score thresholds."""
    build = node.build
    scores = node[1]
    message = (
        "takes boxes of the shape [images, boxes, 4] and scores of the shape [images, classes, boxes], "
        f"but got {format_shape(shape_of(node[0]))} and {format_shape(shape_of(scores))}"
    )
    if len(shape_of(scores)) != 3:
        raise Invalid(message)
    image_count, _, box_count = shape_of(scores)
    boxes = _decode_boxes(node, build.fit(node[0], [image_count, box_count, 4], message))

    # ONNX's default limit is 0, which selects no boxes.
    max_per_class = build.full([], 0, I64) if node.optional(2) is None else node.scalar(2)
    iou_threshold = build.expr(build.full([], 0, F32) if node.optional(3) is None else node.scalar(3))
    is_fraction = (iou_threshold >= 0) & (iou_threshold <= 1)
    build.evaluator.check(is_fraction.value, "iou_threshold must be from 0 to 1")
    if node.optional(4) is None:
        eligible = build.full(shape_of(scores), True, BOOL)
    else:
        eligible = (build.expr(scores) > node.scalar(4)).value
    return non_max_suppression(build, boxes, scores, eligible, max_per_class, iou_threshold.value)


def _decode_boxes(node: Node, boxes: SSAValue) -> Boxes:
    """Return the edges of boxes that are stored as two corners, or as a centre and a size."""
    build = node.build
    coordinates = build.unstack(boxes, 2, 4)
    if not node.flag("center_point_box"):
        return boxes_from_corners(build, *coordinates)
    x, y, width, height = map(build.expr, coordinates)
    # These corners have x before y, which transposes every box and so changes no overlap.
    corners = [x - width * 0.5, y - height * 0.5, x + width * 0.5, y + height * 0.5]
    return boxes_from_corners(build, *(corner.value for corner in corners))
