"""Moves out of a loop the kernels that give the same in every step. Layout level in and out.

After `hoist-from-loops` those left are conversions, such as the packing of a variable.
"""

from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern
from xdsl.rewriter import InsertPoint, Rewriter

from ngraph.dialects import kernels
from ngraph.dialects.tensors import measured_in
from ngraph.transforms.rewriting import LAYOUT, Pass, rewrite


def _is_invariant(op: Operation, loop: kernels.RepeatOp | kernels.WhileOp, changing: set[str]) -> bool:
    if not isinstance(op, kernels.KernelOp):
        return isinstance(op, kernels.WeightOp | kernels.ConstantOp)
    # A loop may take no steps, and then nothing in it may fail.
    if not op.results or op.can_fail or not all(map(kernels.is_only_read, op.results)):
        return False
    if not changing.isdisjoint(kernels.symbols_in(op)):
        return False
    return not any(loop.is_ancestor(x.owner) for x in op.inputs())


class HoistFromLoop(RewritePattern):
    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: kernels.RepeatOp | kernels.WhileOp, rewriter: PatternRewriter) -> None:
        changing = measured_in(op) | ({op.symbol} if isinstance(op, kernels.RepeatOp) else set())
        for inner in list(op.body.ops):
            if isinstance(inner, kernels.RequireOp):  # What follows may need it, without naming its symbols.
                return
            if _is_invariant(inner, op, changing):
                inner.detach()
                Rewriter.insert_op(inner, InsertPoint.before(op))
                rewriter.notify_op_modified(op)


@dataclass(frozen=True)
class HoistInvariants(Pass):
    name = "hoist-invariants"
    level = LAYOUT

    def run(self, module: ModuleOp) -> None:
        rewrite(module, [HoistFromLoop()], repeat=False, inner_first=True)
