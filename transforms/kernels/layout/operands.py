"""Packs the operands of tiled contractions into the layouts that their microkernels stream.

On a CPU, the microkernel walks each row of the left operand with a pointer. That operand is packed by each
task if its terms lie far apart, and is copied by a kernel beforehand if no pointer can walk it.

The right operand is read in panels, each as wide as the register tile: `[batch..., panel, sum..., lane]`.
It is read in place if that is good enough. Otherwise each task packs its own panels if they are small, or
else a kernel packs them all beforehand.

Narrow operands are multiplied in groups. The sum gets a last axis that runs within a group, along which the
left operand is contiguous, and the panels are `[batch..., panel, sum..., lane, group]`. Of a decoded operand,
it is the codes, the scales and the zero points that are put in panels, each at its own width.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ngraph.dialects import kernels
from ngraph.dialects.attributes import Bound, IndicesAttr, LiteralAttr, fresh_name
from ngraph.dialects.symbolic.lengths import Length, ceildiv, product, size_hint, variable
from ngraph.transforms.kernels.analysis.axes import bound_names, non_unit_axes
from ngraph.transforms.kernels.analysis.constants import is_loop_invariant
from ngraph.transforms.kernels.analysis.contractions import (
    MAX_PACKED_BYTES,
    MAX_SLAB_ROWS,
    Contraction,
    Operand,
    axes_used,
)
from ngraph.transforms.kernels.builder import BodyBuilder, kernel_of
from ngraph.transforms.kernels.cpu.register_tiles import shares_decoding
from ngraph.transforms.kernels.editing import reorder_axes, replace_axes, sort_axes_by_stride
from ngraph.transforms.kernels.layout.conversions import Conversions
from ngraph.transforms.kernels.layout.costs import can_skip_packing
from ngraph.transforms.kernels.tiling import tiles_per_block

ROWS_PER_PACKED_PANEL = 512
"""The most rows in a task that packs its own panel. The next task down packs the same panel again."""
ENOUGH_TASKS = 6
"""The number of tasks that is enough to share a contraction between threads."""
SMALL_PRODUCT = 2**19
"""The number of multiplications up to which a contraction gains little from threads."""
MIN_PANELS_TO_PACK_ROWS = 4
"""The fewest panels that must reuse some packed rows, to repay their packing."""
MIN_PACKED_TILES = 8
"""The fewest tiles of rows that a task must have room to pack."""
FEW_TERMS = 64
"""The length of sum up to which a tile's cache lines stay in L1, however far apart they lie."""
STRIDED_L2_SHARE = 1 / 4
"""The share of the L2 cache up to which a left operand is read well enough with a stride."""
PACKED_ROWS_L2_SHARE = 5 / 8
"""The share of the L2 cache that a task's packed rows may fill."""
LONG_ENOUGH_RUN = 16
"""The length of the microkernel's inner loop beyond which a longer one gains nothing."""


