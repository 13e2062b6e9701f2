"""The loops of a CPU kernel that has no register tile.

    for each block (a task, if the kernel is parallel):
        for each step of each axis within the block, with the last axis in vectors:
            the kernel's body

The kernel's `block`, `vector` and `parallel` attributes decide the shape of the nest. With `transposes` or
`unroll`, the last two axes are left to squares.py or strips.py.
"""

from xdsl.ir import SSAValue

from ngraph.dialects import kernels
from ngraph.dialects.symbolic.lengths import Length, ceildiv
from ngraph.transforms.conversion.kernels_to_loops.bodies import Point
from ngraph.transforms.conversion.kernels_to_loops.cpu.squares import lower_squares
from ngraph.transforms.conversion.kernels_to_loops.cpu.strips import lower_strips
from ngraph.transforms.conversion.kernels_to_loops.strip_mining import Span, for_each_block, for_each_vector
from ngraph.transforms.loops.builder import Carried, LoopBuilder


def lower_nest(kernel: kernels.KernelOp, build: LoopBuilder, memory: dict[SSAValue, SSAValue]) -> None:
    """Build an untiled kernel's loops. `memory` maps each of its buffers to a memref."""
    axes = kernel.axes.data
    widths = [kernel.width if depth == len(axes) - 1 else 1 for depth in range(len(axes))]
    lower_register_block = lower_squares if kernel.transposes else lower_strips if kernel.unroll else None
    if lower_register_block:
        widths[-2] = kernel.strip_length
    steps = [ceildiv(axis.length, width) for axis, width in zip(axes, widths, strict=True)]

    def lower_loops(spans: list[Span], point: Point, depth: int = 0) -> Carried:
        if depth == len(axes):
            return point.lower(kernel.body.ops)
        if lower_register_block and depth == len(axes) - 2:
            lower_register_block(kernel, point, *spans[depth:])
            return ()
        name, length = axes[depth]
        width = widths[depth]

        def step(position: Length, mask: SSAValue | None, _: Carried) -> Carried:
            return lower_loops(spans, point.along(name, position, width, mask), depth + 1)

        return for_each_vector(build, spans[depth], length, width, step)

    origin = Point(build, memory, {})
    # A kernel that its schedule does not cut into blocks runs as one plain nest.
    if not kernel.block:
        lower_loops([Span(0, count) for count in steps], origin)
        return
    sizes = [ceildiv(size, width) for size, width in zip(kernel.block_sizes, widths, strict=True)]
    for_each_block(build, steps, sizes, bool(kernel.parallel), lambda spans: lower_loops(spans, origin))
