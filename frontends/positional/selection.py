"""Selections. One whose size depends on the data counts what it keeps, and measures that count."""

from collections.abc import Sequence
from typing import NamedTuple

from xdsl.ir import SSAValue

from ngraph.dialects.attributes import Axis
from ngraph.dialects.symbolic.lengths import Length, maximum, product
from ngraph.dialects.tensor_axes import TensorType, type_of
from ngraph.frontends.positional.builder import PositionalBuilder
from ngraph.frontends.positional.checking import check_vector
from ngraph.frontends.positional.ranking import sort_keys
from ngraph.frontends.positional.shapes import Invalid, fixed, names_of, position, shape_of, shown
from ngraph.support.dtypes import BOOL, I32, I64


def gather_nd(build: PositionalBuilder, table: SSAValue, indices: SSAValue, batch: int = 0) -> SSAValue:
    """The indices' last axis holds a position on each of the table's axes that follow the batch's."""
    shape = shape_of(indices)
    if not 0 <= batch < len(shape) or not 0 < fixed(shape[-1]) <= len(shape_of(table)) - batch:
        raise Invalid(f"indices of shape {shown(shape)} do not fit data of shape {shown(shape_of(table))}")
    columns = [build.named.item(indices, names_of(indices)[-1], i) for i in range(fixed(shape[-1]))]
    return build.gather(table, columns, batch, batch)


def true_positions(build: PositionalBuilder, mask: SSAValue) -> SSAValue:
    """Where each row of bools is true, in order. Rows with fewer than the most are filled with -1."""
    named, f, (*rows, (along, length)) = build.named, build.named.apply, type_of(mask).data.axes
    ones = named.cast(mask, I64)
    most = named.reduce("max", named.reduce("sum", ones, [along]), [row.name for row in rows])
    count = build.evaluator.length(f("max", most, 0) if rows else most)
    # All that are false go to one more place, which is then cut off.
    slots = f("where", mask, f("sub", named.cumsum(ones, along), 1), named.length(count, I64))
    table = named.full(-1, TensorType.of(dict(rows) | {along: count + 1}, I64))
    places = named.broadcast(named.iota(Axis(along, length), I64), type_of(mask).lengths)
    return named.slice(named.scatter("last", table, places, {along: slots}), along, 0, count)


def flattened(build: PositionalBuilder, x: SSAValue) -> SSAValue:
    return build.reshape(x, [product(shape_of(x))])


def nonzero(build: PositionalBuilder, x: SSAValue) -> SSAValue:
    """One row for each of x's axes, and one column for each element that is not zero, in row-major order."""
    places = true_positions(build, flattened(build, build.named.cast(x, BOOL)))
    if not shape_of(x):
        return build.full([0, *shape_of(places)], 0, I64)
    return unravelled(build, places, shape_of(x))


def unravelled(build: PositionalBuilder, places: SSAValue, shape: Sequence[Length]) -> SSAValue:
    """Row-major i64 positions, as a position on each axis. These go along a new first axis."""
    rows: list[SSAValue] = []
    for length in shape[:0:-1]:
        divisor = build.evaluator.tensor(maximum(length, 1))  # An empty tensor has no positions to divide.
        rows.insert(0, build.apply("mod", places, divisor))
        places = build.apply("div", places, divisor)
    return build.stack([places, *rows], 0)


def compress(build: PositionalBuilder, x: SSAValue, mask: SSAValue, axis: int) -> SSAValue:
    """The slices at which a vector of bools is true. It may be shorter than the axis."""
    check_vector(mask, "the condition")
    return build.gather(x, [true_positions(build, mask)], position(axis, len(shape_of(x))))


class Unique(NamedTuple):
    values: SSAValue
    first: SSAValue
    """Where each value first occurs."""
    inverse: SSAValue
    """Which of the values each slice is."""
    counts: SSAValue


def unique(build: PositionalBuilder, x: SSAValue, axis: int, is_sorted: bool) -> Unique:
    """The distinct slices along an axis, sorted or as they first occur. All NaNs count as one value."""
    named, f, axis = build.named, build.named.apply, position(axis, len(shape_of(x)))
    length, *others = shape_of(rows := build.move_axis(x, axis, 0))
    keys = build.rename(build.reshape(sort_keys(named, rows), [length, product(others)]), ["row", "column"])
    order, here = _lexical_order(build, keys), named.iota(Axis("row", length), I64)
    keys = named.gather(keys, {"row": order})
    previous = named.slice(named.pad(keys, "row", 1, 0, 0), "row", 0, length)
    differs = named.reduce("max", named.cast(f("not_equal", keys, previous), I32), ["column"])
    is_first = f("or", f("greater", differs, 0), f("equal", here, 0))
    starts = true_positions(build, is_first)
    ends = named.concat([starts, build.rename(build.vector([length]), ["row"])], "row")
    counts = f("sub", named.slice(ends, "row", 1, shape_of(starts)[0]), starts)
    first = named.gather(order, {"row": starts})
    groups = f("sub", named.cumsum(named.cast(is_first, I64), "row"), 1)
    inverse = named.scatter("last", here, groups, {"row": order})
    if not is_sorted:
        turns, numbers = named.argsort(first, "row"), named.iota(Axis("row", shape_of(first)[0]), I64)
        first, counts = (named.gather(each, {"row": turns}) for each in (first, counts))
        inverse = named.gather(named.scatter("last", numbers, numbers, {"row": turns}), {"row": inverse})
    return Unique(build.gather(x, [first], axis), first, inverse, counts)


def _lexical_order(build: PositionalBuilder, keys: SSAValue) -> SSAValue:
    """A stable sort by each column in turn, from the last."""
    named, (rows, columns) = build.named, type_of(keys).data.axes
    if columns.length == 1:
        return named.cast(named.argsort(build.squeeze(keys, [1]), rows.name), I64)

    def by_column(order: Sequence[SSAValue], column: Sequence[SSAValue]) -> list[SSAValue]:
        turns = named.argsort(named.gather(column[0], {rows.name: order[0]}), rows.name)
        return [named.gather(order[0], {rows.name: turns})]

    return named.scan(columns, [named.iota(rows, I64)], [keys], by_column, reverse=True)[0]
