"""A rewrite of your own: an xDSL pattern that a transformer runs on each computation."""

from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

import ngraph as ng
from ngraph.dialects import tensor_axes as axes


class CancelLogOfExp(RewritePattern):
    """The rewrite of log(exp(x)) to x. ngraph won't make it, as the answer changes where exp overflows."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: axes.ElementwiseOp, rewriter: PatternRewriter):
        inner = op.inputs[0].owner
        if op.function == "log" and isinstance(inner, axes.ElementwiseOp) and inner.function == "exp":
            build = axes.AxesBuilder(rewriter.insert)
            x = build.reorder(inner.inputs[0], op.type.names)  # It must have the result's order of axes.
            rewriter.replace(op, [], [x])


x = ng.placeholder(())
y = ng.log(ng.exp(x)) + 1

with ng.transformers.make_transformer() as transformer:
    print("as written:", transformer.computation(y, x)(1000))
    transformer.register_graph_pass(CancelLogOfExp())
    rewritten = transformer.computation(y, x)
    print("rewritten:", rewritten(1000))
    print(rewritten)
