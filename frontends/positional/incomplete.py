"""The regularized incomplete gamma and beta functions, as continued fractions in f64."""

from collections.abc import Callable, Sequence

import numpy as np
from xdsl.ir import SSAValue

from ngraph.dialects.operators import exp, floor, log, minimum, where
from ngraph.dialects.tensor_axes import Expr
from ngraph.frontends.positional.builder import PositionalBuilder
from ngraph.frontends.positional.formulas import log1p
from ngraph.frontends.positional.shapes import fresh_names, names_of, shape_of
from ngraph.frontends.positional.special import log_gamma
from ngraph.support.dtypes import BOOL, F64

_TOLERANCE = 1e-15
_MAX_TERMS = 100_000
_TINY = 1e-300
"""The number that Lentz's method puts in place of a zero divisor."""


def _nonzero(x: Expr) -> Expr:
    return where(x == 0, _TINY, x)


def _continued_fraction(first: Expr, terms: Callable[[Expr], tuple[Expr, Expr]]) -> Expr:
    """Evaluate `first + a1 / (b1 + a2 / (b2 + ...))` by Lentz's method, where `terms(k)` gives ak and bk.

    The loop runs until every element has converged. One that has not after `_MAX_TERMS` gives NaN.
    """
    named = first.build

    def add_term(carried: Sequence[SSAValue]) -> list[SSAValue]:
        # Lentz's c and d are the ratios of successive numerators, and of successive denominators.
        k, value, c, d, is_unconverged = map(named.expr, carried)
        a, b = terms(k)
        c = _nonzero(b + a / c)
        d = 1 / _nonzero(b + a * d)
        factor = where(is_unconverged, c * d, 1)
        is_unconverged = abs(factor - 1) > _TOLERANCE
        any_unconverged = named.reduce("max", is_unconverged.value, names_of(is_unconverged.value))
        continues = named.expr(any_unconverged) & (k < _MAX_TERMS)
        return [x.value for x in (continues, k + 1, value * factor, c, d, is_unconverged)]

    first = _nonzero(first)
    one = named.expr(named.scalar(1, F64))
    # These are k, the value, c, d and `is_unconverged`. An element that is NaN has nothing to converge to.
    initial = [x.value for x in (one, first, first, first * 0, first == first)]
    _, value, _, _, is_unconverged = named.while_loop(named.scalar(True, BOOL), initial, add_term)
    return where(named.expr(is_unconverged), np.nan, value)


def _broadcast_in_f64(build: PositionalBuilder, *operands: Expr) -> list[Expr]:
    """Return the operands in f64 with identical axes, as expressions that broadcast by name."""
    shape = build.broadcast_shapes([shape_of(x.value) for x in operands])
    results = []
    for x in operands:
        expanded = build.expand(x.cast(F64).value, shape)
        results.append(build.named.expr(build.rename(expanded, fresh_names(len(shape)))))
    return results


def gamma(build: PositionalBuilder, order: Expr, limit: Expr, is_upper: bool) -> Expr:
    """Return the fraction of the gamma function's integral that lies below a limit, or above it."""
    a, x = _broadcast_in_f64(build, order, limit)
    # The continued fraction of the lower integral converges quickly below a + 1, and the upper one's above.
    uses_lower = x < a + 1
    first_upper_term = x - a + 1

    def terms(k: Expr) -> tuple[Expr, Expr]:
        m = floor(k * 0.5)
        is_even = m + m == k
        lower_numerator = x * where(is_even, m, -(a + m))
        upper_numerator = k * (a - k)
        denominator = where(uses_lower, a + k, first_upper_term + (k + k))
        return where(uses_lower, lower_numerator, upper_numerator), denominator

    prefactor = exp(a * log(x) - x - log_gamma(a))
    integral = prefactor / _continued_fraction(where(uses_lower, a, first_upper_term), terms)
    # The upper integral from infinity is 0, but the prefactor is NaN there.
    integral = where(x == np.inf, 0, integral)
    is_other_side = uses_lower == is_upper
    y = where(is_other_side, 1 - integral, integral)
    y = where(a > 0, y, np.nan)
    return build.expr(y.value).cast(limit.dtype)


def beta(build: PositionalBuilder, first: Expr, second: Expr, limit: Expr) -> Expr:
    """Return the fraction of the integral of the beta function B(first, second) that lies below a limit."""
    named = build.named
    p, q, t = _broadcast_in_f64(build, first, second, limit)
    total = p + q
    # The continued fraction converges quickly for a low limit. Otherwise use I(t; p, q) = 1 - I(1 - t; q, p).
    is_low = t < (p + 1) / (total + 2)
    complement = 1 - t
    a = where(is_low, p, q)
    b = where(is_low, q, p)
    x = where(is_low, t, complement)

    def terms(k: Expr) -> tuple[Expr, Expr]:
        m = floor(k * 0.5)
        a_plus_k = a + k
        even = m * (b - m)
        odd = -((a + m) * (total + m))
        numerator = x * where(m + m == k, even, odd) / (a_plus_k * (a_plus_k - 1))
        return numerator, named.expr(named.scalar(1, F64))

    log_powers = p * log(t) + q * log1p(-t)
    log_beta = log_gamma(p) + log_gamma(q) - log_gamma(total)
    fraction = _continued_fraction(named.expr(build.full(shape_of(x.value), 1, F64)), terms)
    integral = exp(log_powers - log_beta) / (a * fraction)
    y = where(is_low, integral, 1 - integral)
    y = where(minimum(p, q) > 0, y, np.nan)
    return build.expr(y.value).cast(limit.dtype)
