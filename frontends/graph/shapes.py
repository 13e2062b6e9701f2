"""Ops that rename, reorder, join and extend axes."""

from __future__ import annotations

import numbers
from collections.abc import Iterable, Mapping, Sequence, Sized
from typing import Any

import numpy as np
from xdsl.ir import SSAValue

from ngraph.dialects.attributes import Axis as TypedAxis
from ngraph.dialects.symbolic.lengths import MAX_INTEGER
from ngraph.dialects.tensor_axes import AxesBuilder, type_of
from ngraph.frontends.graph.assertions import asserted, whole_numbers
from ngraph.frontends.graph.axes import Axes, AxesLike, Axis, FlattenedAxis, make_axes
from ngraph.frontends.graph.checks import (
    among,
    as_mapping,
    inferred,
    labelled,
    merged,
    new_axis,
    one_axis,
    unmatched,
    whole,
)
from ngraph.frontends.graph.elementwise import operands
from ngraph.frontends.graph.leaves import operand
from ngraph.frontends.graph.locations import user_error
from ngraph.frontends.graph.matching import conformed
from ngraph.frontends.graph.nodes import Computed, Op
from ngraph.support.dtypes import F32, I32, I64


def cast_axes(x: Any, axes: AxesLike) -> Op:
    """Rename axes by position."""
    return inferred("cast_axes", [operand(x)], lambda build, value: value, axes)


def cast_role(x: Any, axes: AxesLike) -> Op:
    """Rename the axes by position, as `cast_axes` does."""
    return cast_axes(x, axes)


def map_roles(x: Any, mapping: Mapping[Any, Any]) -> Op:
    """Rename the axes that are in a mapping of names. Other names in it are passed over."""
    x, pairs = operand(x), as_mapping(mapping, "from old names to new").items()
    renames = {getattr(old, "name", old): new for old, new in pairs}

    def mapped(axis: Axis) -> Axis:
        new = renames[axis.name]
        return axis._renamed(new._namesake() if isinstance(new, Axis) else Axis(None, new))

    axes = [mapped(axis) if axis.name in renames else axis for axis in x.axes]
    if twice := [axis for axis in axes if axes.count(axis) > 1]:
        problem = f"the mapping would name more than one axis '{twice[0].name}'"
        raise unmatched(problem, {"operand": x}, "Give each a name of its own.")
    return cast_axes(x, axes)


def axes_with_order(x: Any, axes: AxesLike) -> Op:
    """The same tensor, with its axes in another order."""
    x, wanted = operand(x), make_axes(axes)
    if not wanted.is_equal_set(x.axes):
        remedy = "List each of the operand's axes once. To add axes, use ng.broadcast."
        raise unmatched(
            "the axes are not a reordering of the tensor's", {"operand": x, "axes": wanted}, remedy
        )
    return broadcast(x, wanted)


def broadcast(x: Any, axes: AxesLike) -> Op:
    """Repeat x along the axes that it lacks. The result has these axes, in this order."""
    x, wanted = operand(x), make_axes(axes)
    known = merged("broadcast", {"operand": x, "axes": wanted})
    if lost := x.axes - wanted:
        problem = f"cannot broadcast to axes that lack '{lost[0].name}'"
        raise unmatched(problem, {"operand": x, "axes": wanted}, "Include that axis, or reduce it first.")
    result = Axes(known[known.index(axis)] for axis in wanted)

    def emit(build: AxesBuilder, value: SSAValue) -> SSAValue:
        return build.broadcast(value, result._resolved() | type_of(value).lengths)

    return Computed("broadcast", [x], result, x.dtype, emit)


def Transpose(x: Any) -> Op:
    """With the axes in reverse order."""
    x = operand(x)
    return broadcast(x, x.axes[::-1])


def expand_dims(x: Any, axis: Axis, dim: int) -> Op:
    """Broadcast along a new axis, at position `dim`."""
    x = operand(x)
    dim = _position(dim, len(x.axes) + 1)
    return broadcast(x, x.axes[:dim] + new_axis("add", x, axis) + x.axes[dim:])


def _position(position: int, count: int) -> int:
    if not isinstance(position, int | np.integer) or not -count <= position < count:
        raise user_error(f"a position here is a whole number from {-count} to {count - 1}, not {position!r}")
    return position % count


def flatten(x: Any, axes: AxesLike | None = None) -> Op:
    """Join axes into the flattened ones among `axes`, or by default all into one."""
    x = operand(x)
    wanted = make_axes([_joined(x.axes)] if axes is None else axes)

    def join(build: AxesBuilder, value: SSAValue, axis: Axis) -> SSAValue:
        if axis in x.axes or not isinstance(axis, FlattenedAxis):
            return value
        merged("flatten", {"operand": x, "parts": axis.axes})
        for part in axis.axes:
            value = join(build, value, part)
        return build.merge(value, axis.axes.names, axis.name)

    def emit(build: AxesBuilder, value: SSAValue) -> SSAValue:
        for axis in wanted:
            value = join(build, value, axis)
        # Where the names are not the operand's, they are taken by position.
        return build.reorder(value, wanted.names) if set(wanted.names) == set(type_of(value).names) else value

    return inferred("flatten", [x], emit, wanted)


def _joined(axes: Axes) -> Axis:
    return axes[0] if len(axes) == 1 else FlattenedAxis(axes)


def flatten_at(x: Any, idx: int) -> Op:
    """As two axes: those before position `idx`, and the rest. At either end, as one."""
    x = operand(x)
    _position(idx, len(x.axes) + 1)
    return flatten(x, [_joined(part) for part in (x.axes[:idx], x.axes[idx:]) if part] or None)


