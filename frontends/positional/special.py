"""Special functions: erfc and the inverses of erf, and the log-gamma, polygamma and zeta functions.

As in `formulas`, a branch that `where` discards is given a harmless argument.
"""

import math
import operator
from functools import cache, reduce
from typing import NamedTuple

import numpy as np
from numpy.polynomial import chebyshev

from ngraph.dialects.operators import (
    ceil,
    cos,
    erf,
    exp,
    floor,
    log,
    minimum,
    rint,
    sign,
    sin,
    sqrt,
    stop_gradient,
    where,
)
from ngraph.dialects.tensor_axes import Expr
from ngraph.frontends.positional.builder import PositionalBuilder
from ngraph.frontends.positional.formulas import polynomial
from ngraph.frontends.positional.shapes import names_of
from ngraph.support.dtypes import F32, F64, I64, DType

_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510)
"""The Bernoulli numbers B2, B4, ..., B16."""
_ASYMPTOTIC_START = 10
"""The argument from which asymptotic series in those Bernoulli numbers are accurate in f64."""
_NEWTON_STEPS = 4
"""The steps of Newton's method in each of the two ranges of `_inverse_erf`."""


# The error function.


class _ErfcFit(NamedTuple):
    """The parameters of a polynomial fit of `(x + middle) * exp(x²) * erfc(x)`, from 0 to `end`.

    The polynomial's variable is `x / (x + middle)`, scaled to run from -1 to 1.
    """

    end: float
    """The x at which erfc underflows."""
    middle: float
    degree: int


_ERFC_FITS = {F32: _ErfcFit(10.5, 3.0, 10), F64: _ErfcFit(26.5, 4.0, 22)}


@cache
def _erfc_coefficients(dtype: DType) -> list[float]:
    """Return the coefficients of a type's `_ErfcFit`, found by Chebyshev interpolation."""
    end, middle, degree = _ERFC_FITS[dtype]

    def target(t: float) -> float:
        # This inverts the map from x to t that `_scaled_erfc` applies.
        x = (t + 1) * middle / (2 * (end + middle) / end - t - 1)
        return (x + middle) * math.exp(x * x) * math.erfc(x)

    series = chebyshev.chebinterpolate(np.vectorize(target), degree)
    return [float(coefficient) for coefficient in chebyshev.cheb2poly(series)]


def _scaled_erfc(x: Expr) -> Expr:
    """Return exp(x²) erfc(x), for an x of at least 0."""
    end, middle, _ = _ERFC_FITS[x.dtype]
    x = minimum(x, end)
    reciprocal = 1 / (x + middle)
    t = x * reciprocal * (2 * (end + middle) / end) - 1
    return polynomial(t, _erfc_coefficients(x.dtype)) * reciprocal


def erfc(x: Expr) -> Expr:
    """Return 1 - erf(x), without the cancellation that the subtraction would have in the tail."""
    is_negative = x < 0
    size = where(is_negative, -x, x)
    tail = _scaled_erfc(size) * exp(-(size * size))
    return where(is_negative, 2 - tail, tail)


def erfcx(argument: Expr) -> Expr:
    """Return exp(x²) erfc(x), in f64. Beyond the fit it is the asymptotic series."""
    x = argument.cast(F64)
    is_negative = x < 0
    size = where(is_negative, -x, x)
    is_far = size > _ERFC_FITS[F64].end
    far = where(is_far, size, 1)
    series = polynomial(-0.5 / (far * far), [1, 1, 3, 15, 105, 945, 10395])
    tail = where(is_far, series / (far * math.sqrt(math.pi)), _scaled_erfc(size))
    negative = where(is_negative, x, 0)
    return where(is_negative, exp(negative * negative) * 2 - tail, tail)


def _inverse_erf(y: Expr, complement: Expr) -> Expr:
    """Invert erf at an f64. `complement` is 1 - |y|, which the caller may know more exactly."""
    half_root_pi = math.sqrt(math.pi) / 2
    is_central = complement > 0.5
    is_infinite = complement == 0

    # Near the centre, solve erf(x) = y by Newton's method.
    small = where(is_central, y, 0)
    central = small * half_root_pi
    for _ in range(_NEWTON_STEPS):
        central = central + (small - erf(central)) * exp(central * central) * half_root_pi

    # In the tails, solve -log(erfc(x)) = -log(complement), starting from the asymptotic solution.
    target = -log(where(is_central | is_infinite, 0.5, complement))
    tail = sqrt(target - log(target * math.pi) * 0.5)
    for _ in range(_NEWTON_STEPS):
        scaled = _scaled_erfc(tail)
        residual = log(scaled) - tail * tail + target
        tail = tail + residual * scaled * half_root_pi
    return where(is_central, central, where(is_infinite, np.inf, tail) * sign(y))


def erfinv(x: Expr) -> Expr:
    y = x.cast(F64)
    return _inverse_erf(y, 1 - abs(y)).cast(x.dtype)


def normal_quantile(probability: Expr) -> Expr:
    """Return the inverse of the standard normal distribution function."""
    twice = probability.cast(F64) * 2
    y = _inverse_erf(twice - 1, minimum(twice, 2 - twice))
    return (y * math.sqrt(2)).cast(probability.dtype)


# The gamma function and its relatives. All of them compute in f64.


