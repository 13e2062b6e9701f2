"""Moves out of a loop the work that does not depend on what it carries. Axes level in and out.

An op on values from outside runs once, ahead of the loop. A dot of a scan's slice with such a value, as a
recurrent cell makes of its input, becomes one dot of the whole sequence, which reads the weights once.
"""

from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.attributes import fresh_name
from ngraph.dialects.symbolic.lengths import size_hint, symbols
from ngraph.dialects.tensor_axes import AxesBuilder, type_of
from ngraph.dialects.tensors import measured_in
from ngraph.transforms.rewriting import AXES, Pass, remove_dead_ops, rewrite

MAX_STEP_ELEMENTS = 2**16
"""A larger dot runs well enough by itself, and the scan may be there to save memory."""
MAX_STACK_ELEMENTS = 2**24


class HoistInvariant(RewritePattern):
    """A loop may take no steps, so an op that can fail stays inside."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: axes.ScanOp | axes.WhileOp, rewriter: PatternRewriter) -> None:
        measured = measured_in(op)
        for inner in list(op.body.ops):
            if not isinstance(inner, axes.AxesOp) or inner.can_fail:
                continue
            if measured and not measured.isdisjoint(symbols(inner.lengths_used())):
                continue
            if not any(op.is_ancestor(x.owner) for x in inner.operands):
                rewriter.insert(op.body.block.detach_op(inner))


class HoistStepDots(RewritePattern):
    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: axes.ScanOp, rewriter: PatternRewriter) -> None:
        block, (along, count) = op.body.block, op.steps.data
        slices = dict(zip(block.args[len(op.carried) :], op.read, strict=True))
        # What is known before the loop starts.
        ahead: dict[SSAValue, axes.AxesOp | None] = dict.fromkeys(slices)
        dots, measured = [], measured_in(op)
        for inner in block.ops:
            if (
                not isinstance(inner, axes.ElementwiseOp | axes.ViewOp | axes.DotOp)
                or not inner.needs_no_check
                or not measured.isdisjoint(symbols(inner.lengths_used()))
            ):
                continue
            stepping = [x for x in inner.operands if op.is_ancestor(x.owner)]
            size = size_hint(inner.type.size)
            if (
                not stepping
                or not all(x in ahead for x in stepping)
                or size * size_hint(count) > MAX_STACK_ELEMENTS
            ):
                continue
            if not isinstance(inner, axes.DotOp):
                ahead[inner.result] = inner
            elif len(stepping) == 1 and size <= MAX_STEP_ELEMENTS and along not in inner.type.names:
                dots.append(inner)
        if not dots or not op.needs_no_check:
            return
        build = AxesBuilder(rewriter.insert)
        values = [x for inner in block.walk() for x in (*inner.operands, *inner.results)]
        step = fresh_name(along, {name for x in (*values, *slices) for name in type_of(x).names})
        wholes: dict[SSAValue, SSAValue] = {
            x: build.rename(whole, {along: step}) for x, whole in slices.items()
        }
        for inner in [*filter(None, ahead.values()), *dots]:  # Those that no dot needs are dead.
            build.location = inner.location
            type = axes.TensorType.of({step: count} | inner.type.lengths, inner.type.dtype)
            operands = [wholes.get(x, x) for x in inner.operands]
            wholes[inner.result] = build.make(inner.__class__, operands, type, **inner.properties)
        read = [*op.read, *(build.rename(wholes[dot.result], {step: along}) for dot in dots)]
        for dot in dots:
            rewriter.replace(dot, [], [block.insert_arg(dot.type, len(block.args))])
        rewriter.replace(
            op, axes.ScanOp.of(op.steps.data, op.carried, read, op.detach_region(0), bool(op.reverse))
        )


@dataclass(frozen=True)
class HoistFromLoops(Pass):
    name = "hoist-from-loops"
    level = AXES

    def run(self, module: ModuleOp) -> None:
        if any(isinstance(op, axes.ScanOp | axes.WhileOp) for op in module.walk()):
            rewrite(module, [HoistInvariant()], repeat=False, inner_first=True)
            rewrite(module, [HoistStepDots()], repeat=False, inner_first=True)
            remove_dead_ops(module)
