"""ATen's operators that return a tensor with some of its elements replaced or combined with others."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from xdsl.ir import SSAValue

from ngraph.dialects.operators import maximum, where
from ngraph.dialects.symbolic.lengths import product
from ngraph.dialects.tensor_axes import Expr
from ngraph.frontends.positional import Integer, dtype_of, names_of, scattering, shape_of
from ngraph.frontends.positional.gradients import vjp
from ngraph.frontends.positional.scattering import scatter_leading
from ngraph.frontends.positional.selection import ravel
from ngraph.frontends.positional.slicing import FAR, resolve_slice
from ngraph.frontends.pytorch.call import Call, Scalar, translates, translates_in_f32
from ngraph.frontends.pytorch.operators import indexing
from ngraph.frontends.pytorch.operators.indexing import cut_to_index, nonnegative
from ngraph.frontends.pytorch.operators.shapes import checked_position
from ngraph.support.dtypes import BOOL, I64, extremes, kind_of

_KINDS = {"add": "sum", "multiply": "prod", "amax": "max", "amin": "min"}
"""The IR's names for the reductions that PyTorch calls otherwise."""

Scatter = Callable[[str, SSAValue, SSAValue], SSAValue]
"""A scatter at fixed indices, as a function of its kind, the table and the updates."""


def _combine(
    op: Call, scatter: Scatter, reduce: str, table: SSAValue, updates: SSAValue, include_self: bool
) -> Any:
    """Scatter by a reduction. Without `include_self`, an element that gets any update does not count."""
    build = op.build
    kind = _KINDS.get(reduce, reduce)
    dtype = dtype_of(table)
    if not include_self:
        lowest, highest = extremes(dtype)
        identity = {"prod": 1, "max": lowest, "min": highest}.get(kind, 0)
        table = scatter("last", table, build.full(shape_of(updates), identity, dtype))
    if kind != "mean":
        return scatter(kind, table, updates)
    own_counts = build.full(shape_of(table), include_self, dtype)
    counts = maximum(build.expr(scatter("sum", own_counts, build.full(shape_of(updates), 1, dtype))), 1)
    totals = build.expr(scatter("sum", table, updates))
    return totals / counts if kind_of(dtype) == "f" else totals // counts


@translates_in_f32("scatter", "scatter_reduce")
def scatter(
    op: Call,
    x: SSAValue,
    dim: int,
    index: SSAValue,
    source: Scalar,
    reduce: str = "last",
    include_self: bool = True,
) -> Any:
    build = op.build
    if 0 in shape_of(index):
        return x
    x, axis = op.along(x, dim)
    names = names_of(x)
    index = nonnegative(op, op.at_least_1d(index))
    updates = op.tensor(source, dtype_of(x))
    updates = (
        cut_to_index(op, updates, index) if shape_of(updates) else build.expand(updates, shape_of(index))
    )
    # The index may be shorter than x along any axis, and then that axis gets an index of its own.
    indices = {names[axis]: build.rename(index, names)}
    for position, (name, length) in enumerate(zip(names, shape_of(index), strict=True)):
        if position != axis and length != shape_of(x)[position]:
            indices[name] = build.rename(build.arange(length, I64), [name])

    def at_index(kind: str, table: SSAValue, values: SSAValue) -> SSAValue:
        return scattering.scatter(
            build.named, kind, build.rename(table, names), build.rename(values, names), indices
        )

    return _combine(op, at_index, reduce, x, updates, include_self)


@translates_in_f32("scatter_add")
def scatter_add(op: Call, x: SSAValue, dim: int, index: SSAValue, source: SSAValue) -> Any:
    return scatter(op, x, dim, index, source, "sum")


@translates_in_f32("index_reduce", "index_copy")
def index_reduce(
    op: Call,
    x: SSAValue,
    dim: int,
    index: SSAValue,
    source: SSAValue,
    reduce: str = "last",
    include_self: bool = True,
) -> Any:
    build = op.build
    x, axis = op.along(x, dim)
    names = names_of(x)
    indices = {names[axis]: build.rename(nonnegative(op, op.at_least_1d(index)), [names[axis]])}

    def at_index(kind: str, table: SSAValue, values: SSAValue) -> SSAValue:
        return scattering.scatter(
            build.named, kind, build.rename(table, names), build.rename(values, names), indices
        )

    return _combine(op, at_index, reduce, x, op.at_least_1d(source), include_self)


@translates_in_f32("index_add")
def index_add(op: Call, x: SSAValue, dim: int, index: SSAValue, source: SSAValue, alpha: Scalar) -> Any:
    scaled = source if alpha == 1 else (op.expr(source) * op.expr(alpha)).value
    return index_reduce(op, x, dim, index, scaled, "sum")


