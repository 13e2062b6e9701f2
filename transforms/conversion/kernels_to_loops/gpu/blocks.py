"""The grid of a tiled contraction on a GPU.

    each block of threads takes a tile:
        stage the first terms of the sum in shared memory
        for each step:
            load the next terms into registers
            multiply the staged ones                 see products.py
            store the loaded ones in the other half of shared memory
            barrier
        each thread runs the epilogue on its own sums

An operand is read through its index map, and is zero outside its bounds, so a convolution is the same code.
"""

from __future__ import annotations

from collections.abc import Iterator

from xdsl.ir import SSAValue

from ngraph.dialects import kernels
from ngraph.dialects.attributes import Axis, Bound
from ngraph.dialects.diagnostics import error_at
from ngraph.dialects.symbolic.lengths import Length, ceildiv, product
from ngraph.dialects.symbolic.ranges import delinearize
from ngraph.support.dtypes import HALVES, I32, NAMES
from ngraph.transforms.conversion.kernels_to_loops.bodies import Point
from ngraph.transforms.conversion.kernels_to_loops.gpu.microkernels import (
    Products,
    TensorCores,
    ThreadProducts,
)
from ngraph.transforms.kernels.analysis.contractions import Contraction, Operand
from ngraph.transforms.kernels.gpu.staging import Staging, block_threads, sum_axes
from ngraph.transforms.loops.builder import Carried
from ngraph.transforms.loops.gpu.grid_builder import GridBuilder
from ngraph.transforms.loops.values import flat_memory, value_type, with_lanes

SIDES = (32, 64, 128)


def lower_blocks(kernel: kernels.KernelOp, build: GridBuilder, memory: dict[SSAValue, SSAValue]) -> None:
    contraction = Contraction.match(kernel)
    if contraction is None or not _is_stageable(kernel, contraction):
        raise error_at(kernel, "has a tile that a block cannot compute; run tile-blocks and map-threads")
    *batch, rows, columns = kernel.axes.data
    counts = [
        *(axis.length for axis in batch),
        *map(ceildiv, (rows.length, columns.length), kernel.tile_sizes),
    ]

    def thread(block: Length, thread: Length) -> None:
        *outer, row, column = (
            build.below(i, n) for i, n in zip(delinearize(block, counts), counts, strict=True)
        )
        point = Point(build, memory, dict(zip(kernel.lengths, outer, strict=False)))
        corner = row * kernel.tile_sizes[0], column * kernel.tile_sizes[1]
        products = (TensorCores if kernel.mma else ThreadProducts)(kernel, contraction.dtype, build, thread)
        operands = zip(
            (contraction.left, contraction.right), (rows, columns), corner, kernel.tile_sizes, strict=True
        )
        loaders = [_Loader(*operand, products, point) for operand in operands]
        _finish(contraction, point, corner, products, _sum(contraction, loaders, products))

    build.grid(product(counts), kernel.team_size, bool(kernel.narrow), thread)


def _is_stageable(kernel: kernels.KernelOp, contraction: Contraction) -> bool:
    (row, _), (column, _) = kernel.axes.data[-2:]
    stored = kernels.dtype_of(contraction.left.read.tensor)
    return (
        set(kernel.tile_sizes) <= set(SIDES)
        and kernel.team_size == block_threads(kernel)
        and column not in contraction.left.axes
        and row not in contraction.right.axes
        and (kernel.mma.data.replace("tf", "f") == NAMES[stored] if kernel.mma else stored not in HALVES)
    )


def _sum(contraction: Contraction, loaders: list[_Loader], products: Products) -> Carried:
    build = products.build

    def step(number: Length, sums: Carried) -> Carried:
        # Past the last step these are all zeros, and nothing reads them.
        loaded = [loader.load(number + 1) for loader in loaders]
        left, right = (loader.tile.half(number % 2) for loader in loaders)
        sums = products.multiply(left, right, sums)
        for loader, values in zip(loaders, loaded, strict=True):
            loader.store(values, (number + 1) % 2)
        build.barrier()
        return sums

    for loader in loaders:
        loader.store(loader.load(0), 0)
    build.barrier()
    return build.loop(0, ceildiv(contraction.stage.volume, products.depth), step, products.zeros())


