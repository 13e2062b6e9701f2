"""The two GPU microkernels, which multiply the operands that a block has staged in shared memory.

    by multiply-adds                              on tensor cores
    for each term:                                for each 16 terms, or 8 of tf32:
        load this thread's rows and columns           load the warp's fragments of A and B
        sums += their outer product                   an mma for each 16 x 8 piece of the warp's sums

In both, a "position" is a row of the left operand or a column of the right one.
"""

from __future__ import annotations

import itertools
from abc import ABC, abstractmethod
from typing import NamedTuple

from xdsl.dialects.builtin import UnitAttr, f32, i32
from xdsl.ir import SSAValue

from ngraph.dialects import kernels, loops
from ngraph.dialects.symbolic.lengths import Length
from ngraph.support.dtypes import DType
from ngraph.support.targets import WARP, WIDEST_ACCESS
from ngraph.transforms.kernels.gpu.staging import step_depth, thread_tile
from ngraph.transforms.loops.builder import Carried
from ngraph.transforms.loops.gpu.grid_builder import GridBuilder
from ngraph.transforms.loops.scalar_functions import multiply_add
from ngraph.transforms.loops.values import value_type, with_lanes

SUM_LANES = 4
"""The width of the vectors in which a thread keeps its sums."""


class SharedTile(NamedTuple):
    """An operand's double buffer in shared memory. Each half holds the terms of one step of the sum."""

    memory: SSAValue
    along_sum: bool
    """Whether a line of memory holds the terms of one position, rather than one term of each position."""
    line_stride: int
    """The length of a line, with its padding against bank conflicts."""
    half_size: int
    start: Length = 0

    def half(self, number: Length) -> SharedTile:
        return self._replace(start=number * self.half_size)

    def offset(self, position: Length, term: Length) -> Length:
        if self.along_sum:
            return self.start + position * self.line_stride + term
        return self.start + term * self.line_stride + position


