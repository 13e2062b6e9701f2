"""The lowering of a stage, which is a loop nest inside a kernel, usually for a reduction.

    totals = the identity of each reduction
    for each step of each axis, with the last in vectors if the stage has a vector width:
        now and then, poll for Ctrl-C
        totals = totals combined with what the body yields
    combine the lanes of each total

A long float sum is added in chunks, a small window is unrolled, and a long scatter goes to cpu/scatters.py.
"""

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
from ngraph.dialects.symbolic.ranges import upper_limit
from ngraph.support.targets import CACHE_LINE
from ngraph.transforms.conversion.kernels_to_loops.cpu.scatters import Scatter
from ngraph.transforms.conversion.kernels_to_loops.strip_mining import Span, chunked_sum, for_each_vector
from ngraph.transforms.loops import scalar_functions
from ngraph.transforms.loops.builder import Carried
from ngraph.transforms.loops.values import value_type, with_lanes

if TYPE_CHECKING:
    from ngraph.transforms.conversion.kernels_to_loops.bodies import Point

# The limits on a window that is unrolled, such as a 3 x 3 pool's: its steps, and the ops in its body.
MAX_UNROLLED_STEPS = 9
MAX_UNROLLED_OPS = 9
MIN_PREFETCHED_ELEMENTS = 2**19
"""The size of a kernel from which its rows are taken to come from memory, and not from the cache."""
STEPS_BETWEEN_POLLS = 2**15
"""The work between two polls for Ctrl-C. It takes tens of microseconds, and a poll tens of nanoseconds."""


