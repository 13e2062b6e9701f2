"""The loops of a tiled contraction.

    for each block (a task), each panel of columns in it, and each tile of rows in it:
        sums = 0                               rows x columns, in registers
        for each point of the sum's outer axes (a convolution's taps):
            point at each row of the left operand, or at zeros if it is out of bounds
            loops.contract along the innermost axis
        for each row of the tile: the epilogue

So a convolution needs no im2col buffer, and any index map can give the rows. The sums pass to the
epilogue through a few cache lines of stack, which lets one copy of its code serve every row.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from xdsl.dialects import arith
from xdsl.ir import SSAValue

from ngraph.dialects import kernels, loops
from ngraph.dialects.attributes import Axis
from ngraph.dialects.diagnostics import error_at
from ngraph.support.lengths import (
    Length,
    ceildiv,
    evaluate,
    maximum,
    minimum,
    product,
    variable,
)
from ngraph.support.ranges import lane_step, linearize
from ngraph.transforms.kernel_tools.contractions import MAX_PANEL_BYTES, Contraction
from ngraph.transforms.kernels_to_loops.bodies import Point
from ngraph.transforms.kernels_to_loops.ranges import Span, each_block, each_vector, in_runs, piece
from ngraph.transforms.loop_tools.builder import Carried, LoopBuilder
from ngraph.transforms.loop_tools.values import dense, flat_memory, value_type, with_lanes

PREFETCHING_TILES = 4
"""The first tiles that meet a panel each fetch this share of the next, so that no tile waits for memory."""


def lower_tiles(kernel: kernels.KernelOp, build: LoopBuilder, memory: dict[SSAValue, SSAValue]) -> None:
    contraction = Contraction.match(kernel)
    if contraction is None or contraction.widens or not _is_streamable(kernel, contraction):
        raise error_at(kernel, "has a tile that cannot stream its operands; run assign-layouts after tile")
    _Tiles(kernel, contraction, Point(build, memory, {})).lower()


def _is_streamable(kernel: kernels.KernelOp, contraction: Contraction) -> bool:
    left, right = contraction.left, contraction.right
    (row, _), (column, columns) = kernel.axes.data[-2:]
    width = kernel.tile_sizes[1]
    if column in left.axes or row in right.axes or width % kernel.width:
        return False
    if kernel.pack:
        depth = contraction.stage.volume
        if not isinstance(depth, int) or depth * width * contraction.dtype.itemsize > MAX_PANEL_BYTES:
            return False
    elif right.bounds or (columns != 1 and lane_step(right.read.offset, column, width) != 1):
        return False
    for inner, length in contraction.stage.axes.data[-1:]:
        if left.step(inner) is None or (right.step(inner) is None and not kernel.pack):
            return False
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
        if contraction.left.bounds:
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

        def meet(panel: Length) -> None:
            if self.kernel.pack:
                self._pack(point, panel)
            build.each(*tiles, lambda tile: self._tile(point, tile, tile - tiles[0], panel))

        build.each(*panels, meet)

    def _in_panel(self, point: Point) -> Length:
        """Where a point of the sum lies in a packed panel."""
        lengths = self.contraction.stage.lengths
        return point.resolve(linearize([*map(variable, lengths)], [*lengths.values()]) * self.width)

    def _pack(self, point: Point, panel: Length) -> None:
        """Copy a panel to the stack. Lanes beyond the last column are zero."""
        build, stage, root = self.build, self.contraction.stage, self.contraction.right.root
        self.packed = packed = build.scratch(self.element, evaluate(stage.volume, {}) * self.width)
        width = self.kernel.width

        def copy_row(point: Point) -> None:
            start = self._in_panel(point)
            if self.column.length % self.width != 0:
                build.store(self.zero, packed, start)

            def copy(column: Length, mask: SSAValue | None, _: Carried) -> Carried:
                at = point.along(self.column.name, column, width, mask)
                at.lower([root])
                at.store(at.values[root.results[0]], packed, start + column - panel * self.width)
                return ()

            each_vector(build, self._vectors_of(panel), self.column.length, width, copy, ())

        def nest(point: Point, axes: Sequence[Axis]) -> None:
            if axes:
                build.each(0, axes[0].length, lambda i: nest(point.at({axes[0].name: i}), axes[1:]))
            else:
                copy_row(point)

        nest(point, stage.axes.data)

    def _vectors_of(self, panel: Length) -> Span:
        width = self.kernel.width
        return piece(self.build, panel, self.width // width, ceildiv(self.column.length, width))

    def _tile(self, point: Point, tile: Length, turn: Length, panel: Length) -> None:
        """`turn` counts the tiles that have met this panel before."""
        build, rows, height = self.build, self.row.length, self.height
        if isinstance(rows, int) and isinstance(self.tiles, int):
            # Tall tiles and then ones a row shorter cover the rows exactly: 49 is 4 x 6 + 5 x 5.
            height = -(-rows // self.tiles)
            short, tall_tiles = height - 1, rows - self.tiles * (height - 1)
            first = build.named(
                tile * height if tall_tiles == self.tiles else tile * short + minimum(tile, tall_tiles)
            )
            count = (
                height
                if tall_tiles == self.tiles
                else build.named(short + minimum(maximum(tall_tiles - tile, 0), 1))
            )
            positions = [first + r for r in range(height)]
        else:
            # Rows past the end repeat the last one, and the epilogue leaves them out.
            (first, count), short = piece(build, tile, height, rows), height // 3
            positions = [build.named(minimum(first + r, rows - 1)) for r in range(height)]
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
                return self._contract(point.at({name: span[0]}), rows, turn, span[1], sums)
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
        pointers = []
        for row in rows:
            at_row = point.at({self.row.name: row})
            pointer = build.view(point.values[left.read.tensor], at_row.resolve(left.read.offset))
            pointers.append(
                build.select(at_row.within(left.bounds), pointer, self.zeros) if self.zeros else pointer
            )
        inner = self.contraction.stage.axes.data[-1].name
        if self.packed:
            panel = ahead = build.view(self.packed, self._in_panel(point))
            step: Length = self.width
        else:
            (panel, ahead), step = self._in_memory(point, turn), right.step(inner) or 0
        operands = [
            build.index(count),
            build.index(left.step(inner) or 0),
            panel,
            build.index(step),
            ahead,
            *pointers,
            *sums,
        ]
        build.insert(op := loops.ContractOp.create(operands=operands, result_types=[x.type for x in sums]))
        return op.results

    def _in_memory(self, point: Point, turn: Length) -> tuple[SSAValue, SSAValue]:
        """Where the right operand is read now, and what to prefetch of the next panel."""
        read, stage = self.contraction.right.read, self.contraction.stage
        panels, offset = point.values[read.tensor], point.resolve(read.offset)
        # Packed panels adjoin, so the next starts one panel's size further on.
        size = stage.volume * self.width
        start = point.at(dict.fromkeys(stage.lengths, 0)).resolve(read.offset)
        share = size * minimum(turn, PREFETCHING_TILES - 1) + offset - start
        return self.build.view(panels, offset), self.build.view(
            panels, start + size + share // PREFETCHING_TILES
        )

    def _epilogue(self, point: Point, panel: Length, sums: SSAValue, row: Length) -> None:
        stage, width = self.contraction.stage, self.kernel.width

        def finish(column: Length, mask: SSAValue | None, _: Carried) -> Carried:
            at = point.along(self.column.name, column, width, mask)
            at.values[stage.results[0]] = replace(at, mask=None).load(
                sums, (row - panel) * self.width + column
            )
            return at.lower(op for op in self.kernel.body.ops if op is not stage)

        each_vector(self.build, self._vectors_of(panel), self.column.length, width, finish, ())
