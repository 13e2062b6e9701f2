"""Interchanges each nest's loops into memory order, and collapses those that step through memory as one.

    [C:64, H:56, W:56] x[3584*H + 64*W + C] * b[C]   becomes   [W:3136, C:64] x[64*W + C] * b[C]

The input and the output are at the layout level. Loops can be collapsed only after `outline-kernels` has
flattened the indices into offsets.
"""

from dataclasses import dataclass
from itertools import pairwise

from xdsl.dialects.builtin import ModuleOp
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ngraph.dialects import kernels
from ngraph.dialects.symbolic.lengths import substitute, variable
from ngraph.transforms.kernels.analysis.axes import non_unit_axes, unit_axes_at_zero
from ngraph.transforms.kernels.editing import body_ops, replace_axes, sort_axes_by_stride
from ngraph.transforms.rewriting import LAYOUT, Pass, rewrite


class OrderLoop(RewritePattern):
    """Interchange and collapse the axes of a kernel or a stage that has no schedule yet."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: kernels.KernelOp | kernels.StageOp, rewriter: PatternRewriter) -> None:
        kernel = op if isinstance(op, kernels.KernelOp) else op.kernel
        is_scheduled = op.vector or (op is kernel and kernel.block)
        if is_scheduled:
            return
        if not kernel.tile:  # A tiled contraction's sum must keep the order of its packed operand.
            _interchange(op)
        _collapse(op)
        rewriter.notify_op_modified(op)


def _interchange(loop: kernels.Loop) -> None:
    """Drop a loop's axes of length 1, and sort the others by their strides in its leading access."""
    replace_axes(loop, non_unit_axes(loop), unit_axes_at_zero(loop))
    if isinstance(loop, kernels.StageOp) and loop.serial:  # A serial stage's result depends on its order.
        return
    if access := _leading_access(loop):
        sort_axes_by_stride(loop, access)


def _leading_access(loop: kernels.Loop) -> kernels.AccessOp | None:
    """Return a loop's last write, or else its read with the largest strides, or None if it has neither."""
    accesses = [op for op in body_ops(loop) if isinstance(op, kernels.AccessOp)]
    writes = [op for op in accesses if isinstance(op, kernels.WriteOp)]
    if writes:
        return writes[-1]
    return max(accesses, key=lambda read: sum(read.stride_hint(name) for name in loop.lengths), default=None)


def _collapse(loop: kernels.Loop) -> None:
    """Merge each pair of adjacent axes that every index uses only as `outer * inner_length + inner`."""
    for outer, inner in pairwise(loop.lengths):
        lengths = loop.lengths
        merged = {outer: 0, inner: variable(outer) * lengths[inner] + variable(inner)}
        indices = (index for op in body_ops(loop) for index in op.indices())
        if all(substitute(index, merged) == index for index in indices):
            lengths[inner] = lengths.pop(outer) * lengths[inner]
            replace_axes(loop, lengths, {outer: 0})


@dataclass(frozen=True)
class OrderLoops(Pass):
    """The `order-loops` pass."""

    name = "order-loops"
    level = LAYOUT

    def run(self, module: ModuleOp) -> None:
        rewrite(module, [OrderLoop()], repeat=False, into_kernels=True)