class StageLowering:
    """The state of lowering one stage. Its totals are vectors if it, or a loop around it, is vectorised.

    `point` is the position in the loops around the stage. A `volume` is the number of points in a loop nest.
    """

    def __init__(self, op: kernels.StageOp, point: Point) -> None:
        self.op = op
        self.point = point
        self.build = point.build
        dtypes = [kernels.dtype_of(result) for result in op.results]
        self.reductions = list(zip(op.kinds.data, dtypes, strict=True))
        """The kind and the dtype of each total."""
        width = max(op.width, point.width)
        self.identities: list[SSAValue] = []
        for kind, dtype in self.reductions:
            identity = scalars.REDUCTIONS[kind].identity(dtype)
            self.identities.append(self.build.constant(identity, with_lanes(value_type(dtype), width)))
        self.steps = list(op.lengths.values())
        """The trip count of each loop, from the outermost."""
        if op.vector:
            self.steps[-1] = ceildiv(self.steps[-1], op.width)

    @property
    def sums_floats(self) -> bool:
        return any(kind == "sum" and dtype.kind == "f" for kind, dtype in self.reductions)

    def lower(self) -> Carried:
        """Build the whole loop nest, and return the stage's results."""
        # The whole nest counts as one step here, so a stage that is long enough polls once as it starts.
        self._poll(self._work_from(0), count=1, position=0)
        return self.reduce_lanes(self._lower_loops(self.point, 0, self.identities))

    def _lower_loops(self, point: Point, depth: int, totals: Carried) -> Carried:
        """Build the loops from `depth` inwards, and return the new totals."""
        if depth == len(self.steps):
            return self.lower_step(point, totals)
        name, length = self.op.axes.data[depth]
        is_innermost = depth == len(self.steps) - 1
        width = self.op.width if is_innermost else 1

        def step(position: Length, mask: SSAValue | None, totals: Carried) -> Carried:
            if width == 1:
                self._poll(self._work_from(depth + 1), length, position)
            return self._lower_loops(point.along(name, position, width, mask), depth + 1, totals)

        def accumulate(span: Span, totals: Carried) -> Carried:
            return for_each_vector(self.build, span, length, width, step, totals)

        if self._is_unrolled:
            for position in range(size_hint(length)):
                totals = step(position, None, totals)
            return totals
        # A grouped scatter puts its own steps in the lanes, so no outer loop may be using them.
        if is_innermost and point.width == 1 and self.build.is_for_cpu:
            scatter = Scatter.match(self.op)
            if scatter is not None:
                return scatter.lower(point, lambda span: accumulate(span, totals))
        steps = self.steps[depth]
        if not self.sums_floats:
            return accumulate(Span(0, steps), totals)
        inner_steps = product(self.steps[depth + 1 :])
        return chunked_sum(self.build, steps, inner_steps, accumulate, totals, self.identities, self.combine)

    @cached_property
    def _is_unrolled(self) -> bool:
        """Tell whether to unroll the stage: it is a small window whose bounds vary by lane.

        Each tap of such a window needs a mask. Once unrolled, a tap's position is a constant, so the index
        arithmetic of its mask depends only on the loops around the stage, and can be hoisted.
        """
        ops = kernels.ops_within(self.op)
        is_small = self.op.volume in range(2, MAX_UNROLLED_STEPS + 1) and len(ops) <= MAX_UNROLLED_OPS
        if self.op.vector or not is_small or not self.build.is_for_cpu:
            return False
        guarded_axes: set[str] = set()
        for op in ops:
            if isinstance(op, kernels.GuardOp):
                for index in op.indices():
                    guarded_axes.update(names(index))
        return any(self.build.varies_by_lane(self.point.axes.get(axis, 0)) for axis in guarded_axes)

    def lower_step(self, point: Point, totals: Carried) -> Carried:
        """Lower the body at one point, and return the totals with that point's values combined in."""
        *ops, terminator = self.op.body.ops
        self._prefetch_next_row(point)
        updated: Carried
        # A sum of products becomes a multiply-add, so the body's last op, the product, is left out.
        if factors := self._final_factors():
            point.lower(ops[:-1])
            a, b = (point.values[factor] for factor in factors)
            updated = [self.build.apply(math.FmaOp, a, b, totals[0])]
        else:
            updated = self.combine(totals, point.lower([*ops, terminator]))
        # The stage's own lanes are combined at the end, so one that is off must keep its total. The totals in
        # an outer loop's lanes stay apart, and need no such care.
        if self.op.vector and point.mask:
            return [self.build.select(point.mask, new, old) for new, old in zip(updated, totals, strict=True)]
        return updated

    def _final_factors(self) -> Sequence[SSAValue]:
        """Return the factors of a product that ends the body of a float sum. Other stages have none."""
        terminator = self.op.body.block.last_op
        multiply = terminator and terminator.prev_op
        if not isinstance(multiply, kernels.ApplyOp) or multiply.function.data != "mul":
            return ()
        is_one_float_sum = len(self.reductions) == 1 and self.sums_floats
        if is_one_float_sum and kernels.yielded(self.op)[0] is multiply.result:
            return multiply.inputs
        return ()

    def combine(self, totals: Carried, values: Carried) -> Carried:
        """Combine each total with a value, by that total's kind of reduction."""
        return [
            scalar_functions.apply(self.build, scalars.REDUCTIONS[kind].function, [total, value], dtype)
            for total, value, (kind, dtype) in zip(totals, values, self.reductions, strict=True)
        ]

    def reduce_lanes(self, totals: Carried) -> Carried:
        """Combine the lanes of each total, if the lanes are the stage's own and not an outer loop's."""
        if not self.op.vector:
            return totals
        return [
            scalar_functions.reduce_lanes(self.build, kind, total, dtype)
            for total, (kind, dtype) in zip(totals, self.reductions, strict=True)
        ]

    def _work_from(self, depth: int) -> Length:
        """Return the number of steps in the loops from `depth` inwards, counting those of nested stages."""
        stages = [op for op in kernels.ops_within(self.op) if isinstance(op, kernels.StageOp)]
        # A cold stage is in the body of a `kernels.fallback`, which hardly ever runs.
        nested_steps = [stage.volume for stage in stages if not stage.is_cold]
        return product(self.steps[depth:]) * (sum(nested_steps) if nested_steps else 1)

    def _poll(self, work: Length, count: Length, position: Length) -> None:
        """Poll for Ctrl-C at step `position` of `count`, if its `work` crosses a multiple of the interval.

        Polls between tasks are not enough. Tasks are sized by size hints, and no sum is shared between
        threads, so one task may run for minutes.
        """
        build = self.build
        total = work * count
        is_short = upper_limit(total) < STEPS_BETWEEN_POLLS
        # A GPU kernel cannot poll, and a step with no loop inside it is too small to carry the test.
        if not build.is_for_cpu or work == 1 or is_short:
            return
        work = build.let(work)
        since_last_multiple = build.index(position * work % STEPS_BETWEEN_POLLS + work)
        is_due = build.compare("sge", since_last_multiple, STEPS_BETWEEN_POLLS)
        build.insert(loops.PollOp.create(operands=[is_due]))

    def _prefetch_next_row(self, point: Point) -> None:
        """Prefetch the next row during a kernel's second pass over a row, as in a softmax.

        That pass finds its own row in the cache, so the memory bus is idle.
        """
        kernel = self.op.kernel
        if not (self.op.vector and kernel.lengths and self.build.is_for_cpu) or point.mask:
            return
        is_second_stage = kernel.stages()[1:2] == [self.op]
        if not is_second_stage or size_hint(kernel.volume * self.op.volume) < MIN_PREFETCHED_ELEMENTS:
            return
        row_axis = kernel.axes.data[-1].name
        vector_axis = self.op.axes.data[-1].name
        for read in self.op.body.ops:
            if not isinstance(read, kernels.ReadOp) or stride(read.offset, vector_axis) != 1:
                continue
            row_stride = stride(read.offset, row_axis)
            if not row_stride:
                continue
            start, _ = point.split_offset(point.resolve(read.offset))
            line_elements = CACHE_LINE // kernels.dtype_of(read.tensor).itemsize
            for lane in range(0, point.width, line_elements):
                self.build.prefetch(point.values[read.tensor], start + row_stride + lane)
