"""Renames, reorders, splits and merges that undo or repeat each other.

Any chain that is left becomes one index map in `fuse-kernels`.
"""

from xdsl.ir import Operation
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.tensor_axes import AxesBuilder
from ngraph.transforms.axes.editing import replace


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


def _finds_axes_by_name(op: Operation) -> bool:
    """In any order. But a scatter's order says which update is the last."""
    return isinstance(op, axes.AxesOp) and not isinstance(op, axes.ScatterOp)


class SkipReorder(RewritePattern):
    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: axes.AxesOp, rewriter: PatternRewriter) -> None:
        if not _finds_axes_by_name(op):
            return
        for position, x in enumerate(op.operands):
            if isinstance(reorder := x.owner, axes.ReorderOp) and reorder.needs_no_check:
                op.operands[position] = reorder.x
                rewriter.notify_op_modified(op)
                rewriter.notify_op_modified(reorder)


class AbsorbReorder(RewritePattern):
    """What a body yields is made in the order that it needs, which spares each step a copy."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: axes.ReorderOp, rewriter: PatternRewriter) -> None:
        if not isinstance(op.x.owner, axes.ElementwiseOp | axes.DotOp) or not op.needs_no_check:
            return
        is_yielded = any(isinstance(use.operation, axes.YieldOp) for use in op.result.uses)
        if is_yielded and all(_finds_axes_by_name(use.operation) for use in op.x.uses):
            rewriter.replace(op, [], [rewriter.replace_value_with_new_type(op.x, op.type)])


class ComposeRenames(RewritePattern):
    """rename(rename(x, A -> B), B -> C)  becomes  rename(x, A -> C)"""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: axes.RenameOp, rewriter: PatternRewriter) -> None:
        inner = op.x.owner
        if isinstance(inner, axes.RenameOp) and inner.needs_no_check and op.needs_no_check:
            mapping = {old: op.mapping[new] for old, new in inner.mapping.items()}
            replace(op, AxesBuilder(rewriter.insert).rename(inner.x, mapping), rewriter)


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


PATTERNS = [RemoveIdentity(), SkipReorder(), AbsorbReorder(), ComposeRenames(), CancelSplitAndMerge()]
