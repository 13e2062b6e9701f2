"""The regularized incomplete gamma and beta functions, as continued fractions in f64."""

from collections.abc import Callable, Sequence

import numpy as np
from xdsl.ir import SSAValue

from ngraph.dialects.tensor_axes import AxesBuilder
from ngraph.frontends.positional.builder import PositionalBuilder
from ngraph.frontends.positional.formulas import log1p
from ngraph.frontends.positional.shapes import dtype_of, fresh_names, names_of, shape_of
from ngraph.frontends.positional.special import log_gamma
from ngraph.support.dtypes import BOOL, F64

_SETTLED = 1e-15
_MOST_TERMS = 100_000


def _continued_fraction(
    named: AxesBuilder, first: SSAValue, terms: Callable[[SSAValue], Sequence[SSAValue]]
) -> SSAValue:
    """first + a1 / (b1 + a2 / (b2 + ...)), where `terms(k)` gives ak and bk. By Lentz's method."""
    f = named.apply

    def nonzero(x: SSAValue) -> SSAValue:
        return f("where", f("equal", x, 0), 1e-300, x)

    def extend(carried: Sequence[SSAValue]) -> list[SSAValue]:
        (k, value, c, d, is_open), (a, b) = carried, terms(carried[0])
        c, d = nonzero(f("add", b, f("div", a, c))), f("div", 1, nonzero(f("add", b, f("mul", a, d))))
        factor = f("where", is_open, f("mul", c, d), 1)
        is_open = f("greater", f("abs", f("sub", factor, 1)), _SETTLED)
        goes_on = f("and", named.reduce("max", is_open, names_of(is_open)), f("less", k, _MOST_TERMS))
        return [goes_on, f("add", k, 1), f("mul", value, factor), c, d, is_open]

    first = nonzero(first)
    start = [named.scalar(1, F64), first, first, f("mul", first, 0), f("equal", first, first)]
    _, value, *_, is_open = named.while_loop(named.scalar(True, BOOL), start, extend)
    return f("where", is_open, np.nan, value)


def _widened(build: PositionalBuilder, *operands: SSAValue) -> list[SSAValue]:
    """In f64, and all with the same axes."""
    shape = build.broadcast_shapes([*map(shape_of, operands)])
    return [
        build.rename(build.expand(build.named.cast(x, F64), shape), fresh_names(len(shape))) for x in operands
    ]


def gamma(build: PositionalBuilder, order: SSAValue, limit: SSAValue, is_upper: bool) -> SSAValue:
    """The share of the gamma function's integral that lies below a limit, or above it."""
    named, f, (a, x) = build.named, build.named.apply, _widened(build, order, limit)
    is_low = f("less", x, f("add", a, 1))  # Each side has a fraction that converges quickly there.

    def terms(k: SSAValue) -> list[SSAValue]:
        half = f("floor", f("mul", k, 0.5))
        low = f("mul", x, f("where", f("equal", f("add", half, half), k), half, f("neg", f("add", a, half))))
        high = f("mul", k, f("sub", a, k))
        below = f("where", is_low, f("add", a, k), f("add", gap, f("add", k, k)))
        return [f("where", is_low, low, high), below]

    gap = f("add", f("sub", x, a), 1)
    front = f("exp", f("sub", f("sub", f("mul", a, f("log", x)), x), log_gamma(named, a)))
    share = f("div", front, _continued_fraction(named, f("where", is_low, a, gap), terms))
    share = f("where", f("equal", x, np.inf), 0, share)
    y = f("where", f("equal", is_low, is_upper), f("sub", 1, share), share)
    return named.cast(f("where", f("greater", a, 0), y, np.nan), dtype_of(limit))


def beta(build: PositionalBuilder, first: SSAValue, second: SSAValue, limit: SSAValue) -> SSAValue:
    named, f, (p, q, t) = build.named, build.named.apply, _widened(build, first, second, limit)
    both = f("add", p, q)
    is_low = f("less", t, f("div", f("add", p, 1), f("add", both, 2)))
    a, b, x = (f("where", is_low, *pair) for pair in ((p, q), (q, p), (t, f("sub", 1, t))))

    def terms(k: SSAValue) -> list[SSAValue]:
        m, place = f("floor", f("mul", k, 0.5)), f("add", a, k)
        even, odd = f("mul", m, f("sub", b, m)), f("neg", f("mul", f("add", a, m), f("add", both, m)))
        above = f("mul", x, f("where", f("equal", f("add", m, m), k), even, odd))
        return [f("div", above, f("mul", place, f("sub", place, 1))), named.scalar(1, F64)]

    powers = f("add", f("mul", p, f("log", t)), f("mul", q, log1p(named, f("neg", t))))
    whole = f("sub", f("add", log_gamma(named, p), log_gamma(named, q)), log_gamma(named, both))
    fraction = _continued_fraction(named, build.full(shape_of(x), 1, F64), terms)
    share = f("div", f("exp", f("sub", powers, whole)), f("mul", a, fraction))
    y = f("where", is_low, share, f("sub", 1, share))
    return named.cast(f("where", f("greater", f("min", p, q), 0), y, np.nan), dtype_of(limit))
