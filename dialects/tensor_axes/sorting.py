"""The ops that sort. A sorted tensor is a gather at argsort's positions, so sorting needs no VJP."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
from xdsl.ir import SSAValue
from xdsl.irdl import operand_def, prop_def
from xdsl.utils.exceptions import VerifyException

from ngraph.dialects.attributes import Axis, NameAttr
from ngraph.dialects.operators import where
from ngraph.dialects.symbolic.lengths import Length, evaluate
from ngraph.dialects.tensor_axes.base import (
    AxesOp,
    Named,
    Requirement,
    TensorType,
    check_axes,
    tensor_syntax,
    type_of,
)
from ngraph.dialects.tensor_axes.composites import CompositeOp
from ngraph.dialects.tensor_axes.expr import Expr
from ngraph.support.dtypes import I32, I64, kind_of, widened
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


@op_definition
class SortOp(AxesOp):
    """The lowest of some i64 along one axis, in rising order. The result's type says how many.

    Example: `axes.sort %keys along K`

    `decompose` makes it from an argsort, for a CPU.
    """

    name = "axes.sort"
    x = operand_def(TensorType)
    along = prop_def(NameAttr)
    assembly_format = tensor_syntax("%x `along` $along")

    @property
    def count(self) -> Length:
        return self.type.lengths[self.along.data]

    def infer(self) -> TensorType:
        source = type_of(self.x)
        for type in (source, self.type):
            check_axes([self.along.data], type)
        if source.dtype != I64 or source.lengths[self.along.data] in (0, 1):
            raise VerifyException(f"sorts two or more i64, not {source.brief()}")
        return TensorType.of(source.lengths | {self.along.data: self.count}, I64)

    def requirements(self) -> Iterator[Requirement]:
        along = self.along.data
        length = type_of(self.x).lengths[along]
        yield Requirement.at_most(self.count, length, f"axis '{along}' has fewer than {self.count} elements")

    def meaning(self, inputs: Sequence[Named], lengths: Mapping[str, int]) -> Named:
        (x,) = inputs
        axis = x.names.index(self.along.data)
        return Named(np.sort(x.values, axis).take(np.arange(evaluate(self.count, lengths)), axis), x.names)


def sort_keys(x: Expr, descending: bool = False) -> Expr:
    """Return integers that sort as x does, or in reverse. Both zeros share a key, and so do all NaNs."""
    dtype = widened(x.dtype)
    if kind_of(dtype) == "f":
        # Floats of one sign are in the order of their bits, and NaNs come after infinity.
        key_dtype = np.dtype(f"int{8 * dtype.itemsize}")
        infinity_bits = int(np.array(np.inf, dtype).view(key_dtype))
        bits = x.wrap(x.build.widen(x.value)).bitcast(key_dtype)
        magnitude = bits & int(np.iinfo(key_dtype).max)
        signed = where(bits < 0, -magnitude, magnitude)
        keys = where(magnitude > infinity_bits, infinity_bits + 1, signed)
    elif dtype.itemsize < I32.itemsize:
        keys = x.cast(I32)
    else:
        keys = x
    # Inverting the bits reverses the order, and unlike negation it cannot overflow.
    return ~keys if descending else keys


def _sorts_before(a: Expr, b: Expr) -> Expr:
    """Build `a < b`, with NaN greater than every number. Only NaN differs from itself."""
    return (a < b) | ((a == a) & (b != b))
