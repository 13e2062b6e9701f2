"""Ops that index by a tensor's values, and sorting. A negative index counts from the end."""

from __future__ import annotations

from typing import Any

from xdsl.ir import SSAValue

from ngraph.dialects.tensor_axes import AxesBuilder, Requirement, type_of
from ngraph.dialects.tensor_axes.base import union, without
from ngraph.dialects.tensor_axes.sorting import sort_keys
from ngraph.frontends.graph.assertions import as_indices
from ngraph.frontends.graph.axes import Axes, AxesLike, Axis, make_axes
from ngraph.frontends.graph.checks import (
    Labelled,
    axes_mismatch,
    checked_flag,
    checked_int,
    find_axes,
    find_axis,
    unify_axes,
)
from ngraph.frontends.graph.elementwise import cast, equal, mod, stop_gradient, where
from ngraph.frontends.graph.inference import infer_op, with_axes
from ngraph.frontends.graph.leaves import as_operand
from ngraph.frontends.graph.locations import user_error
from ngraph.frontends.graph.matching import match_to_axes
from ngraph.frontends.graph.nodes import Computed, Op
from ngraph.frontends.graph.promotion import promote_operands, typed_operand
from ngraph.frontends.graph.shapes import broadcast
from ngraph.frontends.graph.state import value_of
from ngraph.frontends.positional.ranking import lowest_indices
from ngraph.support.dtypes import BOOL, I32, I64


def _gathered_axes(verb: str, x: Op, indices: Op, along: Axis) -> Axes:
    """Return x's axes, with the axes that only the indices have in place of the one that is indexed."""
    unified = unify_axes(verb, {"table": x, "indices": indices}, may_differ=along)
    position = x.axes.index(along)
    before = unified._select(x.axes[:position])
    after = unified._select(x.axes[position + 1 :])
    return before + (indices.axes - (before + after)) + after


def gather(x: Any, indices: Any, axis: Axis) -> Op:
    """Return the elements of x at the given indices along an axis.

    The indices' axes take that axis's place. Any that x also has are matched, as batch axes, and not
    repeated. A negative index counts from the end, and one that is out of range fails the call.
    """
    x = as_operand(x)
    indices = typed_operand(indices, I64)
    along = find_axis("gather along", x, axis)

    def emit(build: AxesBuilder, table: SSAValue, positions: SSAValue) -> SSAValue:
        return build.gather(table, {along.name: as_indices(build, positions)})

    return Computed("gather", [x, indices], _gathered_axes("gather from", x, indices, along), x.dtype, emit)


def scatter_add(x: Any, indices: Any, updates: Any, axis: Axis) -> Op:
    """Return a copy of x with the updates added where `gather(x, indices, axis)` would read.

    The updates at a repeated index add up.
    """
    (x, updates), dtype = promote_operands([x, updates])
    indices = typed_operand(indices, I64)
    along = find_axis("scatter along", x, axis)
    if dtype == BOOL:
        raise user_error("scatter_add does not work on bools; convert them with ng.cast")
    needed = _gathered_axes("scatter onto", x, indices, along)
    updates = match_to_axes(updates, needed)
    operands: Labelled = {"updates": updates, "needed": needed}
    if extra := unify_axes("scatter", operands) - needed:
        remedy = "Give them the indices' axes and the table's others."
        raise axes_mismatch(f"the updates have the extra axis '{extra[0].name}'", operands, remedy)

    def emit(build: AxesBuilder, table: SSAValue, positions: SSAValue, addends: SSAValue) -> SSAValue:
        # The IR needs an update for every element that is indexed, so the updates are broadcast to the
        # table's other axes and the indices' axes.
        row_lengths = without(type_of(table).lengths, [along.name])
        lengths = row_lengths | union([type_of(positions), type_of(addends)])
        addends = build.broadcast(build.convert(addends, dtype), lengths)
        table = build.convert(table, dtype)
        return build.scatter_add(table, addends, {along.name: as_indices(build, positions)})

    return Computed("scatter_add", [x, indices, updates], x.axes, dtype, emit)


def lookuptable(lut: Any, idx: Any, axes: AxesLike, update: bool = True, pad_idx: int | None = None) -> Op:
    """Return the rows of an embedding table at the given indices.

    lut: the table. Its rows lie along its first axis that is not in `axes`.
    idx: the indices.
    axes: the result's axes, which are those of a row and those of `idx`.
    update: whether the table gets a gradient.
    pad_idx: the index of a row that gets no gradient.
    """
    lut = as_operand(lut)
    idx = as_operand(idx)
    wanted = make_axes(axes)
    operands = {"table": lut, "indices": idx}
    if not lut.axes:
        remedy = "Give the table an axis for its rows."
        raise axes_mismatch("cannot look up rows in a scalar", operands, remedy)
    # If `axes` names all of the table's axes, the rows lie along the first.
    candidates = (lut.axes - wanted) or lut.axes
    along = candidates[0]
    unify_axes("look up", operands, may_differ=along)
    # The gather and the test for padding must see the same read of the indices.
    idx = value_of(idx)
    table = lut if checked_flag(update, "update") else stop_gradient(lut)
    rows = gather(table, idx, along)
    order = rows.axes
    if pad_idx is not None:
        row_count = Computed("length", [], Axes(), I64, lambda build: build.length(along._resolved(), I64))
        # The remainder is needed because either index may count from the end.
        is_padding = equal(mod(cast(idx, I64) - pad_idx, row_count), 0)
        rows = broadcast(where(is_padding, stop_gradient(rows), rows), order)
    # `axes` reorders the result if it has the same names, and otherwise renames it by position.
    if wanted.is_equal_set(order):
        rows = broadcast(rows, find_axes("keep", rows, wanted))
    return with_axes("lookuptable", rows, wanted, operands)


def argsort(x: Any, axis: Axis) -> Op:
    """Return the int32 positions that put x in rising order along an axis. It is stable, with NaN last."""
    x = as_operand(x)
    along = find_axis("sort along", x, axis)
    return Computed("argsort", [x], x.axes, I32, lambda build, value: build.argsort(value, along.name))


def sort(x: Any, axis: Axis) -> Op:
    """Return x in rising order along an axis. The sort is stable, with NaN last."""
    x = as_operand(x)
    axis = find_axis("sort along", x, axis)
    # The argsort and the gather must see the same read of x.
    x = value_of(x)
    return gather(x, argsort(x, axis), axis)


def top_k(x: Any, k: int, axis: Axis) -> tuple[Op, Op]:
    """Return the k greatest elements along an axis, in falling order, and their int32 positions.

    The axis keeps its name, and has the length k. NaN counts as the greatest, and ties go by position.
    """
    x = as_operand(x)
    along = find_axis("take the top k along", x, axis)
    count = checked_int(k, "k", least=0)
    message = f"axis '{along.name}' has fewer than k = {count} elements"

    def emit(build: AxesBuilder, value: SSAValue) -> SSAValue:
        build.require(Requirement.at_most(count, type_of(value).lengths[along.name], message))
        keys = sort_keys(build.expr(value), descending=True)
        positions = lowest_indices(build, keys.value, along.name, count)
        return build.reorder(build.cast(positions, I32), x.axes.names)

    # The ranking and the gather must see the same read of x.
    x = value_of(x)
    indices = infer_op("top_k", [x], emit, resized=[along.name])
    return gather(x, indices, along), indices
