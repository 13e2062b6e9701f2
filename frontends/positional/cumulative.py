"""Cumulative sums and products, and log-sum-exp in its plain and cumulative forms.

With `exclusive`, an element is left out of its own total. With `reverse`, totals run from the end.
"""

from collections.abc import Sequence

import numpy as np
from xdsl.ir import SSAValue

from ngraph.dialects.attributes import Axis
from ngraph.dialects.operators import exp, log, maximum, where
from ngraph.dialects.scalars import LONGEST_SUM
from ngraph.dialects.tensor_axes import AxesBuilder, Expr, TensorType, type_of
from ngraph.dialects.tensor_axes.base import without
from ngraph.frontends.positional.builder import PositionalBuilder
from ngraph.frontends.positional.shapes import dtype_of, names_of
from ngraph.support.dtypes import F64


def _terms_in_order(
    named: AxesBuilder, x: SSAValue, along: str, exclusive: bool, reverse: bool, identity: float
) -> SSAValue:
    """Return the terms whose plain cumulative total is wanted: x flipped, or shifted by one `identity`."""
    if reverse:
        x = named.flip(x, along)
    if exclusive:
        length = type_of(x).lengths[along]
        x = named.slice(named.pad(x, along, before=1, after=0, fill=identity), along, 0, length)
    return x


def _initial_total(named: AxesBuilder, value: float, terms: SSAValue, along: str) -> SSAValue:
    """Return a constant with the type of one slice of the terms."""
    return named.full(value, TensorType.of(without(type_of(terms).lengths, [along]), dtype_of(terms)))


def _cumprod(named: AxesBuilder, terms: SSAValue, along: str) -> SSAValue:
    """Multiply the terms one by one, since another grouping may overflow where this one does not."""

    def step(carried: Sequence[SSAValue], read: Sequence[SSAValue]) -> list[SSAValue]:
        total = (named.expr(carried[0]) * read[0]).value
        return [total, total]

    steps = Axis(along, type_of(terms).lengths[along])
    _, totals = named.scan(steps, [_initial_total(named, 1, terms, along)], [terms], step)
    return totals


def accumulate(
    build: PositionalBuilder, kind: str, x: SSAValue, axis: int, exclusive: bool, reverse: bool
) -> SSAValue:
    """Return the cumulative "sum" or "prod" along an axis."""
    named = build.named
    (along,) = build.axes_at(x, [axis])
    identity = 0 if kind == "sum" else 1
    terms = _terms_in_order(named, x, along, exclusive, reverse, identity)
    y = named.cumsum(terms, along) if kind == "sum" else _cumprod(named, terms, along)
    if reverse:
        y = named.flip(y, along)
    return named.reorder(y, names_of(x))


def exp_shift(largest: Expr) -> Expr:
    """Return what to subtract ahead of `exp`: the maximum, unless that is infinite and would leave NaN."""
    return where(abs(largest) < np.inf, largest, 0)


def log_sum_exp(build: PositionalBuilder, x: SSAValue, positions: Sequence[int], keep: bool) -> SSAValue:
    """Return `log(sum(exp(x)))` over some axes, without overflow. With `keep` they stay, with length 1."""
    shift = exp_shift(build.expr(build.reduce("max", x, positions, keep=True)))
    powers = exp(build.expr(x) - shift)
    total = build.expr(build.reduce("sum", powers.value, positions, keep=True))
    y = (log(total) + shift).value
    return y if keep else build.squeeze(y, positions)


def running_log_sum_exp(
    build: PositionalBuilder, x: SSAValue, axis: int, exclusive: bool = False, reverse: bool = False
) -> SSAValue:
    """Return the cumulative log-sum-exp, by a scan that carries the maximum and the sum relative to it."""
    named = build.named
    (along,) = build.axes_at(x, [axis])
    length = type_of(x).lengths[along]
    # The terms are added one after another, so the rounding errors of a long f32 sum would pile up.
    is_short = isinstance(length, int) and length <= LONGEST_SUM
    wide = x if is_short else named.cast(x, F64)
    terms = _terms_in_order(named, wide, along, exclusive, reverse, -np.inf)

    def step(carried: Sequence[SSAValue], read: Sequence[SSAValue]) -> list[SSAValue]:
        old_max, old_sum = map(named.expr, carried)
        term = named.expr(read[0])
        new_max = maximum(old_max, term)
        shift = exp_shift(new_max)
        new_sum = old_sum * exp(old_max - shift) + exp(term - shift)
        state = [new_max.value, new_sum.value]
        return [*state, *state]  # The state is both carried and stacked.

    initial = [_initial_total(named, value, terms, along) for value in (-np.inf, 0)]
    _, _, maxima, sums = map(named.expr, named.scan(Axis(along, length), initial, [terms], step))
    y = named.apply("add", log(sums).value, exp_shift(maxima).value, order=names_of(x))
    if reverse:
        y = named.flip(y, along)
    return named.cast(y, dtype_of(x))
