"""How a tensor lies over the ranks, and what each op makes of an axis that is shared out."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import singledispatch

from ngraph.dialects import tensor_axes as axes
from ngraph.support.lengths import Length, exact_quotient, product


@dataclass(frozen=True)
class Spread:
    """Each of some ranks has the whole tensor, or a share of one axis, or one term of a reduction."""

    ranks: tuple[int, ...]
    axis: str | None = None
    factors: tuple[Length, Length, Length] = (1, 1, 1)
    """Of that axis's length. The middle one is shared out, and the others were flattened around it."""
    pending: str | None = None
    """The kind of the reduction."""
    origin: str | None = field(default=None, compare=False)
    """The axis's name when it was shared out."""

    @staticmethod
    def whole(ranks: tuple[int, ...]) -> Spread:
        return Spread(tuple(sorted(ranks)))

    @property
    def settled(self) -> Spread:
        return Spread.whole(self.ranks) if self.pending else self

    def local(self, type: axes.TensorType, rank: int) -> axes.TensorType:
        """What one rank has of it. A scalar stands in for nothing, where there must be a value."""
        if rank not in self.ranks:
            return axes.TensorType.of({}, type.dtype)
        if self.axis is None:
            return type
        outer, shared, inner = self.factors
        length = outer * axes.Group(self.ranks, rank).share(shared) * inner
        return axes.TensorType.of(type.lengths | {self.axis: length}, type.dtype)

    def terms(self, kind: str) -> Spread:
        return Spread(tuple(sorted(self.ranks)), pending=kind)


def is_shared_by_name(op: axes.AxesOp, position: int, axis: str) -> bool:
    """Whether an operand has the axis, and not just a table's own one of that name."""
    is_indexed = isinstance(op, axes.IndexedOp) and not position and axis in op.along.data
    return axis in op.input_types[position].names and not is_indexed


@singledispatch
def through(op: axes.AxesOp, spread: Spread) -> Spread | None:
    """That of the result, if each rank applies the op to its share. None if the op needs the whole axis."""
    return None


@through.register
def _pointwise(
    op: axes.ElementwiseOp | axes.BitcastOp | axes.BroadcastOp | axes.ReorderOp | axes.GatherOp,
    spread: Spread,
) -> Spread | None:
    return spread


@through.register
def _along(
    op: axes.SliceOp | axes.PadOp | axes.ConcatOp | axes.CumsumOp | axes.ArgsortOp, spread: Spread
) -> Spread | None:
    return None if op.along.data == spread.axis else spread


@through.register
def _reduce(op: axes.ReduceOp, spread: Spread) -> Spread | None:
    return spread.terms(op.kind.data) if spread.axis in op.over.data else spread


@through.register
def _dot(op: axes.DotOp, spread: Spread) -> Spread | None:
    return spread.terms("sum") if spread.axis in op.over.data else spread


@through.register
def _sliding(op: axes.SlidingOp, spread: Spread) -> Spread | None:
    if any(spread.axis in (window.along, window.taps.name) for window in op.windows.data):
        return None
    return spread.terms("sum") if isinstance(op, axes.ConvOp) and spread.axis in op.over.data else spread


@through.register
def _scatter(op: axes.ScatteringOp, spread: Spread) -> Spread | None:
    if is_shared_by_name(op, 0, spread.axis or ""):
        return spread
    return spread.terms("sum") if isinstance(op, axes.ScatterAddOp) else None


@through.register
def _rename(op: axes.RenameOp, spread: Spread) -> Spread | None:
    return replace(spread, axis=op.mapping[spread.axis or ""])


@through.register
def _merge(op: axes.MergeOp, spread: Spread) -> Spread | None:
    if spread.axis not in op.parts.data:
        return spread
    (outer, shared, inner), lengths, at = spread.factors, op.part_lengths, op.parts.data.index(spread.axis)
    factors = product(lengths[:at]) * outer, shared, inner * product(lengths[at + 1 :])
    return replace(spread, axis=op.axis.data, factors=factors)


@through.register
def _split(op: axes.SplitOp, spread: Spread) -> Spread | None:
    """It goes to the part that holds all of the shared factor, if one does."""
    if spread.axis != op.axis.data:
        return spread
    (outer, shared, inner), lengths = spread.factors, op.part_lengths
    for at, name in enumerate(op.parts.data):
        before = exact_quotient(outer, product(lengths[:at]))
        after = exact_quotient(inner, product(lengths[at + 1 :]))
        if before is not None and after is not None and before * shared * after == lengths[at]:
            return replace(spread, axis=name, factors=(before, shared, after))
    return None
