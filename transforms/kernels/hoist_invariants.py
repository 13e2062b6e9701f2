"""Moves loop-invariant kernels out of their loops.

    repeat ?t in 10 {                           %p = kernel pack(%w)
      %p = kernel pack(%w)          becomes     repeat ?t in 10 {
      %y = kernel dot(%h, %p)                     %y = kernel dot(%h, %p)
    }                                           }

`hoist-from-loops` has done the same at the axes level, so what is left to move is layout conversions, such as
the packing of a variable. The input and the output are at the layout level.
"""

from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern
from xdsl.rewriter import InsertPoint, Rewriter

from ngraph.dialects import kernels
from ngraph.dialects.tensors import measured_in
from ngraph.transforms.rewriting import LAYOUT, Pass, rewrite


def _can_hoist(op: Operation, loop: kernels.RepeatOp | kernels.WhileOp, loop_symbols: set[str]) -> bool:
    """Tell whether an op is loop-invariant and safe to run early. `loop_symbols` change in each iteration."""
    if not isinstance(op, kernels.KernelOp):
        return isinstance(op, kernels.WeightOp | kernels.ConstantOp)
    if op.can_fail:  # The loop may run no iterations, and then nothing in it may fail.
        return False
    # A result that is passed on or joined, and not just read by kernels, must be written in each iteration.
    if not op.results or not all(kernels.is_only_read(result) for result in op.results):
        return False
    if not loop_symbols.isdisjoint(kernels.symbols_in(op)):
        return False
    return not any(loop.is_ancestor(tensor.owner) for tensor in op.inputs())


class HoistFromLoop(RewritePattern):
    """Move the invariant ops of one loop's body to just before the loop."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: kernels.RepeatOp | kernels.WhileOp, rewriter: PatternRewriter) -> None:
        # A data-dependent dimension that is measured in the loop changes with each iteration, as the counter
        # does.
        loop_symbols = set(measured_in(op))
        if isinstance(op, kernels.RepeatOp):
            loop_symbols.add(op.symbol)
        for inner in list(op.body.ops):
            if isinstance(inner, kernels.RequireOp):
                return  # A later kernel may rely on this check without naming any of its symbols.
            if _can_hoist(inner, op, loop_symbols):
                inner.detach()
                Rewriter.insert_op(inner, InsertPoint.before(op))
                rewriter.notify_op_modified(op)


@dataclass(frozen=True)
class HoistInvariants(Pass):
    """The `hoist-invariants` pass."""

    name = "hoist-invariants"
    level = LAYOUT

    def run(self, module: ModuleOp) -> None:
        rewrite(module, [HoistFromLoop()], repeat=False, inner_first=True)
