"""The loops of a tiled contraction.

    for each block (a task), each panel of columns in it, and each tile of rows in it:
        sums = 0                               rows x columns, in registers
        for each point of the sum's outer axes (a convolution's taps):
            point at each row of the left operand, or at zeros if it is out of bounds; skip the tap if all are
            loops.contract along the innermost axis
        for each row of the tile: the epilogue

So a convolution needs no im2col buffer, and any index map can give the rows. The sums pass to the
epilogue through a few cache lines of stack, which lets one copy of its code serve every row.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import product as cartesian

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
    rows_size,
    term_number,
)
from ngraph.transforms.conversion.kernels_to_loops.ranges import Span, each_block, each_vector, in_runs, piece
from ngraph.transforms.kernels.analysis.contractions import ROW_LANES, Contraction
from ngraph.transforms.loops.builder import Carried, LoopBuilder
from ngraph.transforms.loops.values import dense, flat_memory, value_type, with_lanes

PREFETCHING_TILES = 4
"""The first tiles that meet a panel each fetch this share of the next, so that no tile waits for memory."""
FORESEEN_TILES = 2
"""A block of no more tiles than this writes a few rows from end to end."""
DRAM_OUTPUT_ELEMENTS = 2**21
"""So many come from memory, which is too slow even then."""
CACHED_ELEMENTS = 2**16
SHORT_SUM = 128
"""Beside a longer one, a prefetch that was not needed costs nothing."""


def lower_tiles(kernel: kernels.KernelOp, build: LoopBuilder, memory: dict[SSAValue, SSAValue]) -> None:
    contraction = Contraction.match(kernel)
    if contraction is None or contraction.widens or not _is_streamable(kernel, contraction):
        raise error_at(kernel, "has a tile that cannot stream its operands; run assign-layouts after tile")
    _Tiles(kernel, contraction, Point(build, memory, {})).lower()


def _is_streamable(kernel: kernels.KernelOp, contraction: Contraction) -> bool:
    left, right = contraction.left, contraction.right
    (row, _), (column, columns) = kernel.axes.data[-2:]
    height, width = kernel.tile_sizes
    if column in left.axes or row in right.axes or width % kernel.width:
        return False
    packed = bool(kernel.pack) * width + bool(kernel.pack_rows) * kernel.block_sizes[-2] * height
    if packed and (not contraction.fits_scratch(packed) or (kernel.pack_rows and height > ROW_LANES)):
        return False
    if not kernel.pack and (
        right.bounds or (columns != 1 and lane_step(right.read.offset, column, width) != 1)
    ):
        return False
    for inner, length in contraction.stage.axes.data[-1:]:
        if right.step(inner) is None and not kernel.pack:
            return False
        if kernel.pack_rows or left.step(inner) is None:
            return bool(kernel.pack_rows)
        return not left.bounds or (left.step(inner) in (0, 1) and isinstance(length, int))
    return False


class _Tiles:
    def __init__(self, kernel: kernels.KernelOp, contraction: Contraction, start: Point) -> None:
        self.kernel, self.contraction, self.start, self.build = kernel, contraction, start, start.build
        *self.batch, self.row, self.column = kernel.axes.data
        self.height, self.width = kernel.tile_sizes
        self.tiles = ceildiv(self.row.length, self.height)
        self.element = value_type(contraction.dtype)
        self.zero = self.build.constant(0, with_lanes(self.element, self.width))
        self.zeros: SSAValue | None = None
        self.packed: SSAValue | None = None
        self.packed_rows: SSAValue | None = None
        self.line = CACHE_LINE // contraction.dtype.itemsize
        bounds = () if kernel.pack_rows else contraction.left.bounds
        self.skips = bounds and self.row.name not in contraction.left.guarded_axes
        if bounds and not self.skips:
            run = np.zeros(evaluate(contraction.stage.axes.data[-1].length, {}), contraction.dtype)
            self.zeros = self.build.make(loops.DataOp, [], flat_memory(contraction.dtype), value=dense(run))

    def lower(self) -> None:
        steps = [*(axis.length for axis in self.batch), self.tiles, ceildiv(self.column.length, self.width)]
        each_block(self.build, steps, self.kernel.block_sizes, bool(self.kernel.parallel), self._block)

    def _block(self, spans: list[Span], point: Point | None = None) -> None:
        point, build = point or self.start, self.build
        if len(spans) > 2:
            name = self.batch[-(len(spans) - 2)].name
            build.each(*spans[0], lambda i: self._block(spans[1:], point.at({name: i})))
            return
        tiles, panels = spans
        if self.kernel.pack_rows:
            self.packed_rows = pack_rows(self.contraction, point, tiles, lambda tile: self._rows_of(tile)[0])

        def meet(panel: Length) -> None:
            if self.kernel.pack:
                self.packed = pack_panel(self.contraction, point, panel * self.width, self._vectors_of(panel))
            build.each(*tiles, lambda tile: self._tile(point, tile, tile - tiles[0], panel))

        build.each(*panels, meet)

    def _vectors_of(self, panel: Length) -> Span:
        width = self.kernel.width
        return piece(self.build, panel, self.width // width, ceildiv(self.column.length, width))

    def _rows_of(self, tile: Length) -> Span:
        rows, named = self.row.length, self.build.named
        if not isinstance(rows, int) or not isinstance(self.tiles, int):
            return piece(self.build, tile, self.height, rows)
        # Tall tiles and then ones a row shorter cover the rows exactly: 49 is 4 x 6 + 5 x 5.
        short, tall_tiles = divmod(rows, self.tiles)
        if not tall_tiles:
            return named(tile * short), short
        first = named(tile * short + minimum(tile, tall_tiles))
        return first, named(short + minimum(maximum(tall_tiles - tile, 0), 1))

    def _tile(self, point: Point, tile: Length, turn: Length, panel: Length) -> None:
        """`turn` counts the tiles that have met this panel before."""
        build, rows, height = self.build, self.row.length, self.height
        first, count = self._rows_of(tile)
        if isinstance(rows, int) and isinstance(self.tiles, int):
            height = ceildiv(rows, self.tiles)
            positions, short = [first + r for r in range(height)], height - 1
        else:
            # Rows past the end repeat the last one, and the epilogue leaves them out.
            positions = [build.named(minimum(first + r, rows - 1)) for r in range(height)]
            short = height // 3
        self._prefetch_results(point, (first, count), panel)
        sums = build.scratch(self.element, height * self.width)
        at_panel = point.at({self.column.name: panel * self.width})

        def compute(positions: Sequence[Length]) -> Carried:
            totals = self._sum(at_panel, positions, turn, 0, [self.zero] * len(positions))
            for r, total in enumerate(totals):
                build.store(total, sums, r * self.width)
            return ()

        if count == height or not short:
            compute(positions)
        else:
            is_tall = build.compare("sgt", build.index(count), short)
            build.branch(is_tall, lambda: compute(positions), lambda _: compute(positions[:short]))
        build.each(0, count, lambda r: self._epilogue(point.at({self.row.name: first + r}), panel, sums, r))

    def _sum(self, point: Point, rows: Sequence[Length], turn: Length, depth: int, sums: Carried) -> Carried:
        (name, length), *inside = self.contraction.stage.axes.data[depth:]

        def run(span: Span, sums: Carried) -> Carried:
            if not inside:
                contract = partial(self._contract, point.at({name: span[0]}), rows, turn, span[1], sums)
                if self.skips:
                    return self.build.branch(
                        point.within(self.contraction.left.bounds), contract, lambda _: sums
                    )
                return contract()
            return self.build.loop(
                *span, lambda i, sums: self._sum(point.at({name: i}), rows, turn, depth + 1, sums), sums
            )

        def add(a: Carried, b: Carried) -> Carried:
            return [self.build.apply(arith.AddfOp, *pair) for pair in zip(a, b, strict=True)]

        return in_runs(
            self.build,
            length,
            product(axis.length for axis in inside),
            run,
            sums,
            [self.zero] * len(rows),
            add,
        )

    def _contract(
        self, point: Point, rows: Sequence[Length], turn: Length, count: Length, sums: Carried
    ) -> Carried:
        build, left, right = self.build, self.contraction.left, self.contraction.right
        inner, term = self.contraction.stage.axes.data[-1].name, term_number(self.contraction, point)
        if self.packed_rows:
            start = turn * rows_size(self.contraction) + term * self.height
            pointers = [build.view(self.packed_rows, start + r) for r in range(len(rows))]
        else:
            pointers = [self._row_pointer(point.at({self.row.name: row})) for row in rows]
        if self.packed:
            panel = build.view(self.packed, term * self.width)
        else:
            panel = build.view(point.values[right.read.tensor], point.resolve(right.read.offset))
        ahead, ahead_step = self._ahead(point, turn, count)
        operands = [
            build.index(count),
            build.index(self.height if self.packed_rows else left.step(inner) or 0),
            panel,
            build.index(self.width if self.packed else right.step(inner) or 0),
            build.view(point.values[right.read.tensor], ahead),
            build.index(ahead_step),
            *pointers,
            *sums,
        ]
        build.insert(op := loops.ContractOp.create(operands=operands, result_types=[x.type for x in sums]))
        return op.results

    def _row_pointer(self, point: Point) -> SSAValue:
        left = self.contraction.left
        pointer = self.build.view(point.values[left.read.tensor], point.resolve(left.read.offset))
        return self.build.select(point.within(left.bounds), pointer, self.zeros) if self.zeros else pointer

    def _ahead(self, point: Point, turn: Length, count: Length) -> tuple[Length, Length]:
        """Where this run's share of the next panel starts in the right operand, and its step."""
        right, stage = self.contraction.right.read, self.contraction.stage
        share, step = minimum(turn, PREFETCHING_TILES - 1), stride(right.offset, stage.axes.data[-1].name)
        if stride(right.offset, self.column.name) == 1 and step not in (None, self.width):
            # The next panel lies beside this one, with which it shares a line unless both are aligned.
            beside = point.resolve(right.offset) + self.width + self.line - 1
            return beside + share * count // PREFETCHING_TILES * step, step
        # Otherwise panels adjoin, so the next starts one panel's size further on.
        start = point.at(dict.fromkeys(stage.lengths, 0)).resolve(right.offset) + stage.volume * self.width
        terms = stage.volume * share + term_number(self.contraction, point)
        return start + terms * self.width // PREFETCHING_TILES, self.width

    def _prefetch_results(self, point: Point, rows: Span, panel: Length) -> None:
        """Going down a panel, each row of the epilogue meets new lines, which no hardware would foresee."""
        is_slight = (
            size_hint(self.kernel.volume) < CACHED_ELEMENTS
            and size_hint(self.contraction.stage.volume) < SHORT_SUM
        )
        is_foreseen = (
            self.kernel.block_sizes[-2] <= FORESEEN_TILES
            and size_hint(self.kernel.volume) < DRAM_OUTPUT_ELEMENTS
        )
        if is_foreseen or is_slight:
            return
        places = {
            (op.tensor, op.offset): None
            for op in self.kernel.body.ops
            if isinstance(op, kernels.AccessOp)
            and self.row.name in names(op.offset)
            and stride(op.offset, self.column.name) == 1
        }

        def prefetch(row: Length) -> None:
            at = point.at({self.row.name: row, self.column.name: panel * self.width})
            for (tensor, offset), last in cartesian(places, range(self.width - 1, -1, -self.line)):
                self.build.prefetch(point.values[tensor], at.resolve(offset) + last)

        if places:
            self.build.each(*rows, prefetch)

    def _epilogue(self, point: Point, panel: Length, sums: SSAValue, row: Length) -> None:
        stage, width = self.contraction.stage, self.kernel.width

        def finish(column: Length, mask: SSAValue | None, _: Carried) -> Carried:
            at = point.along(self.column.name, column, width, mask)
            at.values[stage.results[0]] = replace(at, mask=None).load(
                sums, (row - panel) * self.width + column
            )
            return at.lower(op for op in self.kernel.body.ops if op is not stage)

        each_vector(self.build, self._vectors_of(panel), self.column.length, width, finish, ())
