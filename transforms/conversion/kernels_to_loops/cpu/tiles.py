"""The loops of a tiled contraction on a CPU: a matrix product or a convolution.

    for each block (a task), each panel of columns in it, and each tile of rows in it:
        sums = 0                               rows x columns, in registers
        for each point of the sum's outer axes (a convolution's taps):
            point at each row of the left operand, or at zeros if it is out of bounds; skip the tap if all are
            the microkernel, loops.contract, along the innermost axis
        for each row of the tile: the epilogue

A panel is the part of the right operand that one tile's columns read. Since each row is a pointer, a
convolution needs no im2col buffer, and any index map can give the rows. The sums pass to the epilogue
through a few cache lines of stack, which lets one copy of its code serve every row.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from xdsl.dialects import arith
from xdsl.ir import SSAValue

from ngraph.dialects import kernels, loops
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
from ngraph.dialects.symbolic.ranges import lane_step
from ngraph.support.targets import CACHE_LINE
from ngraph.transforms.conversion.kernels_to_loops.bodies import Point
from ngraph.transforms.conversion.kernels_to_loops.cpu.packing import (
    pack_panel,
    pack_rows,
    packed_tile_size,
    term_number,
)
from ngraph.transforms.conversion.kernels_to_loops.strip_mining import (
    Span,
    chunk,
    chunked_sum,
    for_each_block,
    for_each_vector,
)
from ngraph.transforms.kernels.analysis.contractions import MAX_TILE_ROWS, Contraction
from ngraph.transforms.loops.builder import Carried, LoopBuilder
from ngraph.transforms.loops.values import dense_attr, flat_memory, value_type, with_lanes

PREFETCHING_TILES = 4
"""The number of tiles that share the prefetching of the next panel: the first to use the current panel."""
MAX_SEQUENTIAL_TILES = 2
"""The most tiles of rows in a block that writes its output in order, so that the hardware prefetches it."""
DRAM_OUTPUT_ELEMENTS = 2**21
"""The size of an output that misses the cache, and so is prefetched even when it is written in order."""
CACHED_OUTPUT_ELEMENTS = 2**16
"""The size below which an output is likely to be in the cache already."""
LONG_SUM_TERMS = 128
"""The length of a sum beside which a needless prefetch of the output costs nothing."""


def lower_tiles(kernel: kernels.KernelOp, build: LoopBuilder, memory: dict[SSAValue, SSAValue]) -> None:
    """Build a tiled kernel's loops. `memory` maps each of its buffers to a memref."""
    contraction = Contraction.match(kernel)
    # The microkernel cannot widen: it has no conversion for operands that are stored in 16 bits.
    if contraction is None or contraction.widens or not _is_streamable(kernel, contraction):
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
    if not contraction.stage.axes.data or not _has_room_to_pack(kernel, contraction):
        return False
    left_streams = bool(kernel.pack_rows) or _rows_stream_in_place(contraction)
    right_streams = bool(kernel.pack) or _panels_stream_in_place(kernel, contraction)
    return left_streams and right_streams


def _has_room_to_pack(kernel: kernels.KernelOp, contraction: Contraction) -> bool:
    """Tell whether the rows and columns that a task packs, if any, fit in its scratch memory."""
    height, width = kernel.tile_sizes
    packed_lines = width if kernel.pack else 0
    if kernel.pack_rows:
        if height > MAX_TILE_ROWS:
            return False
        packed_lines += kernel.block_sizes[-2] * height
    return packed_lines == 0 or contraction.fits_scratch(packed_lines)


def _rows_stream_in_place(contraction: Contraction) -> bool:
    left = contraction.left
    inner = contraction.stage.axes.data[-1]
    step = left.step(inner.name)
    if step is None:
        return False
    # A row that is out of bounds is read from an array of zeros, which has one element for each step.
    return not left.bounds or (step in (0, 1) and isinstance(inner.length, int))


