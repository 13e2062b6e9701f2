"""Math functions that reduce their argument, and then sum its Taylor series in vector lanes.

None of them needs a fused multiply-add: each product that must be exact has few enough bits.
"""

import math
from collections.abc import Callable
from decimal import Context, Decimal
from fractions import Fraction

from xdsl.dialects import math as math_ops
from xdsl.dialects.vector import CombiningKindFlag

from ngraph.dialects import loops
from ngraph.dialects.operators import clip, floor, minimum, rint, where
from ngraph.support.dtypes import F32, F64, I32, I64
from ngraph.transforms.loops.builder import LoopBuilder
from ngraph.transforms.loops.cpu.fitted_functions import polynomial
from ngraph.transforms.loops.expr import Expr, copysign, fma

LN2 = Fraction(Decimal(2).ln(Context(prec=40)))
HALF_PI = Fraction("3.14159265358979323846264338327950288419716939937510582097") / 2
PIECE_BITS = 33
MAX_ANGLE = 2.0**20
"""The angle up to which a count of quarter turns, times a piece of a constant, fits in an f64."""
MAX_QUOTIENT = 2.0**26
"""The quotient of two f32 up to which an f64 rounds down to the right integer."""

# The f64 format.
MANTISSA_BITS = 52
BIAS = 1023
SMALLEST_NORMAL = 2.0**-1022
SQRT_HALF_BITS = 0x3FE6A09E667F3BCD

# Beyond these arguments, the nearest f64 result no longer changes.
EXP_IS_ZERO_BELOW = -746
EXP_IS_INFINITE_FROM = 710
TANH_IS_ONE_FROM = 20


def _pieces(constant: Fraction, count: int) -> list[float]:
    """Split a constant into floats that add up to it. All but the last have `PIECE_BITS` bits."""
    pieces = []
    for _ in range(count - 1):
        mantissa, exponent = math.frexp(constant)
        pieces.append(math.ldexp(math.floor(mantissa * 2**PIECE_BITS), exponent - PIECE_BITS))
        constant -= Fraction(pieces[-1])
    return [*pieces, float(constant)]


def _subtract_multiple(x: Expr, n: Expr, constant: Fraction, pieces: int) -> Expr:
    """Return `x - n * constant` by Cody and Waite's method, which loses nothing as the two cancel."""
    for piece in _pieces(constant, pieces):
        x = fma(n, -piece, x)
    return x


def _patched(usual: Expr, is_unusual: Expr, exact: Callable[[], Expr]) -> Expr:
    """Return `usual`, but with a slow and exact result in any unusual lanes."""
    build = usual.build
    assert isinstance(build, LoopBuilder)
    has_unusual = build.reduce_lanes(CombiningKindFlag.OR, is_unusual.value)
    (value,) = build.branch(
        has_unusual, lambda: [where(is_unusual, exact(), usual).value], lambda _: [usual.value]
    )
    return usual.wrap(value)


def _not(condition: Expr) -> Expr:
    return condition ^ 1


def _constant(value: float, like: Expr) -> Expr:
    return like.wrap(like.build.constant(value, like.value.type))


def _expm1(r: Expr, degree: int) -> Expr:
    tail = polynomial(r, [1 / math.factorial(order) for order in range(2, degree + 1)])
    return fma(r * r, tail, r)


def _power_of_two(exponent: Expr) -> Expr:
    return ((exponent.convert(I64) + BIAS) << MANTISSA_BITS).bitcast(F64)


def exp(x: Expr) -> Expr:
    """Compute exp(x) in f64 as 2**n * exp(r), where n is an integer and |r| <= ln(2) / 2."""
    x = clip(x, EXP_IS_ZERO_BELOW, EXP_IS_INFINITE_FROM)
    n = rint(x * float(1 / LN2))
    r = _subtract_multiple(x, n, LN2, pieces=2)
    # 2**n may be out of range where the result is not, so it is split into two factors.
    exponent = n.convert(I32)
    half = exponent >> 1
    return (_expm1(r, degree=13) + 1) * _power_of_two(half) * _power_of_two(exponent - half)


def log(x: Expr) -> Expr:
    """Compute log(x) in f64 as n * ln(2) + 2 * atanh(m / (m + 2)), where 1 + m is near 1."""
    is_subnormal = x < SMALLEST_NORMAL
    bits = where(is_subnormal, x * 2.0**MANTISSA_BITS, x).bitcast(I64)
    exponent = (bits - SQRT_HALF_BITS) >> MANTISSA_BITS
    m = (bits - (exponent << MANTISSA_BITS)).bitcast(F64) - 1
    n = exponent.convert(I32).convert(F64)
    n = where(is_subnormal, n - MANTISSA_BITS, n)

    # The series is 2s + s * tail, and 2s is m - s * m. So m itself, which is exact, is the leading term.
    s = m / (m + 2)
    square = s * s
    tail = square * polynomial(square, [2 / order for order in range(3, 23, 2)])
    high, low = _pieces(LN2, 2)
    result = fma(n, high, fma(s, tail - m, n * low) + m)
    result = where(x < math.inf, result, x)  # Infinity and NaN are their own logarithms.
    result = where(x == 0, -math.inf, result)
    return where(x < 0, math.nan, result)


