"""Evaluates ops on small inline constants, by their NumPy meanings. Axes level in and out.

Weights are left alone, so that code never holds their values: `hoist-constants` sees to them.
"""

from dataclasses import dataclass

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ngraph.dialects import scalars
from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.symbolic.lengths import symbols
from ngraph.transforms.axes.analysis.folding_budget import SLIGHT, work
from ngraph.transforms.rewriting import AXES, Pass, rewrite


def _constant_operands(op: axes.AxesOp) -> list[axes.ConstantOp] | None:
    constants = [x.owner for x in op.operands if isinstance(x.owner, axes.ConstantOp)]
    return constants if len(constants) == len(op.operands) else None


class FoldSplats(RewritePattern):
    """Where each operand is one number repeated, so is the result, at any size."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: axes.ElementwiseOp | axes.ViewOp, rewriter: PatternRewriter) -> None:
        constants = _constant_operands(op)
        if isinstance(op, axes.PadOp) or not constants or not all(c.is_splat for c in constants):
            return
        if op.can_fail or not op.needs_no_check:
            return
        function = op.function if isinstance(op, axes.ElementwiseOp) else "cast"
        with np.errstate(all="ignore"):
            value = scalars.apply(function, [constant.array for constant in constants], op.type.dtype)
        rewriter.replace(op, axes.ConstantOp.of(value, op.type))


class FoldSmall(RewritePattern):
    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: axes.AxesOp, rewriter: PatternRewriter) -> None:
        constants = _constant_operands(op)
        if constants is None or isinstance(op, axes.ConstantOp | axes.WeightOp) or symbols(op.lengths_used()):
            return
        if isinstance(op, axes.BitcastOp):  # A literal cannot spell a NaN's bits, or a storage type.
            return
        sizes = [type.size for type in (op.type, *op.input_types)]
        if not all(isinstance(size, int) and 0 < size <= axes.INLINE_ELEMENTS for size in sizes):
            return
        if work(op) > SLIGHT:  # A window may be far larger than its tensor.
            return
        try:
            values = op.evaluate([constant.evaluate([], {}) for constant in constants], {})
        except scalars.ValueFailure:  # The call reports it.
            return
        rewriter.replace(op, axes.ConstantOp.of(values, op.type))


@dataclass(frozen=True)
class FoldConstants(Pass):
    name = "fold-constants"
    level = AXES

    def run(self, module: ModuleOp) -> None:
        rewrite(module, [FoldSplats(), FoldSmall()])
