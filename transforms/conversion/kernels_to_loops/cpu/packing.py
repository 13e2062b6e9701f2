"""The copies that a task makes of a contraction's operands, for itself, in the order that tiles read them.

a panel   [sum..., column]        the columns of one register tile
rows      [tile, sum..., row]     the rows of every tile in the task's block
"""

from collections.abc import Callable, Sequence

from xdsl.dialects import vector
from xdsl.dialects.builtin import VectorType, i1
from xdsl.ir import SSAValue

from ngraph.dialects.attributes import Axis
from ngraph.dialects.kernels import KernelOp
from ngraph.dialects.symbolic.lengths import Length, ceildiv, evaluate, minimum, variable
from ngraph.dialects.symbolic.ranges import linearize
from ngraph.transforms.conversion.kernels_to_loops.bodies import Point
from ngraph.transforms.conversion.kernels_to_loops.ranges import Span, each_vector
from ngraph.transforms.kernels.analysis.contractions import ROW_LANES, Contraction, Operand
from ngraph.transforms.loops.builder import Carried, LoopBuilder
from ngraph.transforms.loops.values import value_type, with_lanes

SQUARE_BYTES = 32
"""The side of a square that is transposed in registers."""
TERMS_AHEAD = 8


def term_number(contraction: Contraction, point: Point) -> Length:
    """How many terms of the sum come before a point's."""
    lengths = contraction.stage.lengths
    return point.resolve(linearize([*map(variable, lengths)], [*lengths.values()]))


def _each_point(point: Point, axes: Sequence[Axis], body: Callable[[Point], object]) -> None:
    if axes:
        name, length = axes[0]
        point.build.each(0, length, lambda i: _each_point(point.at({name: i}), axes[1:], body))
    else:
        body(point)


def _panel_width(kernel: KernelOp) -> int:
    return kernel.tile_sizes[1] if kernel.tile else kernel.width


def _value(operand: Operand, point: Point) -> SSAValue:
    point.lower([operand.root])
    return point.values[operand.root.results[0]]


def pack_panel(contraction: Contraction, point: Point, first: Length, vectors: Span) -> SSAValue:
    """The panel that starts at column `first`, and covers a span of the kernel's vectors."""
    build, stage, kernel = point.build, contraction.stage, contraction.stage.kernel
    (column, columns), width, element = (
        kernel.axes.data[-1],
        _panel_width(kernel),
        value_type(contraction.dtype),
    )
    packed = build.scratch(element, evaluate(stage.volume, {}) * width)

    def copy_term(point: Point) -> None:
        start = term_number(contraction, point) * width
        if columns % width != 0:
            build.store(build.constant(0, with_lanes(element, width)), packed, start)

        def copy(position: Length, mask: SSAValue | None, _: Carried) -> Carried:
            at = point.along(column, position, kernel.width, mask)
            at.store(_value(contraction.right, at), packed, start + position - first)
            return ()

        each_vector(build, vectors, columns, kernel.width, copy, ())

    inner, length = stage.axes.data[-1]
    side = min(SQUARE_BYTES // contraction.dtype.itemsize, width)
    if contraction.right.step(inner) == 1 and not contraction.right.bounds and evaluate(length, {}) >= side:
        _each_point(point, stage.axes.data[:-1], lambda at: _turn_run(contraction, at, first, side, packed))
    else:
        _each_point(point, stage.axes.data, copy_term)
    return packed


def _turn_run(contraction: Contraction, point: Point, first: Length, side: int, packed: SSAValue) -> None:
    """Transpose a run of the sum, in squares. The last overlaps, and spare lanes repeat the last column."""
    build, kernel, read = point.build, contraction.stage.kernel, contraction.right.read
    (column, columns), width = kernel.axes.data[-1], _panel_width(kernel)
    (inner, length), type = contraction.stage.axes.data[-1], with_lanes(value_type(contraction.dtype), side)

    def strip(number: Length) -> None:
        lanes = [first + number * side + lane for lane in range(side)]
        lanes = lanes if columns % width == 0 else [build.named(minimum(n, columns - 1)) for n in lanes]

        def square(step: Length) -> None:
            at = point.at({inner: build.named(minimum(step * side, length - side))})
            offsets = [at.at({column: lane}).resolve(read.offset) for lane in lanes]
            start = term_number(contraction, at) * width + number * side
            loaded = [build.load(at.values[read.tensor], offset, type) for offset in offsets]
            for k, term in enumerate(transposed(build, loaded)):
                build.store(term, packed, start + k * width)

        build.each(0, ceildiv(length, side), square)

    build.each(0, width // side, strip)


def transposed(build: LoopBuilder, rows: list[SSAValue]) -> list[SSAValue]:
    """Swaps the two quarters off the diagonal, and then those within each quarter, down to elements."""
    side = len(rows)

    for half in (side >> level for level in range(1, side.bit_length())):
        upper = [side + lane - half if lane & half else lane for lane in range(side)]
        rows = [
            build.shuffle(rows[r & ~half], rows[r | half], [lane + (r & half) for lane in upper])
            for r in range(side)
        ]
    return rows


def rows_size(contraction: Contraction) -> int:
    """Of one tile's packed rows, with room for the lanes that the last store has to spare."""
    return evaluate(contraction.stage.volume, {}) * contraction.stage.kernel.tile_sizes[0] + ROW_LANES


def pack_rows(
    contraction: Contraction, point: Point, tiles: Span, first_row: Callable[[Length], Length]
) -> SSAValue:
    """The rows of a span of tiles. One vector takes a tile's, and the next term's covers its spare lanes."""
    build, kernel, size = point.build, contraction.stage.kernel, rows_size(contraction)
    (row, rows), height = kernel.axes.data[-2], kernel.tile_sizes[0]
    packed = build.scratch(value_type(contraction.dtype), kernel.block_sizes[-2] * size)
    read, step = contraction.left.read, contraction.left.step(contraction.stage.axes.data[-1].name) or 0

    def copy(point: Point, tile: Length) -> None:
        first, place = first_row(tile), (tile - tiles[0]) * size + term_number(contraction, point) * height

        def under(mask: SSAValue | None) -> Carried:
            at = point.along(row, first + build.lane(ROW_LANES), ROW_LANES, mask)
            build.store(_value(contraction.left, at), packed, place)
            return ()

        build.prefetch(
            point.values[read.tensor], point.at({row: first}).resolve(read.offset + TERMS_AHEAD * step)
        )
        left = build.index(rows - first)
        build.branch(
            build.compare("sge", left, ROW_LANES),
            lambda: under(None),
            lambda _: under(build.make(vector.CreateMaskOp, [left], VectorType(i1, [ROW_LANES]))),
        )

    _each_point(point, contraction.stage.axes.data, lambda at: build.each(*tiles, lambda t: copy(at, t)))
    return packed
