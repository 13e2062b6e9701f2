"""Patterns that expand composite ops into primitives, and 16-bit float arithmetic into f32."""

from dataclasses import dataclass

from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.tensor_axes import halves
from ngraph.support.dtypes import F32
from ngraph.transforms.axes.query_blocks import QueryBlocks, long_query_axis


@dataclass
class DecomposeComposite(RewritePattern):
    """Replaces a composite op, such as softmax, with the ops that define it."""

    keeps_attention: bool = False
    """Whether attention stays whole where it can become a flash attention kernel."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: axes.CompositeOp, rewriter: PatternRewriter) -> None:
        if self.keeps_attention and isinstance(op, axes.AttentionOp) and _may_be_fused(op):
            return
        build = axes.AxesBuilder(rewriter.insert)
        result = op.decompose(build)
        rewriter.replace(op, [], [build.broadcast(result, op.type.lengths)])


def _may_be_fused(op: axes.AttentionOp) -> bool:
    """Tell whether an op is in f32, and nothing else needs its scores, as a gradient does."""
    return op.type.dtype == F32 and op.factors is None and op.x.has_one_use()


class BlockAttentionWithFactors(RewritePattern):
    """Decomposes a long attention with dropout in blocks of queries, since no one kernel computes it."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: axes.AttentionOp, rewriter: PatternRewriter) -> None:
        queries = long_query_axis(op)
        if op.factors is None or queries is None:
            return
        build = axes.AxesBuilder(rewriter.insert)
        build.inherit_origin(op)
        blocks = QueryBlocks(op, queries)
        results = blocks.accumulate(
            build, [blocks.result], lambda block: [block.attention().decompose(build)]
        )
        rewriter.replace(op, [], results)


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
