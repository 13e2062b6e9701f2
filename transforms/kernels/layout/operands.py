"""Puts a tiled contraction's operands where its tile can stream them.

The left one is packed by each task if its terms lie far apart, and copied if no pointer can walk it.
The right one is read where it lies if it can be.
Otherwise it is packed into panels: by each task for itself if they are small, else by a kernel before.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ngraph.dialects import kernels
from ngraph.dialects.attributes import Bound, IndicesAttr, LiteralAttr, fresh_name
from ngraph.dialects.symbolic.lengths import Length, ceildiv, product, size_hint, substitute, variable
from ngraph.transforms.kernels.analysis.constants import is_invariant
from ngraph.transforms.kernels.analysis.contractions import MAX_PACKED_BYTES, Contraction, Operand, even_tiles
from ngraph.transforms.kernels.builder import Body, kernel_of
from ngraph.transforms.kernels.editing import bound_names, reindex
from ngraph.transforms.kernels.layout.conversions import Conversions
from ngraph.transforms.kernels.layout.costs import streams_in_place

PACKED_ROWS = 512
"""In a task that packs its own panel. More rows than this pack it again."""
ENOUGH_TASKS = 6
PANELS_FOR_ROWS = 4
"""Fewer do not repay the packing of rows."""
FEW_TERMS = 64
"""A tile's lines for so many stay in the nearest cache."""
SMALL_PRODUCT = 2**19
"""Multiplications that gain little from being shared between threads."""


