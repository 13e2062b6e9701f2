"""Elementwise functions that are not primitive ops, written so that they neither overflow nor cancel.

Autodiff differentiates each formula as it is written. So a branch that `where` discards is given a harmless
argument, since its zero cotangent times an infinite slope would be NaN. Floats have at least 32 bits here,
because importers widen an operator's 16-bit inputs.
"""

import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from ngraph.dialects.operators import atan, clip, cos, exp, log, minimum, sin, sqrt, stop_gradient, where
from ngraph.dialects.tensor_axes import Expr
from ngraph.support.dtypes import F64, kind_of

Formula: TypeAlias = Callable[[Expr], Expr]

EXP_DOMINATES = 20
"""The x beyond which exp(-x) is lost in rounding beside exp(x), even in f64."""
_HUGE = 2.0**60
"""A number that adding 1 does not change, even in f64, and whose square still fits in an f32."""


def negate_where_negative(y: Expr, x: Expr) -> Expr:
    """Return -y where x is negative, and y elsewhere."""
    return where(x < 0, -y, y)


def magnitude(x: Expr) -> Expr:
    """Return |x|. Unlike `abs`, this keeps -0 and has the slope 1 at 0, which an odd function needs."""
    return negate_where_negative(x, x)


def polynomial(x: Expr, coefficients: Sequence[float]) -> Expr:
    """Evaluate a polynomial by Horner's rule. The constant term comes first."""
    total = x.wrap(x.build.scalar(coefficients[-1], x.dtype))
    for coefficient in reversed(coefficients[:-1]):
        total = total * x + coefficient
    return total


def _factorial_series(x: Expr, orders: Sequence[int]) -> Expr:
    """Return the sum over i of `x**i / factorial(orders[i])`."""
    return polynomial(x, [1 / math.factorial(order) for order in orders])


# Exponentials and logarithms.


def log1p(x: Expr) -> Expr:
    """Return log(1 + x), corrected to first order for the rounding of that sum."""
    total = x + 1
    correction = (total - 1 - x) / total
    # The correction is NaN at -1 and at infinity, where the logarithm needs none.
    is_number = correction == correction
    correction = stop_gradient(where(is_number, correction, 0))
    y = log(total) - correction
    # At zero this keeps the sign of x, and has y's derivatives of every order.
    return where(x == 0, stop_gradient(x) - (0 - y), y)


def expm1(x: Expr) -> Expr:
    """Return exp(x) - 1, by its Taylor series near 0, where the subtraction would cancel."""
    last_order = 14 if x.dtype == F64 else 8
    is_small = abs(x) < 0.5
    small = clip(x, -0.5, 0.5)
    series = small * _factorial_series(small, range(1, last_order + 1))
    return where(is_small, series, exp(x) - 1)


# Circular functions.


def tan(x: Expr) -> Expr:
    return sin(x) / cos(x)


def asin(x: Expr) -> Expr:
    return atan(x / sqrt((1 - x) * (x + 1)))


def acos(x: Expr) -> Expr:
    return atan(sqrt((1 - x) / (x + 1))) * 2


# Hyperbolic functions.


def _hyperbolic(x: Expr, is_sinh: bool) -> Expr:
    """Return sinh(x) or cosh(x): a Taylor series below 1, and (exp(x) ∓ exp(-x)) / 2 from there on."""
    size = magnitude(x)
    is_small = size < 1
    is_large = size > EXP_DOMINATES

    small = where(is_small, x, 0)
    first_order = 1 if is_sinh else 0
    end_order = 20 if x.dtype == F64 else 12
    near = _factorial_series(small * small, range(first_order, end_order, 2))

    # exp(x) overflows before its half does, so a large result is made from two factors of exp(x / 2).
    power = exp(where(is_large, size * 0.5, size))
    half = power * 0.5
    large = half * power
    moderate = half - 0.5 / power if is_sinh else half + 0.5 / power
    far = where(is_large, large, moderate)
    if is_sinh:
        near = small * near
        far = negate_where_negative(far, x)
    return where(is_small, near, far)


def sinh(x: Expr) -> Expr:
    return _hyperbolic(x, is_sinh=True)


def cosh(x: Expr) -> Expr:
    return _hyperbolic(x, is_sinh=False)


