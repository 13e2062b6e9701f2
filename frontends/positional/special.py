"""The complementary error function and its inverses, and the gamma function's kin.

As in `formulas`, a branch that `where` discards is given a harmless argument.
"""

import math
from functools import cache, reduce

import numpy as np
from numpy.polynomial import chebyshev
from xdsl.ir import SSAValue

from ngraph.dialects.attributes import Axis
from ngraph.dialects.tensor_axes import AxesBuilder
from ngraph.frontends.positional.builder import PositionalBuilder
from ngraph.frontends.positional.formulas import polynomial
from ngraph.frontends.positional.shapes import dtype_of, fresh_names, names_of
from ngraph.support.dtypes import F32, F64, I64, DType

_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510)
"""B2, B4 and so on."""
_ASYMPTOTIC = 10
"""From here on, series in those numbers are exact in f64."""
_TAILS = {F32: (10.5, 3.0, 10), F64: (26.5, 4.0, 22)}
"""Where erfc underflows, the x that the fit puts near its middle, and the fit's degree."""


# The error function.


@cache
def _tail_coefficients(dtype: DType) -> list[float]:
    end, middle, degree = _TAILS[dtype]

    def flattened(t: float) -> float:
        x = (t + 1) * middle / (2 * (end + middle) / end - t - 1)
        return (x + middle) * math.exp(x * x) * math.erfc(x)

    return [*map(float, chebyshev.cheb2poly(chebyshev.chebinterpolate(np.vectorize(flattened), degree)))]


def _scaled_erfc(named: AxesBuilder, x: SSAValue) -> SSAValue:
    """exp(x²) erfc(x), from 0 on. Times x + middle it is nearly a polynomial in x / (x + middle)."""
    f, (end, middle, _) = named.apply, _TAILS[dtype_of(x)]
    x = f("min", x, end)
    inverse = f("div", 1, f("add", x, middle))
    t = f("sub", f("mul", f("mul", x, inverse), 2 * (end + middle) / end), 1)
    return f("mul", polynomial(named, t, _tail_coefficients(dtype_of(x))), inverse)


def erfc(named: AxesBuilder, x: SSAValue) -> SSAValue:
    """1 - erf(x) would cancel in the tail."""
    f = named.apply
    size = f("where", is_negative := f("less", x, 0), f("neg", x), x)
    tail = f("mul", _scaled_erfc(named, size), f("exp", f("neg", f("mul", size, size))))
    return f("where", is_negative, f("sub", 2, tail), tail)


def _inverse_erf(named: AxesBuilder, y: SSAValue, rest: SSAValue) -> SSAValue:
    """Of an f64. `rest` is 1 - |y|, which the caller may know more exactly."""
    f, slope = named.apply, math.sqrt(math.pi) / 2
    is_central, is_end = f("greater", rest, 0.5), f("equal", rest, 0)
    # Both by Newton's method: on erf, and in the tails on the logarithm of erfc.
    small = f("where", is_central, y, 0)
    near = f("mul", small, slope)
    for _ in range(4):
        step = f("mul", f("sub", small, f("erf", near)), f("exp", f("mul", near, near)))
        near = f("add", near, f("mul", step, slope))
    wanted = f("neg", f("log", f("where", f("or", is_central, is_end), 0.5, rest)))
    far = f("sqrt", f("sub", wanted, f("mul", f("log", f("mul", wanted, math.pi)), 0.5)))
    for _ in range(4):
        scaled = _scaled_erfc(named, far)
        excess = f("add", f("sub", f("log", scaled), f("mul", far, far)), wanted)
        far = f("add", far, f("mul", f("mul", excess, scaled), slope))
    return f("where", is_central, near, f("mul", f("where", is_end, np.inf, far), f("sign", y)))


def erfinv(named: AxesBuilder, x: SSAValue) -> SSAValue:
    y = named.cast(x, F64)
    return named.cast(_inverse_erf(named, y, named.apply("sub", 1, named.apply("abs", y))), dtype_of(x))


def normal_quantile(named: AxesBuilder, x: SSAValue) -> SSAValue:
    f = named.apply
    twice = f("mul", named.cast(x, F64), 2)
    y = _inverse_erf(named, f("sub", twice, 1), f("min", twice, f("sub", 2, twice)))
    return named.cast(f("mul", y, math.sqrt(2)), dtype_of(x))


# The gamma function. Each of these works in f64.


def _raised(named: AxesBuilder, x: SSAValue) -> tuple[SSAValue, SSAValue, list[SSAValue]]:
    """x, or 1 - x if it is negative, raised to where the series hold; whether it was; and the steps."""
    f = named.apply
    x = f("where", f("less", x, 0), f("sub", 1, x), x)
    small = f("where", is_small := f("less", x, _ASYMPTOTIC), x, 1)
    steps = [f("add", small, k) for k in range(_ASYMPTOTIC)]
    return f("where", is_small, f("add", x, _ASYMPTOTIC), x), is_small, steps


