"""The f32 functions that networks use most, as short polynomials that run in vector lanes.

The coefficients are minimax fits of the relative error, on the intervals that the code states.
"""

import math
from collections.abc import Sequence

from ngraph.dialects.operators import floor, minimum, where
from ngraph.support.dtypes import F32, I32
from ngraph.transforms.loops.expr import Expr, copysign, fma

LN2 = math.log(2)
# ln 2 in two parts. The first has so few bits that its product with any exponent is exact.
LN2_HIGH = 355 / 512
LN2_LOW = LN2 - LN2_HIGH

# The f32 format.
MANTISSA_BITS = 23
BIAS = 127
SMALLEST_NORMAL = 2.0**-126
SQRT_HALF_BITS = 0x3F3504F3
ROUNDER = 1.5 * 2**MANTISSA_BITS
"""A number that rounds a small addend to an integer, which is then in the low bits of the sum."""

# Beyond these arguments, the nearest f32 result no longer changes.
EXP_IS_ZERO_BELOW = -104
EXP_IS_INFINITE_FROM = 89
TANH_IS_ONE_FROM = 10
ERF_IS_ONE_ABOVE = 3.92

# Each polynomial's coefficients are in rising order of degree.
EXP_TAIL = (0.49999994, 0.16666521, 0.04166839, 0.008368735, 0.0013814559)
"""The fit of (exp(r) - 1 - r) / r**2."""
LOG_TAIL = (
    -0.49999988,
    0.33333325,
    -0.25001583,
    0.20001975,
    -0.16609082,
    0.14181814,
    -0.13242985,
    0.12904494,
    -0.07621856,
)
"""The fit of (log(1 + m) - m) / m**2."""
TANH_TAIL = (0.99999994, 0.6666698, 0.3332747, 0.13383842, 0.042275544, 0.017147036)
"""The fit of (expm1(2r) / 2 - r) / r**2."""
ERF_NUMERATOR = (1.1283791, 0.19040701, 0.0527488, 0.0037656415, 0.00028488357, 2.0500868e-06)
ERF_DENOMINATOR = (1, 0.50207657, 0.11410934, 0.014969265, 0.001162542, 3.8091755e-05)


def polynomial(x: Expr, coefficients: Sequence[float]) -> Expr:
    """Evaluate a polynomial by Horner's rule."""
    *lower, second_highest, highest = coefficients
    total = fma(x, highest, second_highest)
    for coefficient in reversed(lower):
        total = fma(total, x, coefficient)
    return total


def exp(x: Expr) -> Expr:
    """Compute exp(x) as 2**n * exp(r), where n is an integer and |r| <= ln(2) / 2."""
    # Masked attention scores are hugely negative, and an underflow costs a microcode trap on some CPUs.
    is_zero = x < EXP_IS_ZERO_BELOW
    x = minimum(where(is_zero, 0, x), EXP_IS_INFINITE_FROM)
    shifted = fma(x, 1 / LN2, ROUNDER + 2 * BIAS)  # Its low bits hold n + 2 * BIAS.
    n = shifted - (ROUNDER + 2 * BIAS)
    r = fma(n, -LN2_LOW, fma(n, -LN2_HIGH, x))

    # The terms go in pairs (Estrin's scheme), so that fewer steps wait for each other.
    c2, c3, c4, c5, c6 = EXP_TAIL
    square = r * r
    high_terms = fma(square, c6, fma(r, c5, c4))
    tail = fma(square, high_terms, fma(r, c3, c2))
    expm1_r = fma(square, tail, r)

    # 2**n may be out of range where the result is not, so it is split into two factors, each with one bias.
    # The shifts move the integer in `shifted` into the exponent field, and push `ROUNDER`'s own bits out. The
    # first factor takes half of that integer, rounded down, and the second takes the rest.
    both_exponents = shifted.bitcast(I32) << MANTISSA_BITS
    halved = shifted.bitcast(I32) << (MANTISSA_BITS - 1)
    first_exponent = halved & (-1 << MANTISSA_BITS)
    second_exponent = both_exponents - first_exponent
    first = first_exponent.bitcast(F32)
    second = second_exponent.bitcast(F32)
    return where(is_zero, 0, fma(expm1_r, first, first) * second)


def log(x: Expr) -> Expr:
    """Compute log(x) as n * ln(2) + log(1 + m), where 1 + m is between sqrt(1/2) and sqrt(2)."""
    is_subnormal = x < SMALLEST_NORMAL
    bits = where(is_subnormal, x * 2.0**MANTISSA_BITS, x).bitcast(I32)
    exponent = (bits - SQRT_HALF_BITS) >> MANTISSA_BITS
    mantissa = bits - (exponent << MANTISSA_BITS)
    m = mantissa.bitcast(F32) - 1
    n = exponent.convert(F32)
    n = where(is_subnormal, n - MANTISSA_BITS, n)

    log1p_m = fma(m * m, polynomial(m, LOG_TAIL), m)
    result = fma(n, LN2_HIGH, fma(n, LN2_LOW, log1p_m))
    result = where(x < math.inf, result, x)  # Infinity and NaN are their own logarithms.
    result = where(x == 0, -math.inf, result)
    return where(x < 0, math.nan, result)


def tanh(x: Expr) -> Expr:
    """Compute tanh(|x|) as u / (u + 1), where u = expm1(2|x|) / 2, and restore the sign."""
    magnitude = minimum(abs(x), TANH_IS_ONE_FROM)
    # Rounding down leaves r positive, so that nothing cancels in 2**n * expm1(2r) + 2**n - 1.
    n = floor(magnitude * (2 / LN2))
    r = fma(n, -LN2 / 2, magnitude)
    tail = polynomial(r, TANH_TAIL)
    biased_n = (n + (ROUNDER + BIAS)).bitcast(I32)
    two_to_n = (biased_n << MANTISSA_BITS).bitcast(F32)
    u = fma(two_to_n, fma(r * r, tail, r), fma(two_to_n, 0.5, -0.5))

    # The ratio is written as a small correction to u or to 1, so that rounding cannot take it past either.
    inverse = 1 / (u + 1)
    near_zero = fma(-(u * u), inverse, u)
    near_one = 1 - inverse
    return copysign(where(u < 1, near_zero, near_one), x)


def erf(x: Expr) -> Expr:
    """Compute erf(x) as x times a ratio of polynomials in x**2."""
    magnitude = abs(x)
    square = magnitude * magnitude
    numerator = polynomial(square, ERF_NUMERATOR)
    denominator = polynomial(square, ERF_DENOMINATOR)
    ratio = minimum(magnitude * numerator / denominator, 1)
    return copysign(where(magnitude > ERF_IS_ONE_ABOVE, 1, ratio), x)
