"""Ops that index by a tensor's values, and sorting. A negative index counts from the end."""

from __future__ import annotations

from typing import Any

from xdsl.ir import SSAValue

from ngraph.dialects.attributes import NameAttr
from ngraph.dialects.tensor_axes import ArgsortOp, AxesBuilder, type_of
from ngraph.dialects.tensor_axes.base import union, without
from ngraph.frontends.graph.assertions import whole_numbers
from ngraph.frontends.graph.axes import Axes, AxesLike, Axis, make_axes
from ngraph.frontends.graph.checks import among, flag, merged, one_axis, unmatched, with_axes
from ngraph.frontends.graph.elementwise import cast, equal, mod, operands, stop_gradient, weak_operand, where
from ngraph.frontends.graph.leaves import operand
from ngraph.frontends.graph.locations import user_error
from ngraph.frontends.graph.matching import conformed
from ngraph.frontends.graph.nodes import Computed, Op
from ngraph.frontends.graph.shapes import broadcast
from ngraph.frontends.graph.state import value_of
from ngraph.support.dtypes import BOOL, I32, I64


def _gathered_axes(verb: str, x: Op, indices: Op, along: Axis) -> Axes:
    """x's axes, with the indices' own in place of the one that is indexed."""
    known, position = merged(verb, {"table": x, "indices": indices}, but=along), x.axes.index(along)
    before, after = (
        Axes(known[known.index(axis)] for axis in part)
        for part in (x.axes[:position], x.axes[position + 1 :])
    )
    return before + (indices.axes - (before + after)) + after


def gather(x: Any, indices: Any, axis: Axis) -> Op:
    """x at the indices along an axis. Other axes that the two share are matched, not repeated."""
    x, indices = operand(x), weak_operand(indices, I64, exactly=True)
    along = one_axis(among("gather along", x, axis))

    def emit(build: AxesBuilder, table: SSAValue, at: SSAValue) -> SSAValue:
        return build.gather(table, {along.name: whole_numbers(build, at)})

    return Computed("gather", [x, indices], _gathered_axes("gather from", x, indices, along), x.dtype, emit)


def scatter_add(x: Any, indices: Any, updates: Any, axis: Axis) -> Op:
    """A copy of x with the updates added where `gather(x, indices, axis)` would read. Repeats add up."""
    (x, updates), dtype = operands([x, updates])
    indices, along = weak_operand(indices, I64, exactly=True), one_axis(among("scatter along", x, axis))
    if dtype == BOOL:
        raise user_error("scatter_add does not work on bools; convert them with ng.cast")
    needed = _gathered_axes("scatter onto", x, indices, along)
    updates = conformed(updates, needed)
    given: dict[str, Op | Axes] = {"updates": updates, "needed": needed}
    if extra := merged("scatter", given) - needed:
        remedy = "Give them the indices' axes and the table's others."
        raise unmatched(f"the updates have the extra axis '{extra[0].name}'", given, remedy)

    def emit(build: AxesBuilder, table: SSAValue, at: SSAValue, added: SSAValue) -> SSAValue:
        lengths = without(type_of(table).lengths, [along.name]) | union([type_of(at), type_of(added)])
        added = build.broadcast(build.convert(added, dtype), lengths)
        return build.scatter_add(build.convert(table, dtype), added, {along.name: whole_numbers(build, at)})

    return Computed("scatter_add", [x, indices, updates], x.axes, dtype, emit)


def lookuptable(lut: Any, idx: Any, axes: AxesLike, update: bool = True, pad_idx: int | None = None) -> Op:
    """Rows of an embedding, along the axis of `lut` that `axes` lacks. Row `pad_idx` gets no gradient."""
    lut, idx, wanted = operand(lut), operand(idx), make_axes(axes)
    given = {"table": lut, "indices": idx}
    if not lut.axes:
        raise unmatched("cannot look up rows in a scalar", given, "Give the table an axis for its rows.")
    along = (lut.axes - wanted or lut.axes)[0]
    merged("look up", given, but=along)
    idx = value_of(idx)
    rows = gather(lut if flag(update, "update") else stop_gradient(lut), idx, along)
    order = rows.axes
    if pad_idx is not None:
        count = Computed("length", [], Axes(), I64, lambda build: build.length(along._resolved(), I64))
        is_padding = equal(mod(cast(idx, I64) - pad_idx, count), 0)  # Either may count from the end.
        rows = broadcast(where(is_padding, stop_gradient(rows), rows), order)
    if wanted.is_equal_set(order):
        rows = broadcast(rows, among("keep", rows, wanted))
    return with_axes("lookuptable", rows, wanted, given)


def argsort(x: Any, axis: Axis) -> Op:
    """The int32 positions that put x in rising order along an axis. It is stable, and NaN goes last."""
    x = operand(x)
    along = one_axis(among("sort along", x, axis))
    return Computed(
        "argsort", [x], x.axes, I32, lambda b, value: b.make(ArgsortOp, [value], along=NameAttr(along.name))
    )


def sort(x: Any, axis: Axis) -> Op:
    """x in rising order along an axis. It is stable, and NaN goes last."""
    x = operand(x)
    axis = one_axis(among("sort along", x, axis))
    x = value_of(x)
    return gather(x, argsort(x, axis), axis)
