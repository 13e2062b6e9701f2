"""Non-maximum suppression, which chooses among bounding boxes that overlap."""

from collections.abc import Sequence
from typing import NamedTuple

from xdsl.ir import SSAValue

from ngraph.dialects.attributes import Axis
from ngraph.dialects.operators import maximum, minimum, relu, where
from ngraph.dialects.tensor_axes import Expr, TensorType, type_of
from ngraph.dialects.tensor_axes.sorting import sort_keys
from ngraph.frontends.positional.builder import PositionalBuilder
from ngraph.frontends.positional.selection import nonzero, true_positions
from ngraph.frontends.positional.shapes import names_of, shape_of
from ngraph.support.dtypes import I32, I64, extremes

_SCORE_AXES = ("image", "class", "box")
_BOX_AXES = ("image", "box")


class Boxes(NamedTuple):
    """The edges of some boxes, with `top <= bottom` and `left <= right`."""

    top: Expr
    left: Expr
    bottom: Expr
    right: Expr


def boxes_from_corners(
    build: PositionalBuilder, y0: SSAValue, x0: SSAValue, y1: SSAValue, x1: SSAValue
) -> Boxes:
    """Return boxes that are given by either pair of opposite corners, in either order."""
    y = build.expr(y0)
    x = build.expr(x0)
    return Boxes(minimum(y, y1), minimum(x, x1), maximum(y, y1), maximum(x, x1))


def _area(box: Boxes) -> Expr:
    return relu(box.bottom - box.top) * relu(box.right - box.left)


def _intersection_over_union(a: Boxes, b: Boxes) -> Expr:
    """Return the IoU of two boxes. It is NaN, and so above no threshold, if neither has an area."""
    top = maximum(a.top, b.top)
    left = maximum(a.left, b.left)
    bottom = minimum(a.bottom, b.bottom)
    right = minimum(a.right, b.right)
    intersection = _area(Boxes(top, left, bottom, right))
    return intersection / (_area(a) + _area(b) - intersection)


def non_max_suppression(
    build: PositionalBuilder,
    boxes: Boxes,
    scores: SSAValue,
    eligible: SSAValue,
    max_per_class: SSAValue,
    iou_threshold: SSAValue,
) -> SSAValue:
    """Choose boxes greedily, and return a row of (image, class, box) for each, best first within a class.

    The edges have the axes [image, box]; `scores` and `eligible` have [image, class, box]. No two boxes that
    a class keeps have an intersection over union above the threshold.

    Only eligible boxes enter the loop. In each step, every class takes its best box and drops those that
    overlap it, so no table of pairs is ever made.
    """
    named = build.named
    evaluator = build.evaluator

    # Compact each class's eligible boxes. A class with fewer than the others is padded with the index -1.
    box_indices = true_positions(build, build.rename(eligible, _SCORE_AXES))
    candidates = Axis("box", shape_of(box_indices)[-1])

    def gather_candidates(x: SSAValue) -> Expr:
        x = build.rename(x, _SCORE_AXES if len(names_of(x)) == len(_SCORE_AXES) else _BOX_AXES)
        return named.expr(named.reorder(named.gather(x, {"box": box_indices}), _SCORE_AXES))

    boxes = Boxes(*(gather_candidates(edge.value) for edge in boxes))
    # The keys are integers, and the best score has the lowest. Dropping a box gives it the highest key.
    keys = sort_keys(gather_candidates(scores), descending=True)
    dropped_key = extremes(keys.dtype)[1]  # No float has this key.
    no_position = extremes(I32)[1]
    limit = evaluator.expr(evaluator.integers(max_per_class)[0])
    # A turn is one step of the loop, in which each class chooses at most one box.
    turns = Axis("turn", minimum(maximum(limit, 0), candidates.length).to_length())

    def take_best(carried: Sequence[SSAValue]) -> list[SSAValue]:
        turn, keys, chosen = map(named.expr, carried)
        best_key = named.expr(named.reduce("min", keys.value, ["box"]))
        positions = named.expr(named.iota(candidates, I32))
        best = named.reduce("min", where(keys == best_key, positions, no_position).value, ["box"])

        found_one = best_key < dropped_key
        best_index = where(found_one, named.gather(box_indices, {"box": best}), -1)
        chosen = where(named.expr(named.iota(turns, I64)) == turn, best_index, chosen)

        best_box = Boxes(*(named.expr(named.gather(edge.value, {"box": best})) for edge in boxes))
        is_dropped = (_intersection_over_union(boxes, best_box) > iou_threshold) | (positions == best)

        any_found = named.expr(named.reduce("max", found_one.cast(I32).value, ["image", "class"])) > 0
        turn = turn + 1
        continues = any_found & (turn < named.length(turns.length, I64))
        return [x.value for x in (continues, turn, where(is_dropped, dropped_key, keys), chosen)]

    image_axis, class_axis, _ = type_of(keys.value).data.axes
    none_chosen = named.full(-1, TensorType.of(dict([image_axis, class_axis, turns]), I64))
    first_turn = named.scalar(0, I64)
    first_keys = where(named.expr(box_indices) < 0, dropped_key, keys)
    starts = named.apply("less", 0, named.length(turns.length, I64))
    _, _, chosen = named.while_loop(starts, [first_turn, first_keys.value, none_chosen], take_best)

    filled_slots = nonzero(build, (named.expr(chosen) >= 0).value)
    image, class_index, turn = build.unstack(filled_slots, 0, 3)
    box = build.gather(chosen, [image, class_index, turn], 0)
    return build.stack([image, class_index, box], 1)