class Microkernel(ABC):
    """A way to divide a tile's sums among a block's threads, and to compute one thread's share."""

    run_length: int
    """The length of a run: the sums of one thread that lie side by side in a row of the tile."""

    def __init__(self, kernel: kernels.KernelOp, dtype: DType, build: GridBuilder, thread: Length) -> None:
        self.kernel = kernel
        self.build = build
        self.thread = thread
        self.depth = step_depth(kernel)
        """The number of terms of the sum that each step stages."""
        self.sum_type = with_lanes(value_type(dtype), SUM_LANES)

    def zeros(self) -> Carried:
        """Return the starting values of this thread's sums."""
        height, width = self.kernel.tile_sizes
        sums_per_thread = height * width // self.kernel.thread_group_size
        return [self.build.constant(0, self.sum_type)] * (sums_per_thread // SUM_LANES)

    def _allocate_tile(self, dtype: DType, side: int, along_sum: bool, padding: int) -> SharedTile:
        line_count = side if along_sum else self.depth
        line_stride = (self.depth if along_sum else side) + padding
        half_size = line_count * line_stride
        memory = self.build.shared(value_type(dtype), 2 * half_size)
        return SharedTile(memory, along_sum, line_stride, half_size)

    def to_staged(self, value: SSAValue) -> SSAValue:
        """Return loaded elements in the form in which shared memory holds them."""
        return value

    @abstractmethod
    def shared_tile(self, dtype: DType, side: int, along_sum: bool) -> SharedTile:
        """Allocate an operand's buffer of `side` positions. `along_sum` says which way its loads run."""

    @abstractmethod
    def multiply(self, left: SharedTile, right: SharedTile, sums: Carried) -> Carried:
        """Return this thread's sums, with the products of one step's terms added."""

    @abstractmethod
    def run_start(self, run: Length) -> tuple[Length, Length]:
        """Return the row and the column of the tile at which one run of this thread's sums starts."""


class FmaMicrokernel(Microkernel):
    """The microkernel of multiply-adds. A thread has a 4 x 4 patch of sums in each 64 x 64 of the tile."""

    run_length = 4
    PATCH_SIDE = 4
    PATCH_STRIDE = 64

    def __init__(self, kernel: kernels.KernelOp, dtype: DType, build: GridBuilder, thread: Length) -> None:
        super().__init__(kernel, dtype, build, thread)
        height, width = kernel.tile_sizes
        own_rows, own_columns = thread_tile(kernel)
        self.patches_down = own_rows // self.PATCH_SIDE
        self.patches_across = own_columns // self.PATCH_SIDE
        threads_down = height // own_rows
        threads_across = width // own_columns
        self.first_row = self.PATCH_SIDE * build.let_below(thread // threads_across, threads_down)
        self.first_column = self.PATCH_SIDE * build.let_below(thread % threads_across, threads_across)

    def shared_tile(self, dtype: DType, side: int, along_sum: bool) -> SharedTile:
        # A patch's positions are read as one vector, so they lie side by side however they were loaded.
        # Unpadded lines would all start in the same bank, so threads that store different terms of one
        # position would conflict. Four elements is the least padding that keeps those vectors aligned.
        return self._allocate_tile(dtype, side, along_sum=False, padding=4)

    def _load_term(self, tile: SharedTile, first: Length, patches: int, term: Length) -> list[SSAValue]:
        """Load one term of this thread's rows or columns, as a vector for each patch."""
        offsets = [tile.offset(first + self.PATCH_STRIDE * patch, term) for patch in range(patches)]
        return [self.build.load(tile.memory, offset, self.sum_type) for offset in offsets]

    def multiply(self, left: SharedTile, right: SharedTile, sums: Carried) -> Carried:
        build = self.build

        def add_term(term: Length, sums: Carried) -> Carried:
            row_vectors = self._load_term(left, self.first_row, self.patches_down, term)
            column_vectors = self._load_term(right, self.first_column, self.patches_across, term)
            rows = []
            for row_vector in row_vectors:
                rows += build.extract_lanes(row_vector)
            pairs = itertools.product(rows, column_vectors)
            return [multiply_add(build, a, b, total) for (a, b), total in zip(pairs, sums, strict=True)]

        return build.unrolled_loop(self.depth, add_term, sums)

    def run_start(self, run: Length) -> tuple[Length, Length]:
        own_row = run // self.patches_across
        patch_down = own_row // self.PATCH_SIDE
        patch_across = run % self.patches_across
        row = self.first_row + self.PATCH_STRIDE * patch_down + own_row % self.PATCH_SIDE
        return row, self.first_column + self.PATCH_STRIDE * patch_across


class TensorCoreMicrokernel(Microkernel):
    """The microkernel for tensor cores. Each of four warps has a quarter of the tile, as 16 x 8 pieces.

    The PTX manual's section on `mma` says which elements of A, of B and of a piece each lane holds. In short,
    a matrix is made of 8-row quarters, and lanes 4r to 4r + 3 share row r of each.
    """

    run_length = 2

    def __init__(self, kernel: kernels.KernelOp, dtype: DType, build: GridBuilder, thread: Length) -> None:
        super().__init__(kernel, dtype, build, thread)
        assert kernel.mma is not None
        self.element = kernel.mma
        self.is_tf32 = kernel.mma.data == "tf32"
        self.terms_per_mma = 8 if self.is_tf32 else 16
        height, width = kernel.tile_sizes
        self.warp_height = height // 2
        self.warp_width = width // 2
        self.lane = build.let_below(thread % WARP, WARP)
        self.first_row = self.warp_height * build.let_below(thread // (2 * WARP), 2)
        self.first_column = self.warp_width * build.let_below(thread // WARP % 2, 2)

    def shared_tile(self, dtype: DType, side: int, along_sum: bool) -> SharedTile:
        # The padding spreads the lines that a warp reads at once over all 32 banks of 4 bytes. It usually
        # reads 16 bytes from each of 8 lines, so a line is padded to an odd multiple of 16 bytes. But tf32
        # that is not along the sum is read as 32 bytes from each of 4 lines, and needs an odd multiple of 32.
        # Eight elements are 16 bytes of a 16-bit float, and 32 of tf32.
        padding = WIDEST_ACCESS // dtype.itemsize if along_sum else 8
        return self._allocate_tile(dtype, side, along_sum, padding)

    def to_staged(self, value: SSAValue) -> SSAValue:
        # Rounding here does it once for each element, and not each time that a warp reads the element.
        return self.build.make(loops.RoundTf32Op, [value], value.type) if self.is_tf32 else value

    def multiply(self, left: SharedTile, right: SharedTile, sums: Carried) -> Carried:
        build = self.build

        def add_terms(number: Length, sums: Carried) -> Carried:
            term = number * self.terms_per_mma
            a_fragments = [
                self._load_words(left, self.first_row + row, term, is_left=True)
                for row in range(0, self.warp_height, 16)
            ]
            b_fragments = []
            for column in range(0, self.warp_width, 16):
                words = self._load_words(right, self.first_column + column, term, is_left=False)
                b_fragments += [words[:2], words[2:]]
            pairs = itertools.product(a_fragments, b_fragments)
            return [
                build.make(loops.MmaOp, [*a, *b, total], self.sum_type, element=self.element)
                for (a, b), total in zip(pairs, sums, strict=True)
            ]

        return build.unrolled_loop(self.depth // self.terms_per_mma, add_terms, sums)

    def _load_words(self, tile: SharedTile, position: Length, term: Length, is_left: bool) -> Carried:
        """Load this lane's word of each quarter of 16 positions by one mma's terms.

        The four words are one fragment of A, or two fragments of B.
        """
        build = self.build
        lane = self.lane

        def quarter_start(quarter: Length) -> tuple[Length, Length]:
            # From one quarter to the next, A first changes its rows, and B its terms.
            position_half = quarter % 2 if is_left else quarter // 2
            term_half = quarter // 2 if is_left else quarter % 2
            return position + 8 * position_half, term + self.terms_per_mma // 2 * term_half

        if self.is_tf32:  # A word is one element, so plain loads serve.
            words = []
            for quarter in range(4):
                first_position, first_term = quarter_start(quarter)
                offset = tile.offset(first_position + lane // 4, first_term + lane % 4)
                words.append(build.bitcast(build.load(tile.memory, offset, f32), i32))
            return words

        # For `ldmatrix`, lane 8q + r gives the address of line r of quarter q.
        first_position, first_term = quarter_start(lane // 8)
        if tile.along_sum:
            line = tile.offset(first_position + lane % 8, first_term)
        else:
            line = tile.offset(first_position, first_term + lane % 8)
        flags = {} if tile.along_sum else {"transposed": UnitAttr()}
        operands = [tile.memory, build.index(line)]
        op = loops.LoadMatricesOp.create(operands=operands, result_types=[i32] * 4, properties=flags)
        build.insert(op)
        return op.results

    def run_start(self, run: Length) -> tuple[Length, Length]:
        piece = run // 2  # A lane has two runs in each piece, 8 rows apart.
        pieces_across = self.warp_width // 8
        row = self.first_row + 16 * (piece // pieces_across) + 8 * (run % 2) + self.lane // 4
        column = self.first_column + 8 * (piece % pieces_across) + 2 * (self.lane % 4)
        return row, column