class _Loader:
    """One thread's share in staging an operand. Pairs of 16-bit elements travel as words."""

    def __init__(
        self, operand: Operand, own: Axis, first: Length, side: int, products: Products, point: Point
    ) -> None:
        self.operand, self.own, self.first, self.side = operand, own, first, side
        self.products, self.point, self.build = products, point, products.build
        self.stage = products.kernel.stages()[0]
        self.dtype = kernels.dtype_of(operand.read.tensor)
        self.memory = point.values[operand.read.tensor]
        unaligned = [operand.read.tensor] if self.memory in self.build.unaligned else []
        self.along_sum, width = Staging.of(operand, own, self.stage, unaligned)
        self.width = min(width, side * products.depth // products.kernel.team_size)
        self.tile = products.shared_tile(self.dtype, side, self.along_sum)
        self.in_words = self.dtype in HALVES and self.width > 1
        self.type = (
            with_lanes(value_type(I32), self.width // 2)
            if self.in_words
            else with_lanes(value_type(self.dtype), self.width)
        )

    def _places(self) -> Iterator[tuple[Length, Length]]:
        """Where in the tile each of this thread's loads starts: the row or column, and the term."""
        depth, threads, thread = self.products.depth, self.products.kernel.team_size, self.products.thread
        in_line = (depth if self.along_sum else self.side) // self.width
        line = self.build.below(thread // in_line, threads // in_line)
        along = self.build.below(thread % in_line, in_line)
        for first in range(0, self.side * depth // self.width // in_line, threads // in_line):
            yield (first + line, along * self.width) if self.along_sum else (along * self.width, first + line)

    def load(self, step: Length) -> list[SSAValue]:
        return [
            self._load(self.first + own, step * self.products.depth + term) for own, term in self._places()
        ]

    def _load(self, own: Length, term: Length) -> SSAValue:
        point = self.point.at({self.own.name: own} | sum_axes(self.stage, term))
        bounds = [Bound(point.resolve(position), length) for position, length in self.operand.bounds]
        bounds += [Bound(own, self.own.length), Bound(term, self.stage.volume)]

        def inside() -> Carried:
            return [
                self.build.load(
                    *self._addressed(self.memory, point.resolve(self.operand.read.offset)), self.type
                )
            ]

        return self.build.where(bounds, inside, [self.build.constant(0, self.type)])[0]

    def store(self, values: list[SSAValue], half: Length) -> None:
        build, tile = self.build, self.tile.half(half)
        for value, (own, term) in zip(values, self._places(), strict=True):
            value = self.products.staged(value)
            if tile.along_sum == self.along_sum:
                build.store(value, *self._addressed(tile.memory, tile.offset(own, term)))
            else:
                for lane, element in enumerate(build.lanes_of(value)):
                    build.store(element, tile.memory, tile.offset(own, term + lane))

    def _addressed(self, memory: SSAValue, offset: Length) -> tuple[SSAValue, Length]:
        return (self.build.view(memory, offset, flat_memory(I32)), 0) if self.in_words else (memory, offset)


def _finish(
    contraction: Contraction, point: Point, corner: tuple[Length, Length], products: Products, sums: Carried
) -> None:
    """The sums pass through an array, so that one copy of the epilogue, unrolled, serves them all."""
    build, stage, width = products.build, contraction.stage, products.run
    row, column = stage.kernel.axes.data[-2:]
    array = build.scratch(value_type(contraction.dtype), 4 * len(sums))
    for position, total in enumerate(sums):
        build.store(total, array, 4 * position)

    def finish(number: Length, _: Carried) -> Carried:
        down, across = (start + offset for start, offset in zip(corner, products.place(number), strict=True))

        def inside() -> Carried:
            mask = None
            if column.length % width != 0:
                mask = build.within([Bound(across + build.lane(width), column.length)])
            at = point.at({row.name: down}).along(column.name, across + build.lane(width), width, mask)
            at.values[stage.results[0]] = build.load(
                array, number * width, with_lanes(value_type(contraction.dtype), width)
            )
            return at.lower(op for op in stage.kernel.body.ops if op is not stage)

        return build.where([Bound(down, row.length), Bound(across, column.length)], inside)

    build.unrolled(4 * len(sums) // width, finish)
