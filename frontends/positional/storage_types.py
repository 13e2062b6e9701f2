"""Conversions to and from the storage types, such as 8-bit floats and 4-bit integers.

The IR cannot compute in a storage type. Each element takes one byte, its code, so a conversion is integer
arithmetic on that byte.
"""

import ml_dtypes
import numpy as np

from ngraph.dialects.operators import clip, maximum, minimum, rint, where
from ngraph.dialects.tensor_axes import Expr
from ngraph.support.dtypes import (
    BY_NAME,
    F32,
    F64,
    I32,
    I64,
    STORAGE_DTYPES,
    STORAGE_TYPES,
    U8,
    U64,
    DType,
    kind_of,
)

E8M0 = STORAGE_TYPES["f8e8m0fnu"]
"""The type that holds only powers of two, with no sign and no zero."""
_E8M0_BIAS = 127
_E8M0_NAN = 255
_U32 = BY_NAME["u32"]
_F32_MANTISSA_BITS = 23
_F64_PRECISION = 53
"""The significant bits of an f64, its implicit leading bit included."""


def is_integer(dtype: DType) -> bool:
    """Tell whether a type holds integers. Unlike `kind_of`, this knows the storage types."""
    return "int" in dtype.name


def bit_width(dtype: DType) -> int:
    """Return the bits that an element has in a packed file, which may be fewer than it takes in memory."""
    if dtype not in STORAGE_DTYPES:
        return 8 * dtype.itemsize
    info = ml_dtypes.iinfo(dtype) if is_integer(dtype) else ml_dtypes.finfo(dtype)
    return int(info.bits)


def integer_range(dtype: DType) -> tuple[int, int]:
    """Return the lowest and the highest value of an integer type."""
    limits = ml_dtypes.iinfo(dtype)
    return int(limits.min), int(limits.max)


def _has_negative_zero(dtype: DType) -> bool:
    """Tell whether a float type has a -0. One that has none uses that code for its only NaN."""
    return bool(np.signbit(np.array(-0.0, dtype).astype(F32)))


def _can_represent(value: float, dtype: DType) -> bool:
    return np.array_equal(np.array(value, dtype).astype(F32), value, equal_nan=True)


def _code_of(value: float, dtype: DType) -> int:
    return int(np.array(value, dtype).view(U8))


def _sign_mask(dtype: DType) -> int:
    return 1 << (bit_width(dtype) - 1)


# Decoding.


def decode(x: Expr) -> Expr:
    """Convert a storage type to i32 or f32, which hold all its values. Any other type is left as it is."""
    dtype = x.dtype
    if dtype not in STORAGE_DTYPES:
        return x
    code = x.bitcast(U8).cast(I32)
    if is_integer(dtype):
        low, high = integer_range(dtype)
        return ((code - low) & (high - low)) + low  # This extends the sign of a signed type.
    if dtype == E8M0:
        # The code is an f32's exponent field, except that 0 stands for a subnormal f32.
        power = maximum((code * (1 << _F32_MANTISSA_BITS)).bitcast(F32), 2.0**-_E8M0_BIAS)
        return where(code == _E8M0_NAN, np.nan, power)
    return _decode_float(code, dtype)


def _decode_float(code: Expr, dtype: DType) -> Expr:
    """Return the f32 that an i32 code stands for in a small float type.

    `finfo` gives `nmant`, the number of mantissa bits, and `minexp`, the exponent of the smallest normal
    number.
    """
    info = ml_dtypes.finfo(dtype)
    sign_mask = _sign_mask(dtype)
    magnitude = code & (sign_mask - 1)

    # A normal number needs f32's exponent bias, and its mantissa moved up. A subnormal one is a count.
    rebiased = magnitude + ((info.minexp - np.finfo(F32).minexp) << info.nmant)
    normal = (rebiased * (1 << (_F32_MANTISSA_BITS - info.nmant))).bitcast(F32)
    subnormal = magnitude.cast(F32) * float(info.smallest_subnormal)
    y = where(magnitude < (1 << info.nmant), subnormal, normal)

    # Any codes above the largest number's are NaN, except that the first may be infinity.
    largest = _code_of(float(info.max), dtype)
    if largest < sign_mask - 1:
        y = where(magnitude > largest, np.nan, y)
    if _can_represent(np.inf, dtype):
        y = where(magnitude == largest + 1, np.inf, y)

    y = where((code & sign_mask) == 0, y, -y)
    if _has_negative_zero(dtype):
        return y
    return where(code == sign_mask, np.nan, y)


# Encoding.


