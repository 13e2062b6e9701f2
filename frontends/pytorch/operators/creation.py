"""ATen's operators that make a tensor from numbers alone. An `empty` tensor holds zeros."""

from collections.abc import Sequence
from typing import Any

from xdsl.ir import SSAValue

from ngraph.dialects.operators import where
from ngraph.dialects.tensor_axes import Expr
from ngraph.frontends.positional import Integer, dtype_of, shape_of
from ngraph.frontends.positional.patterns import diagonal_numbers, progression
from ngraph.frontends.pytorch.call import Call, Scalar, translates
from ngraph.support.dtypes import F64, I64, kind_of


@translates("full", "prims.full")
def full(op: Call, shape: Sequence[Integer], value: Scalar, **options: Any) -> SSAValue:
    return op.build.expand(op.tensor(value, op.dtype), op.shape(shape))


@translates("zeros", "ones", "empty", "empty_strided", "empty_permuted", "_efficientzerotensor")
@translates("prims.empty_strided", "prims.empty_permuted")
def zeros_or_ones(op: Call, shape: Sequence[Integer], *strides: Any, **options: Any) -> SSAValue:
    return full(op, shape, int("ones" in op.name))


@translates("new_zeros", "new_ones", "new_empty", "new_empty_strided")
def new_zeros_or_ones(op: Call, x: SSAValue, shape: Sequence[Integer], *strides: Any) -> SSAValue:
    return zeros_or_ones(op, shape)


@translates("zeros_like", "ones_like", "empty_like", "zero")
def zeros_or_ones_like(op: Call, x: SSAValue) -> SSAValue:
    return zeros_or_ones(op, shape_of(x))


@translates("new_full")
def new_full(op: Call, x: SSAValue, shape: Sequence[Integer], value: Scalar) -> SSAValue:
    return full(op, shape, value)


@translates("full_like", "fill", "prims.fill")
def full_like(op: Call, x: SSAValue, value: Scalar) -> SSAValue:
    return full(op, shape_of(x), value)


@translates("scalar_tensor")
def scalar_tensor(op: Call, value: Scalar) -> SSAValue:
    return op.tensor(value, op.dtype)


@translates("eye")
def eye(op: Call, rows: Integer, columns: Integer | None = None) -> Expr:
    shape = op.shape([rows, rows if columns is None else columns])
    return op.build.expr(diagonal_numbers(op.build, *shape)) == 0


@translates("arange")
def arange(op: Call, *bounds: Scalar) -> SSAValue:
    defaults = (0, bounds[0], 1) if len(bounds) == 1 else (*bounds, 1)
    start, end, step = defaults[:3]
    has_floats = any(
        isinstance(n, float) or (isinstance(n, SSAValue) and kind_of(dtype_of(n)) == "f") for n in bounds
    )
    dtype = F64 if has_floats else I64
    y = progression(op.build, op.tensor(start, dtype), op.tensor(end, dtype), op.tensor(step, dtype))
    if has_floats and kind_of(op.dtype) != "f":
        # PyTorch counts the elements in floats, but computes them from the truncated start and step.
        positions = op.build.expr(op.build.arange(shape_of(y)[0], I64))
        y = (positions * op.tensor(step, I64) + op.tensor(start, I64)).value
    return y


@translates("prims.iota")
def iota(op: Call, length: Integer, *, start: Integer, step: Integer, requires_grad: bool) -> Expr:
    positions = op.build.expr(op.build.arange(op.length(length), I64))
    return positions * op.tensor(step, I64) + op.tensor(start, I64)


def _spaced(op: Call, first: Expr, last: Expr, count: Integer) -> Expr:
    """Return evenly spaced numbers. Each half counts from its own end, so both ends are exact."""
    length = op.length(count)
    positions = op.build.expr(op.build.arange(length, first.dtype))
    gaps = op.expr(length - 1, first.dtype)
    step = (last - first) / gaps
    is_first_half = positions < op.expr(length // 2, first.dtype)
    y = where(is_first_half, first + step * positions, last - step * (gaps - positions))
    return where(gaps == 0, first, y)


@translates("linspace")
def linspace(op: Call, start: Scalar, end: Scalar, count: Integer) -> Expr:
    # The ends are rounded to the result's type first, even if that is an integer.
    first, last = (op.expr(n, op.working_dtype).cast(F64) for n in (start, end))
    return _spaced(op, first, last, count)


@translates("logspace")
def logspace(op: Call, start: Scalar, end: Scalar, count: Integer, base: float) -> Expr:
    first, last = (op.expr(n, op.working_dtype).cast(F64) for n in (start, end))
    return op.expr(base, F64) ** _spaced(op, first, last, count)
