"""ONNX's operators that choose elements by their values."""

from collections.abc import Sequence

from xdsl.ir import SSAValue

from ngraph.frontends.onnx.node import Node, computes, translates
from ngraph.frontends.positional import Invalid, format_shape, selection, shape_of
from ngraph.frontends.positional.boxes import boxes_from_corners, non_max_suppression
from ngraph.frontends.positional.ranking import top_k
from ngraph.support.dtypes import BOOL, F32, I64


@translates("TopK")
def top(node: Node) -> Sequence[SSAValue]:
    k = node.build.evaluator.length(node.integer("k") if node.opset < 10 else node.integer_input(1))
    return top_k(node.build, node[0], node.integer("axis", -1), k, node.flag("largest", True))


@translates("NonZero")
def nonzero(node: Node) -> SSAValue:
    return selection.nonzero(node.build, node[0])


def _flat_without_axis(node: Node) -> SSAValue:
    return node[0] if node.has("axis") else selection.ravel(node.build, node[0])


@translates("Compress")
def compress(node: Node) -> SSAValue:
    return selection.compress(node.build, _flat_without_axis(node), node[1], node.integer("axis", 0))


@translates("Unique")
def unique(node: Node) -> Sequence[SSAValue]:
    x = _flat_without_axis(node)
    return selection.unique(node.build, x, node.integer("axis", 0), node.flag("sorted", True))


@computes("NonMaxSuppression")
def select_boxes(node: Node) -> SSAValue:
    build, f, boxes, scores = node.build, node.build.apply, node[0], node[1]
    message = (
        "takes boxes of the shape [images, boxes, 4] and scores of the shape [images, classes, boxes], "
        f"but got {format_shape(shape_of(boxes))} and {format_shape(shape_of(scores))}"
    )
    if len(shape_of(scores)) != 3:
        raise Invalid(message)
    images, _, count = shape_of(scores)
    boxes = build.fit(boxes, [images, count, 4], message)
    a, b, c, d = build.unstack(boxes, 2, 4)
    if node.flag("center_point_box"):
        a, b, c, d = (
            f(side, x, f("mul", size, 0.5)) for side in ("sub", "add") for x, size in ((a, c), (b, d))
        )
    bounds = boxes_from_corners(build, a, b, c, d)
    most, overlap = (
        build.full([], 0, dtype) if node.optional(i) is None else node.scalar(i)
        for i, dtype in ((2, I64), (3, F32))
    )
    is_fraction = f("and", f("greater_equal", overlap, 0), f("less_equal", overlap, 1))
    build.evaluator.check(is_fraction, "iou_threshold must be from 0 to 1")
    everything = build.full(shape_of(scores), True, BOOL)
    eligible = everything if node.optional(4) is None else f("greater", scores, node.scalar(4))
    return non_max_suppression(build, bounds, scores, eligible, most, overlap)