def _panels_stream_in_place(kernel: kernels.KernelOp, contraction: Contraction) -> bool:
    right = contraction.right
    if right.bounds or right.step(contraction.stage.axes.data[-1].name) is None:
        return False
    column = kernel.axes.data[-1]
    _, width = kernel.tile_sizes
    return column.length == 1 or lane_step(right.read.offset, column.name, width) == 1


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
        self.element = value_type(contraction.dtype)
        self.line_elements = CACHE_LINE // contraction.dtype.itemsize
        self.zero = self.build.constant(0, with_lanes(self.element, self.width))
        self.packed_panel: SSAValue | None = None
        self.packed_rows: SSAValue | None = None

        is_guarded = bool(contraction.left.bounds) and not kernel.pack_rows
        self.skips_taps = is_guarded and self.row.name not in contraction.left.guarded_axes
        """Whether all the rows of a tile go out of bounds together, so that a branch can skip the tap."""
        self.zero_row: SSAValue | None = None
        """The zeros that are read in place of a row that is out of bounds, if rows can differ in that."""
        if is_guarded and not self.skips_taps:
            inner_length = evaluate(contraction.stage.axes.data[-1].length, {})
            zeros = dense_attr(np.zeros(inner_length, contraction.dtype))
            self.zero_row = self.build.make(loops.DataOp, [], flat_memory(contraction.dtype), value=zeros)

    def lower(self) -> None:
        panel_count = ceildiv(self.column.length, self.width)
        steps = [*(axis.length for axis in self.batch), self.tile_count, panel_count]
        is_parallel = bool(self.kernel.parallel)

        def block(spans: list[Span]) -> None:
            self._lower_batch_loops(self.origin, spans)

        for_each_block(self.build, steps, self.kernel.block_sizes, is_parallel, block)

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

        def multiply_panel(panel: Length) -> None:
            if self.kernel.pack:
                vectors = self._vectors_of(panel)
                self.packed_panel = pack_panel(self.contraction, point, panel * self.width, vectors)
            build.for_each(*tiles, lambda tile: self._lower_tile(point, tile, tile - tiles.first, panel))

        build.for_each(*panels, multiply_panel)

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
        """Compute one register tile and run its epilogue. A short tile gets a microkernel of its own."""
        build = self.build
        rows = self._rows_of(tile)
        if isinstance(self.row.length, int) and isinstance(self.tile_count, int):
            height = ceildiv(self.row.length, self.tile_count)
            short_height = height - 1
            positions = [rows.first + r for r in range(height)]
        else:
            height = self.height
            # The last tile may have any number of rows, so a microkernel a third as tall serves a small one.
            short_height = height // 3
            # Rows past the end repeat the last one, and the epilogue leaves them out.
            positions = [build.let(minimum(rows.first + r, self.row.length - 1)) for r in range(height)]
        self._prefetch_outputs(point, rows, panel)
        sums = build.scratch(self.element, height * self.width)
        at_panel = point.at({self.column.name: panel * self.width})

        def compute(positions: Sequence[Length]) -> Carried:
            totals = self._lower_sum(at_panel, positions, tile_in_block, 0, [self.zero] * len(positions))
            for r, total in enumerate(totals):
                build.store(total, sums, r * self.width)
            return ()

        def finish_row(r: Length) -> None:
            self._lower_epilogue(point.at({self.row.name: rows.first + r}), panel, sums, r)

        if rows.steps == height or not short_height:
            compute(positions)
        else:
            is_tall = build.compare("sgt", build.index(rows.steps), short_height)
            build.branch(is_tall, lambda: compute(positions), lambda _: compute(positions[:short_height]))
        build.for_each(0, rows.steps, finish_row)

    def _lower_sum(
        self, point: Point, rows: Sequence[Length], tile_in_block: Length, depth: int, sums: Carried
    ) -> Carried:
        """Build the loops over the sum's axes from `depth` inwards, and return a new sum for each row."""
        build = self.build
        axis, *inner_axes = self.contraction.stage.axes.data[depth:]

        def step(position: Length, sums: Carried) -> Carried:
            return self._lower_sum(point.at({axis.name: position}), rows, tile_in_block, depth + 1, sums)

        def accumulate(span: Span, sums: Carried) -> Carried:
            if inner_axes:
                return build.loop(span.first, span.steps, step, sums)

            def microkernel() -> Carried:
                start = point.at({axis.name: span.first})
                return self._microkernel(start, rows, tile_in_block, span.steps, sums)

            if self.skips_taps:
                is_inside = point.in_bounds(self.contraction.left.bounds)
                return build.branch(is_inside, microkernel, lambda _: sums)
            return microkernel()

        def add(sums: Carried, partial_sums: Carried) -> Carried:
            return [build.apply(arith.AddfOp, a, b) for a, b in zip(sums, partial_sums, strict=True)]

        terms_per_step = product(inner.length for inner in inner_axes)
        zeros = [self.zero] * len(rows)
        return chunked_sum(build, axis.length, terms_per_step, accumulate, sums, zeros, add)

    def _microkernel(
        self, point: Point, rows: Sequence[Length], tile_in_block: Length, count: Length, sums: Carried
    ) -> Carried:
        """Build the `loops.contract` that adds `count` terms of the innermost axis, starting at `point`."""
        build = self.build
        right = self.contraction.right
        inner_axis = self.contraction.stage.axes.data[-1].name
        term = term_number(self.contraction, point)
        row_step: Length
        if self.packed_rows:
            start = tile_in_block * packed_tile_size(self.contraction) + term * self.height
            row_pointers = [build.view(self.packed_rows, start + r) for r in range(len(rows))]
            row_step = self.height
        else:
            row_pointers = [self._row_pointer(point.at({self.row.name: row})) for row in rows]
            # `_is_streamable` has ruled out a step of None, here and for the panel.
            row_step = self.contraction.left.step(inner_axis) or 0
        panel_step: Length
        if self.packed_panel:
            panel = build.view(self.packed_panel, term * self.width)
            panel_step = self.width
        else:
            panel = point.pointer_to(right.read)
            panel_step = right.step(inner_axis) or 0
        prefetch_offset, prefetch_step = self._next_panel_share(point, tile_in_block, count)
        operands = [
            build.index(count),
            build.index(row_step),
            panel,
            build.index(panel_step),
            build.view(point.values[right.read.tensor], prefetch_offset),
            build.index(prefetch_step),
            *row_pointers,
            *sums,
        ]
        op = loops.ContractOp.create(operands=operands, result_types=[total.type for total in sums])
        build.insert(op)
        return op.results

    def _row_pointer(self, point: Point) -> SSAValue:
        """Return a pointer to one row of the left operand, or to zeros if the row is out of bounds."""
        left = self.contraction.left
        pointer = point.pointer_to(left.read)
        if self.zero_row is None:
            return pointer
        return self.build.select(point.in_bounds(left.bounds), pointer, self.zero_row)

    def _next_panel_share(self, point: Point, tile_in_block: Length, count: Length) -> tuple[Length, Length]:
        """Return the offset and the stride of the part of the next panel that this microkernel prefetches."""
        read = self.contraction.right.read
        stage = self.contraction.stage
        share = minimum(tile_in_block, PREFETCHING_TILES - 1)
        step = stride(read.offset, stage.axes.data[-1].name)
        if stride(read.offset, self.column.name) == 1 and step is not None and step != self.width:
            # In a row-major operand the next panel lies beside this one. They may share a cache line, which
            # is then loaded already, so the prefetch starts almost a line into the next panel.
            beside = point.resolve(read.offset) + self.width + self.line_elements - 1
            return beside + share * count // PREFETCHING_TILES * step, step
        # Otherwise each panel is contiguous, so the next starts one panel's size further on.
        panel_start = point.at(dict.fromkeys(stage.lengths, 0)).resolve(read.offset)
        next_panel_start = panel_start + stage.volume * self.width
        terms = stage.volume * share + term_number(self.contraction, point)
        return next_panel_start + terms * self.width // PREFETCHING_TILES, self.width

    def _needs_output_prefetch(self) -> bool:
        """Tell whether the epilogue's accesses are worth prefetching.

        Going down a panel, each row touches new cache lines, in a pattern that hardware does not predict.
        """
        outputs = size_hint(self.kernel.volume)
        terms = size_hint(self.contraction.stage.volume)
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
                for column in range(self.width - 1, -1, -self.line_elements):
                    self.build.prefetch(point.values[tensor], row_start.resolve(offset) + column)

        if places:
            self.build.for_each(*rows, prefetch_row)

    def _lower_epilogue(self, point: Point, panel: Length, sums: SSAValue, row_in_tile: Length) -> None:
        """Lower the rest of the kernel's body for one row of a tile, whose sums are in scratch memory."""
        stage = self.contraction.stage
        lanes = self.kernel.width

        def step(column: Length, mask: SSAValue | None, _: Carried) -> Carried:
            at = point.along(self.column.name, column, lanes, mask)
            offset = row_in_tile * self.width + column - panel * self.width
            # The rest of the body finds the sum in `values`. The scratch rows are whole vectors, so the load
            # needs no mask.
            at.values[stage.results[0]] = replace(at, mask=None).load(sums, offset)
            return at.lower(op for op in self.kernel.body.ops if op is not stage)

        for_each_vector(self.build, self._vectors_of(panel), self.column.length, lanes, step)
