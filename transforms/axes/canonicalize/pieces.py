"""Canonicalization patterns for slices, pads and concats that follow each other along one axis."""

from xdsl.ir import SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.symbolic.lengths import Length, is_nonnegative
from ngraph.dialects.tensor_axes import AxesBuilder, type_of
from ngraph.dialects.tensor_axes.indexing import MAX_PIECES
from ngraph.transforms.axes.editing import replace_op

SlicePadOrConcat = axes.SliceOp | axes.PadOp | axes.ConcatOp


def _producer_on_same_axis(value: SSAValue, op: SlicePadOrConcat) -> SlicePadOrConcat | None:
    """Return the slice, pad or concat that defines a value, if it works along the same axis as `op`.

    Return None otherwise, or if either op implies a run-time shape check, which combining them would lose.
    """
    producer = value.owner
    if not isinstance(producer, SlicePadOrConcat) or producer.along != op.along:
        return None
    return producer if producer.needs_no_check and op.needs_no_check else None


class ComposeSlices(RewritePattern):
    """Rewrites a slice of a slice to one slice."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: axes.SliceOp, rewriter: PatternRewriter) -> None:
        inner = _producer_on_same_axis(op.x, op)
        if not isinstance(inner, axes.SliceOp):
            return
        start = inner.start.data + op.start.data * inner.step.data
        step = op.step.data * inner.step.data
        build = AxesBuilder(rewriter.insert)
        replace_op(op, build.slice(inner.x, op.along.data, start, op.count, step), rewriter)


class ComposePads(RewritePattern):
    """Rewrites a pad of a pad with the same fill to one pad."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: axes.PadOp, rewriter: PatternRewriter) -> None:
        inner = _producer_on_same_axis(op.x, op)
        if not isinstance(inner, axes.PadOp) or inner.fill != op.fill:
            return
        before = inner.before.data + op.before.data
        after = inner.after.data + op.after.data
        fill = op.fill.data.array(op.type.dtype)
        build = AxesBuilder(rewriter.insert)
        replace_op(op, build.pad(inner.x, op.along.data, before, after, fill), rewriter)


def _is_provably_in_bounds(index: Length, length: Length) -> bool:
    return is_nonnegative(index) and is_nonnegative(length - 1 - index)


class SliceOnePiece(RewritePattern):
    """Rewrites a slice that lies within one operand of a concat or a pad to a slice of that operand."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: axes.SliceOp, rewriter: PatternRewriter) -> None:
        inner = _producer_on_same_axis(op.x, op)
        if not isinstance(inner, axes.PadOp | axes.ConcatOp):
            return
        along = op.along.data
        piece_start: Length = inner.before.data if isinstance(inner, axes.PadOp) else 0
        for piece in inner.operands:
            length = type_of(piece).lengths[along]
            first = op.start.data - piece_start
            last = first + (op.count - 1) * op.step.data
            if _is_provably_in_bounds(first, length) and _is_provably_in_bounds(last, length):
                build = AxesBuilder(rewriter.insert)
                replace_op(op, build.slice(piece, along, first, op.count, op.step.data), rewriter)
                return
            piece_start = piece_start + length


class FlattenConcat(RewritePattern):
    """Drops a concat's empty operands, and inlines the operands of nested concats that have no other use.

    A concat should have at most `MAX_PIECES` operands. One that has more is rebuilt as a tree.
    """

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: axes.ConcatOp, rewriter: PatternRewriter) -> None:
        pieces: list[SSAValue] = []
        for x in op.inputs:
            if isinstance(x.owner, axes.ConcatOp) and x.has_one_use() and _producer_on_same_axis(x, op):
                pieces += x.owner.inputs
            elif type_of(x).lengths[op.along.data] != 0:
                pieces.append(x)
        # Every operand is empty, and a concat cannot be built from none.
        if not pieces:
            return
        is_simpler = len(pieces) <= MAX_PIECES and pieces != list(op.inputs)
        is_too_wide = len(op.inputs) > MAX_PIECES
        if (is_simpler or is_too_wide) and op.needs_no_check:
            replace_op(op, AxesBuilder(rewriter.insert).concat(pieces, op.along.data), rewriter)


def _are_adjacent(left: axes.SliceOp, right: axes.SliceOp) -> bool:
    """Tell whether `right` goes on where `left` stops, in the same tensor and with the same step."""
    if left.x is not right.x or left.step != right.step:
        return False
    return left.start.data + left.count * left.step.data == right.start.data


class JoinAdjacentSlices(RewritePattern):
    """Replaces neighbouring operands of a concat with one slice, if they are adjacent slices of a tensor."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: axes.ConcatOp, rewriter: PatternRewriter) -> None:
        build = AxesBuilder(rewriter.insert)
        along = op.along.data
        pieces: list[SSAValue] = list(op.inputs[:1])
        for x in op.inputs[1:]:
            left = _producer_on_same_axis(pieces[-1], op)
            right = _producer_on_same_axis(x, op)
            if (
                isinstance(left, axes.SliceOp)
                and isinstance(right, axes.SliceOp)
                and _are_adjacent(left, right)
            ):
                count = left.count + right.count
                pieces[-1] = build.slice(left.x, along, left.start.data, count, left.step.data)
            else:
                pieces.append(x)
        if len(pieces) < len(op.inputs):
            replace_op(op, build.concat(pieces, along), rewriter)


PATTERNS = [ComposeSlices(), ComposePads(), SliceOnePiece(), FlattenConcat(), JoinAdjacentSlices()]
