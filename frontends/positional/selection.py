"""Ops that select elements: GatherND, NonZero, Compress and Unique.

The last three count what they keep, and that count becomes a data-dependent dimension.
"""

from collections.abc import Sequence
from typing import NamedTuple

from xdsl.ir import SSAValue

from ngraph.dialects.attributes import Axis
from ngraph.dialects.operators import where
from ngraph.dialects.symbolic.lengths import Length, maximum, product
from ngraph.dialects.tensor_axes import TensorType, type_of
from ngraph.dialects.tensor_axes.sorting import sort_keys
from ngraph.frontends.positional.builder import PositionalBuilder
from ngraph.frontends.positional.checking import check_vector
from ngraph.frontends.positional.shapes import (
    Invalid,
    as_static,
    format_shape,
    names_of,
    normalize_axis,
    shape_of,
)
from ngraph.support.dtypes import BOOL, I32, I64


def gather_nd(build: PositionalBuilder, table: SSAValue, indices: SSAValue, batch: int = 0) -> SSAValue:
    """Gather at index tuples, which lie along the last axis of `indices`.

    The operands share their first `batch` axes, and a tuple indexes the table's axes that follow those.
    """
    shape = shape_of(indices)
    if not 0 <= batch < len(shape) or not 0 < as_static(shape[-1]) <= len(shape_of(table)) - batch:
        raise Invalid(
            f"indices of shape {format_shape(shape)} do not fit data of shape {format_shape(shape_of(table))}"
        )
    tuple_axis = names_of(indices)[-1]
    columns = [build.named.item(indices, tuple_axis, i) for i in range(as_static(shape[-1]))]
    return build.gather(table, columns, first=batch, batch=batch)


def take_from_start(build: PositionalBuilder, table: SSAValue, indices: SSAValue, axis: int) -> SSAValue:
    """Gather along an axis. A negative index fails the call, instead of counting from the end."""
    axis = normalize_axis(axis, len(shape_of(table)))
    index = build.expr(indices).cast(I64)
    past_the_end = build.evaluator.tensor(shape_of(table)[axis])
    return build.gather(table, [where(index < 0, past_the_end, index).value], axis)


def true_positions(build: PositionalBuilder, mask: SSAValue) -> SSAValue:
    """Return the indices along the last axis at which a mask is true, in order.

    The result is as long as the row with the most, and the other rows are padded with -1.
    """
    named = build.named
    *row_axes, last_axis = type_of(mask).data.axes
    along = last_axis.name
    ones = named.cast(mask, I64)
    longest = named.reduce("sum", ones, [along])
    if row_axes:
        longest = named.reduce("max", longest, [axis.name for axis in row_axes])
        longest = named.apply("max", longest, 0)  # The maximum over no rows is negative.
    count = build.evaluator.length(longest)

    # Each true element goes to its rank among the true ones. The rest go to an extra slot, later cut off.
    ranks = named.expr(named.cumsum(ones, along)) - 1
    slots = where(named.expr(mask), ranks, named.length(count, I64))
    table = named.full(-1, TensorType.of(dict(row_axes) | {along: count + 1}, I64))
    positions = named.broadcast(named.iota(last_axis, I64), type_of(mask).lengths)
    return named.slice(named.scatter("last", table, positions, {along: slots.value}), along, 0, count)


def ravel(build: PositionalBuilder, x: SSAValue) -> SSAValue:
    """Reshape x to a vector."""
    return build.reshape(x, [product(shape_of(x))])


def unravel_index(build: PositionalBuilder, flat: SSAValue, shape: Sequence[Length]) -> SSAValue:
    """Convert row-major i64 indices to an index for each axis of a shape, stacked along a new first axis."""
    remaining = build.expr(flat)
    indices: list[SSAValue] = []
    for length in reversed(shape[1:]):
        divisor = build.evaluator.tensor(maximum(length, 1))  # An empty tensor has no indices to divide.
        indices.insert(0, (remaining % divisor).value)
        remaining = remaining / divisor
    return build.stack([remaining.value, *indices], 0)