def _log1p_without_overflow(x: Expr, argument: Formula) -> Expr:
    """Return `log1p(argument(x))`, for an argument that tends to 2x but squares x on the way."""
    is_large = x > _HUGE
    harmless = where(is_large, 2, x)
    # For a huge x the result is log(2x), which is taken as log1p(x) + log(2).
    y = log1p(where(is_large, x, argument(harmless)))
    return where(is_large, y + math.log(2), y)


def asinh(x: Expr) -> Expr:
    """Return log(x + sqrt(x² + 1)), rearranged around `log1p`."""

    def argument(a: Expr) -> Expr:
        return a * (a / (sqrt(a * a + 1) + 1) + 1)

    return negate_where_negative(_log1p_without_overflow(magnitude(x), argument), x)


def acosh(x: Expr) -> Expr:
    """Return log(x + sqrt(x² - 1)), rearranged around `log1p`."""

    def argument(a: Expr) -> Expr:
        excess = a - 1
        return excess + sqrt(excess * (abs(a) + 1))  # With `abs`, the root is NaN below -1 as well.

    return _log1p_without_overflow(x, argument)


def atanh(x: Expr) -> Expr:
    size = magnitude(x)
    return negate_where_negative(log1p((size + size) / (1 - size)) * 0.5, x)


ELEMENTARY: dict[str, Formula] = {
    formula.__name__.capitalize(): formula
    for formula in (log1p, expm1, tan, asin, acos, sinh, cosh, asinh, acosh, atanh)
}
"""The functions above, under the op names that ONNX and TensorFlow share."""


# Functions of two operands.


def sign_bit(x: Expr) -> Expr:
    """Tell whether a float's sign bit is set, as it is for -0."""
    return x.bitcast(np.dtype(f"i{x.dtype.itemsize}")) < 0


def atan2(y: Expr, x: Expr) -> Expr:
    """Return the angle of the point (x, y). The signs of zeros count, as in C."""
    # Reflect the point into the first octant, take the angle there, and undo the reflections.
    is_below = sign_bit(y)
    is_left = sign_bit(x)
    height = where(is_below, -y, y)
    width = where(is_left, -x, x)
    is_steep = height > width
    small = where(is_steep, width, height)
    large = where(is_steep, height, width)
    ratio = small / where(large == 0, 1, large)
    both_infinite = minimum(height, width) == np.inf
    angle = atan(where(both_infinite, 1, ratio))
    angle = where(is_steep, math.pi / 2 - angle, angle)
    angle = where(is_left, math.pi - angle, angle)
    return where(is_below, -angle, angle)


def fmod(a: Expr, b: Expr) -> Expr:
    """Return the remainder that has the dividend's sign, as in C. That of `%` has the divisor's."""
    kind = kind_of(a.dtype)
    if kind == "f":
        size = abs(a)
        remainder = size % abs(b)  # Between operands of one sign, `%` is exact.
        # A dividend that is its own remainder is returned as it is, which keeps the sign of -0.
        return where(remainder == size, a, negate_where_negative(remainder, a))
    remainder = a % b
    if kind == "u":
        return remainder
    signs_differ = (a < 0) ^ (b < 0)
    return where(signs_differ & (remainder != 0), remainder - b, remainder)


def _as_unsigned(x: Expr) -> Expr:
    return x.cast(np.dtype(f"u{x.dtype.itemsize}"))


def shift_left(x: Expr, count: Expr) -> Expr:
    """Shift left by multiplying. A count that is negative, or beyond the top bit, shifts everything out."""
    top_bit = 8 * x.dtype.itemsize - 1
    # The IR has only a right shift. For a count that is out of range, the unsigned difference wraps to more
    # than `top_bit`, and shifting that far gives 0.
    power_of_two = (1 << top_bit) >> (top_bit - _as_unsigned(count))
    return x * power_of_two.cast(x.dtype)


def shift_right(x: Expr, count: Expr) -> Expr:
    """Shift right, extending any sign. A count that is negative or too large shifts everything out."""
    if kind_of(x.dtype) == "u":
        return x >> count
    # The IR shifts only unsigned integers, so a negative number is inverted before and after.
    sign_mask = -(x < 0).cast(x.dtype)
    shifted = _as_unsigned(x ^ sign_mask) >> _as_unsigned(count)
    return shifted.cast(x.dtype) ^ sign_mask
