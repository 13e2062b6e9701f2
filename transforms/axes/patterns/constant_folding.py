"""Patterns that replace an op on inline constants with its result."""

import numpy as np
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ngraph.dialects import scalars
from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.symbolic.lengths import symbols
from ngraph.transforms.axes.analysis.folding_budget import NEGLIGIBLE_WORK, evaluation_work


def _constant_operands(op: axes.AxesOp) -> list[axes.ConstantOp] | None:
    """Return the `axes.constant` op that defines each operand, or None if some operand has none."""
    constants = [x.owner for x in op.operands if isinstance(x.owner, axes.ConstantOp)]
    return constants if len(constants) == len(op.operands) else None


class FoldSplats(RewritePattern):
    """Folds an elementwise op or a view whose operands are all splats: one number repeated, at any size."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: axes.ElementwiseOp | axes.ViewOp, rewriter: PatternRewriter) -> None:
        if isinstance(op, axes.PadOp):  # Its fill is a second number.
            return
        constants = _constant_operands(op)
        if not constants or not all(constant.is_splat for constant in constants):
            return
        # Folding would lose a run-time error: an integer division by zero, or a failed shape check.
        if op.can_fail or not op.needs_no_check:
            return
        # A view leaves the number as it is, and so does a cast to the same type.
        function = op.function if isinstance(op, axes.ElementwiseOp) else "cast"
        with np.errstate(all="ignore"):
            value = scalars.apply(function, [constant.array for constant in constants], op.type.dtype)
        rewriter.replace(op, axes.ConstantOp.of(value, op.type))


class FoldSmallConstants(RewritePattern):
    """Evaluates an op with NumPy, if its operands are constants and its result is small enough to inline."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: axes.AxesOp, rewriter: PatternRewriter) -> None:
        if isinstance(op, axes.ConstantOp | axes.WeightOp):
            return
        if isinstance(op, axes.BitcastOp):  # A literal cannot spell a NaN's bits, or a storage type.
            return
        constants = _constant_operands(op)
        if constants is None or symbols(op.lengths_used()):
            return
        sizes = [type.size for type in (op.type, *op.input_types)]
        if not all(isinstance(size, int) and 0 < size <= axes.INLINE_ELEMENTS for size in sizes):
            return
        if evaluation_work(op) > NEGLIGIBLE_WORK:  # A window may be far larger than its tensor.
            return
        try:
            values = op.evaluate([constant.evaluate([], {}) for constant in constants], {})
        except scalars.ValueFailure:  # A bad index or a division by zero is reported at run time.
            return
        rewriter.replace(op, axes.ConstantOp.of(values, op.type))
