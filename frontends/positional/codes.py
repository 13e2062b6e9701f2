"""Conversions to and from the storage types, as arithmetic on their bytes."""

from typing import Any

import ml_dtypes
import numpy as np
from xdsl.ir import SSAValue

from ngraph.dialects.tensor_axes import AxesBuilder
from ngraph.frontends.positional.shapes import dtype_of
from ngraph.support.dtypes import BY_NAME, CODED, F32, F64, I32, I64, STORAGE_TYPES, U8, U64, DType, kind_of

E8M0 = STORAGE_TYPES["f8e8m0fnu"]
"""Powers of two, with no sign and no zero."""
_U32 = BY_NAME["u32"]
_E8M0_BIAS, _E8M0_NAN = 127, 255


def is_integer(dtype: DType) -> bool:
    """Storage types included."""
    return "int" in dtype.name


def bit_width(dtype: DType) -> int:
    if dtype not in CODED:
        return 8 * dtype.itemsize
    return int((ml_dtypes.iinfo if is_integer(dtype) else ml_dtypes.finfo)(dtype).bits)


def integer_range(dtype: DType) -> tuple[int, int]:
    limits = ml_dtypes.iinfo(dtype)
    return int(limits.min), int(limits.max)


def has_negative_zero(dtype: DType) -> bool:
    """A float without one uses that code for its only NaN."""
    return bool(np.signbit(np.array(-0.0, dtype).astype(F32)))


def _code(value: Any, dtype: DType) -> int:
    return int(np.array(value, dtype).view(U8))


def _has(value: float, dtype: DType) -> bool:
    return np.array_equal(np.array(value, dtype).astype(F32), value, equal_nan=True)


def decoded(named: AxesBuilder, x: SSAValue) -> SSAValue:
    """A storage type's values as i32 or f32, which hold them all. Other types are left as they are."""
    f, dtype = named.apply, dtype_of(x)
    if dtype not in CODED:
        return x
    code = named.cast(named.bitcast(x, U8), I32)
    if is_integer(dtype):
        low, high = integer_range(dtype)
        return f("add", f("and", f("sub", code, low), high - low), low)
    if dtype == E8M0:
        power = f("max", named.bitcast(f("mul", code, 1 << 23), F32), 2.0**-_E8M0_BIAS)
        return f("where", f("equal", code, _E8M0_NAN), np.nan, power)
    info, sign = ml_dtypes.finfo(dtype), 1 << bit_width(dtype) - 1
    size, largest = f("and", code, sign - 1), _code(info.max, dtype)
    rebiased = f("add", size, (info.minexp - np.finfo(F32).minexp) << info.nmant)
    normal = named.bitcast(f("mul", rebiased, 1 << 23 - info.nmant), F32)
    subnormal = f("mul", named.cast(size, F32), float(info.smallest_subnormal))
    y = f("where", f("less", size, 1 << info.nmant), subnormal, normal)
    if largest < sign - 1:
        y = f("where", f("greater", size, largest), np.nan, y)
    if _has(np.inf, dtype):
        y = f("where", f("equal", size, largest + 1), np.inf, y)
    y = f("where", f("equal", f("and", code, sign), 0), y, f("neg", y))
    return y if has_negative_zero(dtype) else f("where", f("equal", code, sign), np.nan, y)


def converted(
    named: AxesBuilder, x: SSAValue, dtype: DType, saturate: bool = True, rounding: str = "up"
) -> SSAValue:
    """A cast between any two types.

    Into a storage type, values round to the nearest, ties to even, and integers wrap. A float that is out of
    range becomes the largest if `saturate`, and otherwise infinity or NaN, where the type has one. Where it
    has no NaN, that becomes the largest too.
    `rounding` is for `E8M0` alone: "up", "down" or "nearest".
    """
    x = decoded(named, x)
    if dtype not in CODED:
        return named.cast(x, dtype)
    if is_integer(dtype):
        whole = _rounded(named, x, dtype) if kind_of(dtype_of(x)) == "f" else x
        code = named.apply("and", named.cast(whole, U8), (1 << bit_width(dtype)) - 1)
    elif dtype == E8M0:
        code = _exponent_code(named, x, saturate, rounding)
    else:
        code = _float_code(named, x, dtype, saturate)
    return named.bitcast(named.cast(code, U8), dtype)


def _rounded(named: AxesBuilder, x: SSAValue, dtype: DType) -> SSAValue:
    """A float whose whole part is out of range has no defined result. It wraps, as in `ml_dtypes` 0.6."""
    f, (low, high) = named.apply, integer_range(dtype)
    is_inside = f("and", f("greater", x, low - 1), f("less", x, high + 1))
    return named.cast(f("where", is_inside, f("min", f("max", f("round", x), low), high), x), I32)


def _float_code(named: AxesBuilder, x: SSAValue, dtype: DType, saturate: bool) -> SSAValue:
    # An f64 must not be rounded twice. An integer that an f32 would round is out of range anyway.
    wide, signed, unsigned = (F64, I64, U64) if dtype_of(x) == F64 else (F32, I32, _U32)
    f, x, info, source = named.apply, named.cast(x, wide), ml_dtypes.finfo(dtype), np.finfo(wide)
    size, dropped = f("abs", x), source.nmant - info.nmant
    bits = named.bitcast(size, unsigned)
    # Just under a half is added, and the rest of it to an odd number. A carry runs on into the exponent.
    odd = f("and", f("shift_right", bits, dropped), 1)
    kept = f("shift_right", f("add", f("add", bits, (1 << dropped - 1) - 1), odd), dropped)
    normal = f("sub", named.cast(kept, I32), (info.minexp - source.minexp) << info.nmant)
    subnormal = named.cast(f("round", f("mul", size, 1 / float(info.smallest_subnormal))), I32)
    code = f("where", f("less", size, float(info.smallest_normal)), subnormal, normal)

    sign, largest, has_nan = 1 << bit_width(dtype) - 1, _code(info.max, dtype), _has(np.nan, dtype)
    # The code after the largest number's is infinity, or else NaN.
    code = f("min", code, largest + (has_nan and not saturate))
    is_nan, is_negative = f("not_equal", x, x), f("less", named.bitcast(x, signed), 0)
    if not has_negative_zero(dtype):
        is_negative = f("and", is_negative, f("not_equal", code, 0))
    if has_nan:
        code = f("where", is_nan, _code(np.nan, dtype), code)
    code = f("where", is_negative, f("or", code, sign), code)
    return code if has_nan else f("where", is_nan, largest, code)


def _exponent_code(named: AxesBuilder, x: SSAValue, saturate: bool, rounding: str) -> SSAValue:
    f, info = named.apply, np.finfo(F64)
    if dtype_of(x) in (I64, U64):
        # Bits that an f64 would round away are gathered into one that it keeps.
        sticky = f("and", f("or", x, f("add", f("and", x, 2047), 2047)), int(~np.array(2047, dtype_of(x))))
        x = f("where", f("greater", x, 1 << 53), sticky, x)
    size = f("abs", named.cast(x, F64))
    inside = f("min", f("max", size, 2.0**-_E8M0_BIAS), 2.0**_E8M0_BIAS)
    nudge = {"up": (1 << info.nmant) - 1, "nearest": 1 << info.nmant - 1, "down": 0}[rounding]
    exponent = f("shift_right", f("add", named.bitcast(inside, U64), nudge), info.nmant)
    code = f("sub", named.cast(exponent, I32), info.maxexp - 1 - _E8M0_BIAS)
    return f("where", f("equal", size, size if saturate else inside), code, _E8M0_NAN)
