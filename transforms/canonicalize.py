"""Removes dead ops and ops with no effect, and gives common forms one spelling. Axes level in and out."""

from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ngraph.dialects import tensor_axes as axes
from ngraph.transforms.rewriting import AXES, Pass, rewrite


def _is_splat_of(value: SSAValue, number: float) -> bool:
    constant = value.owner
    return isinstance(constant, axes.ConstantOp) and constant.is_splat and bool(constant.array == number)


def _unchanged_operand(op: axes.AxesOp) -> SSAValue | None:
    """The operand whose elements are the op's result, given that their types agree."""
    match op:
        case axes.BroadcastOp() | axes.ReorderOp() | axes.PadOp() | axes.ReduceOp():
            return op.x
        case axes.RenameOp() if op.old == op.new:
            return op.x
        case axes.SliceOp() if (op.start.data, op.step.data) == (0, 1):
            return op.x
        case axes.ConcatOp(inputs=[x]) | axes.ElementwiseOp(function="cast" | "stop_gradient", inputs=[x]):
            return x
        # Not x + 0, which turns -0.0 into 0.0.
        case axes.ElementwiseOp(function="mul" | "div" | "pow", inputs=[x, y]) if _is_splat_of(y, 1):
            return x
        case axes.ElementwiseOp(function="mul", inputs=[x, y]) if _is_splat_of(x, 1):
            return y
    return None


class RemoveIdentity(RewritePattern):
    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: axes.AxesOp, rewriter: PatternRewriter) -> None:
        x = _unchanged_operand(op)
        if x is not None and x.type == op.type and all(check.is_proven for check in op.all_requirements()):
            rewriter.replace(op, [], [x])


class ComposeRenames(RewritePattern):
    """rename(rename(x, A -> B), B -> C)  becomes  rename(x, A -> C)"""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: axes.RenameOp, rewriter: PatternRewriter) -> None:
        inner = op.x.owner
        if not isinstance(inner, axes.RenameOp):
            return
        outer = dict(zip(op.source.names, op.renamed, strict=True))
        build = axes.AxesBuilder(rewriter.insert)
        renamed = build.rename(
            inner.x, {a: outer[b] for a, b in zip(inner.source.names, inner.renamed, strict=True)}
        )
        rewriter.replace(op, [], [build.broadcast(renamed, op.type.lengths)])


class ComposeBroadcasts(RewritePattern):
    """A broadcast or reorder of another is one."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: axes.BroadcastOp | axes.ReorderOp, rewriter: PatternRewriter) -> None:
        if isinstance(inner := op.x.owner, axes.BroadcastOp | axes.ReorderOp):
            rewriter.replace(op, [], [axes.AxesBuilder(rewriter.insert).broadcast(inner.x, op.type.lengths)])


class ExpandSmallPower(RewritePattern):
    """pow(x, 2)  becomes  x * x, and likewise for 3: exporters write layer norm and GELU with them."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: axes.ElementwiseOp, rewriter: PatternRewriter) -> None:
        if op.function != "pow":
            return
        x, exponent = op.inputs
        for count in (2, 3):
            if _is_splat_of(exponent, count):
                build, power = axes.AxesBuilder(rewriter.insert), x
                for _ in range(count - 1):
                    power = build.apply("mul", power, x)
                rewriter.replace(op, [], [build.broadcast(power, op.type.lengths)])


class DropUnusedStacks(RewritePattern):
    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: axes.ScanOp, rewriter: PatternRewriter) -> None:
        kept = [result.index for result in op.results if result.index < len(op.carried) or result.uses]
        last = op.body.block.last_op
        if len(kept) == len(op.results) or last is None:
            return
        last.operands = [last.operands[position] for position in kept]
        scan = axes.ScanOp.of(op.steps.data, op.carried, op.read, op.detach_region(0), bool(op.reverse))
        results = dict(zip(kept, scan.results, strict=True))
        rewriter.replace(op, scan, [results.get(position) for position in range(len(op.results))])


@dataclass(frozen=True)
class Canonicalize(Pass):
    name = "canonicalize"
    level = AXES

    def run(self, module: ModuleOp) -> None:
        rewrite(
            module,
            [RemoveIdentity(), ComposeRenames(), ComposeBroadcasts(), ExpandSmallPower(), DropUnusedStacks()],
        )
