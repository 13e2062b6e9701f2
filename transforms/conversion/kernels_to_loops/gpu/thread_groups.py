"""The grid of a GPU kernel that has no tile. Each point of the kernel gets one thread, or a thread group.

The kernel's `threads` attribute gives the size of a group. Its members split the stages between them:

    every member computes the scalar ops around the stages
    for a stage:
        member m accumulates steps m, m + size, m + 2 * size, ...
        all-reduce the totals: by shuffles within each warp, then through shared memory between warps
    the first member alone runs a write, or a serial stage
"""

from __future__ import annotations

from collections.abc import Callable

from xdsl.dialects.builtin import i1, i8
from xdsl.ir import Operation, SSAValue

from ngraph.dialects import kernels, loops, scalars
from ngraph.dialects.attributes import Bound, LengthAttr
from ngraph.dialects.symbolic.lengths import Length, ceildiv, product
from ngraph.dialects.symbolic.ranges import delinearize
from ngraph.support.dtypes import DType
from ngraph.support.targets import WARP
from ngraph.transforms.conversion.kernels_to_loops.bodies import Point
from ngraph.transforms.conversion.kernels_to_loops.stages import StageLowering
from ngraph.transforms.conversion.kernels_to_loops.strip_mining import Span, chunked_sum, for_each_vector
from ngraph.transforms.loops import scalar_functions
from ngraph.transforms.loops.builder import Carried
from ngraph.transforms.loops.gpu.grid_builder import GridBuilder

BLOCK_THREADS = 256
"""The usual number of threads in a block."""


