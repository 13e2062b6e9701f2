"""Matching fresh axes with the axes that they stand for.

Axes match by name. But an array's axes, and a layer's outputs, are fresh: ngraph made them and nobody named
them. By name alone, `x + array` would be an outer product. So before an op is made, each fresh axis is
renamed to the other operand's axis that it clearly stands for, going by lengths and order. Where there is
any doubt, that is an error.

An axis's `_fresh` is None if the user made it, and otherwise its kind of `Fresh`. A feature axis is any but
the batch N and the time REC. A `verb` completes an error's "cannot ...".
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TypeAlias

from ngraph.frontends.graph.axes import Axes, AxesLike, Axis, FlattenedAxis, Fresh
from ngraph.frontends.graph.checks import axes_mismatch, label_operands
from ngraph.frontends.graph.inference import with_axes
from ngraph.frontends.graph.nodes import Op
from ngraph.support.errors import UnmatchedAxesError

Pairs: TypeAlias = dict[Axis, Axis]
"""A one-to-one map between axes that are the same but for their names."""


def _is_batch_or_time(axis: Axis) -> bool:
    return axis.is_batch or axis.is_recurrent


def _may_stand_for(axis: Axis, other: Axis) -> bool:
    """Tell whether `axis` is fresh and may be `other`, as far as their roles and lengths show."""
    if axis._fresh is None or (axis._fresh is Fresh.FEATURE and _is_batch_or_time(other)):
        return False
    if isinstance(axis, FlattenedAxis) and isinstance(other, FlattenedAxis):
        return _correspond_in_order(axis.axes, other.axes)
    if axis.length == other.length or axis.length is None:
        return True
    # `axis` has a static length that `other` does not, so it can match only a dynamic axis. It is not taken
    # for a dynamic batch or time, since nothing suggests that. If it is 1 long, it can broadcast unmatched.
    return other.length is None and not _is_batch_or_time(other) and axis.length != 1


def _may_match(a: Axis, b: Axis) -> bool:
    return _may_stand_for(a, b) or _may_stand_for(b, a)


def _correspond_in_order(left: Axes, right: Axes) -> bool:
    """Tell whether each left axis is, or may match, the right one at the same position."""
    return len(left) == len(right) and all(
        a == b or _may_match(a, b) for a, b in zip(left, right, strict=True)
    )


def _candidates(axis: Axis, others: Axes) -> list[Axis]:
    """List the axes that may match this one. Any of the same length rule out those of unknown length."""
    possible = [other for other in others if _may_match(axis, other)]
    same_length = [other for other in possible if other.length == axis.length]
    return same_length or possible


def _unique_pairs(left: Axes, right: Axes) -> Pairs:
    """Pair the axes that are each other's only candidate. Fresh axes of equal shapes pair in order."""
    is_all_fresh = all(axis._fresh for axis in (*left, *right))
    if is_all_fresh and left.lengths == right.lengths and _correspond_in_order(left, right):
        return dict(zip(left, right, strict=True))
    pairs = {}
    for axis in left:
        found = _candidates(axis, right)
        if len(found) == 1 and _candidates(found[0], left) == [axis]:
            pairs[axis] = found[0]
    return pairs


def _non_unit(axes: Axes) -> list[Axis]:
    """Leave out the axes of length 1, which need no match, since they broadcast without harm."""
    return [axis for axis in axes if axis.length != 1]


def pair_axes(left: Axes, right: Axes) -> Pairs | None:
    """Map each left axis that is a right one under another name to that one. Return None if in doubt."""
    only_left = left - right
    only_right = right - left
    if not only_left or not only_right:
        return {}
    pairs = _unique_pairs(only_left, only_right)

    # Two arrays have only the order of their axes to go by, so neither is transposed to fit the other.
    positions = [only_right.index(b) for a, b in pairs.items() if a._fresh is b._fresh is Fresh.ANY]
    if positions != sorted(positions):
        return None

    # A fresh axis that is left over would form an outer product. Only a dynamic one, such as an imported
    # model's batch, may broadcast, and only if the other side has nothing left that it could be.
    unpaired_left = _non_unit(only_left - pairs.keys())
    unpaired_right = _non_unit(only_right - pairs.values())
    for unpaired, opposite in ((unpaired_left, unpaired_right), (unpaired_right, unpaired_left)):
        if any(axis._fresh and (axis.length is not None or opposite) for axis in unpaired):
            return None

    # An array may be as long as one of an image's axes by chance. So a fresh axis may take a user's name
    # only if no other named feature axis is left over.
    takes_user_name = any(not (a._fresh and b._fresh) and a.length != 1 for a, b in pairs.items())
    leaves_named_feature = any(
        not axis._fresh and not _is_batch_or_time(axis) for axis in (*unpaired_left, *unpaired_right)
    )
    return None if takes_user_name and leaves_named_feature else pairs