def tanh(x: Expr) -> Expr:
    """Compute tanh(|x|) in f64 as u / (u + 2), where u = expm1(2|x|), and restore the sign."""
    double = minimum(abs(x), TANH_IS_ONE_FROM) * 2
    # Rounding down leaves r positive, so that nothing cancels in 2**n * expm1(r) + 2**n - 1.
    n = floor(double * float(1 / LN2))
    scale = _power_of_two(n.convert(I32))
    u = fma(scale, _expm1(_subtract_multiple(double, n, LN2, pieces=2), degree=17), scale - 1)
    return copysign(u / (u + 2), x)


def _alternating(square: Expr, denominators: list[int]) -> Expr:
    """Return -1/d0 + x²/d1 - x⁴/d2 and so on, given x²."""
    return polynomial(square, [(-1) ** (k + 1) / each for k, each in enumerate(denominators)])


def _sine(magnitude: Expr, quarter_turns: int) -> Expr:
    """Return the sine of an angle below `MAX_ANGLE`, plus some quarter turns. It is reduced in f64."""
    dtype = magnitude.dtype
    wide = magnitude.convert(F64)
    n = rint(wide * float(1 / HALF_PI))
    r = _subtract_multiple(wide, n, HALF_PI, pieces=2 if dtype == F32 else 4).convert(dtype)
    quadrant = n.convert(I32) + quarter_turns

    end = 11 if dtype == F32 else 19
    square = r * r
    sine = fma(r * square, _alternating(square, [math.factorial(k) for k in range(3, end, 2)]), r)
    cosine = fma(square, _alternating(square, [math.factorial(k) for k in range(2, end, 2)]), 1)
    y = where((quadrant & 1) == 0, sine, cosine)
    return where((quadrant & 2) == 0, y, -y)


def sin(x: Expr) -> Expr:
    y = _sine(abs(x), quarter_turns=0) * copysign(_constant(1, x), x)
    return _patched(y, abs(x) >= MAX_ANGLE, lambda: x.apply_op(math_ops.SinOp, x))


def cos(x: Expr) -> Expr:
    return _patched(
        _sine(abs(x), quarter_turns=1), abs(x) >= MAX_ANGLE, lambda: x.apply_op(math_ops.CosOp, x)
    )


def atan(x: Expr) -> Expr:
    """Compute atan(|x|) as the nearest of 0, π/4 and π/2 plus atan(t), where |t| <= tan(π/8)."""
    magnitude = abs(x)
    is_small = magnitude <= math.sqrt(2) - 1
    is_moderate = magnitude <= math.sqrt(2) + 1
    numerator = where(is_small, magnitude, where(is_moderate, magnitude - 1, -1))
    denominator = where(is_small, 1, where(is_moderate, magnitude + 1, magnitude))
    t = numerator / denominator
    square = t * t
    tail = t * square * _alternating(square, list(range(3, 21 if x.dtype == F32 else 43, 2)))

    high = float(x.dtype.type(HALF_PI))
    low = float(HALF_PI - Fraction(high))
    quarter_turns = where(is_small, 0, where(is_moderate, _constant(0.5, x), 1))
    return copysign(fma(quarter_turns, high, t + fma(quarter_turns, low, tail)), x)


def power(base: Expr, exponent: Expr) -> Expr:
    """Compute an f32 power as exp(exponent * log|base|) in f64, and settle its sign and special cases."""
    magnitude = abs(base)
    y = exp(exponent.convert(F64) * log(magnitude.convert(F64))).convert(F32)
    is_integer = floor(exponent) == exponent
    is_odd = is_integer & (floor(exponent * 0.5) != exponent * 0.5)
    y = where(is_odd, copysign(y, base), y)
    y = where((base < 0) & (magnitude < math.inf) & _not(is_integer), math.nan, y)
    is_one = (exponent == 0) | (base == 1) | ((magnitude == 1) & (abs(exponent) == math.inf))
    return where(is_one, 1, y)


def remainder(a: Expr, b: Expr) -> Expr:
    """Compute C's `fmod` of f32, which is exact in f64 while the quotient is small."""
    dividend = abs(a).convert(F64)
    divisor = abs(b).convert(F64)
    quotient = floor(dividend / divisor)
    y = copysign((dividend - quotient * divisor).convert(F32), a)
    is_usual = (quotient < MAX_QUOTIENT) & (divisor < math.inf)
    return _patched(y, _not(is_usual), lambda: a.apply_op(loops.RemainderOp, a, b))
