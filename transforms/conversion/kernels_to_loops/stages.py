"""The loops of a stage, and the totals that they carry."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from xdsl.dialects import math
from xdsl.ir import SSAValue

from ngraph.dialects import kernels, loops, scalars
from ngraph.dialects.symbolic.lengths import (
    Length,
    ceildiv,
    names,
    product,
    size_hint,
    stride,
)
from ngraph.support.targets import CACHE_LINE
from ngraph.transforms.conversion.kernels_to_loops.cpu.scatters import Scatter
from ngraph.transforms.conversion.kernels_to_loops.ranges import Span, each_vector, in_runs
from ngraph.transforms.loops import scalar_functions
from ngraph.transforms.loops.builder import Carried
from ngraph.transforms.loops.values import value_type, with_lanes

if TYPE_CHECKING:
    from ngraph.transforms.conversion.kernels_to_loops.bodies import Point

MAX_UNROLLED = 9
MANY_ELEMENTS = 2**19
STEPS_BETWEEN_POLLS = 2**15
"""Tens of microseconds, beside tens of nanoseconds to look for Ctrl-C."""


class Stage:
    """An inner loop nest, whose totals are carried as vectors if it or a loop around it is a vector loop."""

    def __init__(self, op: kernels.StageOp, point: Point) -> None:
        self.op, self.point, self.build = op, point, point.build
        self.reductions = list(zip(op.kinds.data, map(kernels.dtype_of, op.results), strict=True))
        width = max(op.width, point.width)
        self.fresh = [
            self.build.constant(
                scalars.REDUCTIONS[kind].identity(dtype), with_lanes(value_type(dtype), width)
            )
            for kind, dtype in self.reductions
        ]
        self.steps = [*op.lengths.values()]
        if op.vector:
            self.steps[-1] = ceildiv(self.steps[-1], op.width)

    def lower(self) -> Carried:
        self._poll(self._work(0), 1, 0)
        return self.across_lanes(self._nest(self.point, 0, self.fresh))

    def _work(self, depth: int) -> Length:
        """The steps of the loops from this depth inwards, with those of any stages inside them."""
        stages = [op for op in kernels.ops_within(self.op) if isinstance(op, kernels.StageOp)]
        nested = [op.volume for op in stages if not op.is_rare]
        return product(self.steps[depth:]) * (sum(nested) if nested else 1)

    def _poll(self, work: Length, count: Length, position: Length) -> None:
        """Look for Ctrl-C before one of `count` pieces of work, if it passes a multiple of the interval.

        Tasks are sized for typical lengths, and no sum is shared out, so one task may run for minutes.
        """
        build, total = self.build, work * count
        if not build.is_for_cpu or work == 1 or (isinstance(total, int) and total < STEPS_BETWEEN_POLLS):
            return
        work = build.named(work)
        end = build.index(position * work % STEPS_BETWEEN_POLLS + work)
        build.insert(loops.PollOp.create(operands=[build.compare("sge", end, STEPS_BETWEEN_POLLS)]))

    @cached_property
    def _is_unrolled(self) -> bool:
        """A window's few taps, if they slide along the lanes. Then each has a mask of its own."""
        inside = kernels.ops_within(self.op)
        if self.op.vector or self.op.volume not in range(2, MAX_UNROLLED + 1) or len(inside) > MAX_UNROLLED:
            return False
        moving = {
            name
            for op in inside
            if isinstance(op, kernels.GuardOp)
            for i in op.indices()
            for name in names(i)
        }
        positions = (self.point.axes.get(name, 0) for name in moving)
        return self.build.is_for_cpu and any(
            map(self.build.is_vector, (n for x in positions for n in names(x)))
        )

    @property
    def sums_floats(self) -> bool:
        return any(kind == "sum" and dtype.kind == "f" for kind, dtype in self.reductions)

    def across_lanes(self, totals: Carried) -> Carried:
        if not self.op.vector:
            return totals
        pairs = zip(totals, self.reductions, strict=True)
        return [
            scalar_functions.reduce_lanes(self.build, kind, total, dtype) for total, (kind, dtype) in pairs
        ]

    def _nest(self, point: Point, depth: int, totals: Carried) -> Carried:
        if depth == len(self.steps):
            return self.step(point, totals)
        name, length = self.op.axes.data[depth]
        width = self.op.width if depth == len(self.steps) - 1 else 1

        def inner(position: Length, mask: SSAValue | None, totals: Carried) -> Carried:
            if width == 1:
                self._poll(self._work(depth + 1), length, position)
            return self._nest(point.along(name, position, width, mask), depth + 1, totals)

        if self._is_unrolled:
            for position in range(size_hint(length)):
                totals = inner(position, None, totals)
            return totals

        def run(span: Span, totals: Carried) -> Carried:
            return each_vector(self.build, span, length, width, inner, totals)

        is_scalar_loop = depth == len(self.steps) - 1 and point.width == 1 and self.build.is_for_cpu
        if is_scalar_loop and (scatter := Scatter.match(self.op)):
            return scatter.lower(point, lambda span: run(span, totals))
        if not self.sums_floats:
            return run((0, self.steps[depth]), totals)
        return in_runs(
            self.build,
            self.steps[depth],
            product(self.steps[depth + 1 :]),
            run,
            totals,
            self.fresh,
            self.combine,
        )

    def step(self, point: Point, totals: Carried) -> Carried:
        *ops, last = self.op.body.ops
        self._prefetch_next_row(point)
        factors = self._factors()
        point.lower(ops[:-1] if factors else ops)
        if factors:
            combined: Carried = [self.build.apply(math.FmaOp, *(point.values[x] for x in factors), totals[0])]
        else:
            combined = self.combine(totals, point.lower([last]))
        if self.op.vector and point.mask:
            return [
                self.build.select(point.mask, new, old) for new, old in zip(combined, totals, strict=True)
            ]
        return combined

    def _prefetch_next_row(self, point: Point) -> None:
        """A row's second pass finds it in cache, which leaves memory free to fetch the next."""
        kernel, build = self.op.kernel, self.build
        if not (self.op.vector and kernel.lengths and build.is_for_cpu) or kernel.stages()[1:2] != [self.op]:
            return
        if size_hint(kernel.volume * self.op.volume) < MANY_ELEMENTS or point.mask:
            return
        row, along = kernel.axes.data[-1].name, self.op.axes.data[-1].name
        for access in self.op.body.ops:
            if isinstance(access, kernels.ReadOp) and stride(access.offset, along) == 1:
                step = stride(access.offset, row)
                line = CACHE_LINE // kernels.dtype_of(access.tensor).itemsize
                first, _ = point.split_offset(point.resolve(access.offset))
                for lane in range(0, point.width, line) if step else ():
                    build.prefetch(point.values[access.tensor], first + (step or 0) + lane)

    def _factors(self) -> Sequence[SSAValue]:
        """The operands of the multiplication that ends the body, if the stage is a float sum of products."""
        last = self.op.body.block.last_op
        multiply = last and last.prev_op
        if not isinstance(multiply, kernels.ApplyOp) or multiply.function.data != "mul":
            return ()
        is_float_sum = [(kind, dtype.kind) for kind, dtype in self.reductions] == [("sum", "f")]
        return multiply.inputs if is_float_sum and kernels.yielded(self.op)[0] is multiply.result else ()

    def combine(self, totals: Carried, values: Carried) -> Carried:
        return [
            scalar_functions.apply(self.build, scalars.REDUCTIONS[kind].function, [total, value], dtype)
            for total, value, (kind, dtype) in zip(totals, values, self.reductions, strict=True)
        ]
