"""The loop of a long scatter of single elements on a CPU, with its bounds checks vectorised.

The steps go in groups, and keep their order. A group's indices, and those of the gathers in it, are tested
as vectors. Then the group runs in one of three ways:

    some index is negative or out of range    step by step, with every check
    all the steps update one element          with the total in a register, so that none waits for a store
    otherwise                                 step by step, with no check

The elements are read as scalars, which is quicker than gathering them into lanes and taking those apart.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from xdsl.dialects import vector
from xdsl.dialects.builtin import i32
from xdsl.ir import SSAValue

from ngraph.dialects import kernels
from ngraph.dialects.loops import element_of
from ngraph.dialects.symbolic.lengths import Length, minimum, names
from ngraph.transforms.conversion.kernels_to_loops.strip_mining import Span
from ngraph.transforms.loops.builder import Carried
from ngraph.transforms.loops.values import INDEX

if TYPE_CHECKING:
    from ngraph.transforms.conversion.kernels_to_loops.bodies import Point

GROUP_SIZE = 8
"""The number of steps in a group. In a larger one, sorted indices would less often be all equal."""
# The body is copied for each step of a group, which pays only for a long loop with a short body.
MIN_STEPS = 256
MAX_OPS = 24

SavedPositions = dict[kernels.LookupOp, dict[str, SSAValue]]
"""The scratch memory that holds a group's positions, for each axis of each lookup that is tested ahead.

