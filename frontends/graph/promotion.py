"""Type promotion, much as in NumPy. A plain number is weakly typed: it takes the type of the op beside it."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from ngraph.frontends.graph.leaves import as_operand, constant
from ngraph.frontends.graph.nodes import Op
from ngraph.support.dtypes import BOOL, F32, I64, DType, kind_of, widened


def promote(a: DType, b: DType) -> DType:
    """Return the type of a result that combines two types. A float beside an integer keeps its own type."""
    if a == b:
        return a
    floats = [dtype for dtype in (a, b) if kind_of(dtype) == "f"]
    if len(floats) == 1:
        return floats[0]
    return np.result_type(widened(a), widened(b))


def float_type_for(dtype: DType) -> DType:
    """Return the result type of a function such as `exp`: a float's own, or else float32 or float64."""
    return dtype if kind_of(dtype) == "f" else np.result_type(dtype, F32)


def is_number(x: Any) -> bool:
    """Tell whether x is a Python or NumPy scalar, and so is weakly typed."""
    return isinstance(x, int | float | np.generic) or (isinstance(x, np.ndarray) and not x.ndim)


def _promote_with_number(dtype: DType, number: Any) -> DType:
    """Return `dtype`, unless the number is of a higher kind. The order is bool, integer, float."""
    if kind_of(dtype) == "f":
        return dtype
    is_python_int = isinstance(number, int) and not isinstance(number, bool)
    number_kind = "i" if is_python_int else kind_of(np.asarray(number).dtype)
    if number_kind == "f":
        return F32
    if dtype == BOOL and number_kind != "b":
        return I64
    return dtype


def common_type(values: Sequence[Any], default: DType = F32) -> DType:
    """Return the type that ops, arrays and numbers promote to. Numbers alone start from `default`."""
    strong_types = [x.dtype if isinstance(x, Op) else F32 for x in values if not is_number(x)]
    common = reduce(promote, strong_types or [default])
    for x in values:
        if is_number(x):
            common = _promote_with_number(common, x)
    return common


def weak_operand(x: Any, dtype: DType) -> Op:
    """Return x as an op. A number gets the type that it has beside `dtype`, and an array gets float32."""
    if is_number(x):
        return constant(x, dtype=_promote_with_number(dtype, x))
    return as_operand(x)


def typed_operand(x: Any, dtype: DType) -> Op:
    """Return x as an op. A number or an array gets exactly `dtype`, and an op keeps its own type."""
    return as_operand(x) if isinstance(x, Op) else constant(x, dtype=dtype)


def promote_operands(values: Sequence[Any]) -> tuple[list[Op], DType]:
    """Return the values as ops, and the type that they promote to. The caller converts them to that."""
    common = common_type(values)
    return [weak_operand(x, common) for x in values], common