@dataclass
class PackCpuOperands(RewritePattern):
    """Order a tiled contraction's sum, and decide how each of its operands is packed."""

    conversions: Conversions
    l2_bytes: int

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: kernels.KernelOp, rewriter: PatternRewriter) -> None:
        # A kernel with no results is already outlined, and one with `pack` has been through this pattern.
        if not op.tile or not op.results or op.pack:
            return
        contraction = Contraction.match(op)
        if contraction is None:
            return
        _order_sum(contraction)
        if contraction.group > 1:
            contraction = self._split_off_group(contraction, rewriter)
        if contraction.is_plain and _should_pack_rows(contraction, self.l2_bytes):
            # `pack_rows` has each task copy its rows of the left operand to scratch memory.
            op.pack_rows = UnitAttr()
            _set_cache_block(op, *_block_for_packed_rows(contraction, self.l2_bytes))
        else:
            self._make_left_walkable(contraction, rewriter)
        self._pack_right(contraction, rewriter)

    def _split_off_group(self, contraction: Contraction, rewriter: PatternRewriter) -> Contraction:
        """Give the sum a last axis of one group, along which the left operand is contiguous."""
        stage = contraction.stage
        left = contraction.left
        lengths = stage.lengths
        axis = max(
            contraction.groupable_axes, key=lambda name: (left.step(name) == 1, size_hint(lengths[name]))
        )
        reorder_axes(stage, sorted(lengths, key=lambda name: name == axis))
        if left.step(axis) != 1 and not self.conversions.try_make_contiguous(left.read, axis, rewriter):
            self._copy_left(contraction, rewriter)

        group = contraction.group
        member = fresh_name("group", bound_names(stage))
        split = stage.lengths | {axis: lengths[axis] // group, member: group}
        replace_axes(stage, split, {axis: variable(axis) * group + variable(member)})
        matched = Contraction.match(stage.kernel)
        assert matched is not None
        return matched

    def _make_left_walkable(self, contraction: Contraction, rewriter: PatternRewriter) -> None:
        """Give the sum an innermost axis along which a pointer can walk each row, by copying if need be."""
        left = contraction.left
        inner_axis = _best_inner_axis(contraction)
        is_walkable = inner_axis is not None
        if inner_axis and left.bounds and left.step(inner_axis) != contraction.group:
            # A padded row is pointed at a run of padding, which is contiguous, so the others must be as well.
            is_walkable = contraction.group == 1 and self.conversions.try_make_contiguous(
                left.read, inner_axis, rewriter
            )
        if not is_walkable:
            self._copy_left(contraction, rewriter)
            return

        # The fields of a byte go innermost, so that they share its load.
        fields = _field_axes(contraction) if not left.bounds else []
        within_group = [name for name, _ in contraction.stage.axes.data[len(contraction.loop_axes) :]]
        innermost = [inner_axis, *fields, *within_group]
        ranks = {name: rank for rank, name in enumerate(innermost)}
        stage = contraction.stage
        reorder_axes(stage, sorted(stage.lengths, key=lambda name: ranks.get(name, -1)))

    def _copy_left(self, contraction: Contraction, rewriter: PatternRewriter) -> None:
        """Copy the left operand, with one element for each row and term. For a convolution that is im2col."""
        left = contraction.left
        all_axes = contraction.stage.kernel.lengths | contraction.summed_axes
        copy_axes = {name: length for name, length in all_axes.items() if name in left.axes}
        copy = self.conversions.insert(_copy_kernel(left, copy_axes, {}, []), rewriter)
        rewriter.replace(left.root, kernels.ReadOp.of(copy, [variable(name) for name in copy_axes]))

    def _pack_right(self, contraction: Contraction, rewriter: PatternRewriter) -> None:
        """Have the right operand packed by a kernel or by each task, unless it can be read in place."""
        kernel = contraction.stage.kernel
        if not contraction.is_plain:
            if shares_decoding(contraction) and contraction.slab_steps:
                kernel.pack = UnitAttr()
                tile_rows, _ = kernel.tile_sizes
                tiles = tiles_per_block(kernel.axes.data[-2].length, tile_rows, MAX_SLAB_ROWS // tile_rows)
                _set_cache_block(kernel, tiles, panels=1)
            for operand in _read_by_column(contraction):
                _insert_panel_packing(contraction, self.conversions, rewriter, operand, is_grouped=True)
            return
        right = contraction.right.read
        is_constant = right.tensor in self.conversions.constants
        # A constant is always packed, since that is done once, ahead of the call.
        if not is_constant and can_skip_packing(contraction, right.offset):
            return
        if is_constant or is_loop_invariant(right):  # The packing kernel will be hoisted.
            _insert_panel_packing(contraction, self.conversions, rewriter)
        elif kernel.pack_rows:
            # `pack` has each task copy its own panels. `_should_pack_rows` has left room for one.
            kernel.pack = UnitAttr()
        elif _should_pack_in_task(contraction):
            kernel.pack = UnitAttr()
            rows = kernel.axes.data[-2].length
            tile_rows, _ = kernel.tile_sizes
            max_tiles = max(ROWS_PER_PACKED_PANEL // tile_rows, 1)
            _set_cache_block(kernel, tiles_per_block(rows, tile_rows, max_tiles), panels=1)
        else:
            _insert_panel_packing(contraction, self.conversions, rewriter)


@dataclass
class PackGpuOperands(RewritePattern):
    """Put a tiled contraction's sum in memory order, and pack its right operand if that is a constant.

    A GPU's tile can read any layout, since it stages its operands in shared memory.
    """

    conversions: Conversions

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: kernels.KernelOp, rewriter: PatternRewriter) -> None:
        if not op.tile or not op.results:
            return
        contraction = Contraction.match(op)
        if contraction is None:
            return
        constants = self.conversions.constants
        left = contraction.left.read
        right = contraction.right.read
        # The sum follows the left operand, unless only the right one is computed in the call.
        lead = right if left.tensor in constants and right.tensor not in constants else left
        # An axis that does not move that operand goes outermost.
        stage = contraction.stage
        order = sorted(
            stage.lengths, key=lambda name: lead.stride_hint(name) or kernels.IRREGULAR_STRIDE, reverse=True
        )
        reorder_axes(stage, order)
        if right.tensor in constants:
            _insert_panel_packing(contraction, self.conversions, rewriter)


def _read_by_column(contraction: Contraction) -> list[Operand]:
    """Return what a microkernel reads in whole panels: its right operand, and what decodes or scales that."""
    right = contraction.right
    column_axis = contraction.stage.kernel.axes.data[-1].name
    bodies = [op.body for op in (right.decoding, contraction.block_sum) if op is not None]
    reads = [op for body in bodies for op in body.ops if isinstance(op, kernels.ReadOp)]
    operands = [Operand(read, bounds=(), root=read) for read in reads if column_axis in axes_used(read)]
    return operands if right.decoding else [right, *operands]


def _field_axes(contraction: Contraction) -> list[str]:
    """Return the loops of the sum that pick a field of the codes' bytes, and read no other memory for it."""
    right = contraction.right
    if not right.decoding:
        return []
    reads = [op for op in right.decoding.body.ops if isinstance(op, kernels.ReadOp)]
    fields = right.axes.difference(*map(axes_used, reads))
    is_walkable = contraction.left.step
    return [name for name, _ in contraction.loop_axes if name in fields and is_walkable(name) is not None]


def _insert_panel_packing(
    contraction: Contraction,
    conversions: Conversions,
    rewriter: PatternRewriter,
    operand: Operand | None = None,
    is_grouped: bool = False,
) -> None:
    """Make a contraction read an operand, by default its right one, from a copy in zero-padded panels.

    `is_grouped` says that the sum's last axis runs within a group, if the contraction has groups.
    """
    kernel = contraction.stage.kernel
    right = operand or contraction.right
    *batch_axes, _rows, (column_axis, columns) = kernel.axes.data
    _, width = kernel.tile_sizes
    panel = fresh_name("panel", bound_names(kernel))
    lane = fresh_name("lane", bound_names(kernel))

    batch = {name: length for name, length in batch_axes if name in right.axes}
    summed = {name: length for name, length in contraction.summed_axes.items() if name in right.axes}
    within_group = contraction.stage.axes.data[len(contraction.loop_axes) :] if is_grouped else ()
    group = {name: summed.pop(name) for name, _ in within_group if name in summed}
    packed_axes = batch | {panel: ceildiv(columns, width)} | summed | {lane: width} | group
    column = variable(panel) * width + variable(lane)
    packing = _copy_kernel(right, packed_axes, {column_axis: column}, [Bound(column, columns)])
    packed = conversions.insert(packing, rewriter)

    from_column = {panel: variable(column_axis) // width, lane: variable(column_axis) % width}
    indices = [from_column.get(name, variable(name)) for name in packed_axes]
    rewriter.replace(right.root, kernels.ReadOp.of(packed, indices))


def _copy_kernel(
    operand: Operand, axes: Mapping[str, Length], values: Mapping[str, Length], bounds: Sequence[Bound]
) -> kernels.KernelOp:
    """Return a kernel over `axes` that copies an operand, and its padding outside `bounds` or its own.

    `values` expresses the operand's other axes in terms of `axes`.
    """
    dtype = kernels.dtype_of(operand.read.tensor)
    all_bounds = [*bounds, *operand.bounds_at(values)]

    def read(body: BodyBuilder) -> SSAValue:
        return body.read(operand.read.tensor, operand.indices_at(values))

    fill = LiteralAttr.of(operand.fill, dtype)
    return kernel_of(kernels.TensorType.of(axes, dtype), lambda body: body.guard(all_bounds, fill, read))


def _set_cache_block(kernel: kernels.KernelOp, tiles: int, panels: int) -> None:
    kernel.block = IndicesAttr((*kernel.block_sizes[:-2], tiles, panels))


def _order_sum(contraction: Contraction) -> None:
    """Put the sum's axes in the left operand's memory order, dropping those of length 1 if others remain."""
    stage = contraction.stage
    lengths = non_unit_axes(stage) or stage.lengths
    if not lengths:  # An outer product sums over no axis, but the microkernel needs a loop.
        lengths = {fresh_name("once", bound_names(stage)): 1}
    dropped = stage.lengths.keys() - lengths.keys()
    replace_axes(stage, lengths, dict.fromkeys(dropped, 0))
    sort_axes_by_stride(stage, contraction.left.read)


def _best_inner_axis(contraction: Contraction) -> str | None:
    """Return the summed axis for the microkernel's inner loop, or None if none has a fixed stride."""
    left = contraction.left
    lengths = dict(contraction.loop_axes)
    order = list(lengths)
    if not left.bounds and left.step(order[-1]) == contraction.group:
        return order[-1]  # Even if it is short, `order-loops` can often collapse it with the axis outside it.
    candidates = [name for name in order if left.step(name) is not None]
    if left.bounds:  # A row that is out of bounds walks a run of zeros, whose size must be static.
        candidates = [name for name in candidates if isinstance(lengths[name], int)]

    def rank(name: str) -> tuple[int, int]:
        return min(size_hint(lengths[name]), LONG_ENOUGH_RUN), order.index(name)

    return max(candidates, key=rank, default=None)


def _should_pack_in_task(contraction: Contraction) -> bool:
    """Tell whether each task should pack its own panel of the right operand.

    That spares a kernel and a trip through memory, but a panel is then not shared between tasks.
    """
    kernel = contraction.stage.kernel
    *batch, (_, rows), (_, columns) = kernel.axes.data
    _, tile_columns = kernel.tile_sizes
    is_shared_across_batch = any(axis.name not in contraction.right.axes for axis in batch)
    if is_shared_across_batch or not contraction.fits_scratch(tile_columns):
        return False
    batch_size = product(axis.length for axis in batch)
    tasks = batch_size * ceildiv(columns, tile_columns) * ceildiv(rows, ROWS_PER_PACKED_PANEL)
    multiplications = kernel.volume * contraction.stage.volume
    return size_hint(tasks) >= ENOUGH_TASKS or size_hint(multiplications) <= SMALL_PRODUCT


def _should_pack_rows(contraction: Contraction, l2_bytes: int) -> bool:
    """Tell whether each task should pack its rows of the left operand.

    That pays for a large, transposed operand, in which each term of a row is in another cache line.
    """
    kernel = contraction.stage.kernel
    row_axis, column_axis = kernel.axes.data[-2:]
    rows = size_hint(row_axis.length)
    columns = size_hint(column_axis.length)
    depth = size_hint(contraction.stage.volume)
    tile_rows, tile_columns = kernel.tile_sizes

    # `step` is the stride along an axis, so here the rows are adjacent in memory and the terms are not.
    is_transposed = contraction.left.step(row_axis.name) == 1
    if not is_transposed or rows <= tile_rows or columns < MIN_PANELS_TO_PACK_ROWS * tile_columns:
        return False
    left_bytes = rows * depth * contraction.dtype.itemsize
    misses_cache = depth > FEW_TERMS and left_bytes > l2_bytes * STRIDED_L2_SHARE
    return misses_cache and contraction.fits_scratch(tile_columns + MIN_PACKED_TILES * tile_rows)


def _block_for_packed_rows(contraction: Contraction, l2_bytes: int) -> tuple[int, int]:
    """Return the tiles down and the panels across in a cache block whose task packs its rows."""
    kernel = contraction.stage.kernel
    *batch, rows, columns = kernel.lengths.values()
    tile_rows, tile_columns = kernel.tile_sizes

    # Take as many rows as stay in cache, if they fit in the task's scratch memory beside one panel.
    row_bytes = size_hint(contraction.stage.volume) * contraction.dtype.itemsize
    rows_in_cache = max(int(l2_bytes * PACKED_ROWS_L2_SHARE) // row_bytes, MIN_PACKED_TILES * tile_rows)
    rows_in_scratch = MAX_PACKED_BYTES // row_bytes - tile_columns
    max_tiles = max(min(rows_in_cache, rows_in_scratch) // tile_rows, 1)
    tiles = tiles_per_block(rows, tile_rows, max_tiles)

    # Each cut across the columns makes more tasks but packs the rows again. So cut only until there are twice
    # the tasks that are needed, and only while each has twice the panels that repay the packing.
    panels = size_hint(ceildiv(columns, tile_columns))
    uncut_tasks = max(size_hint(product(batch) * ceildiv(rows, tiles * tile_rows)), 1)
    wanted_pieces = ceildiv(2 * ENOUGH_TASKS, uncut_tasks)
    affordable_pieces = panels // (2 * MIN_PANELS_TO_PACK_ROWS)
    pieces = max(min(wanted_pieces, affordable_pieces), 1)
    return tiles, ceildiv(panels, pieces)