def lower_thread_groups(
    kernel: kernels.KernelOp, build: GridBuilder, memory: dict[SSAValue, SSAValue]
) -> None:
    """Build an untiled kernel's grid. `memory` maps each of its buffers to a memref."""
    group_size = kernel.thread_group_size
    points = product(_trip_counts(kernel))
    threads = _threads_per_block(points, group_size)
    groups_per_block = threads // group_size

    def thread_body(block: Length, thread: Length) -> None:
        group = build.let(block * groups_per_block + thread // group_size)
        member = build.let_below(thread % group_size, group_size)

        def body(point: Point, _: Carried) -> Carried:
            if group_size == 1:
                return point.lower(kernel.body.ops)
            _ThreadGroup(build, group_size, member).lower(kernel, point)
            return ()

        # A whole group is in bounds or out of them, so no barrier waits for a thread that has left.
        bounds = [] if points % groups_per_block == 0 else [Bound(group, points)]
        build.if_in_bounds(bounds, lambda: _at_step(kernel, group, Point(build, memory, {}), build, body))

    # A kernel is `narrow` if all its indices fit in 32 bits, and the grid then computes them in that width.
    build.grid(ceildiv(points, groups_per_block), threads, bool(kernel.narrow), thread_body)


def _threads_per_block(points: Length, group_size: int) -> int:
    if group_size > WARP:
        return group_size  # A group of several warps uses the block's barrier, so it needs its own block.
    if not isinstance(points, int):
        return BLOCK_THREADS
    needed = ceildiv(points * group_size, WARP) * WARP
    return max(WARP, min(BLOCK_THREADS, needed))


def _trip_counts(loop: kernels.Loop) -> list[Length]:
    """Return the number of steps along each axis of a loop nest. The last axis counts vectors."""
    counts = list(loop.lengths.values())
    if counts:
        counts[-1] = ceildiv(counts[-1], loop.width)
    return counts


def _at_step(
    loop: kernels.Loop,
    number: Length,
    point: Point,
    build: GridBuilder,
    body: Callable[[Point, Carried], Carried],
    carried: Carried = (),
) -> Carried:
    """Run `body` at step `number` of a loop nest, whose steps are numbered in row-major order."""
    counts = _trip_counts(loop)
    if not counts:
        return body(point, carried)
    per_axis = zip(delinearize(number, counts), counts, strict=True)
    *outer_positions, vector_number = (build.let_below(index, count) for index, count in per_axis)
    point = point.at(dict(zip(loop.lengths, outer_positions, strict=False)))
    name, length = loop.axes.data[-1]

    def step(position: Length, mask: SSAValue | None, carried: Carried) -> Carried:
        return body(point.along(name, position, loop.width, mask), carried)

    return for_each_vector(build, Span(vector_number, 1), length, loop.width, step, carried)


class _ThreadGroup:
    """The threads that compute one point of a kernel. `member` is this thread's number among them.

    A group is one or more whole warps, which its shuffles and barriers rely on.
    """

    def __init__(self, build: GridBuilder, size: int, member: Length) -> None:
        self.build = build
        self.size = size
        self.member = member

    def lower(self, kernel: kernels.KernelOp, point: Point) -> None:
        """Lower the kernel's body at the group's point."""
        for op in kernel.body.ops:
            if isinstance(op, kernels.StageOp):
                self._lower_stage(op, point)
            elif isinstance(op, kernels.WriteOp):
                if any(op.is_before_in_block(stage) for stage in kernel.stages()):
                    self._barrier()  # The other members may have yet to read the old value.
                self._lower_on_first_member(op, point)
            else:
                point.lower([op])

    def _barrier(self) -> None:
        self.build.barrier(in_warp=self.size == WARP)

    def _lower_on_first_member(self, op: Operation, point: Point) -> None:
        self.build.if_in_bounds([Bound(self.member, 1)], lambda: point.lower([op]))

    def _lower_stage(self, op: kernels.StageOp, point: Point) -> None:
        if op.serial:
            self._lower_on_first_member(op, point)
        else:
            point.values.update(zip(op.results, self._split_stage(op, point), strict=True))
        writes = any(isinstance(inner, kernels.WriteOp) for inner in kernels.ops_within(op))
        if writes and op.next_op:
            # What comes next may read another member's element, or overwrite one that it has yet to read.
            self._barrier()

    def _split_stage(self, op: kernels.StageOp, point: Point) -> Carried:
        """Deal a stage's steps out among the members, and return its results, which every member gets."""
        build = self.build
        stage = StageLowering(op, point)
        steps = product(_trip_counts(op))
        if steps % self.size == 0:
            own_steps = steps // self.size
        else:
            own_steps = build.let(steps + self.size - 1 - self.member) // self.size

        def step(turn: Length, totals: Carried) -> Carried:
            return _at_step(op, turn * self.size + self.member, point, build, stage.lower_step, totals)

        def accumulate(span: Span, totals: Carried) -> Carried:
            return build.loop(span.first, span.steps, step, totals)

        identities = stage.identities
        # This looks at all the steps, since a member's own count may not be a constant even if they are.
        is_long = not isinstance(steps, int) or steps > scalars.LONGEST_SUM * self.size
        if is_long and stage.sums_floats:
            own_steps = build.let(own_steps)
            totals = chunked_sum(build, own_steps, 1, accumulate, identities, identities, stage.combine)
        else:
            totals = accumulate(Span(0, own_steps), identities)
        return [
            self._all_reduce(total, kind, dtype)
            for total, (kind, dtype) in zip(stage.reduce_lanes(totals), stage.reductions, strict=True)
        ]

    def _all_reduce(self, total: SSAValue, kind: str, dtype: DType) -> SSAValue:
        """Combine the members' totals so that all get the same bits: by a butterfly, then warp by warp."""
        build = self.build
        function = scalars.REDUCTIONS[kind].function
        for distance in (16, 8, 4, 2, 1):
            other = build.make(loops.ShuffleOp, [total], total.type, bits=LengthAttr(distance))
            total = scalar_functions.apply(build, function, [total, other], dtype)
        if self.size > WARP:
            total, *others = self._gather_from_warps(total)
            for other in others:
                total = scalar_functions.apply(build, function, [total, other], dtype)
        return total

    def _gather_from_warps(self, value: SSAValue) -> list[SSAValue]:
        """Return the value of each warp of the group, passing them through shared memory."""
        build = self.build
        warps = self.size // WARP
        stored = i8 if value.type == i1 else value.type
        shared = build.shared(stored, warps)

        def publish() -> Carried:
            build.store(build.convert(value, stored, unsigned=True), shared, self.member // WARP)
            return ()

        build.if_in_bounds([Bound(self.member % WARP, 1)], publish)  # Each warp's first lane writes.
        build.barrier()
        return [build.convert(build.load(shared, warp, stored), value.type) for warp in range(warps)]