The steps read these copies, so the positions that they use are the ones that were tested.
"""


@dataclass(frozen=True)
class Scatter:
    """A serial stage that ends in a lookup, which reads one element of a table and then writes it."""

    stage: kernels.StageOp
    lookup: kernels.LookupOp
    read: kernels.ReadOp
    write: kernels.WriteOp

    @staticmethod
    def match(stage: kernels.StageOp) -> Scatter | None:
        """Return the parts of a stage that is a scatter worth grouping, or None for any other stage."""
        axis = stage.axes.data[-1]
        ops = kernels.ops_within(stage)
        is_short = isinstance(axis.length, int) and axis.length < MIN_STEPS
        if not stage.serial or stage.results or is_short or len(ops) > MAX_OPS:
            return None
        written = {op.tensor for op in ops if isinstance(op, kernels.WriteOp)}
        table_accesses = [op for op in ops if isinstance(op, kernels.AccessOp) and op.tensor in written]
        match table_accesses, list(stage.body.ops):
            case [kernels.ReadOp() as read, kernels.WriteOp() as write], [
                *_,
                kernels.LookupOp() as lookup,
                _,
            ]:
                is_same_element = read.tensor == write.tensor and read.at == write.at
                # The offset may change from step to step only through the lookup, so that equal indices mean
                # one element.
                is_chosen_by_lookup = axis.name not in names(read.offset)
                is_in_lookup = read.parent is write.parent is lookup.body.block
                if is_same_element and is_chosen_by_lookup and is_in_lookup and _index_reads(lookup, stage):
                    return Scatter(stage, lookup, read, write)
        return None

    def lower(self, point: Point, checked_loop: Callable[[Span], Carried]) -> Carried:
        """Build the loop along the stage's last axis. `checked_loop` builds the plain loop over a span."""
        build = point.build
        length = self.stage.axes.data[-1].length

        def lower_group(number: Length) -> None:
            first = build.let(number * GROUP_SIZE)
            saved, is_in_range, is_one_element = self._test_group(point, first)

            def unchecked() -> Carried:
                return build.branch(
                    is_one_element,
                    lambda: self._update_in_register(self._group_steps(point, first, saved)),
                    lambda _: self._update_in_memory(self._group_steps(point, first, saved)),
                )

            build.branch(is_in_range, unchecked, lambda _: checked_loop(Span(first, GROUP_SIZE)))

        groups = length // GROUP_SIZE
        build.for_each(0, groups, lower_group)
        return checked_loop(Span(groups * GROUP_SIZE, length % GROUP_SIZE))

    def _test_group(self, point: Point, first: Length) -> tuple[SavedPositions, SSAValue, SSAValue]:
        """Load the indices of the group that starts at step `first`, and test them.

        Return their saved copies, the condition that all are in range, and the condition that every step
        updates the same element.
        """
        build = point.build
        group = point.along(self.stage.axes.data[-1].name, first + build.lane(GROUP_SIZE), GROUP_SIZE, None)
        saved: SavedPositions = {}
        in_range = []
        equals_first = []
        lookups = [op for op in kernels.ops_within(self.stage) if isinstance(op, kernels.LookupOp)]
        for lookup in lookups:
            # A lookup whose indices cannot be read ahead has no reads here, and keeps its own check.
            for axis, read in zip(lookup.axes.data, _index_reads(lookup, self.stage), strict=False):
                positions, limit = _load_positions(group, read, axis.length)
                type = element_of(positions.type)
                copy = build.scratch(type, GROUP_SIZE)
                build.store(positions, copy, 0)
                saved.setdefault(lookup, {})[axis.name] = copy
                in_range.append(build.compare("ult", positions, build.convert(build.index(limit), type)))
                if lookup is self.lookup:
                    first_position = build.shuffle(positions, positions, [0] * GROUP_SIZE)
                    equals_first.append(build.compare("eq", positions, first_position))
        is_in_range = build.reduce_lanes(vector.CombiningKindFlag.AND, build.all_of(in_range))
        is_one_element = build.reduce_lanes(vector.CombiningKindFlag.AND, build.all_of(equals_first))
        return saved, is_in_range, is_one_element

    def _group_steps(self, point: Point, first: Length, saved: SavedPositions) -> Iterator[Point]:
        """Yield the point of each step of a group, at which the tested lookups make no check of their own."""
        build = point.build

        def position(copy: SSAValue, lane: int) -> Length:
            loaded = build.load(copy, lane, element_of(copy.type))
            return build.bind(build.convert(loaded, INDEX, unsigned=True))

        for lane in range(GROUP_SIZE):
            checked = {}
            for lookup, copies in saved.items():
                checked[lookup] = {axis: position(copy, lane) for axis, copy in copies.items()}
            yield replace(point.at({self.stage.axes.data[-1].name: first + lane}), checked=checked)

    def _update_in_memory(self, steps: Iterator[Point]) -> Carried:
        for step in steps:
            step.lower(self.stage.body.ops)
        return ()

    def _update_in_register(self, steps: Iterator[Point]) -> Carried:
        """Lower steps that all update one element. Only the first reads it, and only the last writes it.

        The steps all share one `values` dict, which maps each of the kernel's values to its latest lowering.
        So a step hands its total to the next by storing it there as the result of the read that is left out.
        """
        *before_lookup, _lookup, _terminator = self.stage.body.ops
        for lane, step in enumerate(steps):
            ops = list(self.lookup.body.ops)
            if lane > 0:
                ops.remove(self.read)
            if lane < GROUP_SIZE - 1:
                ops.remove(self.write)
            step.lower(before_lookup)
            # `checked` has the positions that the lookup's axes take, which were tested with the group.
            step.at(step.checked[self.lookup]).lower(ops)
            step.values[self.read.result] = step.values[self.write.value]
        return ()


def _load_positions(group: Point, read: kernels.ReadOp, length: Length) -> tuple[SSAValue, Length]:
    """Return a group's indices as a vector of 32 or 64 bits, and the limit that valid ones stay below.

    As an unsigned number, a negative index is not below that limit.
    """
    build = group.build
    group.lower([read])
    dtype = kernels.dtype_of(read.result)
    is_wide = dtype.itemsize == 8
    indices = build.convert(group.values[read.result], INDEX if is_wide else i32, unsigned=dtype.kind == "u")
    # A negative 32-bit index reads as 2**31 or more, which a longer axis would otherwise accept.
    limit = length if is_wide else minimum(length, 2**31)
    return build.broadcast(indices, GROUP_SIZE), limit


def _index_reads(lookup: kernels.LookupOp, stage: kernels.StageOp) -> list[kernels.ReadOp]:
    """Return the reads that give a lookup's indices, or none unless all can be made ahead of their step.

    A read can be made ahead if every step makes it, at an offset that no lookup decides.
    """
    reads = []
    for position in lookup.positions:
        read = position.owner
        if not isinstance(read, kernels.ReadOp):
            return []
        parent = read.parent_op()
        while isinstance(parent, kernels.LookupOp) and parent.lengths.keys().isdisjoint(names(read.offset)):
            parent = parent.parent_op()
        if parent is not stage:
            return []
        reads.append(read)
    return reads
