"""Scatters, which write updates into a table at given indices, for every element type.

`kind` says how updates combine: "last", "sum", "prod", "max", "min" or "mean". Each of the reductions
includes the table's own element.
"""

import operator
from collections.abc import Callable, Mapping, Sequence

import numpy as np
from xdsl.ir import SSAValue

from ngraph.dialects.operators import where
from ngraph.dialects.tensor_axes import AxesBuilder, Expr, TensorType, type_of
from ngraph.frontends.positional.builder import PositionalBuilder
from ngraph.frontends.positional.checking import expect_axes
from ngraph.frontends.positional.shapes import (
    Invalid,
    as_static,
    dtype_of,
    format_shape,
    fresh_axes,
    names_of,
    shape_of,
)
from ngraph.support.dtypes import BOOL, I64, STORAGE_DTYPES, U8, U64, kind_of

_LOGICAL_KINDS = {"sum": "max", "prod": "min"}
"""The reductions that stand for a sum and a product of bools, which are logical or and logical and."""


def scatter(
    named: AxesBuilder, kind: str, table: SSAValue, updates: SSAValue, indices: Mapping[str, SSAValue]
) -> SSAValue:
    """Scatter along named axes. This extends `AxesBuilder.scatter` to bools, storage types and means."""
    dtype = dtype_of(table)
    # The IR cannot compute in a storage type, such as an 8-bit float, so its bytes are scattered.
    if dtype in STORAGE_DTYPES:
        y = named.scatter(kind, named.bitcast(table, U8), named.bitcast(updates, U8), indices)
        return named.bitcast(y, dtype)
    working_dtype = dtype
    if dtype == BOOL:
        if kind == "mean":
            raise Invalid("bools have no mean")
        kind = _LOGICAL_KINDS.get(kind, kind)
        working_dtype = U8
    elif kind == "mean" and kind_of(dtype) != "f":
        working_dtype = U64 if dtype == U64 else I64
    table = named.cast(table, working_dtype)
    updates = named.cast(updates, working_dtype)
    if kind == "mean":
        y = _scatter_mean(named, table, updates, indices).value
    else:
        y = named.scatter(kind, table, updates, indices)
    return named.cast(y, dtype)


def _scatter_mean(
    named: AxesBuilder, table: SSAValue, updates: SSAValue, indices: Mapping[str, SSAValue]
) -> Expr:
    """Average each element of a table with its updates. Integers round down."""
    dtype = dtype_of(table)
    table_ones = named.full(1, TensorType.of(type_of(table).lengths, I64))
    update_ones = named.full(1, TensorType.of(type_of(updates).lengths, I64))
    counts = named.cast(named.scatter_add(table_ones, update_ones, indices), dtype)

    # A sum may overflow where the mean does not, so each term is divided by its count before it is added.
    def sum_of_divided(divide: Callable[[Expr, SSAValue], Expr]) -> Expr:
        divided_updates = divide(named.expr(updates), named.gather(counts, indices))
        divided_table = divide(named.expr(table), counts)
        return named.expr(named.scatter_add(divided_table.value, divided_updates.value, indices))

    if kind_of(dtype) != "f":
        return sum_of_divided(operator.floordiv) + sum_of_divided(operator.mod) // counts
    # Floats use the plain sum where it is finite, since that rounds less.
    total = named.expr(named.scatter_add(table, updates, indices))
    return where(abs(total) < np.inf, total / counts, sum_of_divided(operator.truediv))


def scatter_leading(
    build: PositionalBuilder, kind: str, table: SSAValue, indices: Sequence[SSAValue], updates: SSAValue
) -> SSAValue:
    """Scatter along a table's first axes, with one index tensor for each.

    The updates have the indices' shape, followed by the table's other axes.
    """
    index_axes = fresh_axes(shape_of(indices[0]), names_of(table))
    named_indices = {
        name: build.rename(index, list(index_axes))
        for name, index in zip(names_of(table), indices, strict=False)
    }
    other_axes = type_of(table).data.axes[len(indices) :]
    updates = expect_axes(build, updates, "the updates", [*index_axes.items(), *other_axes])
    return scatter(build.named, kind, table, updates, named_indices)


def scatter_nd(
    build: PositionalBuilder, kind: str, table: SSAValue, indices: SSAValue, updates: SSAValue
) -> SSAValue:
    """Scatter at index tuples. Each lies along the last axis of `indices`, and indexes the first axes."""
    shape = shape_of(indices)
    if not shape or as_static(shape[-1]) > len(shape_of(table)):
        raise Invalid(
            f"indices of shape {format_shape(shape)} do not fit data of shape {format_shape(shape_of(table))}"
        )
    tuple_length = as_static(shape[-1])
    if tuple_length > 0:
        return scatter_leading(build, kind, table, build.unstack(indices, -1, tuple_length), updates)
    # An empty tuple addresses the whole table, which is index 0 of a new axis.
    wrapped = build.unsqueeze(table, [0])
    zeros = build.full(shape[:-1], 0, I64)
    return build.squeeze(scatter_leading(build, kind, wrapped, [zeros], updates), [0])
