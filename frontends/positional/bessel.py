"""The Bessel functions J, Y, I and K of the orders 0 and 1, computed in f64.

Each is a power series near zero, and Hankel's asymptotic expansion far from it. I and K are scaled by
exp(-|x|) and exp(x), so that they neither overflow nor vanish.
"""

import math

import numpy as np

from ngraph.dialects.attributes import Axis
from ngraph.dialects.operators import cos, exp, log, sin, sqrt, stop_gradient, where
from ngraph.dialects.tensor_axes import Expr
from ngraph.frontends.positional.formulas import acosh, magnitude, negate_where_negative, polynomial, sinh
from ngraph.frontends.positional.shapes import fresh_names, names_of
from ngraph.support.dtypes import F64

_OSCILLATING_LIMIT = 12
"""The x at which the cancellation in the series of J and Y matches the error of their expansion: 1e-11."""
_GROWING_LIMIT = 18
"""The x from which the expansion of I is as exact as an f64."""
_SERIES_TERMS = 40
_EXPANSION_TERMS = 24
_QUADRATURE_POINTS = 128
_NEGLIGIBLE_EXPONENT = 40
"""The t beyond which exp(-t) is lost beside 1."""


def _series_coefficients(order: int) -> list[float]:
    return [1 / (math.factorial(k) * math.factorial(k + order)) for k in range(_SERIES_TERMS)]


def _series(order: int, x: Expr, sign: int, coefficients: list[float] | None = None) -> Expr:
    """Return the power series of I for a `sign` of 1, or of J for -1."""
    total = polynomial(x * x * (sign / 4), coefficients or _series_coefficients(order))
    return total * (x / 2) if order else total


def _hankel_coefficients(order: int) -> list[float]:
    coefficients = [1.0]
    for k in range(1, _EXPANSION_TERMS):
        coefficients.append(coefficients[-1] * (4 * order**2 - (2 * k - 1) ** 2) / (8 * k))
    return coefficients


def _oscillating(order: int, x: Expr, is_second_kind: bool) -> Expr:
    """Return Hankel's expansion of J or Y, for a large positive x."""
    coefficients = _hankel_coefficients(order)
    inverse_square = -1 / (x * x)
    even = polynomial(inverse_square, coefficients[::2])
    odd = polynomial(inverse_square, coefficients[1::2]) / x
    phase = x - (order / 2 + (0.75 if is_second_kind else 0.25)) * math.pi
    return sqrt(2 / math.pi / x) * (even * cos(phase) - odd * sin(phase))


def _split_at(size: Expr, limit: float) -> tuple[Expr, Expr, Expr]:
    """Return whether a size is below a limit, and a harmless argument for the formula of either side."""
    is_small = size < limit
    return is_small, where(is_small, size, 1), where(is_small, limit, size)


def j(order: int, argument: Expr) -> Expr:
    x = argument.cast(F64)
    is_small, small, large = _split_at(magnitude(x), _OSCILLATING_LIMIT)
    result = where(is_small, _series(order, small, -1), _oscillating(order, large, False))
    return negate_where_negative(result, x) if order else result


def y(order: int, argument: Expr) -> Expr:
    x = argument.cast(F64)
    is_small, small, large = _split_at(x, _OSCILLATING_LIMIT)
    digammas = [sum(1 / i for i in range(1, k + 1)) - np.euler_gamma for k in range(_SERIES_TERMS + 1)]
    weighted = [c * (digammas[k] + digammas[k + order]) for k, c in enumerate(_series_coefficients(order))]
    near = log(small / 2) * _series(order, small, -1) * 2 - _series(order, small, -1, weighted)
    if order:
        near = near - 2 / small
    return where(x == 0, -np.inf, where(is_small, near / math.pi, _oscillating(order, large, True)))


def scaled_i(order: int, argument: Expr) -> Expr:
    x = argument.cast(F64)
    is_small, small, large = _split_at(magnitude(x) if order else abs(x), _GROWING_LIMIT)
    far = polynomial(-1 / large, _hankel_coefficients(order)) / sqrt(large * math.tau)
    result = where(is_small, _series(order, small, 1) * exp(-small), far)
    return negate_where_negative(result, x) if order else result


def scaled_k(order: int, argument: Expr) -> Expr:
    """Integrate `exp(x (1 - cosh t)) cosh(order t)` by the midpoint rule, since the series of K cancels."""
    named = argument.build
    x = named.expr(argument.cast(F64).value)
    (point,) = fresh_names(1, names_of(x.value))
    # An infinite x has the result 0, which a width of 0 gives.
    finite = where(x == np.inf, 1, x)
    width = stop_gradient(acosh(_NEGLIGIBLE_EXPONENT / x + 1)) / _QUADRATURE_POINTS
    half_sinh = sinh(width * (named.expr(named.iota(Axis(point, _QUADRATURE_POINTS), F64)) + 0.5) / 2)
    excess = half_sinh * half_sinh * 2  # This is cosh(t) - 1, without its cancellation.
    terms = exp(-finite * excess) * (excess * order + 1)
    result = width * named.reduce("sum", terms.value, [point])
    result = where(x == 0, np.inf, where(x < 0, np.nan, result))
    return argument.wrap(named.reorder(result.value, names_of(x.value)))
