"""Running sums and products, and sums of exponentials."""

from collections.abc import Sequence

import numpy as np
from xdsl.ir import SSAValue

from ngraph.dialects.attributes import Axis
from ngraph.dialects.scalars import LONGEST_SUM
from ngraph.dialects.tensor_axes import AxesBuilder, TensorType, type_of
from ngraph.dialects.tensor_axes.base import without
from ngraph.frontends.positional.builder import PositionalBuilder
from ngraph.frontends.positional.shapes import dtype_of, names_of
from ngraph.support.dtypes import F64


def accumulate(
    build: PositionalBuilder, kind: str, x: SSAValue, axis: int, exclusive: bool, reverse: bool
) -> SSAValue:
    """`kind` is sum or prod. With `exclusive`, an element is left out of its own total."""
    named, (along,) = build.named, build.axes_at(x, [axis])
    y = _in_turn(named, x, along, exclusive, reverse, int(kind == "prod"))
    if kind == "sum":
        y = named.cumsum(y, along)
    else:  # In order, since another grouping may overflow where this one does not.
        _, y = named.scan(
            Axis(along, type_of(x).lengths[along]),
            [_slice_of(named, 1, y, along)],
            [y],
            lambda total, item: [named.apply("mul", total[0], item[0])] * 2,
        )
    y = named.flip(y, along) if reverse else y
    return named.reorder(y, names_of(x))


def _in_turn(
    named: AxesBuilder, x: SSAValue, along: str, exclusive: bool, reverse: bool, identity: float
) -> SSAValue:
    """The terms, in the order in which they are taken."""
    y = named.flip(x, along) if reverse else x
    return named.slice(named.pad(y, along, int(exclusive), 0, identity), along, 0, type_of(x).lengths[along])


def _slice_of(named: AxesBuilder, value: float, like: SSAValue, along: str) -> SSAValue:
    return named.full(value, TensorType.of(without(type_of(like).lengths, [along]), dtype_of(like)))


def _shift(named: AxesBuilder, largest: SSAValue) -> SSAValue:
    """What to subtract ahead of `exp`. An infinity less itself would be NaN."""
    return named.apply("where", named.apply("less", named.apply("abs", largest), np.inf), largest, 0)


def log_sum_exp(build: PositionalBuilder, x: SSAValue, positions: Sequence[int], keep: bool) -> SSAValue:
    f = build.apply
    shift = _shift(build.named, build.reduce("max", x, positions, keep=True))
    total = build.reduce("sum", f("exp", f("sub", x, shift)), positions, keep=True)
    y = f("add", f("log", total), shift)
    return y if keep else build.squeeze(y, positions)


def running_log_sum_exp(
    build: PositionalBuilder, x: SSAValue, axis: int, exclusive: bool = False, reverse: bool = False
) -> SSAValue:
    """A scan that carries the largest element so far, and the sum relative to that."""
    named, f, (along,) = build.named, build.named.apply, build.axes_at(x, [axis])
    length = type_of(x).lengths[along]
    # The terms are added one after another, so the rounding errors of a long f32 sum would pile up.
    is_short = isinstance(length, int) and length <= LONGEST_SUM
    wide = _in_turn(named, x if is_short else named.cast(x, F64), along, exclusive, reverse, -np.inf)

    def step(carried: Sequence[SSAValue], read: Sequence[SSAValue]) -> list[SSAValue]:
        (before, total), (item,) = carried, read
        shift = _shift(named, largest := f("max", before, item))
        total = f("add", f("mul", total, f("exp", f("sub", before, shift))), f("exp", f("sub", item, shift)))
        return [largest, total, largest, total]

    start = [_slice_of(named, value, wide, along) for value in (-np.inf, 0)]
    *_, largest, total = named.scan(Axis(along, length), start, [wide], step)
    y = f("add", f("log", total), _shift(named, largest), order=names_of(x))
    return named.cast(named.flip(y, along) if reverse else y, dtype_of(x))
