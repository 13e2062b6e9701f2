"""Chooses each contraction's register tile and cache blocks. Layout level in and out.

    kernel [N:1, K:64, H:56, W:56]   becomes   kernel [row:3136, column:64] tile [6, 16] block [4, 4]

The axes become batch axes, then all the rows as one axis, then all the columns. `assign-layouts` then
puts the operands where the tile can stream them. A contraction that would fill too few lanes, such as
a depthwise convolution, is left to `vectorize`.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ngraph.dialects import kernels
from ngraph.dialects.attributes import IndicesAttr, fresh_name
from ngraph.dialects.symbolic.lengths import Length, ceildiv, names, product, size_hint, stride, substitute
from ngraph.support.targets import Target, find_cpu
from ngraph.transforms.kernels.analysis.constants import Constants, counter_around, is_invariant
from ngraph.transforms.kernels.analysis.contractions import ROW_LANES, Contraction, Operand, even_tiles
from ngraph.transforms.kernels.editing import bound_names, flattened, replace_axes
from ngraph.transforms.rewriting import LAYOUT, Pass, rewrite

FMA_LATENCY = 4
UNTILED_CYCLES = 2
"""For each vector of products, when both operands are loaded for it."""
NARROW = 256
MIN_IMAGES = 16
SKIPPING_PAYS = 0.85
"""Rows that lie an image apart are slower to read, so they must leave out at least the rest of the work."""
MAX_COUNTED = 2**16


class Plan(NamedTuple):
    cycles: float
    """For one point of the batch axes."""
    rows: int
    columns: int


def register_tile(rows: int, columns: int, lanes: int, target: Target) -> Plan:
    """The fastest tile for one step of the sum, given two multiply-adds and two loads in each cycle."""
    plans = []
    for vectors in (1, 2, 4, 8):
        # One register for each sum, one for each vector of the panel, and one for a row's element.
        tallest = min((target.vector_registers - vectors - 1) // vectors, ROW_LANES)
        if tallest:
            tiles = ceildiv(rows, tallest)
            height = rows / tiles
            step = max(height * vectors / 2, (height + vectors) / 2, FMA_LATENCY) + (height + vectors) / 20
            plans.append(
                Plan(tiles * ceildiv(columns, vectors * lanes) * step, ceildiv(rows, tiles), vectors * lanes)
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
        skipping = self._skip_padding(contraction, plan)
        set_tile(
            contraction, *(skipping or ((plan.rows, plan.columns), self._cache_block(contraction, plan)))
        )
        rewriter.notify_op_modified(op)

    def _skip_padding(
        self, contraction: Contraction, plan: Plan
    ) -> tuple[tuple[int, int], tuple[int, ...], list[str]] | None:
        """If a tile's rows are one position in several images, it can skip each tap that falls outside."""
        kernel, left = contraction.stage.kernel, contraction.left
        _, row_axes, column_axes = contraction.axis_groups()
        positions = [name for name in row_axes if name in left.guarded_axes]
        images = product(kernel.lengths[name] for name in row_axes if name not in positions)
        if not positions or not isinstance(images, int) or images < MIN_IMAGES:
            return None
        columns, lanes = _volume(kernel, column_axes), self.target.lanes(contraction.dtype)
        tile = register_tile(images, columns, lanes, self.target)
        cycles = tile.cycles * _volume(kernel, positions) * _depth(contraction) * _share_inside(left)
        if cycles > SKIPPING_PAYS * plan.cycles:
            return None
        if columns * _depth(contraction) * contraction.dtype.itemsize > self.target.l2_bytes // 2:
            return (tile.rows, tile.columns), (ceildiv(images, tile.rows), 1), positions
        # The filter stays in cache, so finish a row of a few images at a time.
        width = size_hint(kernel.lengths[positions[-1]])
        return (tile.rows, tile.columns), (width, 1, ceildiv(columns, tile.columns)), positions

    def _plan(self, contraction: Contraction) -> Plan:
        kernel, right = contraction.stage.kernel, contraction.right
        _, row_axes, column_axes = contraction.axis_groups()
        rows, columns, depth = _volume(kernel, row_axes), _volume(kernel, column_axes), _depth(contraction)
        tile = register_tile(rows, columns, self.target.lanes(contraction.dtype), self.target)
        cycles = tile.cycles * depth
        if right.read.tensor not in self.constants and not is_invariant(right.read):
            cycles += columns * depth * _packing_cycles(contraction, column_axes)
        for result, out in zip(kernel.results, kernel.body.block.args, strict=True):
            writes = [write for write in kernel.writes() if write.tensor is out]
            if kernels.is_pinned(result) and not any(
                stride(w.offset, name) == 1 for w in writes for name in column_axes
            ):
                cycles += rows * columns  # The layout is fixed, so lanes are stored one by one.
            elif any(_is_read_across(result, write, column_axes) for write in writes):
                cycles += rows * columns  # Its readers would meet a line for every few elements.
        return tile._replace(cycles=cycles)

    def _cache_block(self, contraction: Contraction, tile: Plan) -> tuple[int, int]:
        """Tiles and panels in a block, in which each panel meets every tile. Blocks go along rows."""
        kernel, itemsize = contraction.stage.kernel, contraction.dtype.itemsize
        _, row_axes, column_axes = contraction.axis_groups()
        rows, columns, depth = _volume(kernel, row_axes), _volume(kernel, column_axes), _depth(contraction)
        room = self.target.l2_bytes // 2
        if columns * depth * itemsize <= room // 2:
            # The whole of `right` stays in cache, so finish a few rows at a time and write them in order.
            return 2, ceildiv(columns, tile.columns)
        # Otherwise keep as many rows in cache as fit, and stream `right` past them. Windows overlap.
        row_bytes = min(
            depth * itemsize, 2 * size_hint(kernels.type_of(contraction.left.read.tensor).nbytes) // rows
        )
        tiles = max(room // (max(row_bytes, 1) * tile.rows), 4)
        return even_tiles(product(kernel.lengths[name] for name in row_axes), tile.rows, tiles), 1


def _packing_cycles(contraction: Contraction, columns: list[str]) -> float:
    """For each element of the right operand: it is copied in vectors, transposed in squares, or gathered."""
    right, lengths = contraction.right, contraction.stage.ranges() | contraction.stage.lengths
    runs = [name for name in lengths if right.step(name) == 1 and size_hint(lengths[name]) >= ROW_LANES]
    return 0.25 if not set(runs).isdisjoint(columns) else 0.5 if runs and not right.bounds else 2


def _is_read_across(result: SSAValue, write: kernels.WriteOp, columns: list[str]) -> bool:
    """Whether a loop takes one column at each step, or a long reduction goes down one of many."""
    is_wide = _volume(write.kernel, columns) > NARROW
    for read in (use.operation for use in result.uses if isinstance(use.operation, kernels.ReadOp)):
        pairs = zip(write.at.data, read.at.data, strict=True)
        along = {name for ours, theirs in pairs if names(ours) & set(columns) for name in names(theirs)}
        if counter_around(read) in along:
            return True
        stage = read.parent_op()
        if not isinstance(stage, kernels.StageOp) or Contraction.match(read.kernel):
            continue
        if is_wide and size_hint(stage.volume) > NARROW and along.isdisjoint(stage.lengths):
            return True
    return False


def _taps(contraction: Contraction) -> set[str]:
    """In a filter's gradient, the kernel's axes that shift the left operand a little along a long sum."""
    own, summed = contraction.stage.kernel.lengths, contraction.stage.lengths
    return {
        name
        for moving in map(names, contraction.left.read.at.data)
        for name in moving & own.keys()
        if any(size_hint(summed[other]) > size_hint(own[name]) for other in moving & summed.keys())
    }


def _share_inside(operand: Operand) -> float:
    """Of an operand's reads, those that are within its bounds."""
    ranges, share = operand.read.ranges(), 1.0
    for position, length in operand.bounds:
        steps = {name: stride(position, name) for name in names(position) & ranges.keys()}
        if None in steps.values() or size_hint(product(ranges[name] for name in steps)) > MAX_COUNTED:
            continue
        start = size_hint(substitute(position, dict.fromkeys(steps, 0)))
        places = sum(
            np.ix_(*(np.arange(size_hint(ranges[n])) * size_hint(steps[n] or 0) for n in steps)), start
        )
        share *= float(np.mean((places >= 0) & (places < size_hint(length))))
    return share


def set_tile(
    contraction: Contraction, tile: tuple[int, int], block: tuple[int, ...], apart: Sequence[str] = ()
) -> None:
    """Give its kernel batch axes, then all the rows as one axis, then all the columns.

    The row axes in `apart` join the batch axes. `block` is for the last few axes.
    """
    kernel, multiply = contraction.stage.kernel, contraction.multiply
    batch, rows, columns = contraction.axis_groups()
    batch, rows = [*batch, *apart], [name for name in rows if name not in apart]
    taps = _taps(contraction)
    rows.sort(key=lambda name: name not in taps)  # So that a tile's rows are channels, which adjoin.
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
    kernel.block = IndicesAttr((*[1] * len(lengths), *block)[-len(lengths) :])


def _volume(kernel: kernels.KernelOp, axes: list[str]) -> int:
    return max(size_hint(product(kernel.lengths[name] for name in axes)), 1)


def _depth(contraction: Contraction) -> int:
    return max(size_hint(contraction.stage.volume), 1)


@dataclass(frozen=True)
class Tile(Pass):
    name = "tile"
    level = LAYOUT
    target: str = "host"

    def run(self, module: ModuleOp) -> None:
        rewrite(module, [TileContraction(find_cpu(self.target), Constants(module))], repeat=False)
