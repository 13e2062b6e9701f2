"""Elementwise functions that are not primitives, written so that they neither overflow nor cancel.

Each is differentiated as it stands. So a branch that `where` discards is given a harmless argument, since
its zero cotangent times an infinite slope would be NaN. Floats have at least 32 bits here, since
importers widen an operator's 16-bit inputs.
"""

import math
from collections.abc import Callable, Sequence
from typing import Concatenate, ParamSpec, TypeAlias

import numpy as np
from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import SSAValue

from ngraph.dialects.tensor_axes import AxesBuilder, GeluOp
from ngraph.frontends.positional.builder import PositionalBuilder
from ngraph.frontends.positional.shapes import dtype_of
from ngraph.support.dtypes import F64, kind_of

_Options = ParamSpec("_Options")
Formula: TypeAlias = Callable[Concatenate[AxesBuilder, SSAValue, _Options], SSAValue]

_ENORMOUS = 2.0**60
"""Adding 1 changes nothing from here on, even in f64, while an f32 still holds its square."""
_DOMINANT = 20
"""From here on exp(-x) is lost beside exp(x), even in f64."""


def _mirrored(named: AxesBuilder, y: SSAValue, x: SSAValue) -> SSAValue:
    """y, negated where x is negative. Unlike `abs` and `sign`, it keeps -0 and the slope at 0."""
    return named.apply("where", named.apply("less", x, 0), named.apply("neg", y), y)


def polynomial(named: AxesBuilder, x: SSAValue, coefficients: Sequence[float]) -> SSAValue:
    """The constant term comes first."""
    total = named.scalar(coefficients[-1], dtype_of(x))
    for coefficient in reversed(coefficients[:-1]):
        total = named.apply("add", named.apply("mul", total, x), coefficient)
    return total


def _series(named: AxesBuilder, x: SSAValue, orders: Sequence[int]) -> SSAValue:
    """The sum of x**i / orders[i]!."""
    return polynomial(named, x, [1 / math.factorial(order) for order in orders])


# Exponentials and logarithms.


def log1p(named: AxesBuilder, x: SSAValue) -> SSAValue:
    """log(1 + x), corrected to first order for the rounding of that sum."""
    f = named.apply
    total = f("add", x, 1)
    excess = f("div", f("sub", f("sub", total, 1), x), total)
    excess = f("stop_gradient", f("where", f("equal", excess, excess), excess, 0))
    return f("where", f("equal", x, 0), x, f("sub", f("log", total), excess))


def expm1(named: AxesBuilder, x: SSAValue) -> SSAValue:
    f = named.apply
    is_small = f("less", f("abs", x), 0.5)
    small = f("min", f("max", x, -0.5), 0.5)
    near = f("mul", small, _series(named, small, range(1, 15 if dtype_of(x) == F64 else 9)))
    return f("where", is_small, near, f("sub", f("exp", x), 1))


# Circular functions.


def tan(named: AxesBuilder, x: SSAValue) -> SSAValue:
    return named.apply("div", named.apply("sin", x), named.apply("cos", x))


def asin(named: AxesBuilder, x: SSAValue) -> SSAValue:
    f = named.apply
    return f("atan", f("div", x, f("sqrt", f("mul", f("sub", 1, x), f("add", x, 1)))))


def acos(named: AxesBuilder, x: SSAValue) -> SSAValue:
    f = named.apply
    return f("mul", f("atan", f("sqrt", f("div", f("sub", 1, x), f("add", x, 1)))), 2)


# Hyperbolic functions.


def _hyperbolic(named: AxesBuilder, x: SSAValue, is_odd: bool) -> SSAValue:
    """(exp(x) ± exp(-x)) / 2."""
    f, size = named.apply, _mirrored(named, x, x)
    is_small, is_large = f("less", size, 1), f("greater", size, _DOMINANT)
    small = f("where", is_small, x, 0)
    near = _series(named, f("mul", small, small), range(is_odd, 20 if dtype_of(x) == F64 else 12, 2))
    # exp(x) overflows before its half does, so a large one is made from its square root.
    power = f("exp", f("where", is_large, f("mul", size, 0.5), size))
    half = f("mul", power, 0.5)
    far = f(
        "where", is_large, f("mul", half, power), f("sub" if is_odd else "add", half, f("div", 0.5, power))
    )
    if is_odd:
        near, far = f("mul", small, near), _mirrored(named, far, x)
    return f("where", is_small, near, far)


def sinh(named: AxesBuilder, x: SSAValue) -> SSAValue:
    return _hyperbolic(named, x, is_odd=True)


def cosh(named: AxesBuilder, x: SSAValue) -> SSAValue:
    return _hyperbolic(named, x, is_odd=False)


def _area(named: AxesBuilder, x: SSAValue, excess: Callable[[SSAValue], SSAValue]) -> SSAValue:
    """log(1 + excess(x)), for an excess that tends to 2x but would overflow on the way."""
    f = named.apply
    is_large = f("greater", x, _ENORMOUS)
    y = log1p(named, f("where", is_large, x, excess(f("where", is_large, 2, x))))
    return f("where", is_large, f("add", y, math.log(2)), y)


def asinh(named: AxesBuilder, x: SSAValue) -> SSAValue:
    f = named.apply

    def excess(a: SSAValue) -> SSAValue:
        return f("mul", a, f("add", f("div", a, f("add", f("sqrt", f("add", f("mul", a, a), 1)), 1)), 1))

    return _mirrored(named, _area(named, _mirrored(named, x, x), excess), x)


