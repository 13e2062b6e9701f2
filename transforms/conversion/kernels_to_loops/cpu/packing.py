"""Packing: a task copies a contraction's operands to scratch memory, in the order that tiles read them.

The copies have these layouts:

    a panel   [sum..., column]        the columns of one register tile
    rows      [tile, sum..., row]     the rows of every tile in the task's block
"""

from collections.abc import Callable, Sequence

from xdsl.ir import SSAValue

from ngraph.dialects.attributes import Axis
from ngraph.dialects.kernels import KernelOp
from ngraph.dialects.symbolic.lengths import Length, ceildiv, evaluate, minimum, variable
from ngraph.dialects.symbolic.ranges import linearize
from ngraph.transforms.conversion.kernels_to_loops.bodies import Point
from ngraph.transforms.conversion.kernels_to_loops.cpu.squares import transpose
from ngraph.transforms.conversion.kernels_to_loops.strip_mining import Span, for_each_vector
from ngraph.transforms.kernels.analysis.contractions import MAX_TILE_ROWS, Contraction, Operand
from ngraph.transforms.loops.builder import Carried
from ngraph.transforms.loops.values import value_type, with_lanes

SQUARE_BYTES = 32
"""The size of one row of a square that is transposed in registers."""
PREFETCH_DISTANCE = 8
"""The number of terms of the sum by which the packing of rows prefetches ahead."""


def term_number(contraction: Contraction, point: Point) -> Length:
    """Return a point's position among all the terms of the sum, in row-major order."""
    lengths = contraction.summed_axes
    axes = [variable(name) for name in lengths]
    return point.resolve(linearize(axes, list(lengths.values())))


def _for_each_point(point: Point, axes: Sequence[Axis], body: Callable[[Point], object]) -> None:
    """Build a nest of scalar loops over some axes."""
    if not axes:
        body(point)
        return
    name, length = axes[0]
    point.build.for_each(0, length, lambda i: _for_each_point(point.at({name: i}), axes[1:], body))


def _panel_width(kernel: KernelOp) -> int:
    """Return the number of columns in a panel. Attention has no tile, and packs one vector of queries."""
    return kernel.tile_sizes[1] if kernel.tile else kernel.width


def read_operand(operand: Operand, point: Point) -> SSAValue:
    """Return an operand's value at a point, which is zero outside its bounds."""
    # The root is the outermost guard around the operand's read, or the read itself if it has none.
    point.lower([operand.root])
    return point.values[operand.root.results[0]]


