"""The loops of a kernel that has no register tile: blocks, then each axis, with the last in vectors."""

from xdsl.ir import SSAValue

from ngraph.dialects import kernels
from ngraph.dialects.symbolic.lengths import Length, ceildiv
from ngraph.transforms.conversion.kernels_to_loops.bodies import Point
from ngraph.transforms.conversion.kernels_to_loops.ranges import Span, each_block, each_vector
from ngraph.transforms.loops.builder import Carried, LoopBuilder


def lower_nest(kernel: kernels.KernelOp, build: LoopBuilder, memory: dict[SSAValue, SSAValue]) -> None:
    axes = kernel.axes.data
    widths = [kernel.width if depth == len(axes) - 1 else 1 for depth in range(len(axes))]
    steps = [ceildiv(axis.length, width) for axis, width in zip(axes, widths, strict=True)]

    def nest(spans: list[Span], point: Point, depth: int = 0) -> Carried:
        if depth == len(axes):
            return point.lower(kernel.body.ops)
        (name, length), width = axes[depth], widths[depth]

        def inner(position: Length, mask: SSAValue | None, _: Carried) -> Carried:
            return nest(spans, point.along(name, position, width, mask), depth + 1)

        return each_vector(build, spans[depth], length, width, inner, ())

    start = Point(build, memory, {})
    if not kernel.block:
        nest([(0, count) for count in steps], start)
        return
    sizes = [ceildiv(size, width) for size, width in zip(kernel.block_sizes, widths, strict=True)]
    each_block(build, steps, sizes, bool(kernel.parallel), lambda spans: nest(spans, start))
