"""The grid of a tiled contraction on a GPU.

    each block of threads takes a tile:
        stage the first terms of the sum in shared memory
        for each step:
            load the next terms into registers
            multiply the staged ones                 see microkernels.py
            store the loaded ones in the other half of shared memory
            barrier
        each thread runs the epilogue on its own sums

The two halves of shared memory are a double buffer. An operand is read through its index map, and is zero
outside its bounds, so the same code serves a convolution.
"""

from __future__ import annotations

from collections.abc import Iterator

from xdsl.ir import SSAValue

from ngraph.dialects import kernels
from ngraph.dialects.attributes import Axis, Bound
from ngraph.dialects.diagnostics import error_at
from ngraph.dialects.symbolic.lengths import Length, ceildiv, product
from ngraph.dialects.symbolic.ranges import delinearize
from ngraph.support.dtypes import BYTES, HALVES, I32, NAMES
from ngraph.transforms.conversion.kernels_to_loops.bodies import Point
from ngraph.transforms.conversion.kernels_to_loops.gpu.microkernels import (
    SUM_LANES,
    FmaMicrokernel,
    Microkernel,
    TensorCoreMicrokernel,
)
from ngraph.transforms.kernels.analysis.contractions import Contraction, Operand
from ngraph.transforms.kernels.gpu.staging import Staging, block_threads, sum_axes
from ngraph.transforms.loops import scalar_functions
from ngraph.transforms.loops.builder import Carried
from ngraph.transforms.loops.gpu.grid_builder import GridBuilder
from ngraph.transforms.loops.values import flat_memory, value_type, with_lanes

TILE_SIDES = (32, 64, 128)
"""The heights and widths of a tile that the microkernels can divide among a block's threads."""


def lower_blocks(kernel: kernels.KernelOp, build: GridBuilder, memory: dict[SSAValue, SSAValue]) -> None:
    """Build a tiled kernel's grid. `memory` maps each of its buffers to a memref."""
    contraction = Contraction.match(kernel)
    if contraction is None or not _is_stageable(kernel, contraction):
        raise error_at(kernel, "has a tile that a block cannot compute; run tile-blocks and map-threads")
    *batch, row, column = kernel.axes.data
    height, width = kernel.tile_sizes
    counts = [*(axis.length for axis in batch), ceildiv(row.length, height), ceildiv(column.length, width)]

    def thread_body(block: Length, thread: Length) -> None:
        numbers = zip(delinearize(block, counts), counts, strict=True)
        *batch_positions, row_tile, column_tile = (build.let_below(n, count) for n, count in numbers)
        point = Point(build, memory, dict(zip(kernel.lengths, batch_positions, strict=False)))
        first_row = row_tile * height
        first_column = column_tile * width
        kind = TensorCoreMicrokernel if kernel.mma else FmaMicrokernel
        microkernel = kind(kernel, contraction.dtype, build, thread)
        left = _Loader(contraction.left, row, first_row, height, microkernel, point)
        right = _Loader(contraction.right, column, first_column, width, microkernel, point)
        sums = _lower_sum(contraction, left, right, microkernel)
        _lower_epilogue(contraction, point, first_row, first_column, microkernel, sums)

    # A kernel is `narrow` if all its indices fit in 32 bits, and the grid then computes them in that width.
    build.grid(product(counts), kernel.thread_group_size, bool(kernel.narrow), thread_body)


def _is_stageable(kernel: kernels.KernelOp, contraction: Contraction) -> bool:
    """Tell whether one of the microkernels can compute a contraction with the kernel's schedule."""
    row, column = kernel.axes.data[-2:]
    if not set(kernel.tile_sizes) <= set(TILE_SIDES) or kernel.thread_group_size != block_threads(kernel):
        return False
    if column.name in contraction.left.axes or row.name in contraction.right.axes:
        return False
    if contraction.block_sum or contraction.left.decoding or contraction.right.decoding:
        return False
    stored = kernels.dtype_of(contraction.left.read.tensor)
    # `mma` names the type that tensor cores multiply, if they are used. Only they take 16-bit operands.
    if not kernel.mma:
        return stored not in HALVES
    expected = "f32" if kernel.mma.data == "tf32" else kernel.mma.data
    return NAMES[stored] == expected


def _lower_sum(contraction: Contraction, left: _Loader, right: _Loader, microkernel: Microkernel) -> Carried:
    """Build the double-buffered loop over the terms of the sum, and return this thread's sums."""
    build = microkernel.build

    def step(number: Length, sums: Carried) -> Carried:
        # Past the last step these are all zeros, and nothing reads them.
        next_left = left.load(number + 1)
        next_right = right.load(number + 1)
        sums = microkernel.multiply(left.tile.half(number % 2), right.tile.half(number % 2), sums)
        left.store(next_left, (number + 1) % 2)
        right.store(next_right, (number + 1) % 2)
        build.barrier()
        return sums

    left.store(left.load(0), 0)
    right.store(right.load(0), 0)
    build.barrier()
    steps = ceildiv(contraction.stage.volume, microkernel.depth)
    return build.loop(0, steps, step, microkernel.zeros())