def nonzero(build: PositionalBuilder, x: SSAValue) -> SSAValue:
    """Return the indices of x's nonzero elements in row-major order, with one row for each axis of x."""
    flat = true_positions(build, ravel(build, build.named.cast(x, BOOL)))
    # A scalar has no axes, so the result has no rows, and one column if the scalar is nonzero.
    if not shape_of(x):
        return build.full([0, *shape_of(flat)], 0, I64)
    return unravel_index(build, flat, shape_of(x))


def compress(build: PositionalBuilder, x: SSAValue, mask: SSAValue, axis: int) -> SSAValue:
    """Keep the slices along an axis at which a vector of bools is true. The vector may be the shorter."""
    check_vector(mask, "the condition")
    return build.gather(x, [true_positions(build, mask)], normalize_axis(axis, len(shape_of(x))))


class Unique(NamedTuple):
    """The results of `unique`."""

    values: SSAValue
    first: SSAValue
    """The index at which each value first occurs."""
    inverse: SSAValue
    """The index into `values` of each slice of the input."""
    counts: SSAValue


def unique(build: PositionalBuilder, x: SSAValue, axis: int, is_sorted: bool) -> Unique:
    """Find the distinct slices along an axis, sorted or as they first occur. All NaNs count as one value."""
    named = build.named
    axis = normalize_axis(axis, len(shape_of(x)))

    # Turn each slice into a row of integer keys, and sort the rows.
    slices = build.move_axis(x, axis, 0)
    length, *slice_shape = shape_of(slices)
    keys = build.reshape(sort_keys(named.expr(slices)).value, [length, product(slice_shape)])
    keys = build.rename(keys, ["row", "column"])
    order = _lexicographic_order(build, keys)
    row_numbers = named.iota(Axis("row", length), I64)
    keys = named.gather(keys, {"row": order})

    # Equal rows now form runs. A run starts wherever a row differs from the one before.
    previous = named.slice(named.pad(keys, "row", before=1, after=0, fill=0), "row", 0, length)
    differences = (named.expr(keys) != previous).cast(I32)
    differs = named.expr(named.reduce("max", differences.value, ["column"])) > 0
    starts_run = differs | (named.expr(row_numbers) == 0)
    starts = true_positions(build, starts_run.value)
    bounds = named.concat([starts, build.rename(build.vector([length]), ["row"])], "row")
    ends = named.slice(bounds, "row", 1, shape_of(starts)[0])
    counts = (named.expr(ends) - starts).value
    first = named.gather(order, {"row": starts})
    run_numbers = named.expr(named.cumsum(starts_run.cast(I64).value, "row")) - 1
    # Each row's run number goes back to that row's position before the sort. Since `order` is a permutation,
    # every element is overwritten, and `row_numbers` gives only the table's type.
    inverse = named.scatter("last", row_numbers, run_numbers.value, {"row": order})

    if not is_sorted:
        by_occurrence = named.argsort(first, "row")
        numbers = named.iota(Axis("row", shape_of(first)[0]), I64)
        first = named.gather(first, {"row": by_occurrence})
        counts = named.gather(counts, {"row": by_occurrence})
        # This inverts the permutation, giving each value's new index from its sorted one.
        new_numbers = named.scatter("last", numbers, numbers, {"row": by_occurrence})
        inverse = named.gather(new_numbers, {"row": inverse})
    return Unique(build.gather(x, [first], axis), first, inverse, counts)


def _lexicographic_order(build: PositionalBuilder, keys: SSAValue) -> SSAValue:
    """Return the permutation that sorts a matrix's rows, by a stable sort on each column from the last."""
    named = build.named
    rows, columns = type_of(keys).data.axes
    if columns.length == 1:
        return named.cast(named.argsort(build.squeeze(keys, [1]), rows.name), I64)

    def sort_by_column(carried: Sequence[SSAValue], read: Sequence[SSAValue]) -> list[SSAValue]:
        (order,) = carried
        (column,) = read
        permutation = named.argsort(named.gather(column, {rows.name: order}), rows.name)
        return [named.gather(order, {rows.name: permutation})]

    (order,) = named.scan(columns, [named.iota(rows, I64)], [keys], sort_by_column, reverse=True)
    return order
