"""Conversions between f32 and the 16-bit floats, which the loops level holds as their bits.

They are integer code, for targets with no such instruction. There LLVM's own would call helper functions.
"""

from xdsl.dialects.builtin import i32
from xdsl.ir import SSAValue

from ngraph.dialects.operators import minimum, where
from ngraph.support.dtypes import BF16, BY_NAME, F32, I32, DType
from ngraph.transforms.loops.expr import Expr, copysign
from ngraph.transforms.loops.values import ValueBuilder

I16 = BY_NAME["i16"]
U16 = BY_NAME["u16"]
U32 = BY_NAME["u32"]

_REBIAS = (127 - 15) << 23
"""The difference between the exponent biases of f32 and f16, shifted to an f32's exponent field."""
_EXTRA_FRACTION_BITS = 13
"""The number of fraction bits that f32 has and f16 lacks."""

# Bit patterns.
_F16_SIGN = 0x8000
_F16_MAGNITUDE = 0x7FFF
_F16_SMALLEST_NORMAL = 0x400
_F16_INFINITY = 0x7C00
_F16_NAN = 0x7E00
_BF16_NAN = 0x7FC0
_F32_ONE_HALF = 0x3F000000


def widen(build: ValueBuilder, half: SSAValue, dtype: DType) -> SSAValue:
    """Convert the bits of an f16 or a bf16 to an f32, which is exact."""
    bits = Expr(build, half, U16).convert(U32)
    if dtype == BF16:
        return (bits << 16).bitcast(F32).value
    magnitude = bits & _F16_MAGNITUDE
    # Adding the bias twice takes the exponent of an infinity or a NaN to all ones.
    is_special = magnitude >= _F16_INFINITY
    rebias = where(is_special, bits.wrap(build.constant(2 * _REBIAS, i32)), _REBIAS)
    normal = ((magnitude << _EXTRA_FRACTION_BITS) + rebias).bitcast(F32)
    subnormal = magnitude.bitcast(I32).convert(F32) * 2.0**-24
    unsigned = where(magnitude < _F16_SMALLEST_NORMAL, subnormal, normal)
    return copysign(unsigned, (bits << 16).bitcast(F32)).value


def narrow(build: ValueBuilder, value: SSAValue, dtype: DType) -> SSAValue:
    """Convert an f32 to the bits of an f16 or a bf16, rounding to the nearest with ties to even."""
    x = Expr(build, value, F32)
    bits = x.bitcast(U32)
    is_nan = x != x
    if dtype == BF16:
        return where(is_nan, _BF16_NAN, _round_off(bits, 16)).convert(I16).value
    magnitude = abs(x)
    rounded = _round_off(magnitude.bitcast(U32) - _REBIAS, _EXTRA_FRACTION_BITS)
    normal = minimum(rounded, _F16_INFINITY)
    # The last place of an f32 near 0.5 is the unit of f16's subnormals, so this sum does the rounding.
    subnormal = (magnitude + 0.5).bitcast(I32) - _F32_ONE_HALF
    unsigned = where(is_nan, _F16_NAN, where(magnitude < 2.0**-14, subnormal, normal))
    sign = (bits >> 16) & _F16_SIGN
    return (unsigned | sign).convert(I16).value


def _round_off(bits: Expr, count: int) -> Expr:
    """Drop the low `count` bits of a u32, rounding to the nearest with ties to even. Return an i32."""
    last_kept_bit = (bits >> count) & 1
    just_under_half = (1 << (count - 1)) - 1
    return ((bits + just_under_half + last_kept_bit) >> count).bitcast(I32)
