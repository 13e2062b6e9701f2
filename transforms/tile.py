"""Chooses each contraction's register tile and cache blocks. Layout level in and out.

    kernel [N:1, K:64, H:56, W:56]   becomes   kernel [row:3136, column:64] tile [6, 16] block [4, 4]

The axes become batch axes, then all the rows as one axis, then all the columns. `assign-layouts` then
puts the operands where the tile can stream them. A contraction that would fill too few lanes, such as
a depthwise convolution, is left to `vectorize`.
"""

from dataclasses import dataclass
from typing import NamedTuple

from xdsl.dialects.builtin import ModuleOp
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ngraph.dialects import kernels
from ngraph.dialects.attributes import IndicesAttr, fresh_name
from ngraph.support.lengths import Length, product, stride, typical
from ngraph.support.targets import Target, find_cpu
from ngraph.transforms.kernel_tools.constants import Constants
from ngraph.transforms.kernel_tools.contractions import Contraction
from ngraph.transforms.kernel_tools.editing import bound_names, flattened, replace_axes
from ngraph.transforms.rewriting import LAYOUT, Pass, rewrite

MAX_ROWS = 8
"""Each row needs a pointer in a general register."""
FMA_LATENCY = 4
UNTILED_CYCLES = 2
"""For each vector of products, when both operands are loaded for it."""


def _ceildiv(a: int, b: int) -> int:
    return -(-a // b)


class Plan(NamedTuple):
    cycles: float
    """For one point of the batch axes."""
    rows: int
    columns: int


def _register_tile(rows: int, columns: int, lanes: int, target: Target) -> Plan:
    """The fastest tile for one step of the sum, given two multiply-adds and two loads in each cycle."""
    plans = []
    for vectors in (1, 2, 4, 8):
        # One register for each sum, one for each vector of the panel, and one for a row's element.
        tallest = min((target.vector_registers - vectors - 1) // vectors, MAX_ROWS)
        if tallest:
            tiles = _ceildiv(rows, tallest)
            height = rows / tiles
            step = max(height * vectors / 2, (height + vectors) / 2, FMA_LATENCY) + (height + vectors) / 20
            plans.append(
                Plan(
                    tiles * _ceildiv(columns, vectors * lanes) * step, _ceildiv(rows, tiles), vectors * lanes
                )
            )
    return min(plans)


@dataclass
class TileContraction(RewritePattern):
    target: Target
    constants: Constants

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: kernels.KernelOp, rewriter: PatternRewriter) -> None:
        found = Contraction.match(op)
        if found is None or found.widens or not op.results or op.block or op.volume * found.stage.volume == 0:
            return
        plan, contraction = min(
            ((self._plan(c), c) for c in (found, found.swapped())), key=lambda p: p[0].cycles
        )
        _, rows, columns = contraction.axis_groups()
        products = _volume(op, rows + columns) * _depth(contraction)
        if plan.cycles >= products / self.target.lanes(contraction.dtype) * UNTILED_CYCLES:
            return
        set_tile(contraction, (plan.rows, plan.columns), self._cache_block(contraction, plan))
        rewriter.notify_op_modified(op)

    def _plan(self, contraction: Contraction) -> Plan:
        kernel, right = contraction.stage.kernel, contraction.right
        _, row_axes, column_axes = contraction.axis_groups()
        rows, columns, depth = _volume(kernel, row_axes), _volume(kernel, column_axes), _depth(contraction)
        tile = _register_tile(rows, columns, self.target.lanes(contraction.dtype), self.target)
        cycles = tile.cycles * depth
        if right.read.tensor not in self.constants:  # It is packed in every call.
            cycles += columns * depth * (0.25 if any(right.step(name) == 1 for name in column_axes) else 2)
        for result, out in zip(kernel.results, kernel.body.block.args, strict=True):
            writes = [write for write in kernel.writes() if write.tensor is out]
            if kernels.is_pinned(result) and not any(
                stride(w.offset, name) == 1 for w in writes for name in column_axes
            ):
                cycles += rows * columns  # The layout is fixed, so lanes are stored one by one.
        return tile._replace(cycles=cycles)

    def _cache_block(self, contraction: Contraction, tile: Plan) -> tuple[int, int]:
        """Tiles and panels in a block, in which each panel meets every tile. Blocks go along rows."""
        kernel, itemsize = contraction.stage.kernel, contraction.dtype.itemsize
        _, row_axes, column_axes = contraction.axis_groups()
        rows, columns, depth = _volume(kernel, row_axes), _volume(kernel, column_axes), _depth(contraction)
        room = self.target.l2_bytes // 2
        if columns * depth * itemsize <= room // 2:
            # The whole of `right` stays in cache, so finish a few rows at a time and write them in order.
            return 2, _ceildiv(columns, tile.columns)
        # Otherwise keep as many rows in cache as fit, and stream `right` past them. Windows overlap.
        row_bytes = min(
            depth * itemsize, 2 * typical(kernels.type_of(contraction.left.read.tensor).nbytes) // rows
        )
        tiles = max(room // (max(row_bytes, 1) * tile.rows), 4)
        if isinstance(product(kernel.lengths[name] for name in row_axes), int):
            all_tiles = _ceildiv(rows, tile.rows)
            tiles = _ceildiv(all_tiles, _ceildiv(all_tiles, tiles))
        return tiles, 1


def set_tile(contraction: Contraction, tile: tuple[int, int], block: tuple[int, int]) -> None:
    """Give its kernel batch axes, then all the rows as one axis, then all the columns."""
    kernel, multiply = contraction.stage.kernel, contraction.multiply
    batch, rows, columns = contraction.axis_groups()
    if Contraction.match(kernel) != contraction:
        multiply.operands = multiply.operands[::-1]
    lengths = {name: kernel.lengths[name] for name in batch if kernel.lengths[name] != 1}
    values: dict[str, Length] = {name: 0 for name in batch if name not in lengths}
    for group, wanted in ((rows, "row"), (columns, "column")):
        name = fresh_name(wanted, bound_names(kernel))
        lengths[name], parts = flattened(group, kernel.lengths, name)
        values |= parts
    replace_axes(kernel, lengths, values)
    kernel.tile = IndicesAttr(tile)
    kernel.block = IndicesAttr((*[1] * (len(lengths) - 2), *block))


def _volume(kernel: kernels.KernelOp, axes: list[str]) -> int:
    return max(typical(product(kernel.lengths[name] for name in axes)), 1)


def _depth(contraction: Contraction) -> int:
    return max(typical(contraction.stage.volume), 1)


@dataclass(frozen=True)
class Tile(Pass):
    name = "tile"
    level = LAYOUT
    target: str = "host"

    def run(self, module: ModuleOp) -> None:
        rewrite(module, [TileContraction(find_cpu(self.target), Constants(module))], repeat=False)
