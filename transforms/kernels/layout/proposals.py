"""A first layout for each tensor, which suits the kernel that writes it.

Kernels are visited in order, so a choice flows on to those that follow. What the solver does not
overrule stands, the order of the outer axes above all.
"""

from collections.abc import Iterable, Sequence

from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ngraph.dialects import kernels
from ngraph.dialects.symbolic.lengths import is_symbol, names, size_hint
from ngraph.dialects.tensor_axes.indexing import MAX_PIECES
from ngraph.transforms.kernels.analysis.constants import Constants
from ngraph.transforms.kernels.layout.layouts import Layout
from ngraph.transforms.kernels.storage import movable


class ProposeLayouts(RewritePattern):
    """A tile's columns go innermost, which is channels-last. Any other kernel follows its largest input."""

    def __init__(self, makers: Iterable[kernels.KernelOp], constants: Constants) -> None:
        self.constants = constants
        # A piece's proposal moves all the others, so only so many have a say.
        self._proposers = {(x.op, x.index) for pieces in movable(makers) for x in pieces[:MAX_PIECES]}

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: kernels.KernelOp, rewriter: PatternRewriter) -> None:
        last = {write.tensor: write for write in op.writes()}
        for position, write in [(out.index, last[out]) for out in op.body.block.args if out in last]:
            if len(write.at.data) > 1 and (op, position) in self._proposers:
                self._layout(op, write).apply(op.results[position])

    def _layout(self, kernel: kernels.KernelOp, write: kernels.WriteOp) -> Layout:
        indices = write.at.data
        if kernel.tile:
            column = kernel.axes.data[-1].name
            return Layout.with_last(
                len(indices), [i for i, index in enumerate(indices) if column in names(index)]
            )
        inputs = kernel.inputs()
        near = [
            read
            for read in kernel.reads()
            if read.tensor in inputs and next(write.scopes()).is_ancestor(read)
        ]
        lead = max(near, key=self._claim, default=write)
        return Layout(tuple(_order_like(write, lead)))

    def _claim(self, read: kernels.AccessOp) -> tuple[bool, int]:
        return read.tensor not in self.constants, size_hint(kernels.type_of(read.tensor).size)


def _order_like(write: kernels.WriteOp, lead: kernels.AccessOp) -> Sequence[int]:
    """Sort the result's axes by their distances in `lead`. Those that do not move it stay put."""
    distances = [
        min(
            (
                d
                for name in names(index)
                if not is_symbol(name) and 0 < (d := lead.distance(name)) < kernels.UNEVEN
            ),
            default=0,
        )
        for index in write.at.data
    ]
    moving = iter(sorted((i for i, d in enumerate(distances) if d), key=lambda i: -distances[i]))
    return [next(moving) if distance else i for i, distance in enumerate(distances)]
