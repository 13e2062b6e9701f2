"""A long scatter of single elements on the CPU, in groups of steps that keep their order.

A group's indices, and those of the gathers in it, are tested as vectors. Then it goes one of three ways:

    some index is negative or out of range    step by step, with every check
    all the steps update one element          with the total in a register, so that none waits for a store
    otherwise                                 step by step, with no check

The elements are read as scalars, which is quicker than gathering them into lanes and taking those apart.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

from xdsl.dialects import vector
from xdsl.dialects.builtin import i32
from xdsl.ir import SSAValue

from ngraph.dialects import kernels
from ngraph.dialects.loops import element_of
from ngraph.dialects.symbolic.lengths import Length, minimum, names
from ngraph.transforms.conversion.kernels_to_loops.ranges import Span
from ngraph.transforms.loops.builder import Carried
from ngraph.transforms.loops.values import INDEX

if TYPE_CHECKING:
    from ngraph.transforms.conversion.kernels_to_loops.bodies import Point

GROUP = 8
"""Any wider, and sorted indices would less often be all alike."""
MIN_STEPS = 256
MAX_OPS = 24
"""A step's ops are repeated for each member of a group, which only a long loop of short steps repays."""

Parked = dict[kernels.LookupOp, dict[str, SSAValue]]
"""For each axis of some lookups, scratch memory with a group's positions. What was tested is what is used."""


@dataclass(frozen=True)
class Scatter:
    """A serial stage that ends in a lookup, which reads one element of a table and then writes it."""

    stage: kernels.StageOp
    lookup: kernels.LookupOp
    old: kernels.ReadOp
    write: kernels.WriteOp

    @staticmethod
    def match(stage: kernels.StageOp) -> Scatter | None:
        (name, length), ops = stage.axes.data[-1], kernels.ops_within(stage)
        is_short = isinstance(length, int) and length < MIN_STEPS
        if not stage.serial or stage.results or is_short or len(ops) > MAX_OPS:
            return None
        written = {op.tensor for op in ops if isinstance(op, kernels.WriteOp)}
        on_table = [op for op in ops if isinstance(op, kernels.AccessOp) and op.tensor in written]
        match on_table, list(stage.body.ops):
            case [kernels.ReadOp() as old, kernels.WriteOp() as write], [*_, kernels.LookupOp() as lookup, _]:
                is_same = (old.tensor, old.at) == (write.tensor, write.at) and name not in names(old.offset)
                if (
                    is_same
                    and old.parent is write.parent is lookup.body.block
                    and _reads_ahead(lookup, stage)
                ):
                    return Scatter(stage, lookup, old, write)
        return None

    def lower(self, point: Point, with_checks: Callable[[Span], Carried]) -> Carried:
        """The loop along the stage's last axis. `with_checks` makes the plain loop over some of its steps."""
        build, length = point.build, self.stage.axes.data[-1].length

        def group(number: Length) -> None:
            first = build.named(number * GROUP)
            parked, in_range, alike = self._test(point, first)
            steps = partial(self._steps, point, first, parked)
            build.branch(
                in_range,
                lambda: build.branch(
                    alike, lambda: self._in_register(steps()), lambda _: self._in_memory(steps())
                ),
                lambda _: with_checks((first, GROUP)),
            )

        build.each(0, length // GROUP, group)
        return with_checks((length // GROUP * GROUP, length % GROUP))

    def _test(self, point: Point, first: Length) -> tuple[Parked, SSAValue, SSAValue]:
        """A group's positions, whether all are in range, and whether the table's are all the same."""
        build, parked, in_range, alike = point.build, Parked(), [], []
        lanes = point.along(self.stage.axes.data[-1].name, first + build.lane(GROUP), GROUP, None)
        for op in kernels.ops_within(self.stage):
            if not isinstance(op, kernels.LookupOp):
                continue
            for (name, length), read in zip(op.axes.data, _reads_ahead(op, self.stage), strict=False):
                lanes.lower([read])
                given, dtype = lanes.values[read.result], kernels.dtype_of(read.result)
                # As an unsigned number, a negative position is not below either limit.
                type, limit = (INDEX, length) if dtype.itemsize == 8 else (i32, minimum(length, 2**31))
                positions = build.broadcast(build.convert(given, type, dtype.kind == "u"), GROUP)
                parked.setdefault(op, {})[name] = build.scratch(type, GROUP)
                build.store(positions, parked[op][name], 0)
                in_range.append(build.compare("ult", positions, build.convert(build.index(limit), type)))
                if op is self.lookup:
                    alike.append(
                        build.compare("eq", positions, build.shuffle(positions, positions, [0] * GROUP))
                    )
        in_every_lane = partial(build.across_lanes, vector.CombiningKindFlag.AND)
        return parked, in_every_lane(build.all_of(in_range)), in_every_lane(build.all_of(alike))

    def _steps(self, point: Point, first: Length, parked: Parked) -> Iterator[Point]:
        build = point.build

        def position(memory: SSAValue, lane: int) -> Length:
            return build.bind(build.convert(build.load(memory, lane, element_of(memory.type)), INDEX, True))

        for lane in range(GROUP):
            checked = {op: {n: position(x, lane) for n, x in axes.items()} for op, axes in parked.items()}
            yield replace(point.at({self.stage.axes.data[-1].name: first + lane}), checked=checked)

    def _in_memory(self, steps: Iterator[Point]) -> Carried:
        for step in steps:
            step.lower(self.stage.body.ops)
        return ()

    def _in_register(self, steps: Iterator[Point]) -> Carried:
        """Only the first step reads the table, and only the last writes it."""
        for lane, step in enumerate(steps):
            step.lower(list(self.stage.body.ops)[:-2])
            skipped = [self.old] * (lane > 0) + [self.write] * (lane < GROUP - 1)
            step.at(step.checked[self.lookup]).lower(op for op in self.lookup.body.ops if op not in skipped)
            step.values[self.old.result] = step.values[self.write.value]
        return ()


def _reads_ahead(lookup: kernels.LookupOp, stage: kernels.StageOp) -> list[kernels.ReadOp]:
    """The reads that give its positions, if every step makes them all, at places that no lookup decides."""
    reads = []
    for position in lookup.positions:
        if not isinstance(read := position.owner, kernels.ReadOp):
            return []
        parent = read.parent_op()
        while isinstance(parent, kernels.LookupOp) and parent.lengths.keys().isdisjoint(names(read.offset)):
            parent = parent.parent_op()
        if parent is not stage:
            return []
        reads.append(read)
    return reads
