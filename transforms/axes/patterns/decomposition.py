"""Patterns that expand composite ops into primitives, and 16-bit float arithmetic into f32."""

from dataclasses import dataclass

from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.tensor_axes import halves


class DecomposeComposite(RewritePattern):
    """Replaces a composite op, such as softmax, with the ops that define it."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: axes.CompositeOp, rewriter: PatternRewriter) -> None:
        build = axes.AxesBuilder(rewriter.insert)
        result = op.decompose(build)
        rewriter.replace(op, [], [build.broadcast(result, op.type.lengths)])


@dataclass
class WidenHalves(RewritePattern):
    """Makes an op on 16-bit floats compute in f32, sums included, and round its result once."""

    keeps_contractions: bool
    """Whether dots and convolutions keep their 16-bit operands, which tensor cores read as they are."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: axes.AxesOp, rewriter: PatternRewriter) -> None:
        if not halves.is_arithmetic(op) or not halves.has_halves(op):
            return
        if self.keeps_contractions and isinstance(op, axes.DotOp | axes.ConvOp):
            return
        build = axes.AxesBuilder(rewriter.insert)
        wide = halves.compute_in_f32(build, op)
        rewriter.replace(op, [], [build.convert(wide, op.type.dtype)])
