"""Walking the whole program, choosing each op's sharding, and building one rank's part of it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence

from xdsl.ir import Block, Operation, Region, SSAValue

from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.diagnostics import error_at
from ngraph.dialects.symbolic.lengths import exact_quotient, size_hint
from ngraph.dialects.tensor_axes import AxesBuilder, Placement, type_of
from ngraph.support.dtypes import F32, HALVES, DType
from ngraph.transforms.axes.partition.local_shards import LocalShards
from ngraph.transforms.axes.partition.sharding import Sharding, is_shared_by_name, through

BUCKET_BYTES = 2**20
"""Sums are sent off once this much of them is ready, and otherwise when nothing can go on without them."""
REHEARSALS = 3
"""For the shardings of what a body carries to settle. If they have not, each step converts back."""

Values = Sequence[SSAValue]


def placement_of(op: Operation) -> Placement | None:
    mark = op.attributes.get(axes.PLACEMENT)
    return mark.data if isinstance(mark, axes.PlacementAttr) else None


def _is_linear(op: Operation) -> bool:
    """Whether it can take the terms of a sum, and give terms. They may grow only to save a sum a step."""
    if isinstance(op, axes.PadOp):
        return isinstance(op.parent_op(), axes.ScanOp) and op.adds_zeros
    if isinstance(op, axes.ElementwiseOp):
        return op.function == "add" and all(set(x.names) == set(op.type.names) for x in op.input_types)
    return isinstance(op, axes.ReorderOp | axes.RenameOp | axes.SplitOp | axes.MergeOp | axes.SliceOp)


def _can_wait(x: SSAValue, block: Block | None) -> bool:
    """Whether its terms are only added to, or carried by a scan, so that one sum at the end will do."""
    if not x.has_one_use() or x.first_use is None or (user := x.first_use.operation).parent is not block:
        return False
    if type_of(x).dtype in HALVES:
        return False
    scan = user.parent_op() if isinstance(user, axes.YieldOp) else user
    return _is_linear(user) or (isinstance(scan, axes.ScanOp) and x.first_use.index < len(scan.carried))


class Partitioner:
    """No choice depends on `rank`, which only decides what is built."""

    def __init__(self, build: AxesBuilder, rank: int, count: int) -> None:
        self.build, self.rank, self.everyone = build, rank, Sharding(tuple(range(count)))
        self.held = LocalShards(build, rank)

    def asked(self, placement: Placement, type: axes.TensorType) -> Sharding:
        ranks = placement.ranks or self.everyone.ranks
        if placement.axis not in type.names or len(ranks) == 1:
            return Sharding.whole(ranks)
        (outer, inner), length = placement.around, type.lengths[placement.axis]
        shared = exact_quotient(length, outer * inner)
        factors = (1, length, 1) if shared is None else (outer, shared, inner)
        return Sharding(ranks, placement.axis, factors, origin=placement.axis)

    # Order.

    def run(self, block: Block) -> None:
        """In rounds, each of which does all that needs none of the sums that it starts."""
        waiting, viewed = list(block.ops)[:-1], set[Operation]()
        while waiting:
            later: list[Operation] = []
            unready, is_stopped, is_print_waiting = set[SSAValue](), False, False
            buckets = defaultdict[tuple[Sharding, DType], list[SSAValue]](list)
            for op in waiting:
                if op in viewed:
                    continue
                is_held_up = is_stopped or (is_print_waiting and axes.prints(op))
                if is_held_up or not unready.isdisjoint((*op.operands, *axes.captured(op))):
                    later.append(op)
                    unready.update(op.results)
                    is_stopped |= isinstance(op, axes.MeasureOp)  # What follows may use its symbol.
                    is_print_waiting |= axes.prints(op)
                    continue
                for y in self._split_with_views(op, viewed):
                    if (home := self.held.homes[y]).pending == "sum" and not _can_wait(y, block):
                        unready.add(y)
                        (bucket := buckets[key := (home, type_of(y).dtype)]).append(y)
                        if sum(size_hint(type_of(x).nbytes) for x in bucket) >= BUCKET_BYTES:
                            self.held.sum_together(buckets.pop(key))
            for bucket in buckets.values():
                self.held.sum_together(bucket)
            waiting = later

    def _split_with_views(self, op: Operation, viewed: set[Operation]) -> list[SSAValue]:
        """The views of a sum's terms come at once, or they would hold it up. Gives the last values."""
        self._split(op)
        ends = []
        for y in op.results:
            user = y.first_use.operation if y.first_use else None
            if (
                self.held.homes[y].pending == "sum"
                and isinstance(user, axes.ViewOp)
                and _can_wait(y, op.parent)
            ):
                viewed.add(user)
                ends += self._split_with_views(user, viewed)
            else:
                ends.append(y)
        return ends

    def _split(self, op: Operation) -> None:
        self.build.location = op.location
        if isinstance(op, axes.AxesOp):
            self._ordinary(op)
        elif isinstance(op, axes.ScanOp):
            self._scan(op)
        elif isinstance(op, axes.WhileOp):
            self._while(op)
        elif isinstance(op, axes.IfOp):
            self._branch(op)
        elif isinstance(op, axes.CollectiveOp):
            raise error_at(op, "belongs to one rank's program, which cannot be partitioned again")
        elif isinstance(op, axes.PrintOp):  # The first rank prints the whole.
            if whole := self.held.get(op.x, Sharding(self.everyone.ranks[:1])):
                self.build.insert_any(op.create(operands=[whole], properties=op.properties))
        else:  # Every rank measures and checks lengths.
            self.build.insert_any(op.create(operands=self._everywhere(op.operands), properties=op.properties))

    def _everywhere(self, values: Values) -> list[SSAValue]:
        return [self.held.get_or_stand_in(x, self.everyone) for x in values]

    # Ops without bodies.

    def _ordinary(self, op: axes.AxesOp) -> None:
        wanted, result = self._choose(op)
        operands = [self.held.get(x, sharding) for x, sharding in zip(op.operands, wanted, strict=True)]
        local = None
        if self.rank in result.ranks:
            given, own = [x for x in operands if x], result.local(op.type, self.rank)
            if result.pending and own.dtype in HALVES:  # It is rounded once, when the sum is whole.
                given, own = [self.build.cast(x, F32) for x in given], axes.TensorType.of(own.lengths, F32)
            local = self.build.make(type(op), given, own, **op.properties)
            local.name_hint = op.result.name_hint
        self.held.define(op.result, result, local)

    def _choose(self, op: axes.AxesOp) -> tuple[list[Sharding], Sharding]:
        """The shardings of its operands, and of its result. An op that is not placed follows its operands."""
        homes, placement = [self.held.homes[x] for x in op.operands], placement_of(op)
        placement = placement if placement and placement.places else None
        if not homes:
            return [], self.everyone
        ranks = placement and (placement.ranks or self.everyone.ranks)
        for home in homes if _is_linear(op) else ():
            if home.pending == "sum" and all(other.axis is None for other in homes):
                return [home] * len(homes), home
        shared = [
            home
            for i, home in enumerate(homes)
            if home.axis is not None and is_shared_by_name(op, i, home.axis) and ranks in (None, home.ranks)
        ]
        if placement and (axis := placement.axis) is not None:
            types = [type for i, type in enumerate(op.input_types) if is_shared_by_name(op, i, axis)]
            asked = [
                self.asked(placement, type) for type in types or [op.type] * isinstance(op, axes.BroadcastOp)
            ]
            # Under another name it is still the axis meant: an imported model may have its own of this one.
            meant = sorted([s for s in shared if axis in (s.axis, s.origin)], key=lambda s: s.axis != axis)
            shared = [*meant, *(s for s in asked if s.axis is not None), *shared]
        for sharding in shared if not placement or placement.axis is not None else ():
            if result := through(op, sharding):
                rest, along = Sharding.whole(sharding.ranks), sharding.axis or ""
                wanted = [sharding if is_shared_by_name(op, i, along) else rest for i in range(len(homes))]
                if result.pending and isinstance(op, axes.ScatterAddOp):  # The table counts once.
                    wanted[0] = result
                return wanted, result
        if not ranks:
            largest = max(op.operands, key=lambda x: size_hint(type_of(x).size))
            common = set(homes[0].ranks).intersection(*(home.ranks for home in homes))
            ranks = tuple(common) or self.held.homes[largest].ranks
        return [Sharding.whole(ranks)] * len(homes), Sharding.whole(ranks)

    # Loops and branches. Every rank goes through them, if only to take part in a collective.

    def body(
        self,
        block: Block,
        shardings: Sequence[Sharding],
        arguments: Values,
        results: Sequence[Sharding | None],
    ) -> tuple[list[SSAValue], list[Sharding]]:
        """What it ends with, and in which shardings those values are made. A result of None leaves one so."""
        assert block.last_op is not None
        with self.held.inside():
            for x, sharding, local in zip(block.args, shardings, arguments, strict=True):
                self.held.define(x, sharding, local)
            self.run(block)
            homes = [self.held.homes[y] for y in block.last_op.operands]
            ends = zip(block.last_op.operands, results, homes, strict=True)
            return [self.held.get_or_stand_in(y, asked or home.settled) for y, asked, home in ends], homes

    def rehearse(self, block: Block, shardings: Sequence[Sharding]) -> list[Sharding]:
        """The shardings in which a body makes its results. Nothing is kept of it."""
        homes: list[Sharding] = []

        def step(arguments: Values) -> Values:
            assert block.last_op is not None
            homes.extend(self.body(block, shardings, arguments, [None] * len(block.last_op.operands))[1])
            return []

        types = [
            sharding.local(type_of(x), self.rank) for x, sharding in zip(block.args, shardings, strict=True)
        ]
        self.build.region(types, step).drop_all_references()
        return homes

    def settle(
        self, block: Block, first: Sequence[Sharding], feeds: dict[int, int]
    ) -> tuple[list[Sharding], list[Sharding]]:
        """Those of a body's arguments and results. `feeds` has the result that becomes each argument."""
        shardings = list(first)
        for attempt in range(REHEARSALS):
            homes = self.rehearse(block, shardings)
            following = [homes[feeds[i]] if i in feeds else sharding for i, sharding in enumerate(shardings)]
            keeps_terms = isinstance(block.parent_op(), axes.ScanOp)
            following = [s if keeps_terms and s.pending == "sum" else s.settled for s in following]
            if following == shardings or attempt == REHEARSALS - 1:
                break
            shardings = following
        fed = {result: shardings[argument] for argument, result in feeds.items()}
        return shardings, [fed.get(i, home.settled) for i, home in enumerate(homes)]

    def _firsts(self, values: Values) -> list[Sharding]:
        return [self.held.homes[x].settled for x in values]

    def _define(self, op: Operation, shardings: Sequence[Sharding], build: Callable[[], Values]) -> None:
        self.build.location = op.location
        for y, sharding, local in zip(op.results, shardings, build(), strict=True):
            self.held.define(y, sharding, local)

    def _scan(self, op: axes.ScanOp) -> None:
        count, block, build = len(op.carried), op.body.block, self.build
        first = [
            Sharding.whole(s.ranks) if s.axis == op.steps.data.name else s for s in self._firsts(op.operands)
        ]
        shardings, results = self.settle(block, first, {i: i for i in range(count)})
        given = [
            self.held.get_or_stand_in(x, sharding) for x, sharding in zip(op.operands, shardings, strict=True)
        ]
        steps = dict([op.steps.data])
        read = [x if type_of(x).names else build.broadcast(x, steps) for x in given[count:]]

        def step(carried: Values, slices: Values) -> Values:
            return self.body(block, shardings, [*carried, *slices], results)[0]

        self._define(
            op, results, lambda: build.scan(op.steps.data, given[:count], read, step, bool(op.reverse))
        )

    def _while(self, op: axes.WhileOp) -> None:
        block = op.body.block
        shardings, _ = self.settle(
            block, self._firsts(op.carried), {i: i + 1 for i in range(len(op.carried))}
        )
        (condition,) = self._everywhere([op.condition])
        given = [
            self.held.get_or_stand_in(x, sharding) for x, sharding in zip(op.carried, shardings, strict=True)
        ]

        def step(carried: Values) -> Values:
            return self.body(block, shardings, carried, [self.everyone, *shardings])[0]

        self._define(op, shardings, lambda: self.build.while_loop(condition, given, step))

    def _branch(self, op: axes.IfOp) -> None:
        sides = zip(*(self.rehearse(region.block, []) for region in op.regions), strict=True)
        shardings = [(b if a == self.everyone else a).settled for a, b in sides]
        (condition,) = self._everywhere([op.condition])

        def side(region: Region) -> Callable[[], Values]:
            return lambda: self.body(region.block, [], [], shardings)[0]

        self._define(op, shardings, lambda: self.build.branch(condition, *map(side, op.regions)))
