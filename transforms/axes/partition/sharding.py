"""How a tensor lies over the ranks, and what each op makes of an axis that is shared out."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import singledispatch

from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.symbolic.lengths import Length, exact_quotient, product


@dataclass(frozen=True)
class Sharding:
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
    def whole(ranks: tuple[int, ...]) -> Sharding:
        return Sharding(tuple(sorted(ranks)))

    @property
    def settled(self) -> Sharding:
        return Sharding.whole(self.ranks) if self.pending else self

    def local(self, type: axes.TensorType, rank: int) -> axes.TensorType:
        """What one rank has of it. A scalar stands in for nothing, where there must be a value."""
        if rank not in self.ranks:
            return axes.TensorType.of({}, type.dtype)
        if self.axis is None:
            return type
        outer, shared, inner = self.factors
        length = outer * axes.Group(self.ranks, rank).share(shared) * inner
        return axes.TensorType.of(type.lengths | {self.axis: length}, type.dtype)

    def terms(self, kind: str) -> Sharding:
        return Sharding(tuple(sorted(self.ranks)), pending=kind)


def is_shared_by_name(op: axes.AxesOp, position: int, axis: str) -> bool:
    """Whether an operand has the axis, and not just a table's own one of that name."""
    is_indexed = isinstance(op, axes.IndexedOp) and not position and axis in op.along.data
    return axis in op.input_types[position].names and not is_indexed


@singledispatch
def through(op: axes.AxesOp, sharding: Sharding) -> Sharding | None:
    """That of the result, if each rank applies the op to its share. None if the op needs the whole axis."""
    return None


@through.register
def _pointwise(
    op: axes.ElementwiseOp | axes.BitcastOp | axes.BroadcastOp | axes.ReorderOp | axes.GatherOp,
    sharding: Sharding,
) -> Sharding | None:
    return sharding


@through.register
def _along(
    op: axes.SliceOp | axes.PadOp | axes.ConcatOp | axes.CumsumOp | axes.ArgsortOp, sharding: Sharding
) -> Sharding | None:
    return None if op.along.data == sharding.axis else sharding


@through.register
def _reduce(op: axes.ReduceOp, sharding: Sharding) -> Sharding | None:
    return sharding.terms(op.kind.data) if sharding.axis in op.over.data else sharding


@through.register
def _dot(op: axes.DotOp, sharding: Sharding) -> Sharding | None:
    return sharding.terms("sum") if sharding.axis in op.over.data else sharding


@through.register
def _sliding(op: axes.SlidingOp, sharding: Sharding) -> Sharding | None:
    if any(sharding.axis in (window.along, window.taps.name) for window in op.windows.data):
        return None
    return (
        sharding.terms("sum") if isinstance(op, axes.ConvOp) and sharding.axis in op.over.data else sharding
    )


@through.register
def _scatter(op: axes.ScatteringOp, sharding: Sharding) -> Sharding | None:
    if is_shared_by_name(op, 0, sharding.axis or ""):
        return sharding
    return sharding.terms("sum") if isinstance(op, axes.ScatterAddOp) else None


@through.register
def _rename(op: axes.RenameOp, sharding: Sharding) -> Sharding | None:
    return replace(sharding, axis=op.mapping[sharding.axis or ""])


@through.register
def _merge(op: axes.MergeOp, sharding: Sharding) -> Sharding | None:
    if sharding.axis not in op.parts.data:
        return sharding
    (outer, shared, inner), lengths, at = (
        sharding.factors,
        op.part_lengths,
        op.parts.data.index(sharding.axis),
    )
    factors = product(lengths[:at]) * outer, shared, inner * product(lengths[at + 1 :])
    return replace(sharding, axis=op.axis.data, factors=factors)


@through.register
def _split(op: axes.SplitOp, sharding: Sharding) -> Sharding | None:
    """It goes to the part that holds all of the shared factor, if one does."""
    if sharding.axis != op.axis.data:
        return sharding
    (outer, shared, inner), lengths = sharding.factors, op.part_lengths
    for at, name in enumerate(op.parts.data):
        before = exact_quotient(outer, product(lengths[:at]))
        after = exact_quotient(inner, product(lengths[at + 1 :]))
        if before is not None and after is not None and before * shared * after == lengths[at]:
            return replace(sharding, axis=name, factors=(before, shared, after))
    return None
