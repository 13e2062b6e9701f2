"""One rank's shard of each value, and the collectives that reshard it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from xdsl.ir import SSAValue

from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.attributes import fresh_name
from ngraph.dialects.tensor_axes import AxesBuilder, Group, type_of
from ngraph.support.dtypes import CODED, U8
from ngraph.transforms.axes.partition.sharding import Sharding


class LocalShards:
    """Every rank makes the same calls here, and so takes its part in the same collectives, in one order."""

    def __init__(self, build: AxesBuilder, rank: int) -> None:
        self._build, self._rank = build, rank
        self.homes: dict[SSAValue, Sharding] = {}
        """The sharding in which each value is made."""
        self._held: dict[tuple[SSAValue, Sharding], SSAValue | None] = {}

    def define(self, x: SSAValue, sharding: Sharding, local: SSAValue | None) -> None:
        self.homes[x], self._held[x, sharding] = sharding, local if self._rank in sharding.ranks else None

    @contextmanager
    def inside(self) -> Iterator[None]:
        """What is got in a body is not held after it."""
        outer, self._held = self._held, dict(self._held)
        yield
        self._held = outer

    def get(self, x: SSAValue, sharding: Sharding) -> SSAValue | None:
        """None on a rank that has no part in that sharding."""
        if (x, sharding) not in self._held:
            local = self._made(x, sharding)
            self._held[x, sharding] = local if self._rank in sharding.ranks else None
        return self._held[x, sharding]

    def get_or_stand_in(self, x: SSAValue, sharding: Sharding) -> SSAValue:
        return self.get(x, sharding) or self._zeros(sharding.local(type_of(x), self._rank))

    def sum_together(self, values: Sequence[SSAValue]) -> None:
        """Settle sums that have one sharding and one element type, with one all-reduce."""
        home, build = self.homes[values[0]], self._build
        terms = [build.summable(term) for x in values if (term := self.get(x, home))]
        sums = iter(build.all_reduce(terms, Group(home.ranks, self._rank)) if terms else ())
        for x in values:
            self.define(x, home.settled, build.cast(next(sums), type_of(x).dtype) if terms else None)

    def _zeros(self, type: axes.TensorType) -> SSAValue:
        if type.dtype in CODED:
            return self._build.bitcast(self._zeros(axes.TensorType.of(type.lengths, U8)), type.dtype)
        return self._build.full(0, type)

    def _made(self, x: SSAValue, sharding: Sharding) -> SSAValue | None:
        if sharding.pending:  # The first rank's term is the whole.
            first = self.get(x, Sharding(sharding.ranks[:1]))
            return first or self._build.full(0, type_of(x))
        if sharding.axis is not None:
            whole = self.get(x, Sharding.whole(sharding.ranks))
            return whole and self._share(whole, sharding)
        home = self.homes[x]
        if sharding == (holders := Sharding.whole(home.ranks)):
            own = self.get(x, home)
            return own and (self._reduced(own, home) if home.pending else self._joined(own, home, type_of(x)))
        whole = self.get(x, holders)
        lacking = tuple(rank for rank in sharding.ranks if rank not in holders.ranks)
        return self._passed(whole, type_of(x), holders.ranks[0], lacking) if lacking else whole

    def _unflattened(self, x: SSAValue, sharding: Sharding, is_share: bool) -> tuple[SSAValue, list[str]]:
        """With the shared factor as an axis of its own, under the name of the flattened one."""
        assert sharding.axis is not None
        (outer, shared, inner), names = sharding.factors, type_of(x).names
        shared = Group(sharding.ranks, self._rank).share(shared) if is_share else shared
        parts = {fresh_name("outer", names): outer, sharding.axis: shared, fresh_name("inner", names): inner}
        parts = {name: length for name, length in parts.items() if name == sharding.axis or length != 1}
        is_same = parts == {sharding.axis: type_of(x).lengths[sharding.axis]}
        return x if is_same else self._build.split(x, sharding.axis, parts), list(parts)

    def _share(self, x: SSAValue, sharding: Sharding) -> SSAValue:
        build, along = self._build, sharding.axis or ""
        x, parts = self._unflattened(x, sharding, is_share=False)
        return build.merge(build.rank_scatter(x, along, Group(sharding.ranks, self._rank)), parts, along)

    def _joined(self, x: SSAValue, sharding: Sharding, type: axes.TensorType) -> SSAValue:
        build, along = self._build, sharding.axis or ""
        x, parts = self._unflattened(x, sharding, is_share=True)
        x = build.merge(
            build.rank_gather(x, along, sharding.factors[1], Group(sharding.ranks, self._rank)), parts, along
        )
        return x if x.type == type else build.split(x, along, {along: type.lengths[along]})

    def _reduced(self, x: SSAValue, sharding: Sharding) -> SSAValue:
        """Only sums are left to MPI, whose maximum may drop a NaN."""
        build, group = self._build, Group(sharding.ranks, self._rank)
        if sharding.pending == "sum":
            return build.summed(x, group)
        along = fresh_name("rank", type_of(x).names)
        terms = build.rank_gather(build.merge(x, [], along), along, len(sharding.ranks), group)
        return build.reduce(sharding.pending or "", terms, [along])

    def _passed(
        self, x: SSAValue | None, type: axes.TensorType, source: int, lacking: tuple[int, ...]
    ) -> SSAValue | None:
        build, rank = self._build, self._rank
        if rank not in (source, *lacking):
            return x
        if len(lacking) > 1:
            return build.rank_broadcast(x or self._zeros(type), Group((source, *lacking), rank))
        if x is None:
            return build.receive(build.full(0, axes.TOKEN), source, type)
        build.send(x, lacking[0])
        return x
