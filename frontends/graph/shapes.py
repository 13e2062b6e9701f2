"""Ops that rename, reorder, join and extend axes."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence, Sized
from typing import Any

import numpy as np
from xdsl.ir import SSAValue

from ngraph.dialects.attributes import Axis as TypedAxis
from ngraph.dialects.operators import where
from ngraph.dialects.symbolic.lengths import MAX_INTEGER
from ngraph.dialects.tensor_axes import AxesBuilder, type_of
from ngraph.frontends.graph.assertions import as_indices, with_assertion
from ngraph.frontends.graph.axes import Axes, AxesLike, Axis, FlattenedAxis, make_axes, name_of
from ngraph.frontends.graph.checks import (
    as_dtype,
    axes_mismatch,
    checked_int,
    checked_mapping,
    checked_new_axis,
    checked_padding,
    find_axis,
    label_operands,
    single_axis,
    unify_axes,
)
from ngraph.frontends.graph.inference import infer_op
from ngraph.frontends.graph.leaves import as_operand
from ngraph.frontends.graph.locations import user_error
from ngraph.frontends.graph.matching import match_to_axes
from ngraph.frontends.graph.nodes import Computed, Op
from ngraph.frontends.graph.promotion import promote_operands
from ngraph.support.dtypes import BOOL, F32, I32, I64, DType


def cast_axes(x: Any, axes: AxesLike) -> Op:
    """Return x with its axes renamed by position. No element moves, so the lengths must agree."""
    return infer_op("cast_axes", [as_operand(x)], lambda build, value: value, axes)


def cast_role(x: Any, axes: AxesLike) -> Op:
    """Return x with its axes renamed by position. This is Nervana Graph's other name for `cast_axes`."""
    return cast_axes(x, axes)


def map_roles(x: Any, mapping: Mapping[Any, Any]) -> Op:
    """Return x with some axes renamed, by a mapping from old axes or names to new ones.

    Names in the mapping that x lacks are ignored.
    """
    x = as_operand(x)
    mapping = checked_mapping(mapping, "from old names to new")
    renames = {name_of(old): new for old, new in mapping.items()}

    def rename(axis: Axis) -> Axis:
        if axis.name not in renames:
            return axis
        new = renames[axis.name]
        return axis._renamed_to(new._copy_without_length() if isinstance(new, Axis) else Axis(None, new))

    axes = [rename(axis) for axis in x.axes]
    if repeated := [axis for axis in axes if axes.count(axis) > 1]:
        problem = f"the mapping would name more than one axis '{repeated[0].name}'"
        raise axes_mismatch(problem, {"operand": x}, "Give each a name of its own.")
    return cast_axes(x, axes)


def axes_with_order(x: Any, axes: AxesLike) -> Op:
    """Return x transposed so that its axes are in the given order."""
    x = as_operand(x)
    wanted = make_axes(axes)
    if not wanted.is_equal_set(x.axes):
        problem = "the axes are not a reordering of the tensor's"
        remedy = "List each of the operand's axes once. To add axes, use ng.broadcast."
        raise axes_mismatch(problem, {"operand": x, "axes": wanted}, remedy)
    return broadcast(x, wanted)


def broadcast(x: Any, axes: AxesLike) -> Op:
    """Return x repeated along those of `axes` that it lacks. The result has `axes`, in that order."""
    x = as_operand(x)
    wanted = make_axes(axes)
    union = unify_axes("broadcast", {"operand": x, "axes": wanted})
    if lost := x.axes - wanted:
        problem = f"cannot broadcast to axes that lack '{lost[0].name}'"
        raise axes_mismatch(problem, {"operand": x, "axes": wanted}, "Include that axis, or reduce it first.")
    result_axes = union._select(wanted)

    def emit(build: AxesBuilder, value: SSAValue) -> SSAValue:
        # The value's axes keep their lengths in the IR. Only the added ones take the graph's present lengths.
        return build.broadcast(value, result_axes._resolved() | type_of(value).lengths)

    return Computed("broadcast", [x], result_axes, x.dtype, emit)


def Transpose(x: Any) -> Op:
    """Return x with its axes in reverse order."""
    x = as_operand(x)
    return broadcast(x, x.axes[::-1])


