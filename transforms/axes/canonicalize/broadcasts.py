"""Canonicalization patterns that sink broadcasts towards the results, so that no op repeats its work.

This also brings the axes of length 1 that exporters add next to the ops that drop them, and the two cancel.

`needs_no_check` means that an op implies no run-time shape check, which a rewrite would lose. `replace_op`
broadcasts the new value to the old op's type, so the patterns need not build that broadcast.
"""

from collections.abc import Collection

from xdsl.ir import SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.tensor_axes import AxesBuilder, type_of
from ngraph.dialects.tensor_axes.base import without
from ngraph.transforms.axes.editing import rename_present_axes, replace_op


def _broadcast_axes(x: SSAValue) -> set[str]:
    """Return the axes along which x only repeats: those that a broadcast added, or all of a splat's."""
    match x.owner:
        case axes.BroadcastOp() as op if op.needs_no_check:
            return set(op.type.names) - set(op.source.names)
        case axes.ConstantOp() as op if op.is_splat and op.type.names and op.needs_no_check:
            return set(op.type.names)
    return set()


def _drop_broadcast_axes(x: SSAValue, names: Collection[str], build: AxesBuilder) -> SSAValue:
    """Rebuild a broadcast or a splat without the named axes, along which it only repeats."""
    kept = without(type_of(x).lengths, list(names))
    if len(kept) == len(type_of(x).names):
        return x
    op = x.owner
    if isinstance(op, axes.ConstantOp):
        return build.full(op.array, axes.TensorType.of(kept, op.type.dtype))
    assert isinstance(op, axes.BroadcastOp)
    return build.broadcast(op.x, kept)


class SinkBroadcast(RewritePattern):
    """Rewrites `f(broadcast(x), y)` to `broadcast(f(x, y))`, for the axes along which f's result repeats."""

    @op_type_rewrite_pattern
    def match_and_rewrite(
        self, op: axes.ElementwiseOp | axes.ReduceOp | axes.DotOp | axes.SlidingOp, rewriter: PatternRewriter
    ) -> None:
        droppable = [_broadcast_axes(x) for x in op.operands]
        if not any(droppable):
            return
        varying: set[str] = set()
        for operand_type, names in zip(op.input_types, droppable, strict=True):
            varying |= set(operand_type.names) - names
        if isinstance(op, axes.SlidingOp):  # The windows at the ends may cover padding.
            varying |= {window.along for window in op.windows.data}
        repeating = [name for name in op.type.names if name not in varying]

        # Only an elementwise op broadcasts implicitly. Any other must keep the axes that it works along.
        if not isinstance(op, axes.ElementwiseOp):
            droppable = [names.intersection(repeating) for names in droppable]
        if not any(droppable) or not op.needs_no_check:
            return

        build = AxesBuilder(rewriter.insert)
        operands = [
            _drop_broadcast_axes(x, names, build) for x, names in zip(op.operands, droppable, strict=True)
        ]
        result_type = axes.TensorType.of(without(op.type.lengths, repeating), op.type.dtype)
        replace_op(op, build.make(type(op), operands, result_type, **op.properties), rewriter)


class AddAxisByBroadcast(RewritePattern):
    """Rewrites `merge(x, [] into A)`, which adds an axis of length 1, to `broadcast(x)`."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: axes.MergeOp, rewriter: PatternRewriter) -> None:
        if not op.parts.data and op.needs_no_check:
            replace_op(op, op.x, rewriter)


class AbsorbViewIntoBroadcast(RewritePattern):
    """Rewrites a view of a broadcast to a broadcast, if it is a rename or re-indexes only the added axes."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: axes.ViewOp, rewriter: PatternRewriter) -> None:
        broadcast = op.x.owner
        # A pad adds its fill, so its result no longer repeats along the padded axis.
        if not isinstance(broadcast, axes.BroadcastOp) or isinstance(op, axes.PadOp):
            return
        if not (broadcast.needs_no_check and op.needs_no_check):
            return
        if isinstance(op, axes.RenameOp):
            renamed = rename_present_axes(broadcast.x, op.mapping, AxesBuilder(rewriter.insert))
            replace_op(op, renamed, rewriter)
        # The keys of the index map are the operand's axes that the view re-indexes.
        elif op.index_map().keys().isdisjoint(broadcast.source.names):
            replace_op(op, broadcast.x, rewriter)


PATTERNS = [AddAxisByBroadcast(), AbsorbViewIntoBroadcast(), SinkBroadcast()]
