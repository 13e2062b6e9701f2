"""Renames, broadcasts, splits and merges that undo or repeat each other.

Broadcasts move towards the results, where an exporter's axes of length 1 meet the ops that drop them.
Any chain that is left becomes one index map in `fuse-kernels`.
"""

from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.tensor_axes import AxesBuilder
from ngraph.transforms.axes_tools.editing import rename_those_of, replace


def _keeps_every_element(op: axes.AxesOp) -> bool:
    """Given that its result has its operand's lengths."""
    match op:
        case axes.RenameOp():
            return op.old == op.new
        case axes.SliceOp():
            return (op.start.data, op.step.data) == (0, 1)
        case axes.PoolOp():
            return all((w.taps.length, w.stride, w.before, w.after) == (1, 1, 0, 0) for w in op.windows.data)
        case axes.ReorderOp():
            return op.type == op.source
    return isinstance(op, axes.BroadcastOp | axes.PadOp | axes.ReduceOp | axes.ConcatOp)


class RemoveIdentity(RewritePattern):
    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: axes.AxesOp, rewriter: PatternRewriter) -> None:
        if len(op.operands) != 1 or not _keeps_every_element(op):
            return
        if op.input_types[0].lengths == op.type.lengths and op.needs_no_check:
            replace(op, op.operands[0], rewriter)


class SkipReorder(RewritePattern):
    """An op finds its operands' axes by name, in any order."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: axes.AxesOp, rewriter: PatternRewriter) -> None:
        for position, x in enumerate(op.operands):
            if isinstance(reorder := x.owner, axes.ReorderOp) and reorder.needs_no_check:
                op.operands[position] = reorder.x
                rewriter.notify_op_modified(op)
                rewriter.notify_op_modified(reorder)


class AddAxisByBroadcast(RewritePattern):
    """merge(x, [] into A)  becomes  broadcast(x)"""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: axes.MergeOp, rewriter: PatternRewriter) -> None:
        if not op.parts.data and op.needs_no_check:
            replace(op, op.x, rewriter)


class ComposeRenames(RewritePattern):
    """rename(rename(x, A -> B), B -> C)  becomes  rename(x, A -> C)"""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: axes.RenameOp, rewriter: PatternRewriter) -> None:
        inner = op.x.owner
        if isinstance(inner, axes.RenameOp) and inner.needs_no_check and op.needs_no_check:
            mapping = {old: op.mapping[new] for old, new in inner.mapping.items()}
            replace(op, AxesBuilder(rewriter.insert).rename(inner.x, mapping), rewriter)


class AbsorbBroadcast(RewritePattern):
    """A view of a broadcast is a broadcast, if it only renames, or moves the axes that were added."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: axes.ViewOp, rewriter: PatternRewriter) -> None:
        inner = op.x.owner
        if not isinstance(inner, axes.BroadcastOp) or isinstance(op, axes.PadOp):
            return
        if not (inner.needs_no_check and op.needs_no_check):
            return
        if isinstance(op, axes.RenameOp):
            replace(op, rename_those_of(inner.x, op.mapping, AxesBuilder(rewriter.insert)), rewriter)
        elif op.moved().keys().isdisjoint(inner.source.names):
            replace(op, inner.x, rewriter)


class CancelSplitAndMerge(RewritePattern):
    """Either of the other, over parts of the same lengths, is a rename."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: axes.SplitOp | axes.MergeOp, rewriter: PatternRewriter) -> None:
        inner = op.x.owner
        if not isinstance(inner, axes.SplitOp | axes.MergeOp) or type(inner) is type(op):
            return
        if isinstance(op, axes.MergeOp) and op.parts == inner.parts:
            mapping = {inner.axis.data: op.axis.data}
        elif isinstance(op, axes.SplitOp) and (op.axis, op.part_lengths) == (inner.axis, inner.part_lengths):
            mapping = dict(zip(inner.parts.data, op.parts.data, strict=True))
        else:
            return
        if inner.needs_no_check and op.needs_no_check:
            replace(op, AxesBuilder(rewriter.insert).rename(inner.x, mapping), rewriter)


PATTERNS = [
    *(RemoveIdentity(), SkipReorder(), AddAxisByBroadcast()),
    *(ComposeRenames(), AbsorbBroadcast(), CancelSplitAndMerge()),
]
