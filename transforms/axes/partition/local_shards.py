"""One rank's local shard of each value, and the collectives that reshard it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from xdsl.ir import SSAValue

from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.attributes import fresh_name
from ngraph.dialects.symbolic.lengths import Length
from ngraph.dialects.tensor_axes import AxesBuilder, Group, type_of
from ngraph.support.dtypes import STORAGE_DTYPES, U8
from ngraph.transforms.axes.partition.sharding import Sharding


class LocalShards:
    """Maps a value of the global program, in any sharding, to the value that holds this rank's part of it.

    A shard is None on a rank outside the sharding. Every rank makes the same calls on this class, even then,
    and so all of them emit their collectives in the same order.
    """

    def __init__(self, build: AxesBuilder, rank: int) -> None:
        self._build = build
        self._rank = rank
        self._shardings: dict[SSAValue, Sharding] = {}
        self._shards: dict[tuple[SSAValue, Sharding], SSAValue | None] = {}
        """Every local shard that has been built so far, so that nothing is resharded twice."""

    def define(self, x: SSAValue, sharding: Sharding, shard: SSAValue | None) -> None:
        """Record the sharding in which a global value is produced, and this rank's shard of it."""
        self._shardings[x] = sharding
        self._remember(x, sharding, shard)

    def sharding_of(self, x: SSAValue) -> Sharding:
        """Return the sharding in which a global value was produced."""
        return self._shardings[x]

    @contextmanager
    def scope(self) -> Iterator[None]:
        """Enclose the building of a body. The shards built in it are forgotten, as they go out of scope."""
        outer = self._shards
        self._shards = dict(outer)
        yield
        self._shards = outer

    def get(self, x: SSAValue, sharding: Sharding) -> SSAValue | None:
        """Return this rank's shard of x in a sharding, resharding if need be, or None if it has no part."""
        if (x, sharding) not in self._shards:
            self._remember(x, sharding, self._reshard(x, sharding))
        return self._shards[x, sharding]

    def get_or_placeholder(self, x: SSAValue, sharding: Sharding) -> SSAValue:
        """Return this rank's shard of x in a sharding, or a scalar zero if it has no part."""
        shard = self.get(x, sharding)
        if shard is None:
            return self._zeros(sharding.local_type(type_of(x), self._rank))
        return shard

    def all_reduce_together(self, values: Sequence[SSAValue]) -> None:
        """Make partial sums of one sharding and one element type replicated, with a single all-reduce."""
        build = self._build
        sharding = self.sharding_of(values[0])
        partial_sums = []
        for x in values:
            shard = self.get(x, sharding)
            if shard is not None:
                # An all-reduce takes only some element types. The totals are cast back below.
                partial_sums.append(build.to_summable(shard))
        if not partial_sums:  # This rank takes no part.
            for x in values:
                self.define(x, sharding.reduced(), None)
            return
        totals = build.all_reduce(partial_sums, self._group(sharding))
        for x, total in zip(values, totals, strict=True):
            self.define(x, sharding.reduced(), build.cast(total, type_of(x).dtype))

    def _remember(self, x: SSAValue, sharding: Sharding, shard: SSAValue | None) -> None:
        self._shards[x, sharding] = shard if self._rank in sharding.ranks else None

    def _group(self, sharding: Sharding) -> Group:
        return Group(sharding.ranks, self._rank)

    def _zeros(self, type: axes.TensorType) -> SSAValue:
        if type.dtype in STORAGE_DTYPES:  # A literal cannot spell a storage type.
            return self._build.bitcast(self._zeros(axes.TensorType.of(type.lengths, U8)), type.dtype)
        return self._build.full(0, type)

    def _reshard(self, x: SSAValue, target: Sharding) -> SSAValue | None:
        """Build this rank's shard of x in a sharding that x does not have yet.

        The full route is: as produced -> replicated on those ranks -> replicated on the target's ranks ->
        the target. Each call builds the last step, and asks `get` for the one before.
        """
        # A partial target is always a sum. The first rank contributes the whole value, and the others zero.
        if target.is_partial:
            whole = self.get(x, Sharding.replicated(target.ranks[:1]))
            return self._build.full(0, type_of(x)) if whole is None else whole

        if target.axis is not None:
            whole = self.get(x, Sharding.replicated(target.ranks))
            return None if whole is None else self._take_shard(whole, target)

        source = self.sharding_of(x)
        replicated_source = Sharding.replicated(source.ranks)
        if target == replicated_source:
            shard = self.get(x, source)
            if shard is None:
                return None
            if source.is_partial:
                return self._all_reduce(shard, source)
            return self._all_gather(shard, source, type_of(x))

        whole = self.get(x, replicated_source)
        receivers = tuple(rank for rank in target.ranks if rank not in source.ranks)
        if not receivers:
            return whole
        return self._send_to_ranks(whole, type_of(x), replicated_source.ranks[0], receivers)

    def _isolate_sharded_factor(
        self, x: SSAValue, sharding: Sharding, length: Length
    ) -> tuple[SSAValue, list[str]]:
        """Split x's sharded axis into its factors, and return the result with the names of those parts.

        The sharded factor, whose length in x is `length`, keeps the axis's name.
        """
        assert sharding.axis is not None
        names = type_of(x).names
        parts: dict[str, Length] = {}
        if sharding.factors.outer != 1:
            parts[fresh_name("outer", names)] = sharding.factors.outer
        parts[sharding.axis] = length
        if sharding.factors.inner != 1:
            parts[fresh_name("inner", names)] = sharding.factors.inner
        if parts != {sharding.axis: type_of(x).lengths[sharding.axis]}:
            x = self._build.split(x, sharding.axis, parts)
        return x, list(parts)

    def _take_shard(self, whole: SSAValue, sharding: Sharding) -> SSAValue:
        """Slice this rank's shard out of a replicated tensor, which needs no communication."""
        assert sharding.axis is not None
        factored, parts = self._isolate_sharded_factor(whole, sharding, sharding.factors.sharded)
        shard = self._build.rank_scatter(factored, sharding.axis, self._group(sharding))
        return self._build.merge(shard, parts, sharding.axis)

    def _all_gather(self, shard: SSAValue, sharding: Sharding, global_type: axes.TensorType) -> SSAValue:
        """Assemble the whole tensor from every rank's shard."""
        assert sharding.axis is not None
        build = self._build
        axis = sharding.axis
        group = self._group(sharding)
        factored, parts = self._isolate_sharded_factor(
            shard, sharding, group.shard_length(sharding.factors.sharded)
        )
        gathered = build.rank_gather(factored, axis, sharding.factors.sharded, group)
        whole = build.merge(gathered, parts, axis)
        if whole.type == global_type:
            return whole
        # The product of the factors may spell a dynamic length differently, and this split restores its type.
        return build.split(whole, axis, {axis: global_type.lengths[axis]})

    def _all_reduce(self, partial: SSAValue, sharding: Sharding) -> SSAValue:
        """Complete a partial reduction on every rank that has a part of it."""
        assert sharding.reduction is not None
        build = self._build
        group = self._group(sharding)
        if sharding.is_partial_sum:
            return build.sum_over_ranks(partial, group)
        # MPI's maximum may drop a NaN, so any other reduction gathers the parts and reduces them locally.
        rank_axis = fresh_name("rank", type_of(partial).names)
        with_rank_axis = build.merge(partial, [], rank_axis)
        gathered = build.rank_gather(with_rank_axis, rank_axis, len(sharding.ranks), group)
        return build.reduce(sharding.reduction, gathered, [rank_axis])

    def _send_to_ranks(
        self, whole: SSAValue | None, type: axes.TensorType, sender: int, receivers: tuple[int, ...]
    ) -> SSAValue | None:
        """Copy a whole tensor from one rank to others, for which `whole` is None. Return this rank's copy."""
        build = self._build
        ranks = (sender, *receivers)
        if self._rank not in ranks:
            return whole
        # In a broadcast every rank passes an operand, but only the first rank's is read.
        if len(receivers) > 1:
            operand = self._zeros(type) if whole is None else whole
            return build.rank_broadcast(operand, Group(ranks, self._rank))
        if whole is None:
            # A receive's token operand exists only to give autodiff a path, so a plain zero serves here.
            return build.receive(build.full(0, axes.TOKEN), sender, type)
        build.send(whole, receivers[0])
        return whole
