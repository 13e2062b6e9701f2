"""The argsort op. A sorted tensor is a gather at the positions that it gives, so sorting needs no VJP."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
from xdsl.ir import SSAValue
from xdsl.irdl import prop_def

from ngraph.dialects.attributes import Axis, NameAttr
from ngraph.dialects.operators import where
from ngraph.dialects.tensor_axes.base import Named, TensorType, check_axes, tensor_syntax, type_of
from ngraph.dialects.tensor_axes.composites import CompositeOp
from ngraph.dialects.tensor_axes.expr import Expr
from ngraph.support.dtypes import I32, I64, widened
from ngraph.support.third_party.xdsl_ops import op_definition

if TYPE_CHECKING:
    from ngraph.dialects.tensor_axes.builder import AxesBuilder


@op_definition
class ArgsortOp(CompositeOp):
    """The i32 positions that sort a tensor along one axis, in stable ascending order, with NaN last.

    Example: `axes.argsort %x along K`
    """

    name = "axes.argsort"
    along = prop_def(NameAttr)
    assembly_format = tensor_syntax("%x `along` $along")

    def infer(self) -> TensorType:
        check_axes([self.along.data], type_of(self.x))
        return TensorType.of(type_of(self.x).lengths, I32)

    def meaning(self, inputs: Sequence[Named], lengths: Mapping[str, int]) -> Named:
        (x,) = inputs
        keys = x.values.astype(widened(x.values.dtype))
        return Named(np.argsort(keys, x.names.index(self.along.data), kind="stable"), x.names)

    def decompose(self, build: AxesBuilder) -> SSAValue:
        """Build a bitonic sorting network: a loop of about log2(n)**2 / 2 rounds of compare-and-swap.

        To merge sorted runs into one of `size`, each element first meets its mirror image in that run, and
        then the elements `gap` away, as `gap` halves. Every swap moves the smaller element to the lower
        position, so a partner beyond the end can be skipped, and the length need not be a power of two.
        """
        along = self.along.data
        axis = Axis(along, type_of(self.x).lengths[along])
        here = build.expr(build.iota(axis, I64))
        count = build.expr(build.length(axis.length, I64))

        def compare_and_swap(carried: Sequence[SSAValue]) -> list[SSAValue]:
            # `origins` holds the position that each key started at.
            size, gap, keys, origins = map(build.expr, carried)
            is_mirror_round = gap + gap == size
            # Sizes and gaps are powers of two, so `^ (size - 1)` mirrors a position within its run, and `^
            # gap` gives the position `gap` away.
            partner = here ^ where(is_mirror_round, size - 1, gap)
            partner = where(partner < count, partner, here)
            their_keys = build.expr(build.gather(keys.value, {along: partner.value}))
            their_origins = build.expr(build.gather(origins.value, {along: partner.value}))

            # Equal keys keep their original order, which makes the sort stable.
            theirs_goes_first = _sorts_before(their_keys, keys) | (their_origins < origins)
            theirs_goes_first &= ~_sorts_before(keys, their_keys)
            # The lower position of a pair takes the key that goes first, and the higher takes the other.
            swaps = theirs_goes_first ^ (partner < here)

            is_merged = gap == 1
            next_size = where(is_merged, size + size, size)
            next_gap = where(is_merged, size, gap / 2)
            next_keys = where(swaps, their_keys, keys)
            next_origins = where(swaps, their_origins, origins)
            # Runs of `next_size / 2` are sorted so far, which is enough once one of them spans the axis.
            is_unfinished = next_size / 2 < count
            return [x.value for x in (is_unfinished, next_size, next_gap, next_keys, next_origins)]

        first_origins = build.broadcast(build.iota(axis, I32), type_of(self.x).lengths)
        start = [build.scalar(2, I64), build.scalar(1, I64), self.x, first_origins]
        has_several = build.apply("less", 1, count.value)
        *_, sorted_origins = build.while_loop(has_several, start, compare_and_swap)
        return sorted_origins


def _sorts_before(a: Expr, b: Expr) -> Expr:
    """Build `a < b`, with NaN greater than every number. Only NaN differs from itself."""
    return (a < b) | ((a == a) & (b != b))
