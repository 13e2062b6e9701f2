"""What a loop or a branch computes for nothing."""

from collections.abc import Iterable, Sequence

from xdsl.ir import Block, Operation, OpResult, SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern
from xdsl.rewriter import InsertPoint

from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.tensors import measured_in
from ngraph.transforms.axes.analysis.constants import splat


def _carried(op: axes.ScanOp | axes.WhileOp) -> Iterable[tuple[SSAValue, SSAValue, SSAValue, SSAValue]]:
    """Each carried value: its first, as the body takes it, as the body yields it, and its last."""
    following = axes.yielded(op.body)[isinstance(op, axes.WhileOp) :]
    return zip(op.carried, op.body.block.args, following, op.results, strict=False)


class SkipUnchanged(RewritePattern):
    """A carried value that every step passes on as it is stays its first value."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: axes.ScanOp | axes.WhileOp, rewriter: PatternRewriter) -> None:
        for first, taken, following, last in _carried(op):
            if following is taken and op.needs_no_check:  # Or its check could go with its last use.
                rewriter.replace_all_uses_with(taken, first)
                rewriter.replace_all_uses_with(last, first)


def _inputs(op: Operation) -> list[SSAValue]:
    return [*op.operands, *axes.captured(op)]


def _is_kept(result: OpResult) -> bool:
    """An op that has an effect stays though none is used, and needs one."""
    return bool(result.first_use) or (not result.index and axes.has_effect(result.op))


def _needed(op: axes.ScanOp | axes.WhileOp | axes.IfOp) -> set[SSAValue]:
    """The values inside that its used results depend on, in this step or a later one."""
    is_while = isinstance(op, axes.WhileOp)
    pending = list(axes.yielded(op.regions[0])[:is_while])
    for region in op.regions:
        pending += [
            y
            for y, result in zip(axes.yielded(region)[is_while:], op.results, strict=True)
            if _is_kept(result)
        ]
        pending += [x for inner in region.ops if axes.has_effect(inner) for x in _inputs(inner)]
        pending += [inner.x for inner in region.ops if isinstance(inner, axes.MeasureOp)]
    sources = (
        {} if isinstance(op, axes.IfOp) else {taken: following for _, taken, following, _ in _carried(op)}
    )
    needed: set[SSAValue] = set()
    while pending:
        if (value := pending.pop()) not in needed and op.is_ancestor(owner := value.owner):
            needed.add(value)
            if isinstance(owner, Operation):
                pending += _inputs(owner)
            elif value in sources:
                pending.append(sources[value])
    return needed


class DropUnused(RewritePattern):
    """Results that nothing uses go, with the carried values and the slices that only they need."""

    @op_type_rewrite_pattern
    def match_and_rewrite(
        self, op: axes.ScanOp | axes.WhileOp | axes.IfOp, rewriter: PatternRewriter
    ) -> None:
        needed, arguments = _needed(op), op.regions[0].block.args
        count = 0 if isinstance(op, axes.IfOp) else len(op.carried)
        kept = [
            r.index for r in op.results if _is_kept(r) or (r.index < count and arguments[r.index] in needed)
        ]
        # A slice that is not used may still have its length checked.
        read = [x.index for x in arguments[count:] if x in needed or not op.needs_no_check]
        taken = [*(i for i in kept if i < count), *read]
        if len(kept) == len(op.results) and len(taken) == len(arguments):
            return
        condition = isinstance(op, axes.WhileOp)
        for region in op.regions:
            _prune(region.block, taken, [*range(condition), *(condition + i for i in kept)], rewriter)
        regions = [op.detach_region(region) for region in op.regions]
        if isinstance(op, axes.ScanOp):
            carried, slices = (
                [op.operands[i] for i in part] for part in (taken[: len(taken) - len(read)], read)
            )
            new: Operation = axes.ScanOp.of(op.steps.data, carried, slices, regions[0], bool(op.reverse))
        else:
            operands = [op.condition, *(op.operands[1 + i] for i in taken)]
            new = op.create(
                operands=operands, result_types=[op.result_types[i] for i in kept], regions=regions
            )
        results = dict(zip(kept, new.results, strict=True))
        rewriter.replace(op, new, [results.get(position) for position in range(len(op.results))])


def _prune(block: Block, arguments: Sequence[int], yields: Sequence[int], rewriter: PatternRewriter) -> None:
    """Keep these of a body's arguments and of the values that it yields."""
    *ops, last = block.ops
    last.operands = [last.operands[position] for position in yields]
    for op in reversed(ops):
        stays = isinstance(op, axes.MeasureOp | axes.RequireOp) or axes.has_effect(op)
        if not stays and not any(result.first_use for result in op.results):
            rewriter.erase(op)
    for argument in [x for x in block.args if x.index not in arguments]:
        block.erase_arg(argument)


class InlineBranch(RewritePattern):
    """A branch on a constant is the body that it takes."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: axes.IfOp, rewriter: PatternRewriter) -> None:
        if (condition := splat(op.condition)) is not None and not measured_in(op):  # Its symbols may clash.
            *ops, last = (block := op.regions[0 if condition else 1].block).ops
            rewriter.insert([block.detach_op(inner) for inner in ops], InsertPoint.before(op))
            rewriter.replace(op, [], list(last.operands))


PATTERNS = [SkipUnchanged(), DropUnused(), InlineBranch()]