def unflatten(x: Any, axes: AxesLike | None = None) -> Op:
    """Replace each flattened axis with its parts."""
    x = operand(x)
    parts = Axes(
        part for axis in x.axes for part in (axis.axes if isinstance(axis, FlattenedAxis) else [axis])
    )

    def emit(build: AxesBuilder, value: SSAValue) -> SSAValue:
        for axis in x.axes:
            if isinstance(axis, FlattenedAxis):
                value = build.split(value, axis.name, axis.axes._resolved())
        return value

    if axes is not None and parts.is_equal_set(axes):
        return broadcast(inferred("unflatten", [x], emit, parts), axes)
    return inferred("unflatten", [x], emit, parts if axes is None else axes)


def _alike(verb: str, xs: Iterable[Any], but: AxesLike = ()) -> tuple[list[Op], Any]:
    values = list(xs) if np.iterable(xs) else []
    if not values:
        raise user_error(f"to {verb}, pass a list of one or more tensors")
    ops, dtype = operands(values)
    model = next((x for x in ops if x.axes.is_super_set(but)), ops[0])
    ops = [conformed(x, model.axes) for x in ops]
    merged(verb, labelled(ops), but)
    for other in ops:
        if not other.axes.is_equal_set(ops[0].axes):
            remedy = "Rename with ng.cast_axes, or add axes with ng.broadcast."
            raise unmatched(
                f"cannot {verb} tensors that have different axes", labelled([ops[0], other]), remedy
            )
    return ops, dtype


def concat_along_axis(xs: Iterable[Any], axis: Axis) -> Op:
    """The joined axis keeps its name."""
    axis = one_axis(axis)
    ops, dtype = _alike("concatenate", xs, but=axis)
    along = one_axis(among("concatenate along", ops[0], axis))
    return inferred(
        "concat", ops, lambda b, *values: b.concat([b.convert(v, dtype) for v in values], along.name)
    )


def stack(xs: Iterable[Any], axis: Axis, pos: int = 0) -> Op:
    """Join tensors that have the same axes along a new one, at position `pos`."""
    ops, dtype = _alike("stack", xs)
    new, others = new_axis("stack along", ops[0], axis), ops[0].axes
    pos = _position(pos, len(others) + 1)
    order = others[:pos] + new + others[pos:]

    def emit(build: AxesBuilder, *values: SSAValue) -> SSAValue:
        layers = [build.merge(build.convert(value, dtype), [], new.name) for value in values]
        return build.reorder(build.concat(layers, new.name), order.names)

    return inferred("stack", ops, emit, order)


def amounts(padding: Any) -> tuple[int, int]:
    """What goes before and what after, from a number or a pair."""
    pair = tuple(padding) if np.iterable(padding) else (padding, padding)
    if len(pair) != 2 or not all(isinstance(n, numbers.Integral) and int(n) >= 0 for n in pair):
        raise user_error(f"padding is a whole number of at least 0, or a pair of them, not {padding!r}")
    if max(pair) > MAX_INTEGER:
        raise user_error(f"padding is at most {MAX_INTEGER:,}, not {padding!r}")
    return int(pair[0]), int(pair[1])


def pad(x: Any, paddings: Sequence[Any], axes: AxesLike | None = None) -> Op:
    """Add zeros: a number or a pair for each axis. The axes keep their names."""
    x = operand(x)
    if not (isinstance(paddings, Sized) and np.iterable(paddings)) or len(paddings) != len(x.axes):
        raise unmatched(
            f"cannot pad by {paddings!r}", {"operand": x}, "Give a number or a pair for each axis."
        )
    pairs = [amounts(padding) for padding in paddings]

    def emit(build: AxesBuilder, value: SSAValue) -> SSAValue:
        for name, pair in zip(type_of(value).names, pairs, strict=True):
            value = build.pad(value, name, *pair, 0)
        return value

    return inferred("pad", [x], emit, axes)


def one_hot(x: Any, axis: Axis, ignore_index: int | None = None) -> Op:
    """1 at position x of a new first axis, as float32. x may hold whole floats.

    The label `ignore_index` gives all zeros. Any other that is no position on the axis fails the call.
    """
    x = operand(x)
    new = new_axis("encode along", x, axis)
    if ignore_index is not None:
        whole(ignore_index, "ignore_index", least=-MAX_INTEGER)
    message = (
        f"a label of one_hot is out of range: each must be a whole number from 0 up to, but not including, "
        f"the length of axis {new.name}; name a label that is to give zeros with ignore_index="
    )

    def emit(build: AxesBuilder, value: SSAValue) -> SSAValue:
        labels = build.cast(whole_numbers(build, value), I64)
        is_past_end = build.apply("greater_equal", labels, build.length(new._resolved(), I64))
        is_wrong = build.apply("or", build.apply("less", labels, 0), is_past_end)
        if ignore_index is not None:
            is_kept = build.apply("not_equal", labels, int(ignore_index))
            is_wrong = build.apply("and", is_wrong, is_kept)
            labels = build.apply("where", is_kept, labels, -1)
        # Positions of 32 bits fill as many vector lanes as the result's floats do.
        labels = asserted(build, build.cast(labels, I32), is_wrong, message)
        positions = build.iota(TypedAxis(new.name, new._resolved()), I32)
        return build.cast(build.apply("equal", positions, labels), F32)

    return Computed("one_hot", [x], new + x.axes, F32, emit)