def _shift_to_asymptotic(x: Expr) -> tuple[Expr, Expr, list[Expr]]:
    """Move an argument to where the asymptotic series hold: reflect a negative one, and raise a small one.

    Return the new argument, whether it was raised, and the arguments x, x + 1, ... that raising it skipped.
    """
    x = where(x < 0, 1 - x, x)
    is_small = x < _ASYMPTOTIC_START
    small = where(is_small, x, 1)
    skipped = [small + k for k in range(_ASYMPTOTIC_START)]
    return where(is_small, x + _ASYMPTOTIC_START, x), is_small, skipped


def _reflection_angle(x: Expr) -> Expr:
    """Return πx less the nearest multiple of π, for the reflection formula of a negative x."""
    return where(x < 0, x - rint(x), 0.5) * math.pi


def _is_pole(x: Expr) -> Expr:
    """Tell whether x is a pole of the gamma function: 0 or a negative integer."""
    return (x <= 0) & (x == floor(x))


def log_gamma(argument: Expr) -> Expr:
    """Return log|Γ(x)|, by Stirling's series."""
    x = argument.cast(F64)
    z, is_small, skipped = _shift_to_asymptotic(x)
    coefficients = [b / (2 * k * (2 * k - 1)) for k, b in enumerate(_BERNOULLI, 1)]
    series = polynomial(1 / (z * z), coefficients) / z
    y = (z - 0.5) * (log(z) - 1) + series + (math.log(math.tau) - 1) / 2

    # Undo the shift by Γ(x + 1) = x Γ(x), and the reflection by Γ(x) Γ(1 - x) = π / sin(πx).
    y = y - where(is_small, log(abs(reduce(operator.mul, skipped))), 0)
    reflection = math.log(math.pi) - log(abs(sin(_reflection_angle(x))))
    y = where(x < 0, reflection - y, y)

    # Make the zeros at 1 and 2 exact, while keeping their slopes.
    y = y - where((x == 1) | (x == 2), stop_gradient(y), 0)
    return where(abs(x) == np.inf, np.inf, y).cast(argument.dtype)


def digamma(argument: Expr) -> Expr:
    """Return ψ(x), the derivative of `log_gamma`. It is -inf at 0, and NaN at the other poles."""
    x = argument.cast(F64)
    z, is_small, skipped = _shift_to_asymptotic(x)
    coefficients = [0, *(b / (2 * k) for k, b in enumerate(_BERNOULLI, 1))]
    series = polynomial(1 / (z * z), coefficients)
    y = log(z) - 0.5 / z - series

    # Undo the shift by ψ(x + 1) = ψ(x) + 1 / x, and the reflection by ψ(1 - x) - ψ(x) = π cot(πx).
    y = y - where(is_small, reduce(operator.add, (1 / each for each in skipped)), 0)
    angle = _reflection_angle(x)
    reflection = cos(angle) / sin(angle) * math.pi
    y = where(x < 0, y - reflection, y)
    return where((x < 0) & _is_pole(x), np.nan, y).cast(argument.dtype)


def zeta(build: PositionalBuilder, power: Expr, offset: Expr) -> Expr:
    """Return the Hurwitz zeta function, the sum over k ≥ 0 of `(offset + k) ** -power`."""
    s = power.cast(F64)
    q = offset.cast(F64)

    # Add up enough terms directly to bring the lowest offset into the asymptotic range.
    is_pole = _is_pole(q)
    regular = where(is_pole | (q != q), 1, q).value
    lowest = minimum(build.expr(build.named.reduce("min", regular, names_of(regular))), 0)
    count = build.evaluator.length(ceil(_ASYMPTOTIC_START - lowest).cast(I64).value)
    bases = build.expr(build.unsqueeze(q.value, [-1])) + build.arange(count, F64)
    terms = bases ** build.unsqueeze((-s).value, [-1])
    y = build.expr(build.reduce("sum", terms.value, [-1], keep=False))

    # The Euler-Maclaurin formula gives the rest, from z on: an integral, and a multiple of the term at z.
    z = q + build.named.length(count, F64)
    multiple = build.expr(build.named.scalar(0.5, F64))
    factor = s / z
    for k, b in enumerate(_BERNOULLI, 1):
        multiple = multiple + factor * (b / math.factorial(2 * k))
        factor = factor * ((s + (2 * k - 1)) * (s + 2 * k) / (z * z))
    y = y + z ** (1 - s) / (s - 1)
    term_at_z = z**-s
    # For a huge power the term underflows while its multiple overflows, and their product would be NaN.
    y = y + where(term_at_z == 0, 0, term_at_z * multiple)

    # At a pole the two sides agree, on infinity, only for an even power. The sum diverges up to a power of 1.
    y = where(is_pole & (s % 2 != 0), np.nan, y)
    y = where(s < 1, np.nan, where(s == 1, np.inf, y))
    return y.cast(power.dtype)


def polygamma(build: PositionalBuilder, order: Expr, argument: Expr) -> Expr:
    """Return the nth derivative of `digamma`, which is `(-1) ** (n + 1) * n! * zeta(n + 1, x)`."""
    n = order.cast(F64)
    x = argument.cast(F64)
    power = n + 1
    factorial = exp(log_gamma(power))
    alternating_sign = n % 2 * 2 - 1
    y = factorial * alternating_sign * zeta(build, power, x)
    y = where(n == 0, digamma(x), y)
    is_natural = n == abs(floor(n))
    return where(is_natural, y, np.nan).cast(argument.dtype)
