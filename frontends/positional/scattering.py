"""Writing at given positions, in every element type."""

from collections.abc import Mapping, Sequence

import numpy as np
from xdsl.ir import SSAValue

from ngraph.dialects.tensor_axes import AxesBuilder, TensorType, type_of
from ngraph.frontends.positional.builder import PositionalBuilder
from ngraph.frontends.positional.checking import shaped
from ngraph.frontends.positional.shapes import (
    Invalid,
    dtype_of,
    fixed,
    fresh_axes,
    names_of,
    shape_of,
    shown,
)
from ngraph.support.dtypes import BOOL, CODED, I64, U8, U64, kind_of


def scatter(
    named: AxesBuilder, kind: str, table: SSAValue, updates: SSAValue, indices: Mapping[str, SSAValue]
) -> SSAValue:
    """`kind` is last, sum, prod, max, min or mean. A reduction includes the table's own element."""
    dtype = dtype_of(table)
    if dtype in CODED:
        table, updates = named.bitcast(table, U8), named.bitcast(updates, U8)
        return named.bitcast(named.scatter(kind, table, updates, indices), dtype)
    if dtype == BOOL:
        if kind == "mean":
            raise Invalid("bools have no mean")
        kind, wide = {"sum": "max", "prod": "min"}.get(kind, kind), U8
    elif kind == "mean" and kind_of(dtype) != "f":
        wide = U64 if dtype == U64 else I64
    else:
        wide = dtype
    table, updates = named.cast(table, wide), named.cast(updates, wide)
    y = (
        _mean(named, table, updates, indices)
        if kind == "mean"
        else named.scatter(kind, table, updates, indices)
    )
    return named.cast(y, dtype)


def scatter_nd(
    build: PositionalBuilder, kind: str, table: SSAValue, indices: SSAValue, updates: SSAValue
) -> SSAValue:
    """The indices' last axis holds a position on each of the table's first axes."""
    shape = shape_of(indices)
    if not shape or (depth := fixed(shape[-1])) > len(shape_of(table)):
        raise Invalid(f"indices of shape {shown(shape)} do not fit data of shape {shown(shape_of(table))}")
    if depth:
        columns = build.unstack(indices, -1, depth)
    else:  # Each update is of the whole table.
        table, columns = build.unsqueeze(table, [0]), [build.full(shape[:-1], 0, I64)]
    y = scatter_leading(build, kind, table, columns, updates)
    return y if depth else build.squeeze(y, [0])


def scatter_leading(
    build: PositionalBuilder, kind: str, table: SSAValue, indices: Sequence[SSAValue], updates: SSAValue
) -> SSAValue:
    """With an index tensor for each of the first axes. The updates have their shape, then the other axes."""
    own = fresh_axes(shape_of(indices[0]), names_of(table))
    places = {
        name: build.rename(index, list(own)) for name, index in zip(names_of(table), indices, strict=False)
    }
    updates = shaped(build, updates, "the updates", [*own.items(), *type_of(table).data.axes[len(indices) :]])
    return scatter(build.named, kind, table, updates, places)


def _mean(
    named: AxesBuilder, table: SSAValue, updates: SSAValue, indices: Mapping[str, SSAValue]
) -> SSAValue:
    """Integers round down. The sum may overflow where the mean does not, so the terms are divided too."""
    f, dtype = named.apply, dtype_of(table)
    ones = (named.full(1, TensorType.of(type_of(x).lengths, I64)) for x in (table, updates))
    counts = named.cast(named.scatter_add(next(ones), next(ones), indices), dtype)

    def total(function: str) -> SSAValue:
        terms = f(function, updates, named.gather(counts, indices))
        return named.scatter_add(f(function, table, counts), terms, indices)

    if kind_of(dtype) != "f":
        return f("add", total("floor_div"), f("floor_div", total("mod"), counts))
    plain = named.scatter_add(table, updates, indices)
    return f("where", f("less", f("abs", plain), np.inf), f("div", plain, counts), total("div"))
