"""Canonicalization patterns for renames, reorders, splits and merges that undo or repeat each other.

Any chain of these views that is left becomes one index map in `fuse-kernels`.

`needs_no_check` means that an op implies no run-time shape check, which a rewrite would lose.
"""

from xdsl.ir import Operation
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.tensor_axes import AxesBuilder
from ngraph.transforms.axes.editing import replace_op


def _is_identity(op: axes.AxesOp) -> bool:
    """Tell whether an op has one operand, and returns it unchanged."""
    if len(op.operands) != 1:
        return False
    # Each case says whether the op changes nothing provided that it also keeps the operand's lengths.
    match op:
        case axes.RenameOp():
            is_trivial = op.old == op.new
        case axes.SliceOp():
            is_trivial = op.start.data == 0 and op.step.data == 1
        case axes.PoolOp():
            is_trivial = all(_is_trivial_window(window) for window in op.windows.data)
        case axes.ReorderOp():
            is_trivial = op.type == op.source
        case _:
            is_trivial = isinstance(op, axes.BroadcastOp | axes.PadOp | axes.ReduceOp | axes.ConcatOp)
    return is_trivial and op.input_types[0].lengths == op.type.lengths


def _is_trivial_window(window: axes.Window) -> bool:
    """Tell whether a window covers a single element, and visits every element once."""
    return window.taps.length == 1 and window.stride == 1 and window.before == 0 and window.after == 0


class RemoveIdentity(RewritePattern):
    """Removes an op that returns its operand unchanged, such as a slice of a whole axis."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: axes.AxesOp, rewriter: PatternRewriter) -> None:
        if _is_identity(op) and op.needs_no_check:
            replace_op(op, op.operands[0], rewriter)


def _ignores_axis_order(op: Operation) -> bool:
    """Tell whether an op finds its operands' axes by name alone.

    A scatter does not: when two updates collide, the order of their axes decides which comes last.
    """
    return isinstance(op, axes.AxesOp) and not isinstance(op, axes.ScatterOp)


class SkipReorder(RewritePattern):
    """Makes an op that ignores the order of axes read past the reorders of its operands."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: axes.AxesOp, rewriter: PatternRewriter) -> None:
        if not _ignores_axis_order(op):
            return
        for position, x in enumerate(op.operands):
            reorder = x.owner
            if isinstance(reorder, axes.ReorderOp) and reorder.needs_no_check:
                op.operands[position] = reorder.x
                rewriter.notify_op_modified(op)
                rewriter.notify_op_modified(reorder)  # It may now be dead.


class AbsorbYieldedReorder(RewritePattern):
    """Folds a reorder that a body yields into its producer's result type, which saves a copy in each step."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: axes.ReorderOp, rewriter: PatternRewriter) -> None:
        if not isinstance(op.x.owner, axes.ElementwiseOp | axes.DotOp) or not op.needs_no_check:
            return
        is_yielded = any(isinstance(use.operation, axes.YieldOp) for use in op.result.uses)
        if is_yielded and all(_ignores_axis_order(use.operation) for use in op.x.uses):
            retyped = rewriter.replace_value_with_new_type(op.x, op.type)
            rewriter.replace(op, [], [retyped])


class ComposeRenames(RewritePattern):
    """Rewrites `rename(rename(x, A -> B), B -> C)` to `rename(x, A -> C)`."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: axes.RenameOp, rewriter: PatternRewriter) -> None:
        inner = op.x.owner
        if isinstance(inner, axes.RenameOp) and inner.needs_no_check and op.needs_no_check:
            mapping = {old: op.mapping[new] for old, new in inner.mapping.items()}
            replace_op(op, AxesBuilder(rewriter.insert).rename(inner.x, mapping), rewriter)


class CancelSplitAndMerge(RewritePattern):
    """Rewrites a merge that undoes a split, or a split that undoes a merge, to a rename."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: axes.SplitOp | axes.MergeOp, rewriter: PatternRewriter) -> None:
        inner = op.x.owner
        if isinstance(op, axes.MergeOp) and isinstance(inner, axes.SplitOp):
            if op.parts != inner.parts:
                return
            mapping = {inner.axis.data: op.axis.data}
        elif isinstance(op, axes.SplitOp) and isinstance(inner, axes.MergeOp):
            if op.axis != inner.axis or op.part_lengths != inner.part_lengths:
                return
            mapping = dict(zip(inner.parts.data, op.parts.data, strict=True))
        else:
            return
        if inner.needs_no_check and op.needs_no_check:
            replace_op(op, AxesBuilder(rewriter.insert).rename(inner.x, mapping), rewriter)


PATTERNS = [RemoveIdentity(), SkipReorder(), AbsorbYieldedReorder(), ComposeRenames(), CancelSplitAndMerge()]
