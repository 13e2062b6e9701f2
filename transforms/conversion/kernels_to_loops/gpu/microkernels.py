"""The two ways in which a block multiplies what it has staged. Each thread keeps its sums in fours."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import NamedTuple

from xdsl.dialects import math
from xdsl.dialects.builtin import UnitAttr, f32, i32
from xdsl.ir import SSAValue

from ngraph.dialects import kernels, loops
from ngraph.dialects.symbolic.lengths import Length
from ngraph.support.dtypes import DType
from ngraph.support.targets import WARP, WIDEST_ACCESS
from ngraph.transforms.kernels.gpu.staging import step_depth, thread_tile
from ngraph.transforms.loops.builder import Carried
from ngraph.transforms.loops.gpu.grid_builder import GridBuilder
from ngraph.transforms.loops.values import value_type, with_lanes


class SharedTile(NamedTuple):
    """An operand's rows or columns for two steps of the sum. Its lines are padded against bank conflicts."""

    memory: SSAValue
    along_sum: bool
    """Whether the terms of one row or column adjoin."""
    line: int
    size: int
    start: Length = 0

    def half(self, number: Length) -> SharedTile:
        return self._replace(start=number * self.size)

    def offset(self, own: Length, term: Length) -> Length:
        return self.start + (own * self.line + term if self.along_sum else term * self.line + own)


class Products(ABC):
    run: int
    """How many of a thread's sums adjoin in a row."""

    def __init__(self, kernel: kernels.KernelOp, dtype: DType, build: GridBuilder, thread: Length) -> None:
        self.kernel, self.build, self.thread, self.depth = kernel, build, thread, step_depth(kernel)
        self.four = with_lanes(value_type(dtype), 4)

    def zeros(self) -> Carried:
        rows, columns = self.kernel.tile_sizes
        return [self.build.constant(0, self.four)] * (rows * columns // self.kernel.team_size // 4)

    def _shared(self, dtype: DType, side: int, along_sum: bool, padding: int) -> SharedTile:
        lines, line = (side, self.depth + padding) if along_sum else (self.depth, side + padding)
        return SharedTile(
            self.build.shared(value_type(dtype), 2 * lines * line), along_sum, line, lines * line
        )

    def staged(self, value: SSAValue) -> SSAValue:
        return value

    @abstractmethod
    def shared_tile(self, dtype: DType, side: int, along_sum: bool) -> SharedTile:
        """For an operand that is loaded along its sum, or else across it."""

    @abstractmethod
    def multiply(self, left: SharedTile, right: SharedTile, sums: Carried) -> Carried: ...

    @abstractmethod
    def place(self, number: Length) -> tuple[Length, Length]:
        """The row and the column in the tile at which one run of this thread's sums starts."""


class ThreadProducts(Products):
    """A thread has 4 x 4 sums in each 64 x 64 of the tile, and takes an outer product for each term."""

    run = 4

    def __init__(self, kernel: kernels.KernelOp, dtype: DType, build: GridBuilder, thread: Length) -> None:
        super().__init__(kernel, dtype, build, thread)
        self.groups = [side // 4 for side in thread_tile(kernel)]
        down, across = (side // own for side, own in zip(kernel.tile_sizes, thread_tile(kernel), strict=True))
        self.first = 4 * build.below(thread // across, down), 4 * build.below(thread % across, across)

    def shared_tile(self, dtype: DType, side: int, along_sum: bool) -> SharedTile:
        return self._shared(dtype, side, False, 4)

    def multiply(self, left: SharedTile, right: SharedTile, sums: Carried) -> Carried:
        build = self.build

        def term(k: Length, sums: Carried) -> Carried:
            rows, columns = (
                [
                    build.load(tile.memory, tile.offset(first + 64 * group, k), self.four)
                    for group in range(groups)
                ]
                for tile, first, groups in zip((left, right), self.first, self.groups, strict=True)
            )
            pairs = [(a, b) for four in rows for a in build.lanes_of(four) for b in columns]
            return [build.apply(math.FmaOp, a, b, total) for (a, b), total in zip(pairs, sums, strict=True)]

        return build.unrolled(self.depth, term, sums)

    def place(self, number: Length) -> tuple[Length, Length]:
        row, group = number // self.groups[1], number % self.groups[1]
        return self.first[0] + 64 * (row // 4) + row % 4, self.first[1] + 64 * group


class TensorCores(Products):
    """A warp has a quarter of the tile, as 16 x 8 pieces. Their fragments are the PTX manual's."""

    run = 2

    def __init__(self, kernel: kernels.KernelOp, dtype: DType, build: GridBuilder, thread: Length) -> None:
        super().__init__(kernel, dtype, build, thread)
        assert kernel.mma is not None
        self.element, self.is_tf32 = kernel.mma, kernel.mma.data == "tf32"
        self.sides = [side // 2 for side in kernel.tile_sizes]
        self.lane = build.below(thread % WARP, WARP)
        self.corner = (
            self.sides[0] * build.below(thread // (2 * WARP), 2),
            self.sides[1] * build.below(thread // WARP % 2, 2),
        )

    def shared_tile(self, dtype: DType, side: int, along_sum: bool) -> SharedTile:
        return self._shared(dtype, side, along_sum, WIDEST_ACCESS // dtype.itemsize if along_sum else 8)

    def staged(self, value: SSAValue) -> SSAValue:
        return self.build.make(loops.RoundTf32Op, [value], value.type) if self.is_tf32 else value

    def multiply(self, left: SharedTile, right: SharedTile, sums: Carried) -> Carried:
        terms = 8 if self.is_tf32 else 16

        def multiply(number: Length, sums: Carried) -> Carried:
            rows, columns = (
                [
                    self._words(tile, corner + first, number * terms, tile is left)
                    for first in range(0, side, 16)
                ]
                for tile, corner, side in zip((left, right), self.corner, self.sides, strict=True)
            )
            words = [[*a, *b[half : half + 2]] for a in rows for b in columns for half in (0, 2)]
            return [
                self.build.make(loops.MmaOp, [*operands, total], self.four, element=self.element)
                for operands, total in zip(words, sums, strict=True)
            ]

        return self.build.unrolled(self.depth // terms, multiply, sums)

    def _words(self, tile: SharedTile, own: Length, term: Length, is_left: bool) -> Carried:
        """Of 16 rows or columns, in four quarters. Rows change first in one A, and terms in two Bs."""
        build, lane = self.build, self.lane

        def quarter(number: Length, terms: int) -> tuple[Length, Length]:
            far, deep = (number % 2, number // 2) if is_left else (number // 2, number % 2)
            return own + 8 * far, term + terms * deep

        if self.is_tf32:
            places = [
                tile.offset(at + lane // 4, k + lane % 4) for at, k in (quarter(n, 4) for n in range(4))
            ]
            return [build.bitcast(build.load(tile.memory, place, f32), i32) for place in places]
        at, k = quarter(lane // 8, 8)
        line = tile.offset(at + lane % 8, k) if tile.along_sum else tile.offset(at, k + lane % 8)
        flags = {} if tile.along_sum else {"transposed": UnitAttr()}
        op = loops.LoadMatricesOp.create(
            operands=[tile.memory, build.index(line)], result_types=[i32] * 4, properties=flags
        )
        build.insert(op)
        return op.results

    def place(self, number: Length) -> tuple[Length, Length]:
        piece, across = number // 2, self.sides[1] // 8
        row = self.corner[0] + 16 * (piece // across) + 8 * (number % 2) + self.lane // 4
        return row, self.corner[1] + 8 * (piece % across) + 2 * (self.lane % 4)
