"""Gives each tensor an initial layout that suits the kernel which writes it.

Kernels are visited in order, so each layout propagates to the kernels that follow. The PBQP solver later
changes only a tensor's innermost dimensions, so the order of the outer ones is settled here.
"""

from collections.abc import Iterable

from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ngraph.dialects import kernels
from ngraph.dialects.symbolic.lengths import Length, size_hint
from ngraph.dialects.tensor_axes.indexing import MAX_PIECES
from ngraph.transforms.kernels.analysis.axes import axes_in
from ngraph.transforms.kernels.analysis.constants import Constants
from ngraph.transforms.kernels.layout.layouts import Layout, dimensions_using
from ngraph.transforms.kernels.storage import relocatable_buffers


class ProposeLayouts(RewritePattern):
    """Lay out a kernel's results: a tiled one's with its columns last, and another's like its largest input.

    For a convolution, columns last means channels-last.
    """

    def __init__(self, writers: Iterable[kernels.KernelOp], constants: Constants) -> None:
        self._constants = constants
        # A proposal for one piece of a concat rewrites all the others, so only the first few pieces make one.
        self._proposing_results: set[tuple[object, int]] = set()
        for pieces in relocatable_buffers(writers):
            self._proposing_results.update((piece.op, piece.index) for piece in pieces[:MAX_PIECES])

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: kernels.KernelOp, rewriter: PatternRewriter) -> None:
        writes_by_output = {write.tensor: write for write in op.writes()}
        # Applying a layout replaces the block argument, so all the writes are looked up first.
        last_writes = [writes_by_output.get(out) for out in op.body.block.args]
        for position, write in enumerate(last_writes):
            # A tensor of fewer than two dimensions has no order to choose.
            if write and len(write.at.data) > 1 and (op, position) in self._proposing_results:
                self._propose(op, write).apply(op.results[position])

    def _propose(self, kernel: kernels.KernelOp, write: kernels.WriteOp) -> Layout:
        if kernel.tile:
            column_axis = kernel.axes.data[-1].name
            return Layout.with_last(len(write.at.data), dimensions_using(write, [column_axis]))
        inputs = kernel.inputs()
        # The model must be a read inside the write's own loop, since only those share its axes. With no such
        # read, the write is its own model, which changes nothing.
        loop = next(write.scopes())
        reads = [read for read in kernel.reads() if read.tensor in inputs and loop.is_ancestor(read)]
        return _layout_like(write, max(reads, key=self._importance, default=write))

    def _importance(self, read: kernels.AccessOp) -> tuple[bool, int]:
        """Return a sort key that ranks constants last, since they are free to convert, and then by size."""
        return read.tensor not in self._constants, size_hint(kernels.type_of(read.tensor).size)


def _layout_like(write: kernels.WriteOp, model: kernels.AccessOp) -> Layout:
    """Return the layout that orders a write's dimensions by their strides in another access.

    A dimension that has no stride there keeps its place.
    """
    strides = [_smallest_stride(index, model) for index in write.at.data]
    places = [dimension for dimension, stride in enumerate(strides) if stride]
    by_stride = sorted(places, key=lambda dimension: strides[dimension], reverse=True)
    order = list(range(len(strides)))
    for place, dimension in zip(places, by_stride, strict=True):
        order[place] = dimension
    return Layout(tuple(order))


def _smallest_stride(index: Length, access: kernels.AccessOp) -> int:
    """Return an access's smallest fixed, nonzero stride along the axes of an index, or 0 if it has none."""
    distances = [access.stride_hint(axis) for axis in axes_in([index])]
    return min((distance for distance in distances if 0 < distance < kernels.IRREGULAR_STRIDE), default=0)
