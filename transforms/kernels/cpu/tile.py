"""Chooses the register tile and the cache blocks with which the CPU's microkernel runs each contraction.

    kernel [N:1, K:64, H:56, W:56]   becomes   kernel [row:3136, column:64] tile [6, 16] block [2, 4]

The kernel's axes become its batch axes, then all its rows as one axis, then all its columns. `tile` is the
rows and the columns whose sums stay in registers. `block` counts the tiles, down and across, in a cache
block. A *panel* is the part of the right operand that is one tile wide.

`assign-layouts` later packs the operands for the microkernel. A contraction that would fill too few lanes,
such as a depthwise convolution, is left to `vectorize`. The input and the output are at the layout level.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ngraph.dialects import kernels
from ngraph.dialects.attributes import Bound
from ngraph.dialects.symbolic.lengths import Length, ceildiv, names, product, size_hint, stride, substitute
from ngraph.dialects.symbolic.ranges import Ranges
from ngraph.support.dtypes import F16
from ngraph.support.targets import Target, find_cpu
from ngraph.transforms.kernels.analysis.attention import Attention
from ngraph.transforms.kernels.analysis.axes import axes_in, volume_hint, volume_of
from ngraph.transforms.kernels.analysis.constants import Constants, is_loop_invariant, loop_counter
from ngraph.transforms.kernels.analysis.contractions import MAX_TILE_ROWS, Contraction, Operand
from ngraph.transforms.kernels.analysis.costs import is_fraction_of_vector
from ngraph.transforms.kernels.analysis.register_blocks import window_of
from ngraph.transforms.kernels.cpu.register_tiles import RegisterTile, StepCosts, best_register_tile
from ngraph.transforms.kernels.editing import merge_axes
from ngraph.transforms.kernels.tiling import is_contiguous_along, set_tile, tiles_per_block
from ngraph.transforms.rewriting import LAYOUT, Pass, rewrite

UNTILED_CYCLES = 2
"""The cycles for each vector of products without a tile, when both operands are loaded for every FMA."""
COPY_CYCLES = 0.25
"""The cycles to pack one element of the right operand, if whole vectors of columns can be copied."""
TRANSPOSE_CYCLES = 0.5
"""The cycles to pack one element, if the operand is contiguous on another axis and can be transposed."""
GATHER_CYCLES = 2
"""The cycles to pack one element, if each must be loaded alone."""
MIN_CONTIGUOUS_COLUMNS = 24
"""The shortest run of columns that is worth tiles of its own."""
MAX_COLUMN_STEP = 8
"""The largest stride of a convolution at which its columns still count as a run."""
LONG_AXIS = 256
"""The number of rows and of columns above which a walk down a column of the result misses the cache."""

TILES_PER_SHORT_BLOCK = 2
"""The height of a cache block, in tiles, when the whole right operand stays in cache."""
MIN_TILES_PER_TALL_BLOCK = 4
"""The least height of a cache block, in tiles, when the right operand is streamed from memory."""

MIN_IMAGES_TO_SKIP_PADDING = 16
"""The smallest batch whose images can fill the rows of the tiles by themselves."""
MAX_COST_WHEN_SKIPPING_PADDING = 0.85
"""The most of the usual cycles that skipping may leave, since rows an image apart load more slowly."""
MAX_ENUMERATED_POSITIONS = 2**16
"""The limit on the positions that are listed to find how many of an operand's reads are in its padding."""


class _Schedule(NamedTuple):
    """The arguments for `set_tile`."""

    tile: RegisterTile
    block: tuple[int, ...]
    """The block size of the kernel's last axes: any batch axes, and then the tiles down and across."""
    outer_axes: Sequence[str] = ()
    """Axes of the rows or the columns that stay outside the tile, as batch axes do."""


class _Shape(NamedTuple):
    """The size hints of a contraction as a matrix product, for one point of its batch axes."""

    rows: int
    columns: int
    depth: int
    """The number of terms in each sum."""

    @staticmethod
    def of(contraction: Contraction) -> _Shape:
        kernel = contraction.stage.kernel
        groups = contraction.axis_groups()
        depth = max(size_hint(contraction.depth), 1)
        return _Shape(_positive_volume(kernel, groups.rows), _positive_volume(kernel, groups.columns), depth)


def _positive_volume(kernel: kernels.KernelOp, axes: Sequence[str]) -> int:
    return max(volume_hint(kernel, axes), 1)


