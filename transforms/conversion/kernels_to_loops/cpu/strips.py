"""The loops of a CPU kernel that slides a window, unrolled and jammed along its second last axis.

    for each strip of neighbouring positions, and each vector of the last axis:
        for each tap of the window but along the strip:
            for each position, and each tap along the strip, unrolled: add to that position's total
        for each position: the rest of the body

Neighbouring windows overlap, so each input and each weight is loaded once for the whole strip. The totals are
independent of each other, which also hides their latency.
"""

from dataclasses import replace

from xdsl.ir import SSAValue

from ngraph.dialects import kernels
from ngraph.dialects.diagnostics import error_at
from ngraph.dialects.symbolic.lengths import Length, maximum, minimum, size_hint
from ngraph.transforms.conversion.kernels_to_loops.bodies import Point
from ngraph.transforms.conversion.kernels_to_loops.stages import StageLowering
from ngraph.transforms.conversion.kernels_to_loops.strip_mining import Span, chunk, for_each_vector
from ngraph.transforms.kernels.analysis.register_blocks import MAX_UNROLLED_TAPS, window_of
from ngraph.transforms.loops.builder import Carried
from ngraph.transforms.loops.values import value_type, with_lanes


def lower_strips(kernel: kernels.KernelOp, point: Point, strips: Span, vectors: Span) -> None:
    """Build the loops over a block's strips. `point` has the positions of all but the last two axes."""
    stage = window_of(kernel)
    if stage is None:
        raise error_at(kernel, "can be unrolled only if its one stage is a small window")
    build = point.build
    row, column = kernel.axes.data[-2:]
    size = kernel.strip_length
    element = value_type(kernels.dtype_of(stage.results[0]))
    totals = build.scratch(element, size * kernel.width)

    def lower_strip(number: Length) -> None:
        rows = chunk(build, number, size, row.length)
        # The last strip overlaps the one before it, and finishes only its own positions.
        start = (
            rows.first
            if rows.steps == size
            else build.let(maximum(minimum(rows.first, row.length - size), 0))
        )

        def lower_vector(position: Length, mask: SSAValue | None, _: Carried) -> Carried:
            at = point.along(column.name, position, kernel.width, mask)

            def reduce_from(first: Length, count: int) -> Carried:
                points = [at.at({row.name: first + k}) for k in range(count)]
                for k, total in enumerate(_reduce_together(stage, points)):
                    build.store(total, totals, (first - start + k) * kernel.width)
                return ()

            def one_by_one(_: Carried) -> Carried:
                build.for_each(0, row.length, lambda k: reduce_from(k, 1))
                return ()

            def finish(k: Length) -> None:
                total = build.load(totals, (k - start) * kernel.width, with_lanes(element, kernel.width))
                point.values[stage.results[0]] = total
                at.at({row.name: k}).lower(op for op in kernel.body.ops if op is not stage)

            if isinstance(row.length, int) and row.length >= size:
                reduce_from(start, size)
            else:
                is_long = build.compare("sge", build.index(row.length), size)
                build.branch(is_long, lambda: reduce_from(start, size), one_by_one)
            build.for_each(*rows, finish)
            return ()

        for_each_vector(build, vectors, column.length, kernel.width, lower_vector)

    build.for_each(*strips, lower_strip)


def _reduce_together(stage: kernels.StageOp, points: list[Point]) -> Carried:
    """Build one nest that computes a stage at several points, and return its total at each."""
    build = points[0].build
    lowering = StageLowering(stage, points[0])

    def add_taps(taps: list[dict[str, Length]], totals: Carried) -> Carried:
        shared: dict[object, Carried] = {}
        new_totals = []
        for point, total in zip(points, totals, strict=True):
            for tap in taps:
                (total,) = lowering.lower_step(replace(point.at(tap), shared=shared), [total])
            new_totals.append(total)
        return new_totals

    def lower_loops(depth: int, tap: dict[str, Length], totals: Carried) -> Carried:
        if depth == len(stage.axes.data):
            return add_taps([tap], totals)
        name, length = stage.axes.data[depth]
        is_last = depth == len(stage.axes.data) - 1
        if is_last and len(points) > 1 and size_hint(length) <= MAX_UNROLLED_TAPS:
            return add_taps([tap | {name: k} for k in range(size_hint(length))], totals)
        return build.loop(
            0, length, lambda k, totals: lower_loops(depth + 1, tap | {name: k}, totals), totals
        )

    return lower_loops(0, {}, lowering.identities * len(points))
