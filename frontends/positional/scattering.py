"""Writing at given positions, in every element type."""

from collections.abc import Mapping

import numpy as np
from xdsl.ir import SSAValue

from ngraph.dialects.tensor_axes import AxesBuilder, TensorType, type_of
from ngraph.frontends.positional.shapes import Invalid, dtype_of
from ngraph.support.dtypes import BOOL, CODED, I64, U8, U64, kind_of, widened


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
        wide = widened(dtype) if kind in ("sum", "prod", "mean") else dtype
    table, updates = named.cast(table, wide), named.cast(updates, wide)
    y = (
        _mean(named, table, updates, indices)
        if kind == "mean"
        else named.scatter(kind, table, updates, indices)
    )
    return named.cast(y, dtype)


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