def expand_dims(x: Any, axis: Axis, dim: int) -> Op:
    """Return x repeated along a new axis, which goes at position `dim`."""
    x = as_operand(x)
    dim = _checked_position(dim, len(x.axes) + 1)
    new = checked_new_axis("add", x, axis)
    return broadcast(x, x.axes[:dim] + new + x.axes[dim:])


def _checked_position(position: int, count: int) -> int:
    """Return an index among `count` positions, where a negative one counts from the end."""
    if not isinstance(position, int | np.integer) or not -count <= position < count:
        raise user_error(f"a position here is a whole number from {-count} to {count - 1}, not {position!r}")
    return position % count


def flatten(x: Any, axes: AxesLike | None = None) -> Op:
    """Return x with axes merged, by default all into one.

    axes: the result's axes, in which each nested list or flattened axis names the axes to merge, as in
        `[N, [H, W]]`.
    """
    x = as_operand(x)
    wanted = make_axes([_as_one_axis(x.axes)] if axes is None else axes)

    def merge(build: AxesBuilder, value: SSAValue, axis: Axis) -> SSAValue:
        """Merge the parts of one wanted axis, innermost first, unless x has that axis already."""
        if axis in x.axes or not isinstance(axis, FlattenedAxis):
            return value
        unify_axes("flatten", {"operand": x, "parts": axis.axes})
        for part in axis.axes:
            value = merge(build, value, part)
        return build.merge(value, axis.axes.names, axis.name)

    def emit(build: AxesBuilder, value: SSAValue) -> SSAValue:
        for axis in wanted:
            value = merge(build, value, axis)
        if set(wanted.names) == set(type_of(value).names):
            return build.reorder(value, wanted.names)
        return value  # The wanted names are not the operand's, so they apply by position.

    return infer_op("flatten", [x], emit, wanted)


def _as_one_axis(axes: Axes) -> Axis:
    return axes[0] if len(axes) == 1 else FlattenedAxis(axes)


def flatten_at(x: Any, idx: int) -> Op:
    """Return x as a matrix, merging the axes before position `idx` into one and the rest into another.

    If `idx` is at either end, the result has only one axis.
    """
    x = as_operand(x)
    _checked_position(idx, len(x.axes) + 1)
    halves = [_as_one_axis(half) for half in (x.axes[:idx], x.axes[idx:]) if half]
    return flatten(x, halves or None)


def unflatten(x: Any, axes: AxesLike | None = None) -> Op:
    """Return x with each flattened axis split into its parts.

    axes: another order for the result's axes, or else new names for them by position.
    """
    x = as_operand(x)
    listed: list[Axis] = []
    for axis in x.axes:
        listed.extend(axis.axes if isinstance(axis, FlattenedAxis) else [axis])
    parts = Axes(listed)

    def emit(build: AxesBuilder, value: SSAValue) -> SSAValue:
        for axis in x.axes:
            if isinstance(axis, FlattenedAxis):
                value = build.split(value, axis.name, axis.axes._resolved())
        return value

    if axes is not None and parts.is_equal_set(axes):
        return broadcast(infer_op("unflatten", [x], emit, parts), axes)
    return infer_op("unflatten", [x], emit, parts if axes is None else axes)


def _operands_to_join(verb: str, xs: Iterable[Any], along: AxesLike = ()) -> tuple[list[Op], DType]:
    """Return the tensors as ops with the same axes, and their common type. Lengths may vary `along`."""
    values = list(xs) if np.iterable(xs) else []
    if not values:
        raise user_error(f"to {verb}, pass a list of one or more tensors")
    ops, dtype = promote_operands(values)
    # Axes that nobody named take their names from the first tensor that has the axis to join along.
    template = next((x for x in ops if x.axes.is_super_set(along)), ops[0])
    ops = [match_to_axes(x, template.axes) for x in ops]
    unify_axes(verb, label_operands(ops), may_differ=along)
    for other in ops:
        if not other.axes.is_equal_set(ops[0].axes):
            problem = f"cannot {verb} tensors that have different axes"
            remedy = "Rename with ng.cast_axes, or add axes with ng.broadcast."
            raise axes_mismatch(problem, label_operands([ops[0], other]), remedy)
    return ops, dtype


def concat_along_axis(xs: Iterable[Any], axis: Axis) -> Op:
    """Return the tensors joined end to end along an axis that they all have. That axis keeps its name."""
    axis = single_axis(axis)
    ops, dtype = _operands_to_join("concatenate", xs, along=axis)
    along = find_axis("concatenate along", ops[0], axis)

    def emit(build: AxesBuilder, *values: SSAValue) -> SSAValue:
        return build.concat([build.convert(value, dtype) for value in values], along.name)

    return infer_op("concat", ops, emit)


