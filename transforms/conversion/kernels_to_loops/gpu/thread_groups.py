"""The grid of a GPU kernel that has no tile: a thread for each point, or a team that shares its stages."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from xdsl.dialects.builtin import i1, i8
from xdsl.ir import SSAValue

from ngraph.dialects import kernels, loops, scalars
from ngraph.dialects.attributes import Bound, LengthAttr
from ngraph.dialects.symbolic.lengths import Length, ceildiv, product
from ngraph.dialects.symbolic.ranges import delinearize
from ngraph.support.dtypes import DType
from ngraph.support.targets import WARP
from ngraph.transforms.conversion.kernels_to_loops.bodies import Point
from ngraph.transforms.conversion.kernels_to_loops.ranges import Span, each_vector, in_runs
from ngraph.transforms.conversion.kernels_to_loops.stages import Stage
from ngraph.transforms.loops import scalar_functions
from ngraph.transforms.loops.builder import Carried
from ngraph.transforms.loops.gpu.grid_builder import GridBuilder

BLOCK = 256
"""Threads in a block. A team of more than a warp is a block by itself, since it waits at barriers."""


def _steps(loop: kernels.Loop) -> list[Length]:
    lengths = list(loop.lengths.values())
    return [*lengths[:-1], *(ceildiv(length, loop.width) for length in lengths[-1:])]


def _at_step(
    loop: kernels.Loop,
    number: Length,
    point: Point,
    build: GridBuilder,
    body: Callable[[Point, Carried], Carried],
    carried: Carried = (),
) -> Carried:
    """Run a body at one step of a loop, counted through all its axes."""
    steps = _steps(loop)
    if not steps:
        return body(point, carried)
    *outer, last = (
        build.below(index, count) for index, count in zip(delinearize(number, steps), steps, strict=True)
    )
    point, (name, length) = point.at(dict(zip(loop.lengths, outer, strict=False))), loop.axes.data[-1]

    def inner(position: Length, mask: SSAValue | None, carried: Carried) -> Carried:
        return body(point.along(name, position, loop.width, mask), carried)

    return each_vector(build, (last, 1), length, loop.width, inner, carried)


def lower_teams(kernel: kernels.KernelOp, build: GridBuilder, memory: dict[SSAValue, SSAValue]) -> None:
    team, points = kernel.team_size, product(_steps(kernel))
    needed = ceildiv(points * team, WARP) * WARP if isinstance(points, int) else BLOCK
    threads = team if team > WARP else max(WARP, min(BLOCK, needed))

    def thread(block: Length, thread: Length) -> None:
        number = build.named(block * (threads // team) + thread // team)
        member = build.below(thread % team, team)

        def body(point: Point, _: Carried) -> Carried:
            return (
                point.lower(kernel.body.ops) if team == 1 else _Team(build, team, member).lower(kernel, point)
            )

        # A whole warp is inside or outside, so no barrier waits for a thread that has left.
        inside = [] if points % (threads // team) == 0 else [Bound(number, points)]
        build.where(inside, lambda: _at_step(kernel, number, Point(build, memory, {}), build, body))

    build.grid(ceildiv(points, threads // team), threads, bool(kernel.narrow), thread)


class _Team:
    """Every member computes the values around the stages, and the first alone writes them."""

    def __init__(self, build: GridBuilder, size: int, member: Length) -> None:
        self.build, self.size, self.member = build, size, member

    def lower(self, kernel: kernels.KernelOp, point: Point) -> Carried:
        for op in kernel.body.ops:
            if isinstance(op, kernels.StageOp) and not op.serial:
                point.values.update(zip(op.results, self._share(op, point), strict=True))
            elif isinstance(op, kernels.WriteOp | kernels.StageOp):
                if isinstance(op, kernels.WriteOp) and any(map(op.is_before_in_block, kernel.stages())):
                    # The others may have yet to read the old value.
                    self.build.barrier(in_warp=self.size == WARP)
                self.build.where([Bound(self.member, 1)], lambda: point.lower([op]))  # noqa: B023
            else:
                point.lower([op])
            # What comes next may read another member's element, or write over one that it has yet to read.
            is_stage = isinstance(op, kernels.StageOp)
            if (
                is_stage
                and op.next_op
                and any(isinstance(x, kernels.WriteOp) for x in kernels.ops_within(op))
            ):
                self.build.barrier(in_warp=self.size == WARP)
        return ()

    def _share(self, op: kernels.StageOp, point: Point) -> Carried:
        build, stage, steps = self.build, Stage(op, point), product(_steps(op))
        is_even = steps % self.size == 0
        count = (
            steps // self.size if is_even else build.named(steps + self.size - 1 - self.member) // self.size
        )

        def run(span: Span, totals: Carried) -> Carried:
            def step(turn: Length, totals: Carried) -> Carried:
                return _at_step(op, turn * self.size + self.member, point, build, stage.step, totals)

            return build.loop(*span, step, totals)

        is_long = not isinstance(steps, int) or steps > 1024 * self.size
        if is_long and stage.sums_floats:
            totals = in_runs(build, build.named(count), 1, run, stage.fresh, stage.fresh, stage.combine)
        else:
            totals = run((0, count), stage.fresh)
        return self._across(stage.across_lanes(totals), stage.reductions)

    def _across(self, totals: Carried, reductions: Sequence[tuple[str, DType]]) -> Carried:
        """Every member gets the same bits: by a butterfly in each warp, then warp by warp in order."""
        build, combined = self.build, []
        for total, (kind, dtype) in zip(totals, reductions, strict=True):
            function = scalars.REDUCTIONS[kind].function
            for bits in (16, 8, 4, 2, 1):
                other = build.make(loops.ShuffleOp, [total], total.type, bits=LengthAttr(bits))
                total = scalar_functions.apply(build, function, [total, other], dtype)
            if self.size > WARP:
                total, *others = self._of_each_warp(total)
                for other in others:
                    total = scalar_functions.apply(build, function, [total, other], dtype)
            combined.append(total)
        return combined

    def _of_each_warp(self, value: SSAValue) -> list[SSAValue]:
        build, stored = self.build, i8 if value.type == i1 else value.type
        scalar, shared = Point(build, {}, {}), build.shared(stored, self.size // WARP)

        def publish() -> Carried:
            scalar.store(build.convert(value, stored, unsigned=True), shared, self.member // WARP)
            return ()

        build.where([Bound(self.member % WARP, 1)], publish)
        build.barrier()
        return [build.convert(scalar.load(shared, warp), value.type) for warp in range(self.size // WARP)]
