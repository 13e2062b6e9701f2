"""Where the values that end a body go: into the caller's results, a variable, or a loop's own memory.

A kernel writes such a value straight to its destination, which updates variables and carried values in
place. Where that would destroy something still needed, a copy at the end of the body comes between.
"""

from collections.abc import Sequence

from xdsl.dialects import func
from xdsl.dialects.builtin import ArrayAttr, DictionaryAttr, StringAttr
from xdsl.ir import Block, Operation, SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern
from xdsl.rewriter import InsertPoint

from ngraph.dialects import kernels
from ngraph.dialects.diagnostics import error_at
from ngraph.dialects.functions import RESULT, result_names, updates
from ngraph.dialects.symbolic.lengths import symbols
from ngraph.dialects.tensors import measured_in
from ngraph.transforms.kernels.analysis.in_place import can_overwrite
from ngraph.transforms.kernels.builder import copy_of

_MAY_END_A_CALL = (
    *(kernels.LookupOp, kernels.RequireOp, kernels.MeasureOp, kernels.PrintOp),
    *(kernels.WhileOp, kernels.RepeatOp),  # Ctrl-C must be able to stop them.
)


def overwritten(last: Operation) -> Sequence[SSAValue | None]:
    """For each value that ends a body, the value whose memory it takes, if any."""
    owner = last.parent_op()
    if isinstance(owner, func.FuncOp):
        return [None if position is None else owner.args[position] for position in updates(owner)]
    assert owner is not None and last.parent is not None
    return [None, *last.parent.args] if isinstance(owner, kernels.WhileOp) else last.parent.args


class ProtectOldValues(RewritePattern):
    """Also keeps a call's commit point: no variable is written while an op that can fail is yet to run."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: func.ReturnOp | kernels.NextOp, rewriter: PatternRewriter) -> None:
        block = op.parent
        assert block is not None
        times = {inner: time for time, outer in enumerate(block.ops) for inner in outer.walk()}
        failing = (time for inner, time in times.items() if isinstance(inner, _MAY_END_A_CALL))
        commit = max(failing, default=-1) if isinstance(op, func.ReturnOp) else -1
        for position, (new, old) in enumerate(zip(op.operands, overwritten(op), strict=False)):
            kernel = new.owner
            if (
                old is None
                or not isinstance(kernel, kernels.KernelOp | kernels.JoinOp)
                or kernel not in times
            ):
                continue
            needed_until = max((times[use.operation] for use in old.uses), default=-1)
            if (
                isinstance(kernel, kernels.JoinOp)
                or times[kernel] <= commit
                or times[kernel] < needed_until
                or not can_overwrite(kernel, old, kernel.body.block.args[kernel.results.index(new)])
            ):
                op.operands[position] = rewriter.insert(copy_of(new)).results[0]


def _own_memory(value: SSAValue, block: Block | None, user: Operation) -> kernels.AllocOp:
    if not isinstance(value.owner, kernels.AllocOp) or value.owner.parent is not block:
        raise error_at(
            user, "each value that it passes on must come from a kernel beside it, and be passed once"
        )
    return value.owner


def _deliver(last: Operation | None, destinations: Sequence[SSAValue], rewriter: PatternRewriter) -> None:
    assert last is not None
    for position, destination in enumerate(destinations):
        rewriter.replace(_own_memory(last.operands[position], last.parent, last), [], [destination])
    last.operands = []


class ControlInPlace(RewritePattern):
    """A carried value lives in the memory of its first value. Other results get memory ahead of the op."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: kernels.ControlOp, rewriter: PatternRewriter) -> None:
        if not op.results:
            return
        carried = (
            []
            if isinstance(op, kernels.IfOp)
            else [_own_memory(x, op.parent, op).result for x in op.operands]
        )
        condition = op.operands[: 0 if isinstance(op, kernels.RepeatOp) else 1]
        state = carried[len(condition) :]
        others = [
            rewriter.insert(kernels.AllocOp.create(result_types=[t])).result
            for t in op.result_types[len(state) :]
        ]
        for block in (region.block for region in op.regions):
            last, slots = block.last_op, list(others)
            assert last is not None
            if isinstance(op, kernels.RepeatOp):
                for i, (stack, step) in enumerate(zip(others, last.operands[len(state) :], strict=True)):
                    slot = kernels.SlotOp.create(
                        operands=[stack], result_types=[step.type], properties={"step": op.counter}
                    )
                    slots[i] = rewriter.insert(slot, InsertPoint.at_start(block)).result
            _deliver(last, [*carried, *slots], rewriter)
            for argument, memory in zip(block.args, state, strict=True):
                argument.replace_all_uses_with(memory)
            while block.args:
                block.erase_arg(block.args[-1])
        regions = [op.detach_region(region) for region in op.regions]
        bare = type(op).create(operands=condition, properties=op.properties, regions=regions)
        rewriter.replace(op, bare, [*state, *others])


class ResultsInPlace(RewritePattern):
    """A result that updates no variable becomes a trailing argument, if the caller can know its size."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: func.ReturnOp, rewriter: PatternRewriter) -> None:
        function = op.parent_op()
        if not op.operands or not isinstance(function, func.FuncOp):
            return
        block, measured, delivered, destinations = function.body.block, measured_in(function), [], []
        attributes = list(function.arg_attrs or [DictionaryAttr({})] * len(block.args))
        written = {new for new, old in zip(op.operands, overwritten(op), strict=True) if old is not None}
        if written:
            first = next(other for other in block.ops if not written.isdisjoint(other.operands))
            rewriter.insert(kernels.CommitOp(), InsertPoint.before(first))
        for value, variable, name in zip(op.operands, overwritten(op), result_names(function), strict=True):
            if not measured.isdisjoint(symbols(kernels.type_of(value).shape)):
                _own_memory(value, block, op)
                rewriter.insert(kernels.KeepOp.create(operands=[value], properties={"key": StringAttr(name)}))
                continue
            delivered.append(value)
            if variable is None:
                attributes.append(DictionaryAttr({RESULT: StringAttr(name)}))
            destinations.append(variable or block.insert_arg(value.type, len(block.args)))
        op.operands = delivered
        _deliver(op, destinations, rewriter)
        function.arg_attrs, function.res_attrs = ArrayAttr(attributes), None
        function.update_function_type()
