"""ATen's special functions: the error, gamma and Bessel families, and orthogonal polynomials."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from xdsl.ir import SSAValue

from ngraph.dialects.operators import exp, floor, log, sin, stop_gradient, where
from ngraph.dialects.tensor_axes import Expr
from ngraph.frontends.positional import bessel, names_of, shape_of, special
from ngraph.frontends.positional.control import Step, Values, loop
from ngraph.frontends.positional.formulas import log1p
from ngraph.frontends.positional.incomplete import gamma
from ngraph.frontends.pytorch.call import Call, translates_pointwise
from ngraph.frontends.pytorch.operators.elementwise import formula_for, trunc
from ngraph.support.dtypes import BOOL, F64, I64


def _digamma(x: Expr) -> Expr:
    """Return ψ(x), which PyTorch makes +inf at -0."""
    return where(x == 0, stop_gradient(-1 / x), special.digamma(x))


def _log_ndtr(x: Expr) -> Expr:
    """Return the logarithm of the normal distribution function, without underflow in its left tail."""
    t = x.cast(F64) * math.sqrt(0.5)
    is_tail = x < -1
    tail = where(is_tail, t, -1)
    return where(
        is_tail, log(special.erfcx(-tail) / 2) - tail * tail, log1p(special.erfc(where(is_tail, 0, t)) / -2)
    )


def _spherical_j0(x: Expr) -> Expr:
    return where(abs(x) == np.inf, 0, where(x == 0, 1, sin(x) / x))


formula_for("erfc", "prims.erfc")(special.erfc)
formula_for("erfinv", "prims.erf_inv")(special.erfinv)
formula_for("special_erfcx")(special.erfcx)
formula_for("special_ndtri")(special.normal_quantile)
formula_for("special_log_ndtr")(_log_ndtr)
formula_for("lgamma", "prims.lgamma")(special.log_gamma)
formula_for("digamma", "prims.digamma")(_digamma)
formula_for("special_spherical_bessel_j0")(_spherical_j0)


@translates_pointwise("polygamma")
def polygamma(op: Call, order: int, x: Expr) -> Expr:
    if order == 0:
        return _digamma(x)
    offset = where(x == -np.inf, np.nan, x).cast(F64) if order == 1 else x.cast(F64)
    sign = 1 if order % 2 else -1
    return zeta(op, op.expr(order + 1, F64), offset) * (sign * math.gamma(order + 1))


@translates_pointwise("special_zeta")
def zeta(op: Call, power: Expr, offset: Expr) -> Expr:
    """Return the Hurwitz zeta function, which PyTorch makes +inf at every pole."""
    is_pole = (offset <= 0) & (offset == floor(offset))
    y = special.zeta(op.build, power, where(is_pole, 1, offset))
    return where((power == 1) | (is_pole & (power > 1)), np.inf, y)


@translates_pointwise("igamma", "igammac")
def incomplete_gamma(op: Call, order: Expr, limit: Expr) -> Expr:
    is_upper = op.name == "igammac"
    is_extreme = (order == 0) | (abs(order) == np.inf)
    y = gamma(op.build, where(is_extreme, 1, order), where(limit < 0, np.nan, limit), is_upper)
    y = where((order == 0) & (limit > 0), not is_upper, where(is_extreme, np.nan, y))
    return where((order == np.inf) & (limit >= 0) & (limit < np.inf), is_upper, y)


def _register_bessel(order: int) -> None:
    def unscaled_i(x: Expr) -> Expr:
        return bessel.scaled_i(order, x) * exp(abs(x.cast(F64)))

    formula_for("i0" if order == 0 else "special_i1", f"special_modified_bessel_i{order}")(unscaled_i)
    formula_for(f"special_i{order}e")(lambda x: bessel.scaled_i(order, x))
    formula_for(f"special_bessel_j{order}")(lambda x: bessel.j(order, x))
    formula_for(f"special_bessel_y{order}")(lambda x: bessel.y(order, x))
    formula_for(f"special_scaled_modified_bessel_k{order}")(lambda x: bessel.scaled_k(order, x))
    formula_for(f"special_modified_bessel_k{order}")(lambda x: bessel.scaled_k(order, x) * exp(-x.cast(F64)))


_register_bessel(0)
_register_bessel(1)


class _Recurrence(NamedTuple):
    """A family of polynomials in which P₀ is 1."""

    first: Callable[[Expr], Expr]
    """P₁ as a function of x."""
    next: Callable[[Expr, Expr, Expr, Expr], Expr]
    """The polynomial of degree k + 1, from x, k, and those of the degrees k and k - 1."""


def _chebyshev(slope: int, offset: int) -> _Recurrence:
    return _Recurrence(lambda x: x * slope + offset, lambda x, k, last, before: (x + x) * last - before)


_POLYNOMIALS = {
    "chebyshev_polynomial_t": _chebyshev(1, 0),
    "chebyshev_polynomial_u": _chebyshev(2, 0),
    "chebyshev_polynomial_v": _chebyshev(2, -1),
    "chebyshev_polynomial_w": _chebyshev(2, 1),
    "hermite_polynomial_h": _Recurrence(lambda x: x + x, lambda x, k, p, q: (x + x) * p - (k + k) * q),
    "hermite_polynomial_he": _Recurrence(lambda x: x, lambda x, k, p, q: x * p - k * q),
    "laguerre_polynomial_l": _Recurrence(
        lambda x: 1 - x, lambda x, k, p, q: ((k + k + (1 - x)) * p - k * q) / (k + 1)
    ),
    "legendre_polynomial_p": _Recurrence(
        lambda x: x, lambda x, k, p, q: ((k + k + 1) * x * p - k * q) / (k + 1)
    ),
}
_SHIFTED = [f"shifted_{name}" for name in _POLYNOMIALS if name.startswith("chebyshev")]


@translates_pointwise(*(f"special_{name}" for name in [*_POLYNOMIALS, *_SHIFTED]))
def orthogonal_polynomial(op: Call, x: Expr, degree: Expr) -> Expr:
    """Run a family's recurrence up to the highest degree. A negative or infinite degree gives 0."""
    build = op.build
    name = op.name.removeprefix("special_")
    if name in _SHIFTED:
        x = x + x - 1
    family = _POLYNOMIALS[name.removeprefix("shifted_")]
    degree = where(abs(degree) < np.inf, trunc(degree), -1)
    shape = build.broadcast_shapes([shape_of(x.value), shape_of(degree.value)])

    def step(number: SSAValue, carried: Values) -> Step:
        last, before = map(build.expr, carried)
        k = op.expr(number) + 1
        following = where(k < degree, family.next(x, k, last, before), last)
        return Step(build.named.scalar(True, BOOL), [following.value, last.value], [])

    highest = build.named.reduce("max", degree.cast(I64).value, names_of(degree.value))
    steps = (build.expr(highest).apply("max", highest, 1) - 1).value
    initial = [build.expand(family.first(x).value, shape), build.full(shape, 1, x.dtype)]
    y, _ = loop(build, steps, build.named.scalar(True, BOOL), initial, step)
    return where(degree < 0, 0, where(degree == 0, 1, y))
