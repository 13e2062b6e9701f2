"""The loops of a tiled contraction on a CPU: a matrix product or a convolution.

    for each block (a task), each panel of columns in it, and each tile of rows in it:
        sums = rows x columns, in registers    see tile_sums.py
        for each row of the tile: the epilogue

A panel is the part of the right operand that one tile's columns read. The sums pass to the epilogue
through a few cache lines of stack, which lets one copy of its code serve every row.

A block of many rows does not decode its weights again for each tile. It decodes one *slab* of a panel's terms
at a time into scratch memory, and adds that slab's products to the sums of all its tiles.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from math import isfinite

from xdsl.dialects import arith
from xdsl.ir import SSAValue

from ngraph.dialects import kernels
from ngraph.dialects.diagnostics import error_at
from ngraph.dialects.symbolic.lengths import (
    Length,
    ceildiv,
    evaluate,
    maximum,
    minimum,
    names,
    product,
    size_hint,
    stride,
)
from ngraph.dialects.symbolic.ranges import lane_step, upper_limit
from ngraph.support.dtypes import F16
from ngraph.support.targets import CACHE_LINE
from ngraph.transforms.conversion.kernels_to_loops.bodies import Point
from ngraph.transforms.conversion.kernels_to_loops.cpu.packing import (
    pack_panel,
    pack_rows,
)
from ngraph.transforms.conversion.kernels_to_loops.cpu.tile_sums import TileSite, TileSums
from ngraph.transforms.conversion.kernels_to_loops.strip_mining import (
    Span,
    chunk,
    for_each_block,
    for_each_vector,
)
from ngraph.transforms.kernels.analysis.contractions import (
    MAX_SLAB_ROWS,
    MAX_TILE_ROWS,
    MIN_SLAB_TILES,
    Contraction,
)
from ngraph.transforms.loops.builder import Carried, LoopBuilder
from ngraph.transforms.loops.values import value_type, with_lanes

MAX_SEQUENTIAL_TILES = 2
"""The most tiles of rows in a block that writes its output in order, so that the hardware prefetches it."""
DRAM_OUTPUT_ELEMENTS = 2**21
"""The size of an output that misses the cache, and so is prefetched even when it is written in order."""
CACHED_OUTPUT_ELEMENTS = 2**16
"""The size below which an output is likely to be in the cache already."""
LONG_SUM_TERMS = 128
"""The length of a sum beside which a needless prefetch of the output costs nothing."""
ENOUGH_TASKS = 16
"""The number of blocks below which a contraction with dynamic rows makes them narrower."""
MIN_TASK_PRODUCTS = 2**14
"""The fewest products for each row that repay a task."""


def lower_tiles(kernel: kernels.KernelOp, build: LoopBuilder, memory: dict[SSAValue, SSAValue]) -> None:
    """Build a tiled kernel's loops. `memory` maps each of its buffers to a memref."""
    contraction = Contraction.match(kernel)
    if contraction is None or not _is_streamable(kernel, contraction):
        raise error_at(kernel, "has a tile that cannot stream its operands; run assign-layouts after tile")
    _TileLowering(kernel, contraction, Point(build, memory, {})).lower()


def _is_streamable(kernel: kernels.KernelOp, contraction: Contraction) -> bool:
    """Tell whether the microkernel can walk each operand with a fixed stride, in place or once packed.

    The schedule's `pack_rows` asks for a copy of the left operand, and its `pack` for one of the right. An
    operand's `bounds` are those outside which it is zero, as in padding. Its `step(axis)` is its stride along
    an axis, or None if that varies or the bounds depend on the axis.
    """
    row, column = kernel.axes.data[-2:]
    _, width = kernel.tile_sizes
    if column.name in contraction.left.axes or row.name in contraction.right.axes or width % kernel.width:
        return False
    if not contraction.loop_axes or contraction.left.decoding or not _has_room_to_pack(kernel, contraction):
        return False
    if contraction.group > 1 and not _is_grouped(kernel, contraction):
        return False
    left_streams = bool(kernel.pack_rows) or _rows_stream_in_place(contraction)
    right_streams = bool(kernel.pack) or _panels_stream_in_place(kernel, contraction)
    return left_streams and right_streams


def _is_grouped(kernel: kernels.KernelOp, contraction: Contraction) -> bool:
    """Tell whether the sum's last axis is one group of narrow terms, which lie side by side in each row."""
    name, length = contraction.stage.axes.data[-1]
    if kernel.pack or kernel.pack_rows or contraction.left.dtype == F16:
        return False
    return length == contraction.group and contraction.left.step(name) == 1


