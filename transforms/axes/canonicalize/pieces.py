"""Slices, pads and concats of each other along one axis."""

from itertools import accumulate

from xdsl.ir import SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.symbolic.lengths import Length, is_nonnegative
from ngraph.dialects.tensor_axes import AxesBuilder, type_of
from ngraph.dialects.tensor_axes.indexing import MAX_PIECES
from ngraph.transforms.axes.editing import replace

Piecewise = axes.SliceOp | axes.PadOp | axes.ConcatOp


def _along_the_same(value: SSAValue, op: Piecewise) -> Piecewise | None:
    inner = value.owner
    if not isinstance(inner, Piecewise) or inner.along != op.along:
        return None
    return inner if inner.needs_no_check and op.needs_no_check else None


class ComposeSlices(RewritePattern):
    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: axes.SliceOp, rewriter: PatternRewriter) -> None:
        if isinstance(inner := _along_the_same(op.x, op), axes.SliceOp):
            start, step = inner.start.data + op.start.data * inner.step.data, op.step.data * inner.step.data
            replace(
                op,
                AxesBuilder(rewriter.insert).slice(inner.x, op.along.data, start, op.count, step),
                rewriter,
            )


class ComposePads(RewritePattern):
    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: axes.PadOp, rewriter: PatternRewriter) -> None:
        if isinstance(inner := _along_the_same(op.x, op), axes.PadOp) and inner.fill == op.fill:
            before, after = inner.before.data + op.before.data, inner.after.data + op.after.data
            fill = op.fill.data.array(op.type.dtype)
            replace(
                op, AxesBuilder(rewriter.insert).pad(inner.x, op.along.data, before, after, fill), rewriter
            )


class SliceOnePiece(RewritePattern):
    """A slice within one operand of a concat, or that misses the padding, is a slice of that operand."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: axes.SliceOp, rewriter: PatternRewriter) -> None:
        inner, along = _along_the_same(op.x, op), op.along.data
        if not isinstance(inner, axes.PadOp | axes.ConcatOp):
            return
        lengths = [type.lengths[along] for type in inner.input_types]
        offset: Length = inner.before.data if isinstance(inner, axes.PadOp) else 0
        for x, length, begin in zip(
            inner.operands, lengths, accumulate(lengths, initial=offset), strict=False
        ):
            first = op.start.data - begin
            ends = first, first + (op.count - 1) * op.step.data
            if all(is_nonnegative(end) and is_nonnegative(length - 1 - end) for end in ends):
                replace(
                    op, AxesBuilder(rewriter.insert).slice(x, along, first, op.count, op.step.data), rewriter
                )
                return


class FlattenConcat(RewritePattern):
    """Empty operands go, and a concat that nothing else reads gives way to its own operands, if they fit.

    One that is too wide becomes a tree.
    """

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: axes.ConcatOp, rewriter: PatternRewriter) -> None:
        flat: list[SSAValue] = []
        for x in op.inputs:
            if isinstance(x.owner, axes.ConcatOp) and x.has_one_use() and _along_the_same(x, op):
                flat += x.owner.inputs
            elif type_of(x).lengths[op.along.data] != 0:
                flat.append(x)
        is_flatter = 0 < len(flat) <= MAX_PIECES and flat != list(op.inputs)
        if (is_flatter or (flat and len(op.inputs) > MAX_PIECES)) and op.needs_no_check:
            replace(op, AxesBuilder(rewriter.insert).concat(flat, op.along.data), rewriter)


class JoinSlices(RewritePattern):
    """Operands of a concat that lay side by side before they were sliced apart are one slice."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: axes.ConcatOp, rewriter: PatternRewriter) -> None:
        build, along = AxesBuilder(rewriter.insert), op.along.data
        joined: list[SSAValue] = list(op.inputs[:1])
        for x in op.inputs[1:]:
            a, b = joined[-1].owner, x.owner
            if (
                isinstance(a, axes.SliceOp)
                and isinstance(b, axes.SliceOp)
                and (a.x, a.step, a.start.data + a.count * a.step.data) == (b.x, b.step, b.start.data)
                and all(_along_the_same(piece.result, op) for piece in (a, b))
            ):
                joined[-1] = build.slice(a.x, along, a.start.data, a.count + b.count, a.step.data)
            else:
                joined.append(x)
        if len(joined) < len(op.inputs):
            replace(op, build.concat(joined, along), rewriter)


PATTERNS = [ComposeSlices(), ComposePads(), SliceOnePiece(), FlattenConcat(), JoinSlices()]