@translates_in_f32("index_put", "_unsafe_index_put")
def index_put(
    op: Call, x: SSAValue, given: Sequence[SSAValue | None], values: SSAValue, accumulates: bool
) -> Any:
    build = op.build
    rank = len(shape_of(x))
    values = op.tensor(values, dtype_of(x))
    *whole_axes, last = given
    # Writing one number under a mask needs no list of positions, whose length would depend on the data.
    is_one_mask = last is not None and indexing.is_mask(last) and not any(whole_axes)
    if last is not None and is_one_mask and product(shape_of(values)) == 1 and not accumulates:
        later_axes = rank - len(whole_axes) - len(shape_of(last))
        mask = op.expr(build.unsqueeze(last, range(-later_axes, 0)), BOOL)
        return where(mask, build.reshape(values, []), x)

    found = indexing.advanced_index(op, x, given)
    order = found.to_front(rank)
    table = build.transpose(x, order)
    index_shape = shape_of(found.indices[0])
    others = shape_of(table)[len(found.axes) :]
    start = found.result_position
    shape = [*others[:start], *index_shape, *others[start:]]
    values = build.squeeze(values, range(len(shape_of(values)) - len(shape)))
    updates = build.fit(build.expand(values, shape), shape)
    index_axes = range(start, start + len(index_shape))
    updates = build.transpose(
        updates, [*index_axes, *(axis for axis in range(len(shape)) if axis not in index_axes)]
    )
    y = scatter_leading(build, "sum" if accumulates else "last", table, found.indices, updates)
    return build.transpose(y, np.argsort(order).tolist())


@translates_in_f32("put")
def put(op: Call, x: SSAValue, index: SSAValue, source: SSAValue, accumulates: bool) -> SSAValue:
    build = op.build
    table, positions, updates = (ravel(build, each) for each in (x, index, source))
    y = scatter_leading(build, "sum" if accumulates else "last", table, [positions], updates)
    return build.reshape(y, shape_of(x))


@translates("masked_scatter")
def masked_scatter(op: Call, x: SSAValue, mask: SSAValue, source: SSAValue) -> SSAValue:
    """Fill the masked elements, in row-major order, with the first elements of the source."""
    build = op.build
    shape = build.broadcast_shapes([shape_of(x), shape_of(mask)])
    table, chosen = (build.expr(ravel(build, build.expand(each, shape))) for each in (x, mask))
    # The source gets a spare first element, which the unmasked positions read.
    ranks = where(chosen, build.named.cumsum(chosen.cast(I64).value, names_of(chosen.value)[0]), 0)
    flat_source = ravel(build, source)
    padded = build.named.pad(flat_source, names_of(flat_source)[0], 1, 0, 0)
    return build.reshape(where(chosen, build.gather(padded, [ranks.value], 0), table).value, shape)


@translates_in_f32("masked_scatter_backward")
def masked_scatter_backward(op: Call, grad: SSAValue, mask: SSAValue, shape: Sequence[Integer]) -> SSAValue:
    zeros = op.build.full(op.shape(shape), 0, dtype_of(grad))
    return vjp(op.build, lambda source: masked_scatter(op, grad, mask, source), zeros, grad)


# The inverses of views, which functionalization makes of writes to them.


@translates("slice_scatter")
def slice_scatter(
    op: Call,
    x: SSAValue,
    source: SSAValue,
    dim: int,
    start: Integer | None,
    end: Integer | None,
    step: Integer,
) -> SSAValue:
    build = op.build
    named = build.named
    along = names_of(x)[dim]
    shape = list(shape_of(x))
    length = shape[dim]
    bounds = 0 if start is None else start, FAR if end is None else end
    first, shape[dim], stride = resolve_slice(build.evaluator, length, *bounds, step)
    updates = build.rename(build.fit(op.tensor(source, op.dtype), shape), names_of(x))
    if stride == 1:
        stop = first + shape[dim]
        parts = [named.slice(x, along, 0, first), updates, named.slice(x, along, stop, length - stop)]
        return named.concat([part for part in parts if part is updates or shape_of(part)[dim] != 0], along)
    positions = build.expr(build.arange(shape[dim], I64)) * op.tensor(stride, I64) + op.tensor(first, I64)
    return scattering.scatter(named, "last", x, updates, {along: build.rename(positions.value, [along])})


@translates("select_scatter")
def select_scatter(op: Call, x: SSAValue, source: SSAValue, dim: int, index: Integer) -> Expr:
    build = op.build
    axis = dim % len(shape_of(x))
    positions = build.unsqueeze(build.arange(shape_of(x)[axis], I64), range(1, len(shape_of(x)) - axis))
    is_chosen = build.expr(positions) == op.tensor(checked_position(op, x, dim, index, 1), I64)
    return where(is_chosen, build.unsqueeze(op.tensor(source, op.dtype), [axis]), x)


def _scatter_flat(op: Call, x: SSAValue, positions: SSAValue, source: SSAValue) -> SSAValue:
    flat = scatter_leading(op.build, "last", ravel(op.build, x), [positions], op.tensor(source, op.dtype))
    return op.build.reshape(flat, shape_of(x))


@translates("diagonal_scatter")
def diagonal_scatter(op: Call, x: SSAValue, source: SSAValue, *diagonal: int) -> SSAValue:
    positions = op.build.reshape(op.build.arange(product(shape_of(x)), I64), shape_of(x))
    return _scatter_flat(op, x, indexing.diagonal(op, positions, *diagonal), source)


@translates("as_strided_scatter")
def as_strided_scatter(op: Call, x: SSAValue, source: SSAValue, *view: Any) -> SSAValue:
    order, positions = indexing.storage_positions(op, x, *view)
    y = _scatter_flat(op, op.build.transpose(x, order), positions, source)
    return op.build.transpose(y, np.argsort(order).tolist())
