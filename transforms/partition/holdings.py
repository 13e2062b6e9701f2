"""What one rank holds of each value of the whole program, and the collectives that get it another spread."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from xdsl.ir import SSAValue

from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.attributes import fresh_name
from ngraph.dialects.tensor_axes import AxesBuilder, Group, type_of
from ngraph.support.dtypes import CODED, U8
from ngraph.transforms.partition.spreads import Spread


class Holdings:
    """Every rank makes the same calls here, and so takes its part in the same collectives, in one order."""

    def __init__(self, build: AxesBuilder, rank: int) -> None:
        self._build, self._rank = build, rank
        self.homes: dict[SSAValue, Spread] = {}
        """The spread in which each value is made."""
        self._held: dict[tuple[SSAValue, Spread], SSAValue | None] = {}

    def define(self, x: SSAValue, spread: Spread, local: SSAValue | None) -> None:
        self.homes[x], self._held[x, spread] = spread, local if self._rank in spread.ranks else None

    @contextmanager
    def inside(self) -> Iterator[None]:
        """What is got in a body is not held after it."""
        outer, self._held = self._held, dict(self._held)
        yield
        self._held = outer

    def get(self, x: SSAValue, spread: Spread) -> SSAValue | None:
        """None on a rank that has no part in that spread."""
        if (x, spread) not in self._held:
            local = self._made(x, spread)
            self._held[x, spread] = local if self._rank in spread.ranks else None
        return self._held[x, spread]

    def get_or_stand_in(self, x: SSAValue, spread: Spread) -> SSAValue:
        return self.get(x, spread) or self._zeros(spread.local(type_of(x), self._rank))

    def sum_together(self, values: Sequence[SSAValue]) -> None:
        """Settle sums that have one spread and one element type, with one all-reduce."""
        home, build = self.homes[values[0]], self._build
        terms = [build.summable(term) for x in values if (term := self.get(x, home))]
        sums = iter(build.all_reduce(terms, Group(home.ranks, self._rank)) if terms else ())
        for x in values:
            self.define(x, home.settled, build.cast(next(sums), type_of(x).dtype) if terms else None)

    def _zeros(self, type: axes.TensorType) -> SSAValue:
        if type.dtype in CODED:
            return self._build.bitcast(self._zeros(axes.TensorType.of(type.lengths, U8)), type.dtype)
        return self._build.full(0, type)

    def _made(self, x: SSAValue, spread: Spread) -> SSAValue | None:
        if spread.pending:  # The first rank's term is the whole.
            first = self.get(x, Spread(spread.ranks[:1]))
            return first or self._build.full(0, type_of(x))
        if spread.axis is not None:
            whole = self.get(x, Spread.whole(spread.ranks))
            return whole and self._share(whole, spread)
        home = self.homes[x]
        if spread == (holders := Spread.whole(home.ranks)):
            own = self.get(x, home)
            return own and (self._reduced(own, home) if home.pending else self._joined(own, home, type_of(x)))
        whole = self.get(x, holders)
        lacking = tuple(rank for rank in spread.ranks if rank not in holders.ranks)
        return self._passed(whole, type_of(x), holders.ranks[0], lacking) if lacking else whole

    def _unflattened(self, x: SSAValue, spread: Spread, is_share: bool) -> tuple[SSAValue, list[str]]:
        """With the shared factor as an axis of its own, under the name of the flattened one."""
        assert spread.axis is not None
        (outer, shared, inner), names = spread.factors, type_of(x).names
        shared = Group(spread.ranks, self._rank).share(shared) if is_share else shared
        parts = {fresh_name("outer", names): outer, spread.axis: shared, fresh_name("inner", names): inner}
        parts = {name: length for name, length in parts.items() if name == spread.axis or length != 1}
        is_same = parts == {spread.axis: type_of(x).lengths[spread.axis]}
        return x if is_same else self._build.split(x, spread.axis, parts), list(parts)

    def _share(self, x: SSAValue, spread: Spread) -> SSAValue:
        build, along = self._build, spread.axis or ""
        x, parts = self._unflattened(x, spread, is_share=False)
        return build.merge(build.rank_scatter(x, along, Group(spread.ranks, self._rank)), parts, along)

    def _joined(self, x: SSAValue, spread: Spread, type: axes.TensorType) -> SSAValue:
        build, along = self._build, spread.axis or ""
        x, parts = self._unflattened(x, spread, is_share=True)
        x = build.merge(
            build.rank_gather(x, along, spread.factors[1], Group(spread.ranks, self._rank)), parts, along
        )
        return x if x.type == type else build.split(x, along, {along: type.lengths[along]})

    def _reduced(self, x: SSAValue, spread: Spread) -> SSAValue:
        """Only sums are left to MPI, whose maximum may drop a NaN."""
        build, group = self._build, Group(spread.ranks, self._rank)
        if spread.pending == "sum":
            return build.summed(x, group)
        along = fresh_name("rank", type_of(x).names)
        terms = build.rank_gather(build.merge(x, [], along), along, len(spread.ranks), group)
        return build.reduce(spread.pending or "", terms, [along])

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