def _has_room_to_pack(kernel: kernels.KernelOp, contraction: Contraction) -> bool:
    """Tell whether the rows and columns that a task packs, if any, fit in its scratch memory."""
    height, width = kernel.tile_sizes
    if contraction.right.decoding:
        slab_fits = not kernel.pack or (
            contraction.slab_steps > 0 and kernel.block_sizes[-2] * height <= MAX_SLAB_ROWS
        )
        return slab_fits and not kernel.pack_rows
    packed_lines = width if kernel.pack else 0
    if kernel.pack_rows:
        if height > MAX_TILE_ROWS:
            return False
        packed_lines += kernel.block_sizes[-2] * height
    return packed_lines == 0 or contraction.fits_scratch(packed_lines)


def _rows_stream_in_place(contraction: Contraction) -> bool:
    left = contraction.left
    inner = contraction.loop_axes[-1]
    step = left.step(inner.name)
    if step is None:
        return False
    # A row that is out of bounds is read from an array of padding, which has one group for each step.
    return not left.bounds or (step in (0, contraction.group) and isfinite(upper_limit(inner.length)))


def _panels_stream_in_place(kernel: kernels.KernelOp, contraction: Contraction) -> bool:
    right = contraction.right
    if right.decoding:
        return True
    if right.bounds or right.step(contraction.loop_axes[-1].name) is None:
        return False
    column = kernel.axes.data[-1]
    _, width = kernel.tile_sizes
    return column.length == 1 or lane_step(right.read.offset, column.name, width) == contraction.group