def invert(pairs: Pairs) -> Pairs:
    return {right: left for left, right in pairs.items()}


def rename_axes(x: Op, renames: Mapping[Axis, Axis]) -> Op:
    """Rename those of x's axes that are in the mapping. Each keeps its length."""
    if not any(axis in renames for axis in x.axes):
        return x
    targets = {old: new if new.is_flattened else new._copy_without_length() for old, new in renames.items()}
    axes = [targets.get(axis, axis) for axis in x.axes]
    return with_axes("cast_axes", x, axes, {"operand": x})


def match_to_axes(x: Op, axes: Axes) -> Op:
    """Rename x's axes to those among `axes` that they clearly match. The caller must refuse any others."""
    return rename_axes(x, pair_axes(x.axes, axes) or {})


def _rename_pairs(left: Sequence[Op], right: Op, pairs: Pairs) -> list[Op]:
    """Give both axes of each pair one name: the user's if there is one, and else the left axis's."""
    left_renames = {a: b for a, b in pairs.items() if not b._fresh}
    right_renames = {b: a for a, b in pairs.items() if b._fresh}
    renamed_left = [rename_axes(x, left_renames) for x in left]
    return [*renamed_left, rename_axes(right, right_renames)]


def _ambiguity_error(verb: str, ops: Sequence[Op], unshared: Axes) -> UnmatchedAxesError:
    fresh = " and ".join(f"({axis!r})" for axis in unshared if axis._fresh)
    problem = f"cannot {verb} these tensors: found no clear match for {fresh}, which nobody named"
    remedy = (
        "Say which axis it is: give an array its axes with ng.constant(array, axes), give a layer axes= "
        "in place of nout, or rename with ng.cast_axes. For an outer product, name both axes."
    )
    return axes_mismatch(problem, label_operands(ops), remedy)


def match_for_broadcast(verb: str, ops: Sequence[Op]) -> list[Op]:
    """Rename the operands of an op that broadcasts, so that no fresh axis forms an outer product."""
    if len(ops) < 2 or not any(axis._fresh for x in ops for axis in x.axes):
        return list(ops)
    done = [ops[0]]
    for x in ops[1:]:
        seen = Axes(dict.fromkeys(axis for each in done for axis in each.axes))
        pairs = pair_axes(seen, x.axes)
        if pairs is None:
            raise _ambiguity_error(verb, ops, (x.axes - seen) + (seen - x.axes))
        done = _rename_pairs(done, x, pairs)
    return done


def match_for_contraction(verb: str, x: Op, y: Op, excluded: AxesLike = ()) -> list[Op]:
    """Rename the operands of a contraction that share no feature axis, so that they share the one that fits.

    The `excluded` axes take no part.
    """
    shared = (x.axes & y.axes) - excluded
    left = x.axes - y.axes - excluded
    right = y.axes - x.axes - excluded
    if shared.feature_axes() or not left or not right:
        return [x, y]
    fitting = [(a, b) for a in left for b in _candidates(a, right) if a.length == b.length]
    if len(fitting) == 1:
        return _rename_pairs([x], y, dict(fitting))
    # If several pairs fit, that is ambiguous. If no pair fits, it is an error only when a fresh axis would
    # form a pure outer product: the operands share no axis, and no `excluded` ones, such as a
    # convolution's windows, relate them.
    has_fresh = any(axis._fresh for axis in _non_unit(left + right))
    is_fresh_outer_product = has_fresh and not shared and not excluded
    if fitting or is_fresh_outer_product:
        raise _ambiguity_error(verb, [x, y], left + right)
    return [x, y]


def match_for_dot(verb: str, x: Op, y: Op, over: Axes | None) -> list[Op]:
    """Rename the operands of a dot product, so that both have the axes to sum over, if those are given."""
    if over is None:
        x, y = match_for_contraction(verb, x, y)
    else:
        x = rename_axes(x, _unique_pairs(x.axes - y.axes, (y.axes & over) - x.axes))
        y = rename_axes(y, _unique_pairs(y.axes - x.axes, (x.axes & over) - y.axes))
    # Two layers' outputs of one length may be meant as one axis, or as the two of a matrix.
    left = Axes(axis for axis in _non_unit(x.axes - y.axes) if axis._fresh is Fresh.FEATURE)
    right = Axes(axis for axis in y.axes - x.axes if axis._fresh is Fresh.FEATURE)
    if not set(left.lengths).isdisjoint(right.lengths):
        raise _ambiguity_error(verb, [x, y], left + right)
    return [x, y]
