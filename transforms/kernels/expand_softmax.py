"""Writes out the softmax of an attention that `fuse-attention` has not fused. Layout level in and out.

                                             kernel [M] {
kernel [M] {                                   peak  = stage [N] max { score }
  w = softmax [N] { score }      becomes       total = stage [N] sum { out[M, N] = exp(score - peak) }
  stage [N] { out[M, N] = w[N] }               stage [N] { out[M, N] = out[M, N] * (1 / total) }
}                                            }
"""

from dataclasses import dataclass

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ngraph.dialects import kernels
from ngraph.dialects.attributes import LiteralAttr
from ngraph.dialects.symbolic.lengths import substitute, variable
from ngraph.support.dtypes import BOOL, F32, I64, DType
from ngraph.transforms.kernels.analysis.attention import SoftmaxKernel
from ngraph.transforms.kernels.builder import BodyBuilder, empty_kernel
from ngraph.transforms.rewriting import LAYOUT, Pass, rewrite


def _number(body: BodyBuilder, value: float, dtype: DType = F32) -> SSAValue:
    return body.scalar(LiteralAttr.of(value, dtype), dtype)


def _score(body: BodyBuilder, softmax: kernels.SoftmaxOp) -> SSAValue:
    """Build a copy of a softmax's body, and return the score, or -inf if its key is not visible."""
    clones: dict[SSAValue, SSAValue] = {}
    *ops, end = softmax.body.ops
    body.block.add_ops([op.clone(clones) for op in ops])
    score = clones[end.operands[0]]
    for slack in softmax.visible.data:
        is_hidden = body.apply("less", [body.index(slack, I64), _number(body, 0, I64)], BOOL)
        score = body.apply("where", [is_hidden, _number(body, -np.inf), score], F32)
    return score


class ExpandSoftmaxKernel(RewritePattern):
    """Replace a kernel that writes a softmax's weights with one of three stages."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: kernels.KernelOp, rewriter: PatternRewriter) -> None:
        found = SoftmaxKernel.match(op)
        if found is None:
            return
        softmax = found.softmax
        (key_axis,) = softmax.lengths
        place = [substitute(index, {found.key_axis: variable(key_axis)}) for index in found.write.at.data]
        expanded, out = empty_kernel(op.lengths, kernels.type_of(op.results[0]))
        body = BodyBuilder(expanded.body.block)

        # The two bounds of a safe softmax change only a row that is all -inf, whose powers are then 0.
        peak = body.reduce("max", softmax.lengths, lambda inner: _score(inner, softmax))
        if softmax.safe:
            peak = body.apply("max", [peak, _number(body, float(np.finfo(F32).min))], F32)

        def power(inner: BodyBuilder) -> SSAValue:
            value = inner.apply("exp", [inner.apply("sub", [_score(inner, softmax), peak], F32)], F32)
            inner.write(value, out, place)
            return value

        total = body.reduce("sum", softmax.lengths, power)
        if softmax.safe:
            total = body.apply("max", [total, _number(body, 1)], F32)
        reciprocal = body.apply("div", [_number(body, 1), total], F32)

        stage = body.stage(softmax.lengths)
        weight = stage.apply("mul", [stage.read(out, place), reciprocal], F32)
        if softmax.lenient:
            is_nan = stage.apply("not_equal", [weight, weight], BOOL)
            weight = stage.apply("where", [is_nan, _number(stage, 0), weight], F32)
        stage.write(weight, out, place)
        stage.end()
        rewriter.replace(op, expanded)


@dataclass(frozen=True)
class ExpandSoftmax(Pass):
    """The `expand-softmax` pass."""

    name = "expand-softmax"
    level = LAYOUT

    def run(self, module: ModuleOp) -> None:
        rewrite(module, [ExpandSoftmaxKernel()], repeat=False)
