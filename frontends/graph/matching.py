"""Matching fresh axes, which ngraph made and nobody named, with the axes that they stand for.

Axes otherwise match by name alone, so two fresh ones would always form an outer product.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TypeAlias

from ngraph.frontends.graph.axes import Axes, AxesLike, Axis, FlattenedAxis, Fresh
from ngraph.frontends.graph.checks import labelled, unmatched, with_axes
from ngraph.frontends.graph.nodes import Op
from ngraph.support.errors import UnmatchedAxesError

Pairs: TypeAlias = dict[Axis, Axis]

NAME_IT = (
    "Say which axis it is: give an array its axes with ng.constant(array, axes), give a layer axes= "
    "in place of nout, or rename with ng.cast_axes. For an outer product, name both axes."
)


def _is_batch_or_time(axis: Axis) -> bool:
    return axis.is_batch or axis.is_recurrent


def _may_stand_for(axis: Axis, other: Axis) -> bool:
    """Tell whether a fresh axis may be the other one, as far as their roles and lengths show."""
    if axis._fresh is None or (axis._fresh is Fresh.FEATURE and _is_batch_or_time(other)):
        return False
    if isinstance(axis, FlattenedAxis) and isinstance(other, FlattenedAxis):
        return _parts_correspond(axis.axes, other.axes)
    if axis.length == other.length or axis.length is None:
        return True
    # A fixed length is no sign of a free batch, and a length of 1 broadcasts without harm.
    return other.length is None and not _is_batch_or_time(other) and axis.length != 1


def _parts_correspond(left: Axes, right: Axes) -> bool:
    """Tell whether two flattened axes hold their elements in the same order."""
    return len(left) == len(right) and all(
        a == b or _may_stand_for(a, b) or _may_stand_for(b, a) for a, b in zip(left, right, strict=True)
    )


def _candidates(axis: Axis, others: Axes) -> list[Axis]:
    """List the axes that may be this one. Those of the same length rule out any whose length is unknown."""
    possible = [other for other in others if _may_stand_for(axis, other) or _may_stand_for(other, axis)]
    return [other for other in possible if other.length == axis.length] or possible


def _unique_pairs(left: Axes, right: Axes) -> Pairs:
    """Pair the axes that are each other's only candidate. Two runs of like fresh axes pair in order."""
    is_all_fresh = all(axis._fresh for axis in (*left, *right))
    if is_all_fresh and left.lengths == right.lengths and _parts_correspond(left, right):
        return dict(zip(left, right, strict=True))
    pairs = {}
    for axis in left:
        found = _candidates(axis, right)
        if len(found) == 1 and _candidates(found[0], left) == [axis]:
            pairs[axis] = found[0]
    return pairs


def _longer_than_one(axes: Axes) -> list[Axis]:
    return [axis for axis in axes if axis.length != 1]


def pairing(left: Axes, right: Axes) -> Pairs | None:
    """Find which of the left axes are right ones under another name. Give None if that is in doubt."""
    left, right = left - right, right - left
    if not left or not right:
        return {}
    pairs = _unique_pairs(left, right)
    places = [right.index(b) for a, b in pairs.items() if a._fresh is b._fresh is Fresh.ANY]
    if places != sorted(places):
        return None  # Arrays have only the order of their axes, so neither is transposed to fit the other.
    rest_of_left = _longer_than_one(left - pairs.keys())
    rest_of_right = _longer_than_one(right - pairs.values())
    # That an array is as long as one of an image's axes may be chance, so a length does not pick among those.
    takes_a_name = any(not (a._fresh and b._fresh) and a.length != 1 for a, b in pairs.items())
    for rest, opposite in ((rest_of_left, rest_of_right), (rest_of_right, rest_of_left)):
        for axis in rest:
            if axis._fresh and (axis.length is not None or opposite):
                return None
            if takes_a_name and not axis._fresh and not _is_batch_or_time(axis):
                return None
    return pairs


