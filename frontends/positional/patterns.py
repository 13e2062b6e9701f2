"""Tensors that are computed from element positions: ranges, diagonals and one-hot rows.

`evaluator.require(n, message)` requires that n is at least 0, while importing or else in each call.
"""

import numpy as np
from xdsl.ir import SSAValue

from ngraph.dialects.operators import ceil, maximum, where
from ngraph.dialects.symbolic.lengths import Length
from ngraph.frontends.positional.builder import PositionalBuilder
from ngraph.frontends.positional.shapes import dtype_of
from ngraph.support.dtypes import F64, I64, DType, kind_of


def progression(
    build: PositionalBuilder, start: SSAValue, limit: SSAValue, step: SSAValue, counted_in: DType = F64
) -> SSAValue:
    """Return NumPy's `arange(start, limit, step)` of three scalars.

    Formats differ in the type in which they work out the length of a float range, which is `counted_in`.
    """
    evaluator = build.evaluator
    dtype = dtype_of(start)
    evaluator.check((build.expr(step) != 0).value, "a step cannot be 0")
    if kind_of(dtype) == "f":
        distance = build.expr(limit) - start
        ratio = distance.cast(counted_in) / build.expr(step).cast(counted_in)
        evaluator.check((abs(ratio) < np.inf).value, "its start, limit and step give no range")
        count = evaluator.expr(evaluator.integers(ceil(ratio).value)[0])
    else:
        first, end, stride = (evaluator.expr(evaluator.integers(x)[0]) for x in (start, limit, step))
        count = -((first - end) // stride)  # This divides `end - first`, rounding up.
    positions = build.expr(build.arange(maximum(count, 0).to_length(), dtype))
    return (positions * step + start).value


def diagonal_numbers(build: PositionalBuilder, rows: Length, columns: Length) -> SSAValue:
    """Return an i64 matrix of `column - row`, which is how far each element is above the main diagonal."""
    column = build.expr(build.arange(columns, I64))
    row = build.unsqueeze(build.arange(rows, I64), [1])
    return (column - row).value


def one_hot(
    build: PositionalBuilder, indices: SSAValue, depth: Length, on: SSAValue, off: SSAValue, axis: int
) -> SSAValue:
    """Return `on` at each index along a new axis, and `off` elsewhere. An index out of range sets nothing."""
    build.evaluator.require(depth, f"the depth cannot be negative, but is {depth}")
    chosen = build.expr(build.unsqueeze(build.named.cast(indices, I64), [-1]))
    y = where(chosen == build.arange(depth, I64), on, off)
    return build.move_axis(y.value, -1, axis)
