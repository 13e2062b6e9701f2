"""Replaces each composite with its decomposition. Axes level in; only primitives out."""

from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ngraph.dialects import tensor_axes as axes
from ngraph.transforms.rewriting import AXES, Pass, rewrite


class DecomposeComposite(RewritePattern):
    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: axes.CompositeOp, rewriter: PatternRewriter) -> None:
        build = axes.AxesBuilder(rewriter.insert)
        rewriter.replace(op, [], [build.broadcast(op.decompose(build), op.type.lengths)])


@dataclass(frozen=True)
class Decompose(Pass):
    name = "decompose"
    level = AXES

    def run(self, module: ModuleOp) -> None:
        rewrite(module, [DecomposeComposite()])