@dataclass
class StreamOperands(RewritePattern):
    conversions: Conversions
    l2_bytes: int

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: kernels.KernelOp, rewriter: PatternRewriter) -> None:
        if not op.tile or not op.results or op.pack or (contraction := Contraction.match(op)) is None:
            return
        _order_sum(contraction)
        if _packs_rows(contraction, self.l2_bytes):
            op.pack_rows = UnitAttr()
            op.block = IndicesAttr((*op.block_sizes[:-2], *_packed_block(contraction, self.l2_bytes)))
        else:
            self._stream_left(contraction, rewriter)
        right = contraction.right.read
        if right.tensor in self.conversions.constants:
            self._pack_right(contraction, rewriter)
        elif streams_in_place(contraction, right.offset):
            pass
        elif is_invariant(right) or not (op.pack_rows or _packs_in_task(contraction)):
            self._pack_right(contraction, rewriter)
        else:
            op.pack = UnitAttr()
            if not op.pack_rows:
                rows, height = op.axes.data[-2].length, op.tile_sizes[0]
                op.block = IndicesAttr(
                    (*op.block_sizes[:-2], even_tiles(rows, height, max(PACKED_ROWS // height, 1)), 1)
                )

    def _stream_left(self, contraction: Contraction, rewriter: PatternRewriter) -> None:
        """Order the sum so that its last axis is one along which a pointer can walk each row."""
        stage, left = contraction.stage, contraction.left
        lengths, order = stage.lengths, list(stage.lengths)
        walkable = [name for name in order if left.step(name) is not None]
        if left.bounds:  # A row outside them walks a run of zeros instead, which has a fixed size.
            walkable = [name for name in walkable if isinstance(lengths[name], int)]
        inner = max(
            walkable, key=lambda name: (min(size_hint(lengths[name]), 16), order.index(name)), default=None
        )
        if inner and len(order) > 1 and left.step(order[-1]) == 1 and not left.bounds:
            inner = order[-1]  # Short or not, `order-loops` can often join it to the axis outside it.
        if inner and (
            not left.bounds
            or left.step(inner) == 1
            or self.conversions.make_innermost(left.read, inner, rewriter)
        ):
            order.sort(key=lambda name: name == inner)
        else:
            kept = [axis for axis in stage.kernel.axes.data if axis.name in left.axes]
            axes = dict(kept) | {name: lengths[name] for name in order if name in left.axes}
            self._replace_with_copy(left, axes, {}, [], [variable(name) for name in axes], rewriter)
        stage.set_axes({name: lengths[name] for name in order})

    def _pack_right(self, contraction: Contraction, rewriter: PatternRewriter) -> None:
        """`[batch..., panel, sum..., lane]`: a tile reads straight through. Spare lanes are zero."""
        kernel, right = contraction.stage.kernel, contraction.right
        *outer, _, (column, columns) = kernel.axes.data
        width = kernel.tile_sizes[1]
        panel, lane = (fresh_name(name, bound_names(kernel)) for name in ("panel", "lane"))
        batch = {name: length for name, length in outer if name in right.axes}
        summed = {name: length for name, length in contraction.stage.axes.data if name in right.axes}
        axes = batch | {panel: ceildiv(columns, width)} | summed | {lane: width}
        position = variable(panel) * width + variable(lane)
        where = {panel: variable(column) // width, lane: variable(column) % width}
        indices = [where.get(name, variable(name)) for name in axes]
        self._replace_with_copy(
            right, axes, {column: position}, [Bound(position, columns)], indices, rewriter
        )

    def _replace_with_copy(
        self,
        operand: Operand,
        axes: Mapping[str, Length],
        values: Mapping[str, Length],
        bounds: Sequence[Bound],
        indices: Sequence[Length],
        rewriter: PatternRewriter,
    ) -> None:
        """Copy an operand into a tensor over `axes`, and read that at `indices` instead."""
        read, dtype = operand.read, kernels.dtype_of(operand.read.tensor)
        inside = [
            *bounds,
            *(Bound(substitute(position, values), length) for position, length in operand.bounds),
        ]

        def element(body: Body) -> SSAValue:
            source = [substitute(index, values) for index in read.at.data]
            return body.guard(inside, LiteralAttr.of(0, dtype), lambda inner: inner.read(read.tensor, source))

        copy = self.conversions.insert(kernel_of(kernels.TensorType.of(axes, dtype), element), rewriter)
        rewriter.replace(operand.root, kernels.ReadOp.of(copy, indices))


def _order_sum(contraction: Contraction) -> None:
    """As the left operand lies in memory, with at least one axis and none that it can do without."""
    stage = contraction.stage
    lengths = {name: length for name, length in stage.axes.data if length != 1} or stage.lengths
    if not lengths:  # An outer product.
        lengths = {fresh_name("once", bound_names(stage)): 1}
    reindex(stage, dict.fromkeys(stage.lengths.keys() - lengths.keys(), 0))
    order = sorted(lengths, key=lambda name: -contraction.left.read.distance(name))
    stage.set_axes({name: lengths[name] for name in order})


def _packs_in_task(contraction: Contraction) -> bool:
    """That spares a kernel and a trip through memory, but a panel is then one task's alone."""
    kernel, depth = contraction.stage.kernel, contraction.stage.volume
    *batch, rows, columns = kernel.lengths.values()
    is_shared = not contraction.right.axes.issuperset(list(kernel.lengths)[:-2])
    if is_shared or not contraction.fits_scratch(kernel.tile_sizes[1]):
        return False
    tasks = product(batch) * ceildiv(columns, kernel.tile_sizes[1]) * ceildiv(rows, PACKED_ROWS)
    return size_hint(tasks) >= ENOUGH_TASKS or size_hint(kernel.volume * depth) <= SMALL_PRODUCT


def _packs_rows(contraction: Contraction, l2_bytes: int) -> bool:
    """If the left operand is walked across its rows, each term is in another line, and far off."""
    kernel, left = contraction.stage.kernel, contraction.left
    (row, rows), (_, columns), (height, width) = *kernel.axes.data[-2:], kernel.tile_sizes
    if left.step(row) != 1 or size_hint(columns) < PANELS_FOR_ROWS * width or size_hint(rows) <= height:
        return False
    depth = size_hint(contraction.stage.volume)
    is_far = depth > FEW_TERMS and depth * size_hint(rows) * contraction.dtype.itemsize > l2_bytes // 4
    return is_far and contraction.fits_scratch(width + 8 * height)


def _packed_block(contraction: Contraction, l2_bytes: int) -> tuple[int, int]:
    """As many rows as stay in cache. They meet as many panels as leave enough tasks."""
    kernel, line = contraction.stage.kernel, size_hint(contraction.stage.volume) * contraction.dtype.itemsize
    (*batch, rows, columns), (height, width) = kernel.lengths.values(), kernel.tile_sizes
    most = min(max(l2_bytes * 5 // 8 // line, 8 * height), MAX_PACKED_BYTES // line - width)
    tiles, panels = even_tiles(rows, height, max(most // height, 1)), size_hint(ceildiv(columns, width))
    tasks = max(size_hint(product(batch) * ceildiv(rows, tiles * height)), 1)
    cuts = max(min(ceildiv(2 * ENOUGH_TASKS, tasks), panels // (2 * PANELS_FOR_ROWS)), 1)
    return tiles, ceildiv(panels, cuts)


class StageOperands(StreamOperands):
    """A GPU's tile reads any layout, best where its sum follows memory. Constants are packed so."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: kernels.KernelOp, rewriter: PatternRewriter) -> None:
        if not op.tile or not op.results or (contraction := Contraction.match(op)) is None:
            return
        stage, constants = contraction.stage, self.conversions.constants
        lead = min((contraction.left.read, contraction.right.read), key=lambda read: read.tensor in constants)
        order = sorted(stage.lengths, key=lambda name: -(lead.distance(name) or kernels.UNEVEN))
        stage.set_axes({name: stage.lengths[name] for name in order})
        if contraction.right.read.tensor in constants:
            self._pack_right(contraction, rewriter)