def convert(x: Expr, dtype: DType, saturate: bool = True, rounding: str = "up") -> Expr:
    """Cast between any two types, storage types included.

    Into a storage type, values round to the nearest, ties to even, and integers wrap. A float that is out of
    range becomes the largest if `saturate`, and otherwise infinity or NaN, where the type has one. In a type
    with no NaN, NaN becomes the largest too. `rounding` is for `E8M0` alone: "up", "down" or "nearest".
    """
    x = decode(x)
    if dtype not in STORAGE_DTYPES:
        return x.cast(dtype)
    if is_integer(dtype):
        integer = _round_to_integer(x, dtype) if kind_of(x.dtype) == "f" else x
        code = integer.cast(U8) & ((1 << bit_width(dtype)) - 1)
    elif dtype == E8M0:
        code = _encode_e8m0(x, saturate, rounding)
    else:
        code = _encode_float(x, dtype, saturate)
    return code.cast(U8).bitcast(dtype)


def _round_to_integer(x: Expr, dtype: DType) -> Expr:
    """Round a float to an i32, on its way to a small integer type.

    A float whose integer part is out of range has no defined result. It wraps, as in `ml_dtypes` 0.6.
    """
    low, high = integer_range(dtype)
    is_in_range = (x > low - 1) & (x < high + 1)
    return where(is_in_range, clip(rint(x), low, high), x).cast(I32)


def _encode_float(x: Expr, dtype: DType, saturate: bool) -> Expr:
    """Return the code of x in a small float type, as an i32."""
    # An f64 must not be rounded twice. An integer that an f32 would round is out of range anyway.
    wide, signed, unsigned = (F64, I64, U64) if x.dtype == F64 else (F32, I32, _U32)
    x = x.cast(wide)
    source = np.finfo(wide)
    target = ml_dtypes.finfo(dtype)
    magnitude = abs(x)

    # To round ties to even, add just under a half, and 1 more if the kept part is odd. A carry out of the
    # mantissa correctly raises the exponent.
    bits = magnitude.bitcast(unsigned)
    dropped_bits = source.nmant - target.nmant
    under_half = (1 << (dropped_bits - 1)) - 1
    last_kept_bit = (bits >> dropped_bits) & 1
    rounded = (bits + under_half + last_kept_bit) >> dropped_bits
    normal = rounded.cast(I32) - ((target.minexp - source.minexp) << target.nmant)
    subnormal = rint(magnitude * (1 / float(target.smallest_subnormal))).cast(I32)
    code = where(magnitude < float(target.smallest_normal), subnormal, normal)

    # The code after the largest number's is infinity, or else NaN.
    largest = _code_of(float(target.max), dtype)
    has_nan = _can_represent(np.nan, dtype)
    overflow_code = largest + 1 if has_nan and not saturate else largest
    code = minimum(code, overflow_code)

    is_nan = x != x
    is_negative = x.bitcast(signed) < 0
    # In such a type the code of -0 means NaN, so a number that rounds to zero loses its sign.
    if not _has_negative_zero(dtype):
        is_negative = is_negative & (code != 0)
    if has_nan:
        code = where(is_nan, _code_of(np.nan, dtype), code)
    code = where(is_negative, code | _sign_mask(dtype), code)
    return code if has_nan else where(is_nan, largest, code)


def _encode_e8m0(x: Expr, saturate: bool, rounding: str) -> Expr:
    """Return the code of |x| in `E8M0`, as an i32."""
    if x.dtype in (I64, U64):
        # The low bits that an f64 could round away are gathered into a sticky bit, which it keeps.
        low_bits = (1 << (64 - _F64_PRECISION)) - 1
        high_bits = int(~np.array(low_bits, x.dtype))
        with_sticky_bit = (x | ((x & low_bits) + low_bits)) & high_bits
        x = where(x > (1 << _F64_PRECISION), with_sticky_bit, x)
    magnitude = abs(x.cast(F64))
    clamped = clip(magnitude, 2.0**-_E8M0_BIAS, 2.0**_E8M0_BIAS)

    # The increment carries into the exponent of each number that is to be rounded up.
    info = np.finfo(F64)
    increment = {"up": (1 << info.nmant) - 1, "nearest": 1 << (info.nmant - 1), "down": 0}[rounding]
    exponent = (clamped.bitcast(U64) + increment) >> info.nmant
    f64_bias = info.maxexp - 1
    code = exponent.cast(I32) - (f64_bias - _E8M0_BIAS)

    # Only NaN differs from itself. Without saturation, whatever was clamped becomes NaN too.
    has_code = magnitude == (magnitude if saturate else clamped)
    return where(has_code, code, _E8M0_NAN)