def _angle(named: AxesBuilder, x: SSAValue) -> SSAValue:
    """πx, less a multiple of π, for reflecting a negative x."""
    f = named.apply
    return f("mul", f("where", f("less", x, 0), f("sub", x, f("round", x)), 0.5), math.pi)


def log_gamma(named: AxesBuilder, argument: SSAValue) -> SSAValue:
    """Of the absolute value, by Stirling's series."""
    f, x = named.apply, named.cast(argument, F64)
    z, is_small, steps = _raised(named, x)
    terms = [b / (2 * k * (2 * k - 1)) for k, b in enumerate(_BERNOULLI, 1)]
    series = f("div", polynomial(named, f("div", 1, f("mul", z, z)), terms), z)
    y = f("add", f("mul", f("sub", z, 0.5), f("sub", f("log", z), 1)), series)
    y = f("add", y, (math.log(math.tau) - 1) / 2)
    y = f("sub", y, f("where", is_small, f("log", f("abs", reduce(lambda a, b: f("mul", a, b), steps))), 0))
    mirror = f("sub", math.log(math.pi), f("log", f("abs", f("sin", _angle(named, x)))))
    y = f("where", f("less", x, 0), f("sub", mirror, y), y)
    # The two zeros are exact, and keep their slopes.
    y = f("sub", y, f("where", f("or", f("equal", x, 1), f("equal", x, 2)), f("stop_gradient", y), 0))
    return named.cast(f("where", f("equal", f("abs", x), np.inf), np.inf, y), dtype_of(argument))


def digamma(named: AxesBuilder, argument: SSAValue) -> SSAValue:
    """-inf at 0, and NaN at the other poles."""
    f, x = named.apply, named.cast(argument, F64)
    z, is_small, steps = _raised(named, x)
    terms = [0, *(b / (2 * k) for k, b in enumerate(_BERNOULLI, 1))]
    series = polynomial(named, f("div", 1, f("mul", z, z)), terms)
    y = f("sub", f("sub", f("log", z), f("div", 0.5, z)), series)
    passed = reduce(lambda a, b: f("add", a, b), (f("div", 1, step) for step in steps))
    y, angle = f("sub", y, f("where", is_small, passed, 0)), _angle(named, x)
    mirror = f("mul", f("div", f("cos", angle), f("sin", angle)), math.pi)
    y = f("where", f("less", x, 0), f("sub", y, mirror), y)
    return named.cast(
        f("where", f("and", f("less", x, 0), _is_pole(named, x)), np.nan, y), dtype_of(argument)
    )


def _is_pole(named: AxesBuilder, x: SSAValue) -> SSAValue:
    f = named.apply
    return f("and", f("less_equal", x, 0), f("equal", x, f("floor", x)))


def zeta(build: PositionalBuilder, power: SSAValue, offset: SSAValue) -> SSAValue:
    """Hurwitz's: the sum of (offset + k) ** -power. The Euler-Maclaurin formula gives the tail."""
    named, f = build.named, build.apply
    s, given = named.cast(power, F64), named.cast(offset, F64)
    is_pole = _is_pole(named, given)
    q = f("where", f("or", is_pole, f("not_equal", given, given)), 1, given)
    lowest = f("min", named.reduce("min", q, names_of(q)), 0)
    count = build.evaluator.length(named.cast(f("ceil", f("sub", _ASYMPTOTIC, lowest)), I64))
    places = f("add", build.unsqueeze(given, [-1]), named.iota(Axis(fresh_names(1)[0], count), F64))
    y = build.reduce("sum", f("pow", places, build.unsqueeze(f("neg", s), [-1])), [-1], keep=False)
    z = f("add", given, named.length(count, F64))
    rest, factor = named.scalar(0.5, F64), f("div", s, z)
    for k, b in enumerate(_BERNOULLI, 1):
        rest = f("add", rest, f("mul", factor, b / math.factorial(2 * k)))
        factor = f(
            "mul", factor, f("div", f("mul", f("add", s, 2 * k - 1), f("add", s, 2 * k)), f("mul", z, z))
        )
    y = f("add", y, f("div", f("pow", z, f("sub", 1, s)), f("sub", s, 1)))
    last = f("pow", z, f("neg", s))
    y = f("add", y, f("where", f("equal", last, 0), 0, f("mul", last, rest)))
    y = f("where", f("and", is_pole, f("not_equal", f("mod", s, 2), 0)), np.nan, y)
    y = f("where", f("less", s, 1), np.nan, f("where", f("equal", s, 1), np.inf, y))
    return named.cast(y, dtype_of(power))


def polygamma(build: PositionalBuilder, order: SSAValue, x: SSAValue) -> SSAValue:
    named, f = build.named, build.apply
    n, wide = named.cast(order, F64), named.cast(x, F64)
    factorial = f("exp", log_gamma(named, power := f("add", n, 1)))
    y = f("mul", f("mul", factorial, f("sub", f("mul", f("mod", n, 2), 2), 1)), zeta(build, power, wide))
    y = f("where", f("equal", n, 0), digamma(named, wide), y)
    return named.cast(f("where", f("equal", n, f("abs", f("floor", n))), y, np.nan), dtype_of(x))