class _Loader:
    """One thread's share in copying an operand from global memory to shared memory.

    `axis` counts the rows of a left operand, or the columns of a right one. The block's tile covers `side`
    positions of it, from `first`.
    """

    def __init__(
        self, operand: Operand, axis: Axis, first: Length, side: int, microkernel: Microkernel, point: Point
    ) -> None:
        self.operand = operand
        self.axis = axis
        self.first = first
        self.side = side
        self.microkernel = microkernel
        self.point = point
        self.build = microkernel.build
        self.stage = microkernel.kernel.stages()[0]
        self.threads = microkernel.kernel.thread_group_size
        self.memory = point.values[operand.read.tensor]

        unaligned = [operand.read.tensor] if self.memory in self.build.unaligned else []
        # Neighbouring threads load either neighbouring terms of the sum, or neighbouring positions. Each
        # vector of up to `widest` elements is aligned, and wholly in bounds or wholly out of them.
        self.loads_along_sum, widest = Staging.of(operand, axis, self.stage, unaligned)
        self.width = min(widest, side * microkernel.depth // self.threads)
        """The number of elements in each load."""
        dtype = kernels.dtype_of(operand.read.tensor)
        # Bytes are widened as they are staged, so the same microkernel multiplies them.
        staged = I32 if dtype in BYTES else dtype
        self.tile = microkernel.shared_tile(staged, side, self.loads_along_sum)
        self.moves_words = dtype in HALVES and self.width > 1
        """Whether pairs of 16-bit elements travel as 32-bit words."""
        if self.moves_words:
            self.type = with_lanes(value_type(I32), self.width // 2)
        else:
            self.type = with_lanes(value_type(dtype), self.width)

    def _load_starts(self) -> Iterator[tuple[Length, Length]]:
        """Yield where in the tile each of this thread's loads starts: its position on `axis`, and its term.

        Neighbouring threads load neighbouring vectors of one line, so that their loads coalesce.
        """
        depth = self.microkernel.depth
        thread = self.microkernel.thread
        line_length = depth if self.loads_along_sum else self.side
        line_count = self.side if self.loads_along_sum else depth
        loads_per_line = line_length // self.width
        lines_at_once = self.threads // loads_per_line
        first_line = self.build.let_below(thread // loads_per_line, lines_at_once)
        within_line = self.build.let_below(thread % loads_per_line, loads_per_line) * self.width
        for skipped_lines in range(0, line_count, lines_at_once):
            line = skipped_lines + first_line
            yield (line, within_line) if self.loads_along_sum else (within_line, line)

    def load(self, step: Length) -> list[SSAValue]:
        """Load this thread's share of one step's terms into registers."""
        first_term = step * self.microkernel.depth
        starts = self._load_starts()
        return [self._load_vector(self.first + position, first_term + term) for position, term in starts]

    def _load_vector(self, position: Length, term: Length) -> SSAValue:
        """Load one vector of the operand, or give its padding if it is out of bounds."""
        # `term` counts over all the axes of the sum, and `sum_axes` splits it into a position on each.
        point = self.point.at({self.axis.name: position} | sum_axes(self.stage, term))
        bounds = [Bound(point.resolve(index), length) for index, length in self.operand.bounds]
        bounds += [Bound(position, self.axis.length), Bound(term, self.stage.volume)]

        def inside() -> Carried:
            memory, offset = self._address(self.memory, point.resolve(self.operand.read.offset))
            return [self.build.load(memory, offset, self.type)]

        return self.build.if_in_bounds(bounds, inside, [self.build.constant(self.operand.fill, self.type)])[0]

    def store(self, values: list[SSAValue], half: Length) -> None:
        """Store what `load` returned in one half of the shared tile."""
        build = self.build
        tile = self.tile.half(half)
        for value, (position, term) in zip(values, self._load_starts(), strict=True):
            if self.operand.dtype in BYTES:
                value = scalar_functions.cast(build, value, self.operand.dtype, I32)
            value = self.microkernel.to_staged(value)
            if tile.along_sum == self.loads_along_sum:
                memory, offset = self._address(tile.memory, tile.offset(position, term))
                build.store(value, memory, offset)
            else:  # The vector holds consecutive terms, which this tile keeps apart.
                for lane, element in enumerate(build.extract_lanes(value)):
                    build.store(element, tile.memory, tile.offset(position, term + lane))

    def _address(self, memory: SSAValue, offset: Length) -> tuple[SSAValue, Length]:
        """Return the memref and the offset through which a value of `self.type` is loaded or stored."""
        if self.moves_words:
            return self.build.view(memory, offset, flat_memory(I32)), 0
        return memory, offset


def _lower_epilogue(
    contraction: Contraction,
    point: Point,
    first_row: Length,
    first_column: Length,
    microkernel: Microkernel,
    sums: Carried,
) -> None:
    """Lower the rest of the kernel's body for each of this thread's sums.

    The sums pass through an array, so that one copy of the epilogue, in an unrolled loop, serves them all.
    """
    build = microkernel.build
    stage = contraction.stage
    row, column = stage.kernel.axes.data[-2:]
    width = microkernel.run_length
    element = value_type(contraction.dtype)
    sum_count = SUM_LANES * len(sums)
    array = build.scratch(element, sum_count)
    for position, total in enumerate(sums):
        build.store(total, array, SUM_LANES * position)

    def finish_run(run: Length, _: Carried) -> Carried:
        row_in_tile, column_in_tile = microkernel.run_start(run)
        run_row = first_row + row_in_tile
        run_column = first_column + column_in_tile

        def inside() -> Carried:
            columns = run_column + build.lane(width)
            mask = None
            if column.length % width != 0:
                mask = build.in_bounds([Bound(columns, column.length)])
            at = point.at({row.name: run_row}).along(column.name, columns, width, mask)
            # The rest of the body finds the sums in `values`, as if their stage had been lowered.
            at.values[stage.results[0]] = build.load(array, run * width, with_lanes(element, width))
            return at.lower(op for op in stage.kernel.body.ops if op is not stage)

        return build.if_in_bounds([Bound(run_row, row.length), Bound(run_column, column.length)], inside)

    build.unrolled_loop(sum_count // width, finish_run)