def acosh(named: AxesBuilder, x: SSAValue) -> SSAValue:
    f = named.apply

    def excess(a: SSAValue) -> SSAValue:
        above = f("sub", a, 1)
        # With `abs`, the root is NaN below -1 as well.
        return f("add", above, f("sqrt", f("mul", above, f("add", f("abs", a), 1))))

    return _area(named, x, excess)


def atanh(named: AxesBuilder, x: SSAValue) -> SSAValue:
    f, size = named.apply, _mirrored(named, x, x)
    return _mirrored(named, f("mul", log1p(named, f("div", f("add", size, size), f("sub", 1, size))), 0.5), x)


ELEMENTARY: dict[str, Formula[[]]] = {
    formula.__name__.capitalize(): formula
    for formula in (log1p, expm1, tan, asin, acos, sinh, cosh, asinh, acosh, atanh)
}
"""By the names that ONNX and TensorFlow both give them."""


# Activations.


SELU_ALPHA, SELU_GAIN = 1.6732632423543772, 1.0507009873554805


def gelu(named: AxesBuilder, x: SSAValue, approximate: bool) -> SSAValue:
    return named.make(GeluOp, [x], **({"approximate": UnitAttr()} if approximate else {}))


def hard_sigmoid(named: AxesBuilder, x: SSAValue, slope: float, offset: float = 0.5) -> SSAValue:
    f = named.apply
    return f("min", f("relu", f("add", f("mul", x, slope), offset)), 1)


def elu(named: AxesBuilder, x: SSAValue, alpha: float, width: float = 1, gain: float = 1) -> SSAValue:
    """`gain` times x, or below zero times `alpha * (exp(x / width) - 1)`."""
    f = named.apply
    is_negative = f("less", x, 0)
    curve = f("mul", expm1(named, f("div", f("where", is_negative, x, 0), width)), alpha)
    return f("mul", f("where", is_negative, curve, x), gain)


def softplus(named: AxesBuilder, x: SSAValue) -> SSAValue:
    f = named.apply
    rest = log1p(named, f("exp", f("neg", _mirrored(named, x, x))))
    return f("add", f("where", f("less", x, 0), 0, x), rest)


def softsign(named: AxesBuilder, x: SSAValue) -> SSAValue:
    return named.apply("div", x, named.apply("add", named.apply("abs", x), 1))


def mish(named: AxesBuilder, x: SSAValue) -> SSAValue:
    """x * tanh(softplus(x)), which is a ratio of polynomials in exp(x)."""
    f = named.apply
    power = f("exp", f("min", x, _DOMINANT))
    above = f("mul", power, f("add", power, 2))
    return f("mul", x, f("div", above, f("add", above, 2)))


def swish(named: AxesBuilder, x: SSAValue, alpha: float) -> SSAValue:
    return named.apply("mul", x, named.apply("sigmoid", named.apply("mul", x, alpha)))


# Of two operands, which broadcast as in NumPy.


def atan2(build: PositionalBuilder, y: SSAValue, x: SSAValue) -> SSAValue:
    """The angle of the point (x, y). The signs of zeros count, as in C."""
    f = build.apply
    is_below, is_left = (
        f("less", build.named.bitcast(each, np.dtype(f"i{dtype_of(each).itemsize}")), 0) for each in (y, x)
    )
    up, across = f("where", is_below, f("neg", y), y), f("where", is_left, f("neg", x), x)
    is_steep = f("greater", up, across)
    small, large = f("where", is_steep, across, up), f("where", is_steep, up, across)
    ratio = f("div", small, f("where", f("equal", large, 0), 1, large))
    angle = f("atan", f("where", f("equal", f("min", up, across), np.inf), 1, ratio))
    angle = f("where", is_steep, f("sub", math.pi / 2, angle), angle)
    angle = f("where", is_left, f("sub", math.pi, angle), angle)
    return f("where", is_below, f("neg", angle), angle)


def fmod(build: PositionalBuilder, a: SSAValue, b: SSAValue) -> SSAValue:
    """The remainder that has the dividend's sign, as in C."""
    f, kind = build.apply, kind_of(dtype_of(a))
    if kind == "f":
        # Between operands of one sign, `mod` is exact.
        size = f("abs", a)
        rest = f("mod", size, f("abs", b))
        return f("where", f("equal", rest, size), a, f("where", f("less", a, 0), f("neg", rest), rest))
    rest = f("mod", a, b)
    if kind == "u":
        return rest
    is_across = f("and", f("xor", f("less", a, 0), f("less", b, 0)), f("not_equal", rest, 0))
    return f("where", is_across, f("sub", rest, b), rest)


def _unsigned(build: PositionalBuilder, x: SSAValue) -> SSAValue:
    return build.named.cast(x, np.dtype(f"u{dtype_of(x).itemsize}"))


def shift_left(build: PositionalBuilder, x: SSAValue, count: SSAValue) -> SSAValue:
    """A count that is negative, or beyond the last bit, shifts everything out."""
    f, last = build.apply, 8 * dtype_of(x).itemsize - 1
    power = f("shift_right", 1 << last, f("sub", last, _unsigned(build, count)))
    return f("mul", x, build.named.cast(power, dtype_of(x)))


def shift_right(build: PositionalBuilder, x: SSAValue, count: SSAValue) -> SSAValue:
    """Likewise. Copies of the sign come in."""
    f = build.apply
    if kind_of(dtype_of(x)) == "u":
        return f("shift_right", x, count)
    signs = f("neg", build.named.cast(f("less", x, 0), dtype_of(x)))
    shifted = f("shift_right", _unsigned(build, f("xor", x, signs)), _unsigned(build, count))
    return f("xor", build.named.cast(shifted, dtype_of(x)), signs)
