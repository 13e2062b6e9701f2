"""Non-maximum suppression, which chooses among bounding boxes that overlap."""

from collections.abc import Sequence
from typing import NamedTuple

from xdsl.ir import SSAValue

from ngraph.dialects.attributes import Axis
from ngraph.dialects.operators import maximum, minimum, relu, where
from ngraph.dialects.tensor_axes import Expr, TensorType, type_of
from ngraph.dialects.tensor_axes.sorting import sort_keys
from ngraph.frontends.positional.builder import PositionalBuilder
from ngraph.frontends.positional.control import branch
from ngraph.frontends.positional.ranking import lowest_indices
from ngraph.frontends.positional.selection import nonzero
from ngraph.support.dtypes import I32, I64, extremes

_SCORE_AXES = ("image", "class", "box")
_BOX_AXES = ("image", "box")
_CANDIDATES_PER_TURN = 4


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

    In each step, every class takes its best box and drops those that overlap it, so no table of pairs is ever
    made. The best few boxes usually suffice to reach the limit, and only if they do not are all tried.
    """
    named = build.named
    evaluator = build.evaluator
    is_eligible = named.expr(build.rename(eligible, _SCORE_AXES))
    # The keys are integers, and the best score has the lowest. No float has the highest.
    keys = sort_keys(named.expr(build.rename(scores, _SCORE_AXES)), descending=True)
    keys = where(is_eligible, keys, extremes(keys.dtype)[1])
    eligible_counts = named.expr(named.reduce("sum", is_eligible.cast(I32).value, ["box"])).cast(I64)
    most_eligible = maximum(named.expr(named.reduce("max", eligible_counts.value, ["image", "class"])), 0)
    limit = minimum(maximum(evaluator.expr(evaluator.integers(max_per_class)[0]), 0), most_eligible.value)
    # A turn is one step of the loop, in which each class chooses at most one box.
    turns = Axis("turn", limit.to_length())

    def choose_among(count: Expr) -> SSAValue:
        candidates = Axis("box", evaluator.length(count.value))
        best_first = named.reorder(lowest_indices(named, keys.value, "box", candidates.length), _SCORE_AXES)
        is_open = named.expr(named.iota(candidates, I64)) < eligible_counts
        return _choose_greedily(build, boxes, best_first, is_open, turns, iou_threshold)

    few = minimum(named.expr(named.length(turns.length, I64)) * _CANDIDATES_PER_TURN, most_eligible)
    first_try = choose_among(few)
    chosen_counts = named.expr(named.reduce("sum", (named.expr(first_try) >= 0).cast(I64).value, ["turn"]))
    is_short = (chosen_counts < named.length(turns.length, I64)) & (eligible_counts > few)
    any_is_short = named.expr(named.reduce("max", is_short.cast(I32).value, ["image", "class"])) > 0
    (chosen,) = branch(build, any_is_short.value, lambda: [choose_among(most_eligible)], lambda: [first_try])

    filled_slots = nonzero(build, (named.expr(chosen) >= 0).value)
    image, class_index, turn = build.unstack(filled_slots, 0, 3)
    box = build.gather(chosen, [image, class_index, turn], 0)
    return build.stack([image, class_index, box], 1)


def _choose_greedily(
    build: PositionalBuilder,
    boxes: Boxes,
    best_first: SSAValue,
    is_open: Expr,
    turns: Axis,
    iou_threshold: SSAValue,
) -> SSAValue:
    """Return the box that each class chooses in each turn, or -1, among the open ones of `best_first`."""
    named = build.named
    image_axis, class_axis, candidates = type_of(best_first).data.axes
    edges = [named.gather(build.rename(edge.value, _BOX_AXES), {"box": best_first}) for edge in boxes]
    boxes = Boxes(*(named.expr(named.reorder(edge, _SCORE_AXES)) for edge in edges))
    closed = extremes(I32)[1]

    def take_best(carried: Sequence[SSAValue]) -> list[SSAValue]:
        # Each open box holds its own position.
        turn, positions, chosen = map(named.expr, carried)
        first_open = named.expr(named.reduce("min", positions.value, ["box"]))
        found_one = first_open < closed
        best = where(found_one, first_open, 0).value
        best_index = where(found_one, named.gather(best_first, {"box": best}), -1)
        chosen = where(named.expr(named.iota(turns, I64)) == turn, best_index, chosen)

        best_box = Boxes(*(named.expr(named.gather(edge.value, {"box": best})) for edge in boxes))
        is_dropped = (_intersection_over_union(boxes, best_box) > iou_threshold) | (positions == best)

        any_found = named.expr(named.reduce("max", found_one.cast(I32).value, ["image", "class"])) > 0
        turn = turn + 1
        continues = any_found & (turn < named.length(turns.length, I64))
        return [x.value for x in (continues, turn, where(is_dropped, closed, positions), chosen)]

    none_chosen = named.full(-1, TensorType.of(dict([image_axis, class_axis, turns]), I64))
    positions = named.reorder(where(is_open, named.iota(candidates, I32), closed).value, _SCORE_AXES)
    starts = named.apply("less", 0, named.length(turns.length, I64))
    *_, chosen = named.while_loop(starts, [named.scalar(0, I64), positions, none_chosen], take_best)
    return chosen