def stack(xs: Iterable[Any], axis: Axis, pos: int = 0) -> Op:
    """Return tensors that have the same axes stacked along a new one, which goes at position `pos`."""
    ops, dtype = _operands_to_join("stack", xs)
    new = checked_new_axis("stack along", ops[0], axis)
    others = ops[0].axes
    pos = _checked_position(pos, len(others) + 1)
    order = others[:pos] + new + others[pos:]

    def emit(build: AxesBuilder, *values: SSAValue) -> SSAValue:
        # Merging no axes makes one of length 1.
        layers = [build.merge(build.convert(value, dtype), [], new.name) for value in values]
        return build.reorder(build.concat(layers, new.name), order.names)

    return infer_op("stack", ops, emit, order)


def pad(x: Any, paddings: Sequence[Any], axes: AxesLike | None = None) -> Op:
    """Return x with zeros added at the ends of its axes.

    paddings: for each axis, a number for both ends, or a pair (before, after).
    axes: new names for the result's axes, by position. By default they keep their names.
    """
    x = as_operand(x)
    if not (isinstance(paddings, Sized) and np.iterable(paddings)) or len(paddings) != len(x.axes):
        remedy = "Give a number or a pair for each axis."
        raise axes_mismatch(f"cannot pad by {paddings!r}", {"operand": x}, remedy)
    pairs = [checked_padding(padding) for padding in paddings]

    def emit(build: AxesBuilder, value: SSAValue) -> SSAValue:
        for name, (before, after) in zip(type_of(value).names, pairs, strict=True):
            value = build.pad(value, name, before, after, 0)
        return value

    return infer_op("pad", [x], emit, axes)


def arange(axis: Axis, dtype: Any = None) -> Op:
    """Return 0, 1, 2 and so on along an axis, which may be dynamic. The type is int32 by default."""
    axis = single_axis(axis)
    dtype = as_dtype(dtype, I32)
    if dtype == BOOL:
        raise user_error("arange gives numbers, not bools")

    def emit(build: AxesBuilder) -> SSAValue:
        return build.iota(TypedAxis(axis.name, axis._resolved()), dtype)

    return Computed("arange", [], Axes([axis]), dtype, emit)


def one_hot(x: Any, axis: Axis, ignore_index: int | None = None) -> Op:
    """Return float32 vectors along a new first axis, with 1 at position x and 0 elsewhere.

    x: the labels, as integers or whole floats. One that is no position on the axis fails the call.
    ignore_index: a label that gives all zeros instead.
    """
    x = as_operand(x)
    new = checked_new_axis("encode along", x, axis)
    labels = checked_labels("one_hot", x, new, ignore_index)

    def emit(build: AxesBuilder, value: SSAValue) -> SSAValue:
        positions = build.expr(build.iota(TypedAxis(new.name, new._resolved()), I32))
        return (positions == value).cast(F32).value

    return Computed("one_hot", [labels], new + x.axes, F32, emit)


def checked_labels(user: str, x: Op, classes: Axis, ignore_index: int | None) -> Op:
    """Return labels as int32, with -1 for `ignore_index`. Any other that is no class fails the call.

    `user` is the name of the function that takes the labels, for the message.
    """
    if ignore_index is not None:
        checked_int(ignore_index, "ignore_index", least=-MAX_INTEGER)
    message = (
        f"a label of {user} is out of range: each must be a whole number from 0 up to, but not including, "
        f"the length of axis {classes.name}; name a label that is to give zeros with ignore_index="
    )

    def emit(build: AxesBuilder, value: SSAValue) -> SSAValue:
        labels = build.expr(as_indices(build, value)).cast(I64)
        is_past_end = labels >= build.length(classes._resolved(), I64)
        is_wrong = (labels < 0) | is_past_end
        if ignore_index is not None:
            is_kept = labels != int(ignore_index)
            is_wrong = is_wrong & is_kept
            # No position is -1, so an ignored label matches none.
            labels = where(is_kept, labels, -1)
        # Positions of 32 bits fill as many vector lanes as floats do.
        return with_assertion(build, labels.cast(I32).value, is_wrong.value, message)

    return Computed("labels", [x], x.axes, I32, emit)
