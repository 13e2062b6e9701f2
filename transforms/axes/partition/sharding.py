"""A sharding: how a tensor is distributed over the ranks."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.symbolic.lengths import Length


class Factors(NamedTuple):
    """The length of a sharded axis, as `outer * sharded * inner`. Only the middle factor is divided up.

    The other two are 1 unless the axis was flattened from several. If [T, N, F] is sharded along N and then
    merged into one axis, its factors are (T, N, F), and the merge moves no data between ranks.
    """

    outer: Length = 1
    sharded: Length = 1
    inner: Length = 1


@dataclass(frozen=True)
class Sharding:
    """How a tensor is distributed over some ranks. Any other rank has none of it.

    - Replicated, if neither `axis` nor `reduction` is set: each rank has the whole tensor.
    - Sharded along `axis`: each rank has one slice of it, its shard.
    - Partial, if `reduction` is set: each rank has a tensor of the whole shape, and the true value is their
      reduction over the ranks. The usual case is a partial sum.
    """

    ranks: tuple[int, ...]
    """The ranks that hold the tensor. For a sharded tensor they are in the order of their shards."""
    axis: str | None = None
    factors: Factors = field(default_factory=Factors)
    reduction: str | None = None
    """The kind of reduction that would complete a partial tensor, such as "sum" or "max"."""
    original_axis: str | None = field(default=None, compare=False)
    """The name that `axis` had when it was first sharded, before any rename or merge.

    A later op's placement may still call the axis by that name, and this lets the op keep the sharding.
    """

    @staticmethod
    def replicated(ranks: Iterable[int]) -> Sharding:
        return Sharding(tuple(sorted(ranks)))

    @staticmethod
    def partial(ranks: Iterable[int], reduction: str) -> Sharding:
        return Sharding(tuple(sorted(ranks)), reduction=reduction)

    @property
    def is_partial(self) -> bool:
        return self.reduction is not None

    @property
    def is_partial_sum(self) -> bool:
        return self.reduction == "sum"

    def reduced(self) -> Sharding:
        """Return the sharding after any outstanding reduction: replicated if partial, or else unchanged."""
        return Sharding.replicated(self.ranks) if self.is_partial else self

    def local_type(self, global_type: axes.TensorType, rank: int) -> axes.TensorType:
        """Return the type of one rank's local shard. A rank that has none gets a scalar, as a placeholder."""
        if rank not in self.ranks:
            return axes.TensorType.of({}, global_type.dtype)
        if self.axis is None:
            return global_type
        shard_length = axes.Group(self.ranks, rank).shard_length(self.factors.sharded)
        length = self.factors.outer * shard_length * self.factors.inner
        return axes.TensorType.of(global_type.lengths | {self.axis: length}, global_type.dtype)