def pack_panel(contraction: Contraction, point: Point, first_column: Length, vectors: Span) -> SSAValue:
    """Copy one panel of the right operand to scratch memory, and return that memory.

    `vectors` are the machine vectors of the column axis that the panel covers.
    """
    build = point.build
    stage = contraction.stage
    kernel = stage.kernel
    column = kernel.axes.data[-1]
    width = _panel_width(kernel)
    element = value_type(contraction.dtype)
    # The stage's volume is the number of terms in the sum. Only a sum of a constant length is packed.
    packed = build.scratch(element, evaluate(stage.volume, {}) * width)

    def copy_term(point: Point) -> None:
        start = term_number(contraction, point) * width
        if column.length % width != 0:  # The last panel's spare lanes are zeros.
            build.store(build.constant(0, with_lanes(element, width)), packed, start)

        def copy_vector(position: Length, mask: SSAValue | None, _: Carried) -> Carried:
            at = point.along(column.name, position, kernel.width, mask)
            at.store(read_operand(contraction.right, at), packed, start + position - first_column)
            return ()

        for_each_vector(build, vectors, column.length, kernel.width, copy_vector)

    *outer_axes, inner = stage.axes.data
    side = min(SQUARE_BYTES // contraction.dtype.itemsize, width)
    is_contiguous_along_sum = contraction.right.step(inner.name) == 1 and not contraction.right.bounds
    if is_contiguous_along_sum and evaluate(inner.length, {}) >= side:
        _for_each_point(
            point, outer_axes, lambda at: _pack_squares(contraction, at, first_column, side, packed)
        )
    else:
        _for_each_point(point, stage.axes.data, copy_term)
    return packed


def _pack_squares(
    contraction: Contraction, point: Point, first_column: Length, side: int, packed: SSAValue
) -> None:
    """Pack a panel along the sum's innermost axis, which is contiguous, by transposing squares in registers.

    The last square overlaps the one before it, and columns past the end repeat the last column.
    """
    build = point.build
    kernel = contraction.stage.kernel
    read = contraction.right.read
    column = kernel.axes.data[-1]
    inner = contraction.stage.axes.data[-1]
    width = _panel_width(kernel)
    row_type = with_lanes(value_type(contraction.dtype), side)

    def pack_strip(strip: Length) -> None:
        columns = [first_column + strip * side + lane for lane in range(side)]
        if column.length % width != 0:
            columns = [build.let(minimum(position, column.length - 1)) for position in columns]

        def pack_square(square: Length) -> None:
            at = point.at({inner.name: build.let(minimum(square * side, inner.length - side))})
            offsets = [at.at({column.name: position}).resolve(read.offset) for position in columns]
            start = term_number(contraction, at) * width + strip * side
            loaded = [build.load(at.values[read.tensor], offset, row_type) for offset in offsets]
            for k, term in enumerate(transpose(build, loaded)):
                build.store(term, packed, start + k * width)

        build.for_each(0, ceildiv(inner.length, side), pack_square)

    build.for_each(0, width // side, pack_strip)


def packed_tile_size(contraction: Contraction) -> int:
    """Return the number of elements in one tile's packed rows, with room for the last store's spare lanes."""
    height, _ = contraction.stage.kernel.tile_sizes
    return evaluate(contraction.stage.volume, {}) * height + MAX_TILE_ROWS


def pack_rows(
    contraction: Contraction, point: Point, tiles: Span, first_row_of: Callable[[Length], Length]
) -> SSAValue:
    """Copy the left operand's rows for a span of tiles to scratch memory, and return that memory.

    One vector holds a term of all the rows of a tile. The next term's store overwrites its spare lanes.
    """
    build = point.build
    kernel = contraction.stage.kernel
    row = kernel.axes.data[-2]
    height, _ = kernel.tile_sizes
    tile_size = packed_tile_size(contraction)
    packed = build.scratch(value_type(contraction.dtype), kernel.block_sizes[-2] * tile_size)
    read = contraction.left.read
    # The step is None if it varies or a bound depends on the axis. Each term then prefetches itself.
    term_stride = contraction.left.step(contraction.stage.axes.data[-1].name) or 0

    def copy_term(point: Point, tile: Length) -> None:
        first_row = first_row_of(tile)
        destination = (tile - tiles.first) * tile_size + term_number(contraction, point) * height

        def copy_lanes(mask: SSAValue | None) -> Carried:
            at = point.along(row.name, first_row + build.lane(MAX_TILE_ROWS), MAX_TILE_ROWS, mask)
            build.store(read_operand(contraction.left, at), packed, destination)
            return ()

        ahead = point.at({row.name: first_row}).resolve(read.offset + PREFETCH_DISTANCE * term_stride)
        build.prefetch(point.values[read.tensor], ahead)
        remaining_rows = build.index(row.length - first_row)
        build.branch(
            build.compare("sge", remaining_rows, MAX_TILE_ROWS),
            lambda: copy_lanes(None),
            lambda _: copy_lanes(build.lane_mask(remaining_rows, MAX_TILE_ROWS)),
        )

    def copy_term_of_each_tile(point: Point) -> None:
        build.for_each(*tiles, lambda tile: copy_term(point, tile))

    _for_each_point(point, contraction.stage.axes.data, copy_term_of_each_tile)
    return packed
