"""Converting 16-bit floats, which the loops level holds as their bits.

It is integer code, since LLVM's own conversions call helpers that not every machine has.
"""

from xdsl.dialects import arith, math
from xdsl.dialects.builtin import f32, i16, i32
from xdsl.ir import SSAValue

from ngraph.support.dtypes import BF16, DType
from ngraph.transforms.loops.values import Values

_REBIAS = (127 - 15) << 23
"""The difference between the exponent biases of f32 and f16, in place."""


def widen(build: Values, half: SSAValue, dtype: DType) -> SSAValue:
    f, bits = build.apply, build.convert(half, i32, unsigned=True)
    if dtype == BF16:
        return build.bitcast(f(arith.ShLIOp, bits, 16), f32)
    size = f(arith.AndIOp, bits, 0x7FFF)
    rebias = build.select(build.compare("uge", size, 0x7C00), build.constant(2 * _REBIAS, i32), _REBIAS)
    normal = build.bitcast(f(arith.AddiOp, f(arith.ShLIOp, size, 13), rebias), f32)
    subnormal = f(arith.MulfOp, build.convert(size, f32), 2.0**-24)
    value = build.select(build.compare("ult", size, 0x400), subnormal, normal)
    return f(math.CopySignOp, value, build.bitcast(f(arith.ShLIOp, bits, 16), f32))


def narrow(build: Values, value: SSAValue, dtype: DType) -> SSAValue:
    """To the nearest, and halves to even."""
    f, bits = build.apply, build.bitcast(value, i32)
    is_nan = build.compare("une", value, value)
    if dtype == BF16:
        return build.convert(build.select(is_nan, 0x7FC0, _round_off(build, bits, 16)), i16)
    size = f(math.AbsFOp, value)
    normal = f(
        arith.MinSIOp, _round_off(build, f(arith.SubiOp, build.bitcast(size, i32), _REBIAS), 13), 0x7C00
    )
    # Beside 0.5, the last place of an f32 is the unit of f16's subnormals, so this sum rounds to one.
    subnormal = f(arith.SubiOp, build.bitcast(f(arith.AddfOp, size, 0.5), i32), 0x3F000000)
    half = build.select(is_nan, 0x7E00, build.select(build.compare("olt", size, 2.0**-14), subnormal, normal))
    return build.convert(f(arith.OrIOp, half, f(arith.AndIOp, f(arith.ShRUIOp, bits, 16), 0x8000)), i16)


def _round_off(build: Values, bits: SSAValue, count: int) -> SSAValue:
    f = build.apply
    odd = f(arith.AndIOp, f(arith.ShRUIOp, bits, count), 1)
    return f(arith.ShRUIOp, f(arith.AddiOp, f(arith.AddiOp, bits, (1 << count - 1) - 1), odd), count)
