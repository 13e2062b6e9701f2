"""Choosing among boxes that overlap."""

from collections.abc import Sequence
from typing import NamedTuple

from xdsl.ir import SSAValue

from ngraph.dialects.attributes import Axis
from ngraph.dialects.tensor_axes import TensorType, type_of
from ngraph.frontends.positional.builder import PositionalBuilder
from ngraph.frontends.positional.ranking import sort_keys
from ngraph.frontends.positional.selection import nonzero, true_positions
from ngraph.frontends.positional.shapes import names_of, shape_of
from ngraph.support.dtypes import I32, I64, extremes


class Boxes(NamedTuple):
    """Each bound is no more than its opposite."""

    top: SSAValue
    left: SSAValue
    bottom: SSAValue
    right: SSAValue


def between_corners(
    build: PositionalBuilder, y0: SSAValue, x0: SSAValue, y1: SSAValue, x1: SSAValue
) -> Boxes:
    """Any two that are opposite."""
    f = build.apply
    return Boxes(f("min", y0, y1), f("min", x0, x1), f("max", y0, y1), f("max", x0, x1))


def suppress_overlaps(
    build: PositionalBuilder,
    boxes: Boxes,
    scores: SSAValue,
    eligible: SSAValue,
    most: SSAValue,
    overlap: SSAValue,
) -> SSAValue:
    """Greedy non-maximum suppression. Gives rows of image, class and box, best first in each class.

    The bounds are [image, box]; `scores` and `eligible` are [image, class, box]. A class keeps at most `most`
    boxes, of which no two have an intersection over union above `overlap`.

    Only eligible boxes enter the loop. In each step, every class takes its best box and drops those that
    overlap it, so no table of pairs is ever made.
    """
    named, known, f, names = build.named, build.evaluator, build.named.apply, ["image", "class", "box"]
    origins = true_positions(build, build.rename(eligible, names))
    candidates = Axis("box", shape_of(origins)[-1])

    def of_candidates(x: SSAValue) -> SSAValue:
        x = build.rename(x, names if len(names_of(x)) == 3 else ["image", "box"])
        return named.reorder(named.gather(x, {"box": origins}), names)

    boxes, keys = Boxes(*map(of_candidates, boxes)), sort_keys(named, of_candidates(scores), falling=True)
    dropped, nowhere = extremes(type_of(keys).dtype)[1], extremes(I32)[1]  # No float has that key.
    room = known.compute("min", known.compute("max", known.integers(most)[0], 0), candidates.length)
    turns = Axis("turn", known.length(room))

    def take_best(carried: Sequence[SSAValue]) -> list[SSAValue]:
        turn, keys, taken = carried
        best, here = named.reduce("min", keys, ["box"]), named.iota(candidates, I32)
        place = named.reduce("min", f("where", f("equal", keys, best), here, nowhere), ["box"])
        origin = f("where", is_real := f("less", best, dropped), named.gather(origins, {"box": place}), -1)
        taken = f("where", f("equal", named.iota(turns, I64), turn), origin, taken)
        winner = Boxes(*(named.gather(bound, {"box": place}) for bound in boxes))
        drops = f("or", f("greater", _overlap(build, boxes, winner), overlap), f("equal", here, place))
        goes_on = f("greater", named.reduce("max", named.cast(is_real, I32), names[:2]), 0)
        turn = f("add", turn, 1)
        goes_on = f("and", goes_on, f("less", turn, named.length(turns.length, I64)))
        return [goes_on, turn, f("where", drops, dropped, keys), taken]

    nothing = named.full(-1, TensorType.of(dict([*type_of(keys).data.axes[:2], turns]), I64))
    start = [named.scalar(0, I64), f("where", f("less", origins, 0), dropped, keys), nothing]
    taken = named.while_loop(f("less", 0, named.length(turns.length, I64)), start, take_best)[-1]
    places = nonzero(build, f("greater_equal", taken, 0))
    image, kind, turn = build.unstack(places, 0, 3)
    return build.stack([image, kind, build.gather(taken, [image, kind, turn], 0)], 1)


def _overlap(build: PositionalBuilder, a: Boxes, b: Boxes) -> SSAValue:
    """Intersection over union. It is NaN, and so above no threshold, if neither box has an area."""
    f = build.named.apply

    def area(box: Boxes) -> SSAValue:
        return f("mul", f("relu", f("sub", box.bottom, box.top)), f("relu", f("sub", box.right, box.left)))

    shared = area(Boxes(*map(f, ("max", "max", "min", "min"), a, b)))
    return f("div", shared, f("sub", f("add", area(a), area(b)), shared))