@dataclass
class TileContraction(RewritePattern):
    """Tile a contraction, with whichever operand is better as the rows, if that beats a plain vector loop."""

    target: Target
    constants: Constants

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: kernels.KernelOp, rewriter: PatternRewriter) -> None:
        contraction = Contraction.match(op)
        # A kernel with no results is already outlined, and one with `block` sizes is already scheduled.
        if contraction is None or not op.results or op.block:
            return
        # An empty contraction has no products to speed up.
        if op.volume * contraction.depth == 0:
            return

        if self._merge_small_groups(contraction):
            return
        orders = filter(_has_microkernel, (contraction, contraction.swapped()))
        candidates = [(self._choose_tile(order), order) for order in orders]
        if not candidates:
            return
        tile, contraction = min(candidates, key=lambda candidate: candidate[0].cycles)
        if tile.cycles >= self._untiled_cycles(contraction):
            return

        schedule = self._skip_padding(contraction, tile.cycles)
        if schedule is None:
            schedule = _Schedule(tile, self._cache_block(contraction, tile), _outer_columns(contraction))
        tile_shape = (schedule.tile.rows, schedule.tile.columns)
        set_tile(contraction, tile_shape, schedule.block, schedule.outer_axes)
        rewriter.notify_op_modified(op)

    @property
    def _cache_bytes(self) -> int:
        """The part of the L2 cache that a cache block may fill."""
        return self.target.l2_bytes // 2

    def _merge_small_groups(self, contraction: Contraction) -> bool:
        """Merge a convolution's groups with their few channels, so that `vectorize` can fill its lanes."""
        kernel = contraction.stage.kernel
        axes = contraction.small_groups
        if axes is None:
            return False
        group, channel = axes
        lanes = self.target.lanes(contraction.dtype)
        channels = kernel.lengths[channel]
        if not is_fraction_of_vector(channels, lanes) or volume_hint(kernel, axes) < lanes:
            return False
        # Each vector of outputs must come from one vector of inputs.
        if not any(stride(index, group) == channels for index in contraction.left.read.at.data):
            return False
        merge_axes(kernel, group, channel)
        return True

    def _untiled_cycles(self, contraction: Contraction) -> float:
        groups = contraction.axis_groups()
        results = _positive_volume(contraction.stage.kernel, groups.rows + groups.columns)
        products = results * _Shape.of(contraction).depth
        return products / self.target.lanes(contraction.dtype) * UNTILED_CYCLES

    def _best_register_tile(self, contraction: Contraction, rows: int) -> RegisterTile:
        """Return the best register tile for some number of rows, with its cycles for each term."""
        repeats = _positive_volume(contraction.stage.kernel, _outer_columns(contraction))
        columns = _Shape.of(contraction).columns // repeats
        lanes = self.target.lanes(contraction.dtype)
        tile = best_register_tile(rows, columns, lanes, self.target, StepCosts.of(contraction, self.target))
        return tile._replace(cycles=tile.cycles * repeats / contraction.group)

    def _choose_tile(self, contraction: Contraction) -> RegisterTile:
        """Return the best register tile, with the total cycles for one point of the batch axes.

        The total is the microkernel's time, plus packing the right operand, plus storing the results badly.
        """
        kernel = contraction.stage.kernel
        rows, columns, depth = _Shape.of(contraction)
        tile = self._best_register_tile(contraction, rows)
        cycles = tile.cycles * depth

        right = contraction.right.read
        # The packing of such an operand is hoisted out of the call or the loop, and so is not charged.
        is_packed_ahead = right.tensor in self.constants or is_loop_invariant(right)
        if not is_packed_ahead:
            cycles += columns * depth * _packing_cycles(contraction)

        column_axes = contraction.axis_groups().columns
        for result, out in zip(kernel.results, kernel.body.block.args, strict=True):
            writes = [write for write in kernel.writes() if write.tensor is out]
            if _suffers_with_columns_innermost(result, writes, column_axes, contraction.group > 1):
                cycles += rows * columns  # The penalty is one cycle for each element.
        return tile._replace(cycles=cycles)

    def _cache_block(self, contraction: Contraction, tile: RegisterTile) -> tuple[int, int]:
        """Return the size of a cache block, as the number of tiles down and the number of panels across."""
        rows, columns, depth = _Shape.of(contraction)
        columns //= _positive_volume(contraction.stage.kernel, _outer_columns(contraction))
        itemsize = contraction.left.dtype.itemsize
        if columns * depth * itemsize <= self._cache_bytes // 2:
            # The whole right operand stays in cache, so finish a few rows at a time and write them in order.
            return TILES_PER_SHORT_BLOCK, ceildiv(columns, tile.columns)

        # Keep as many rows in cache as fit, and stream the right operand past them a panel at a time.
        # A convolution's windows overlap, so a row is charged at most twice its share of the whole image.
        left_bytes = size_hint(kernels.type_of(contraction.left.read.tensor).nbytes)
        row_bytes = max(min(depth * itemsize, 2 * left_bytes // rows), 1)
        max_tiles = max(self._cache_bytes // (row_bytes * tile.rows), MIN_TILES_PER_TALL_BLOCK)
        exact_rows = volume_of(contraction.stage.kernel, contraction.axis_groups().rows)
        return tiles_per_block(exact_rows, tile.rows, max_tiles), 1

    def _skip_padding(self, contraction: Contraction, usual_cycles: float) -> _Schedule | None:
        """Return a schedule for a convolution that skips its padding, or None if that gains too little.

        The rows of a tile are then one position in several images. A tap that falls in the padding does so
        for the whole tile, so the microkernel need not run for it.
        """
        kernel = contraction.stage.kernel
        row_axes = contraction.axis_groups().rows
        position_axes = [name for name in row_axes if name in contraction.left.guarded_axes]
        images = volume_of(kernel, [name for name in row_axes if name not in position_axes])
        if not position_axes or not isinstance(images, int) or images < MIN_IMAGES_TO_SKIP_PADDING:
            return None
        if contraction.left.fill != 0:  # Such padding adds to the sums.
            return None

        _, columns, depth = _Shape.of(contraction)
        tile = self._best_register_tile(contraction, images)
        positions = _positive_volume(kernel, position_axes)
        cycles = tile.cycles * positions * depth * _share_in_bounds(contraction.left)
        if cycles > MAX_COST_WHEN_SKIPPING_PADDING * usual_cycles:
            return None

        filter_bytes = columns * depth * contraction.right.dtype.itemsize
        if filter_bytes > self._cache_bytes:
            # Each panel of the filter is used for all the images before the next is loaded.
            return _Schedule(tile, (ceildiv(images, tile.rows), 1), position_axes)
        # The filter stays in cache, so finish one line of pixels of a few images at a time.
        image_width = size_hint(kernel.lengths[position_axes[-1]])
        return _Schedule(tile, (image_width, 1, ceildiv(columns, tile.columns)), position_axes)


def _has_microkernel(contraction: Contraction) -> bool:
    """Tell whether a microkernel can take a contraction's operands in their present order."""
    if contraction.left.decoding or contraction.left.dtype == F16:
        return False
    return contraction.group == 1 or bool(contraction.groupable_axes)


def _outer_columns(contraction: Contraction) -> list[str]:
    """Return the columns' axes that stay outside the tile, since the rest are then contiguous in the operand.

    They are the images of a batch, and also the lines of an image if a window slides over it.
    """
    lengths = contraction.stage.kernel.lengths
    columns = [name for name in contraction.axis_groups().columns if lengths[name] != 1]
    offset = contraction.right.read.offset
    step = stride(offset, columns[-1]) if columns else None
    if not isinstance(step, int) or not 0 < step <= MAX_COLUMN_STEP:
        return []
    run: Length = 1
    while columns and stride(offset, columns[-1]) == run * step:
        run *= lengths[columns.pop()]
    # Dividing by a dynamic length in each lane would be far slower than leaving some lanes empty.
    return columns if not isinstance(run, int) or run >= MIN_CONTIGUOUS_COLUMNS else []


def _is_window(kernel: object) -> bool:
    """Tell whether an op is a pool or a depthwise convolution, which is fastest with its channels last."""
    stage = window_of(kernel) if isinstance(kernel, kernels.KernelOp) else None
    if stage is None:
        return False
    contraction = Contraction.of(stage)
    if contraction and volume_hint(stage.kernel, contraction.axis_groups().columns) > MAX_TILE_ROWS:
        return False
    reads = [op for op in kernels.ops_within(stage) if isinstance(op, kernels.ReadOp)]
    return any(_slides(index, stage) for read in reads for index in read.at.data)


def _slides(index: Length, stage: kernels.StageOp) -> bool:
    """Tell whether an index is a position plus a tap, in which neighbouring windows overlap."""
    steps = {name: stride(index, name) for name in axes_in([index])}
    taps = [name for name in steps if name in stage.lengths]
    positions = [steps[name] for name in steps if name not in taps]
    if len(taps) != 1 or len(positions) != 1 or positions[0] is None:
        return False
    return size_hint(positions[0]) < size_hint(stage.lengths[taps[0]])


def _packing_cycles(contraction: Contraction) -> float:
    """Return the cycles to copy one element of the right operand into a panel."""
    if contraction.group > 1:  # Interleaving the groups moves single elements.
        return GATHER_CYCLES
    right = contraction.right
    lengths = contraction.stage.ranges() | contraction.stage.lengths
    # A short run is no faster to copy than scattered elements.
    contiguous_axes = {
        name
        for name, length in lengths.items()
        if right.step(name) == 1 and size_hint(length) >= MAX_TILE_ROWS
    }
    if not contiguous_axes.isdisjoint(contraction.axis_groups().columns):
        return TRANSPOSE_CYCLES if _is_window(right.read.tensor.owner) else COPY_CYCLES
    if contiguous_axes and not right.bounds:
        return TRANSPOSE_CYCLES
    return GATHER_CYCLES


def _suffers_with_columns_innermost(
    result: SSAValue, writes: Sequence[kernels.WriteOp], column_axes: Sequence[str], is_narrow: bool
) -> bool:
    """Tell whether storing a result in vectors of columns is impossible, or would be bad for its readers."""
    is_contiguous = any(is_contiguous_along(write, column_axes) for write in writes)
    if kernels.is_pinned(result) and not is_contiguous:
        return True  # The layout is fixed, so the lanes must be stored one by one.
    # A narrow product reads only along its sum, so the next one would have to transpose the result back.
    return not is_narrow and any(_is_read_by_column(result, write, column_axes) for write in writes)


def _is_read_by_column(result: SSAValue, write: kernels.WriteOp, column_axes: Sequence[str]) -> bool:
    """Tell whether some reader walks down the result's columns, using little of each cache line.

    A loop that takes one column in each iteration does so, and so does a long reduction over the rows.
    """
    is_wide = volume_hint(write.kernel, column_axes) > LONG_AXIS
    for use in result.uses:
        read = use.operation
        # Flash attention takes whole rows of its keys and values.
        if not isinstance(read, kernels.ReadOp) or Attention.match(read.kernel):
            continue
        column_selectors: set[str] = set()  # These are the reader's variables that choose the column.
        for write_index, read_index in zip(write.at.data, read.at.data, strict=True):
            if not names(write_index).isdisjoint(column_axes):
                column_selectors |= names(read_index)
        # `loop_counter` is the step variable of the scan around the reader, if there is one.
        if loop_counter(read) in column_selectors:
            return True
        stage = read.parent_op()
        if _is_window(read.kernel) and not column_selectors.isdisjoint(read.kernel.stages()[0].lengths):
            return True  # The window slides along the columns, and would have to mask its lanes.
        # A contraction is exempt, since `assign-layouts` packs its operands to suit it.
        if not isinstance(stage, kernels.StageOp) or Contraction.match(read.kernel):
            continue
        if is_wide and size_hint(stage.volume) > LONG_AXIS and column_selectors.isdisjoint(stage.lengths):
            return True
    return False


def _share_in_bounds(operand: Operand) -> float:
    """Return the fraction of an operand's reads that are not in its padding."""
    ranges = operand.read.ranges()
    return math.prod(_share_satisfying(bound, ranges) for bound in operand.bounds)


def _share_satisfying(bound: Bound, ranges: Ranges) -> float:
    """Return the fraction of the points at which a bound holds, or 1 if they cannot be enumerated."""
    axes = names(bound.position) & ranges.keys()
    if size_hint(product(ranges[name] for name in axes)) > MAX_ENUMERATED_POSITIONS:
        return 1.0
    positions = np.array(size_hint(substitute(bound.position, dict.fromkeys(axes, 0))))
    for name in axes:
        step = stride(bound.position, name)
        if step is None:
            return 1.0
        positions = np.add.outer(positions, np.arange(size_hint(ranges[name])) * size_hint(step))
    return float(np.mean((positions >= 0) & (positions < size_hint(bound.length))))


@dataclass(frozen=True)
class Tile(Pass):
    """The `tile` pass."""

    name = "tile"
    level = LAYOUT
    target: str = "host"

    def run(self, module: ModuleOp) -> None:
        rewrite(module, [TileContraction(find_cpu(self.target), Constants(module))], repeat=False)