def renamed(x: Op, renames: Mapping[Axis, Axis]) -> Op:
    """Rename those of x's axes that are in the mapping. Each keeps its length."""
    if not any(axis in renames for axis in x.axes):
        return x
    names = {old: new if new.is_flattened else new._namesake() for old, new in renames.items()}
    axes = [names.get(axis, axis) for axis in x.axes]
    return with_axes("cast_axes", x, axes, {"operand": x})


def inverse(pairs: Pairs) -> Pairs:
    return {right: left for left, right in pairs.items()}


def conformed(x: Op, axes: Axes) -> Op:
    """Rename x's axes to those among `axes` that they match. The caller refuses any others that x has."""
    return renamed(x, pairing(x.axes, axes) or {})


def _unified(left: Sequence[Op], right: Op, pairs: Pairs) -> list[Op]:
    """Give each pair one name: the user's if there is one, and else the left one's."""
    from_left = {a: b for a, b in pairs.items() if not b._fresh}
    from_right = {b: a for a, b in pairs.items() if b._fresh}
    return [*(renamed(x, from_left) for x in left), renamed(right, from_right)]


def _in_doubt(verb: str, ops: Sequence[Op], unshared: Axes) -> UnmatchedAxesError:
    fresh = [axis for axis in unshared if axis._fresh]
    listed = " and ".join(f"({axis!r})" for axis in fresh)
    problem = f"cannot {verb} these tensors: found no clear match for {listed}, which nobody named"
    return unmatched(problem, labelled(ops), NAME_IT)


def matched(verb: str, ops: Sequence[Op]) -> list[Op]:
    """Rename the operands of an op that broadcasts, so that no fresh axis forms an outer product."""
    if len(ops) < 2 or not any(axis._fresh for x in ops for axis in x.axes):
        return list(ops)
    done = [ops[0]]
    for x in ops[1:]:
        seen = Axes(dict.fromkeys(axis for each in done for axis in each.axes))
        pairs = pairing(seen, x.axes)
        if pairs is None:
            raise _in_doubt(verb, ops, (x.axes - seen) + (seen - x.axes))
        done = _unified(done, x, pairs)
    return done


def matched_for_product(verb: str, x: Op, y: Op, but: AxesLike = ()) -> list[Op]:
    """Rename the operands of a sum of products that share no feature, so that they share the one that fits.

    The axes in `but` take no part.
    """
    shared = (x.axes & y.axes) - but
    left = x.axes - y.axes - but
    right = y.axes - x.axes - but
    if shared.feature_axes() or not left or not right:
        return [x, y]
    fitting = [(a, b) for a in left for b in _candidates(a, right) if a.length == b.length]
    if len(fitting) == 1:
        return _unified([x], y, dict(fitting))
    is_outer = not shared and not but and any(axis._fresh for axis in _longer_than_one(left + right))
    if fitting or is_outer:
        raise _in_doubt(verb, [x, y], left + right)
    return [x, y]


def matched_for_dot(verb: str, x: Op, y: Op, over: Axes | None) -> list[Op]:
    """Rename the operands of a dot product, so that both have the axes to sum over, if those are given."""
    if over is None:
        x, y = matched_for_product(verb, x, y)
    else:
        x = renamed(x, _unique_pairs(x.axes - y.axes, (y.axes & over) - x.axes))
        y = renamed(y, _unique_pairs(y.axes - x.axes, (x.axes & over) - y.axes))
    # Two layers' outputs of one length may be meant as one axis, or as the two of a matrix.
    left = Axes(axis for axis in _longer_than_one(x.axes - y.axes) if axis._fresh is Fresh.FEATURE)
    right = Axes(axis for axis in y.axes - x.axes if axis._fresh is Fresh.FEATURE)
    if not set(left.lengths).isdisjoint(right.lengths):
        raise _in_doubt(verb, [x, y], left + right)
    return [x, y]
