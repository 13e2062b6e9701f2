"""Tensors that follow from positions: ranges, diagonals and one-hot rows."""

import numpy as np
from xdsl.ir import SSAValue

from ngraph.dialects.symbolic.lengths import Length
from ngraph.frontends.positional.builder import PositionalBuilder
from ngraph.frontends.positional.shapes import dtype_of
from ngraph.support.dtypes import F64, I64, DType, kind_of


def progression(
    build: PositionalBuilder, start: SSAValue, limit: SSAValue, step: SSAValue, counted_in: DType = F64
) -> SSAValue:
    """As NumPy's `arange`, of scalars. Formats differ in the type in which floats' steps are counted."""
    known, f, cast, dtype = build.evaluator, build.apply, build.named.cast, dtype_of(start)
    known.check(f("not_equal", step, 0), "a step cannot be 0")
    if kind_of(dtype) == "f":
        ratio = f("div", cast(f("sub", limit, start), counted_in), cast(step, counted_in))
        known.check(f("less", f("abs", ratio), np.inf), "its start, limit and step give no range")
        (count,) = known.integers(f("ceil", ratio))
    else:
        first, end, stride = (known.integers(x)[0] for x in (start, limit, step))
        count = known.compute("neg", known.compute("floor_div", known.compute("sub", first, end), stride))
    steps = build.arange(known.length(known.compute("max", count, 0)), dtype)
    return f("add", f("mul", steps, step), start)


def diagonal_numbers(build: PositionalBuilder, rows: Length, columns: Length) -> SSAValue:
    """How far above the main diagonal each element of a matrix is, in i64."""
    return build.apply("sub", build.arange(columns, I64), build.unsqueeze(build.arange(rows, I64), [1]))


def one_hot(
    build: PositionalBuilder, indices: SSAValue, depth: Length, on: SSAValue, off: SSAValue, axis: int
) -> SSAValue:
    """An index that is negative or too large turns nothing on."""
    build.evaluator.require(depth, f"the depth cannot be negative, but is {depth}")
    places = build.unsqueeze(build.named.cast(indices, I64), [-1])
    is_on = build.apply("equal", places, build.arange(depth, I64))
    return build.move_axis(build.apply("where", is_on, on, off), -1, axis)