class _TileLowering:
    """The state of lowering one tiled kernel.

    In its methods `tile` numbers a tile of rows, `panel` numbers a panel of columns, and `tile_in_block` is
    the number of the block's tiles that have used the current panel before this one.
    """

    def __init__(self, kernel: kernels.KernelOp, contraction: Contraction, origin: Point) -> None:
        self.kernel = kernel
        self.contraction = contraction
        self.origin = origin
        self.build = origin.build
        *self.batch, self.row, self.column = kernel.axes.data
        self.height, self.width = kernel.tile_sizes
        self.tile_count = ceildiv(self.row.length, self.height)
        self.sums = TileSums(contraction, self.build)
        self.packed_panel: SSAValue | None = None
        self.packed_rows: SSAValue | None = None

    def lower(self) -> None:
        panel_count = ceildiv(self.column.length, self.width)
        steps = [*(axis.length for axis in self.batch), self.tile_count, panel_count]
        is_parallel = bool(self.kernel.parallel)

        def block(spans: list[Span]) -> None:
            self._lower_batch_loops(self.origin, spans)

        *sizes, tiles, panels = self.kernel.block_sizes
        for_each_block(
            self.build, steps, [*sizes, tiles, self._panels_per_block(tiles, panels)], is_parallel, block
        )

    def _panels_per_block(self, tiles: int, scheduled: int) -> Length:
        """Return the width of a block. With few dynamic rows, the threads must share the columns."""
        if isinstance(self.tile_count, int) or scheduled == 1 or self.kernel.pack_rows:
            return scheduled
        blocks_down = product(axis.length for axis in self.batch) * ceildiv(self.tile_count, tiles)
        panel_products = max(size_hint(self.contraction.depth) * self.width, 1)
        fewest = min(ceildiv(MIN_TASK_PRODUCTS, panel_products), scheduled)
        return self.build.let(minimum(maximum(blocks_down * scheduled // ENOUGH_TASKS, fewest), scheduled))

    def _lower_batch_loops(self, point: Point, spans: list[Span], depth: int = 0) -> None:
        """Build a block's loops over the batch axes from `depth` inwards, and then over its tiles."""
        if depth == len(self.batch):
            tiles, panels = spans[depth:]
            self._lower_block(point, tiles, panels)
            return

        def step(position: Length) -> None:
            self._lower_batch_loops(point.at({self.batch[depth].name: position}), spans, depth + 1)

        self.build.for_each(*spans[depth], step)

    def _lower_block(self, point: Point, tiles: Span, panels: Span) -> None:
        """Multiply each panel of a block by each of its tiles of rows, packing what the schedule asks for."""
        build = self.build
        if self.kernel.pack_rows:
            self.packed_rows = pack_rows(self.contraction, point, tiles, lambda t: self._rows_of(t).first)

        decodes_slabs = self.kernel.pack and self.contraction.right.decoding

        def multiply_panel(panel: Length) -> None:
            if self.kernel.pack and not decodes_slabs:
                vectors = self._vectors_of(panel)
                self.packed_panel = pack_panel(self.contraction, point, panel * self.width, vectors)
            build.for_each(*tiles, lambda tile: self._lower_tile(point, tile, tile - tiles.first, panel))

        def by_tiles(*_: Carried) -> Carried:
            build.for_each(*panels, multiply_panel)
            return ()

        def by_slabs() -> Carried:
            build.for_each(*panels, lambda panel: self._lower_slabs(point, tiles, panel))
            return ()

        if not decodes_slabs:
            by_tiles()
        elif isinstance(self.row.length, int):
            by_slabs()
        else:
            build.branch(build.compare("sge", build.index(tiles.steps), MIN_SLAB_TILES), by_slabs, by_tiles)

    def _lower_slabs(self, point: Point, tiles: Span, panel: Length) -> None:
        """Multiply a panel that must be decoded by all of a block's tiles, one slab of terms at a time."""
        build = self.build
        outer, *inner_axes = self.contraction.loop_axes
        steps = self.contraction.slab_steps
        element = value_type(self.contraction.dtype)
        row_type = with_lanes(element, self.width)
        packed = build.scratch(
            element, steps * evaluate(product(x.length for x in inner_axes), {}) * self.width
        )
        totals = build.scratch(element, self.kernel.block_sizes[-2] * self.height * self.width)
        zeros = build.constant(0, row_type)
        build.for_each(0, tiles.steps * self.height, lambda row: build.store(zeros, totals, row * self.width))
        at_panel = point.at({self.column.name: panel * self.width})

        def add_slab(number: Length) -> None:
            slab = chunk(build, number, steps, outer.length)
            self.sums.decode_slab(at_panel, slab, packed)
            build.for_each(*tiles, lambda tile: add_to_tile(tile, slab))

        def add_to_tile(tile: Length, slab: Span) -> None:
            def add(positions: Sequence[Length]) -> None:
                site = TileSite(positions, number_in_block=0, packed_panel=packed, slab=slab)
                for r, sums in enumerate(self.sums.lower(at_panel, site)):
                    offset = ((tile - tiles.first) * self.height + r) * self.width
                    build.store(
                        build.apply(arith.AddfOp, build.load(totals, offset, row_type), sums), totals, offset
                    )

            self._for_rows(self._rows_of(tile), add)

        def finish_tile(tile: Length) -> None:
            sums = build.view(totals, (tile - tiles.first) * self.height * self.width)
            self._finish_rows(point, self._rows_of(tile), panel, sums)

        build.for_each(0, ceildiv(outer.length, steps), add_slab)
        build.for_each(*tiles, finish_tile)

    def _vectors_of(self, panel: Length) -> Span:
        """Return the machine vectors of the column axis that a panel covers."""
        lanes = self.kernel.width
        return chunk(self.build, panel, self.width // lanes, ceildiv(self.column.length, lanes))

    def _rows_of(self, tile: Length) -> Span:
        """Return the rows that a tile covers."""
        build = self.build
        rows = self.row.length
        if not isinstance(rows, int) or not isinstance(self.tile_count, int):
            return chunk(build, tile, self.height, rows)
        # Tall tiles and then ones a row shorter cover the rows exactly: 49 is 4 x 6 + 5 x 5.
        short_height, tall_tiles = divmod(rows, self.tile_count)
        if not tall_tiles:
            return Span(build.let(tile * short_height), short_height)
        first = build.let(tile * short_height + minimum(tile, tall_tiles))
        extra_row = minimum(maximum(tall_tiles - tile, 0), 1)
        return Span(first, build.let(short_height + extra_row))

    def _lower_tile(self, point: Point, tile: Length, tile_in_block: Length, panel: Length) -> None:
        """Compute one register tile, and run its epilogue."""
        build = self.build
        rows = self._rows_of(tile)
        self._prefetch_outputs(point, rows, panel)
        element = value_type(kernels.dtype_of(self.contraction.outer_stage.results[0]))
        sums = build.scratch(element, self.height * self.width)
        at_panel = point.at({self.column.name: panel * self.width})

        def compute(positions: Sequence[Length]) -> None:
            site = TileSite(positions, tile_in_block, self.packed_rows, self.packed_panel)
            for r, total in enumerate(self.sums.lower(at_panel, site)):
                build.store(total, sums, r * self.width)

        self._for_rows(rows, compute)
        self._finish_rows(point, rows, panel, sums)

    def _for_rows(self, rows: Span, compute: Callable[[Sequence[Length]], None]) -> None:
        """Build `compute` for the positions of a tile's rows. A short tile gets a microkernel of its own."""
        build = self.build
        if isinstance(self.row.length, int) and isinstance(self.tile_count, int):
            height = ceildiv(self.row.length, self.tile_count)
            short_heights = {height - 1}
            positions = [rows.first + r for r in range(height)]
        else:
            height = self.height
            # The last tile may have any number of rows. A single row matters most, as in generating text. A
            # microkernel a third as tall serves a few, unless it would repeat the code of a decoding.
            short_heights = {1} if self.contraction.right.decoding else {1, height // 3}
            # Rows past the end repeat the last one, and the epilogue leaves them out.
            positions = [build.let(minimum(rows.first + r, self.row.length - 1)) for r in range(height)]

        def choose(tallest: int, *shorter: int) -> Carried:
            if not shorter:
                compute(positions[:tallest])
                return ()
            is_tall = build.compare("sgt", build.index(rows.steps), shorter[0])
            return build.branch(is_tall, lambda: choose(tallest), lambda _: choose(*shorter))

        is_full = rows.steps == height
        choose(
            height,
            *(each for each in sorted(short_heights, reverse=True) if 0 < each < height and not is_full),
        )

    def _finish_rows(self, point: Point, rows: Span, panel: Length, sums: SSAValue) -> None:
        def finish_row(r: Length) -> None:
            self._lower_epilogue(point.at({self.row.name: rows.first + r}), panel, sums, r)

        self.build.for_each(0, rows.steps, finish_row)

    def _needs_output_prefetch(self) -> bool:
        """Tell whether the epilogue's accesses are worth prefetching.

        Going down a panel, each row touches new cache lines, in a pattern that hardware does not predict.
        """
        outputs = size_hint(self.kernel.volume)
        terms = size_hint(self.contraction.depth)
        is_small = outputs < CACHED_OUTPUT_ELEMENTS and terms < LONG_SUM_TERMS
        is_sequential = self.kernel.block_sizes[-2] <= MAX_SEQUENTIAL_TILES
        is_predicted = is_sequential and outputs < DRAM_OUTPUT_ELEMENTS
        return not is_small and not is_predicted

    def _prefetch_outputs(self, point: Point, rows: Span, panel: Length) -> None:
        """Prefetch the cache lines that a tile's epilogue will read or write, before its sum is computed."""
        if not self._needs_output_prefetch():
            return
        accesses = [op for op in self.kernel.body.ops if isinstance(op, kernels.AccessOp)]
        places = dict.fromkeys(
            (op.tensor, op.offset)
            for op in accesses
            if self.row.name in names(op.offset) and stride(op.offset, self.column.name) == 1
        )

        def prefetch_row(row: Length) -> None:
            row_start = point.at({self.row.name: row, self.column.name: panel * self.width})
            for tensor, offset in places:
                line_elements = CACHE_LINE // kernels.dtype_of(tensor).itemsize
                for column in range(self.width - 1, -1, -line_elements):
                    self.build.prefetch(point.values[tensor], row_start.resolve(offset) + column)

        if places:
            self.build.for_each(*rows, prefetch_row)

    def _lower_epilogue(self, point: Point, panel: Length, sums: SSAValue, row_in_tile: Length) -> None:
        """Lower the rest of the kernel's body for one row of a tile, whose sums are in scratch memory."""
        stage = self.contraction.outer_stage
        lanes = self.kernel.width

        def step(column: Length, mask: SSAValue | None, _: Carried) -> Carried:
            at = point.along(self.column.name, column, lanes, mask)
            offset = row_in_tile * self.width + column - panel * self.width
            # The rest of the body finds the sum in `values`. The scratch rows are whole vectors, so the load
            # needs no mask.
            at.values[stage.results[0]] = replace(at, mask=None).load(sums, offset)
            return at.lower(op for op in self.kernel.body.ops if op is not stage)

        for_each_vector(self.build, self._vectors_of(panel), self.column.length, lanes, step)
