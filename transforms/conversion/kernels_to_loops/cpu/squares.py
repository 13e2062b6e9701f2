"""The loops of a CPU kernel that transposes some of its reads, a square of vectors at a time.

    for each square of the last two axes:
        for each transposed read:
            load the square with its lanes along the second last axis, where the read is contiguous
            transpose it in registers
        for each row of the square: the rest of the body, with its lanes along the last axis

A square passes through a few cache lines of stack, so that partial squares need no code of their own.
"""

from xdsl.ir import SSAValue

from ngraph.dialects import kernels
from ngraph.dialects.symbolic.lengths import Length
from ngraph.transforms.conversion.kernels_to_loops.bodies import Point
from ngraph.transforms.conversion.kernels_to_loops.strip_mining import Span, chunk, for_each_vector
from ngraph.transforms.kernels.analysis.register_blocks import transposed_reads
from ngraph.transforms.loops.builder import Carried, LoopBuilder
from ngraph.transforms.loops.values import value_type, with_lanes


def transpose(build: LoopBuilder, rows: list[SSAValue]) -> list[SSAValue]:
    """Transpose a square of vectors, whose side is a power of two, with shuffles.

    It swaps the two quarters off the diagonal, then does the same within each quarter, down to elements.
    """
    side = len(rows)
    half = side // 2
    while half > 0:
        # Rows `r` and `r + half` trade runs of `half` lanes. In a shuffle, the lower row's start at `side`.
        for_upper = [side + lane - half if lane & half else lane for lane in range(side)]
        for_lower = [lane + half for lane in for_upper]
        swapped = []
        for r in range(side):
            if r & half:
                swapped.append(build.shuffle(rows[r - half], rows[r], for_lower))
            else:
                swapped.append(build.shuffle(rows[r], rows[r + half], for_upper))
        rows = swapped
        half //= 2
    return rows


def lower_squares(kernel: kernels.KernelOp, point: Point, down: Span, across: Span) -> None:
    """Build the loops over a block's squares. `point` has the positions of all but the last two axes."""
    build = point.build
    row, column = kernel.axes.data[-2:]
    side = kernel.width
    reads = transposed_reads(kernel, row.name, column.name)
    others = [op for op in kernel.body.ops if op not in reads]
    types = {op: value_type(kernels.dtype_of(op.results[0])) for op in reads}
    squares = {op: build.scratch(type, side * side) for op, type in types.items()}

    def load_square(op: kernels.BodyOp, rows: Span, columns: Span) -> None:
        mask = None if rows.steps == side else build.lane_mask(build.index(rows.steps), side)
        along_rows = point.along(row.name, rows.first + build.lane(side), side, mask)

        def load_column(position: Length) -> None:
            along_rows.at({column.name: columns.first + position}).lower([op])
            build.store(build.broadcast(point.values[op.results[0]], side), squares[op], position * side)

        build.for_each(0, columns.steps, load_column)
        loaded = [build.load(squares[op], k * side, with_lanes(types[op], side)) for k in range(side)]
        for k, vector in enumerate(transpose(build, loaded)):
            build.store(vector, squares[op], k * side)

    def lower_square(rows: Span, number: Length) -> None:
        for op in reads:
            load_square(op, rows, chunk(build, number, side, column.length))

        def lower_rows(position: Length, mask: SSAValue | None, _: Carried) -> Carried:
            def lower_row(k: Length) -> None:
                for op, square in squares.items():
                    point.values[op.results[0]] = build.load(square, k * side, with_lanes(types[op], side))
                point.at({row.name: rows.first + k}).along(column.name, position, side, mask).lower(others)

            build.for_each(0, rows.steps, lower_row)
            return ()

        for_each_vector(build, Span(number, 1), column.length, side, lower_rows)

    def lower_strip(number: Length) -> None:
        rows = chunk(build, number, side, row.length)
        build.for_each(*across, lambda square: lower_square(rows, square))

    build.for_each(*down, lower_strip)
