"""Canonicalization patterns that remove needless work from loops and branches."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from xdsl.ir import Block, Operation, OpResult, SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern
from xdsl.rewriter import InsertPoint

from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.tensors import measured_in
from ngraph.transforms.axes.analysis.constants import splat
from ngraph.transforms.axes.editing import is_defined_inside, operands_and_captures

Loop = axes.ScanOp | axes.WhileOp
LoopOrBranch = axes.ScanOp | axes.WhileOp | axes.IfOp


class _Carried(NamedTuple):
    """The four SSA values that stand for one loop-carried value."""

    initial: SSAValue
    argument: SSAValue
    yielded: SSAValue
    result: SSAValue


def _yielded_conditions(op: LoopOrBranch) -> int:
    """Return how many values a body yields ahead of the op's results: a while's next condition, or none."""
    return 1 if isinstance(op, axes.WhileOp) else 0


def _carried_values(loop: Loop) -> Iterator[_Carried]:
    yielded = axes.yielded(loop.body)[_yielded_conditions(loop) :]
    # A scan's slices and stacked outputs come after the carried values, so the zip stops short of them.
    for values in zip(loop.carried, loop.body.block.args, yielded, loop.results, strict=False):
        yield _Carried(*values)


class ForwardInvariantCarry(RewritePattern):
    """Replaces a carried value that every step yields unchanged with its initial value."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: axes.ScanOp | axes.WhileOp, rewriter: PatternRewriter) -> None:
        for carried in _carried_values(op):
            # Without its last use the loop would be dead, and any run-time shape check would go with it.
            if carried.yielded is carried.argument and op.needs_no_check:
                rewriter.replace_all_uses_with(carried.argument, carried.initial)
                rewriter.replace_all_uses_with(carried.result, carried.initial)


def _is_live_result(result: OpResult) -> bool:
    """Tell whether a result must stay. An op with a side effect keeps its first, since it needs one."""
    if result.first_use is not None:
        return True
    return result.index == 0 and axes.has_effect(result.op)


def _liveness_roots(op: LoopOrBranch) -> list[SSAValue]:
    """Return the values that an op's bodies must compute: for its condition, live results and effects."""
    conditions = _yielded_conditions(op)
    roots: list[SSAValue] = []
    for region in op.regions:
        yielded = axes.yielded(region)
        roots += yielded[:conditions]
        for value, result in zip(yielded[conditions:], op.results, strict=True):
            if _is_live_result(result):
                roots.append(value)
        for inner in region.ops:
            if axes.has_effect(inner) or isinstance(inner, axes.MeasureOp):
                roots += operands_and_captures(inner)
    return roots


def _live_values(op: LoopOrBranch) -> set[SSAValue]:
    """Return the values inside an op that its liveness roots depend on, in the same step or a later one."""
    back_edges: dict[SSAValue, SSAValue] = {}
    if not isinstance(op, axes.IfOp):
        back_edges = {carried.argument: carried.yielded for carried in _carried_values(op)}
    live: set[SSAValue] = set()
    worklist = _liveness_roots(op)
    while worklist:
        value = worklist.pop()
        if value in live or not is_defined_inside(value, op):
            continue
        live.add(value)
        if isinstance(value.owner, Operation):
            worklist += operands_and_captures(value.owner)
        elif value in back_edges:
            worklist.append(back_edges[value])
    return live


class DropDeadResults(RewritePattern):
    """Removes the unused results of a loop or a branch, and the carried values and slices only they need."""

    @op_type_rewrite_pattern
    def match_and_rewrite(
        self, op: axes.ScanOp | axes.WhileOp | axes.IfOp, rewriter: PatternRewriter
    ) -> None:
        live = _live_values(op)
        arguments = op.regions[0].block.args
        carried_count = 0 if isinstance(op, axes.IfOp) else len(op.carried)

        # These lists hold positions. A carried value has the same one among the arguments and the results.
        kept_carried = [
            i for i in range(carried_count) if _is_live_result(op.results[i]) or arguments[i] in live
        ]
        kept_outputs = [result.index for result in op.results[carried_count:] if _is_live_result(result)]
        # A scan may check the length of a sequence at run time, even if the body ignores its slices.
        kept_slices = [x.index for x in arguments[carried_count:] if x in live or not op.needs_no_check]
        kept_results = kept_carried + kept_outputs
        kept_arguments = kept_carried + kept_slices
        if len(kept_results) == len(op.results) and len(kept_arguments) == len(arguments):
            return

        conditions = _yielded_conditions(op)
        kept_yields = [*range(conditions), *(conditions + i for i in kept_results)]
        for region in op.regions:
            _prune_body(region.block, kept_arguments, kept_yields, rewriter)
        regions = [op.detach_region(region) for region in op.regions]

        new_op: Operation
        if isinstance(op, axes.ScanOp):
            initial = [op.operands[i] for i in kept_carried]
            sequences = [op.operands[i] for i in kept_slices]
            new_op = axes.ScanOp.of(op.steps.data, initial, sequences, regions[0], bool(op.reverse))
        else:
            condition, *initial = op.operands
            new_op = op.create(
                operands=[condition, *(initial[i] for i in kept_carried)],
                result_types=[op.result_types[i] for i in kept_results],
                regions=regions,
            )
        new_results = dict(zip(kept_results, new_op.results, strict=True))
        rewriter.replace(op, new_op, [new_results.get(i) for i in range(len(op.results))])


def _prune_body(
    block: Block, kept_arguments: Sequence[int], kept_yields: Sequence[int], rewriter: PatternRewriter
) -> None:
    """Keep a body's arguments and yielded values at the given positions, and erase the ops left dead."""
    *ops, terminator = block.ops
    terminator.operands = [terminator.operands[position] for position in kept_yields]
    for op in reversed(ops):
        # A measure defines a dimension and a require checks one, so neither has a result to keep it live.
        must_stay = isinstance(op, axes.MeasureOp | axes.RequireOp) or axes.has_effect(op)
        if not must_stay and not any(result.first_use for result in op.results):
            rewriter.erase(op)
    dead_arguments = [x for x in block.args if x.index not in kept_arguments]
    for argument in dead_arguments:
        block.erase_arg(argument)


class InlineConstantBranch(RewritePattern):
    """Replaces a branch on a constant condition with the body that it takes."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: axes.IfOp, rewriter: PatternRewriter) -> None:
        condition = splat(op.condition)
        if condition is None:
            return
        if measured_in(op):  # Once inlined, its data-dependent dimensions could clash with those outside.
            return
        block = op.then.block if condition else op.otherwise.block
        *ops, terminator = block.ops
        rewriter.insert([block.detach_op(inner) for inner in ops], InsertPoint.before(op))
        rewriter.replace(op, [], list(terminator.operands))


PATTERNS = [ForwardInvariantCarry(), DropDeadResults(), InlineConstantBranch()]
