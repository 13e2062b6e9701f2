"""Bufferizes the values that end a body: a function's results, updated variables and loop-carried values.

Each has a destination, which is the caller's memory, the variable's, or the loop's own. The kernel that
computes the value writes it straight there, so variables and carried values are updated in place. Where that
would destroy a value that is still live, a copy at the end of the body comes between.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from xdsl.dialects import func
from xdsl.dialects.builtin import ArrayAttr, DictionaryAttr, StringAttr
from xdsl.ir import Attribute, Block, Operation, SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern
from xdsl.rewriter import InsertPoint

from ngraph.dialects import kernels
from ngraph.dialects.diagnostics import error_at
from ngraph.dialects.functions import RESULT, result_names, updated_arguments
from ngraph.dialects.symbolic.lengths import symbols
from ngraph.dialects.tensors import measured_in
from ngraph.transforms.kernels.analysis.in_place import can_write_in_place
from ngraph.transforms.kernels.builder import copy_of

OPS_THAT_MAY_ABORT = (
    kernels.LookupOp,
    kernels.RequireOp,
    kernels.MeasureOp,
    kernels.PrintOp,
    kernels.WhileOp,
    kernels.RepeatOp,
)
"""The ops at which a call may end early. Loops are among them because Ctrl-C must be able to stop one."""


def overwritten_values(terminator: Operation) -> Sequence[SSAValue | None]:
    """Return, for a terminator's operands, the variable or the carried value that each replaces, or None.

    The list stops short of the operands for a loop's stacked results, and is empty for a branch.
    """
    owner = terminator.parent_op()
    if isinstance(owner, func.FuncOp):
        return [None if position is None else owner.args[position] for position in updated_arguments(owner)]
    assert terminator.parent is not None
    carried = terminator.parent.args
    if isinstance(owner, kernels.WhileOp):
        return [None, *carried]  # The first operand is the next condition.
    return carried


def allocate(type: Attribute, rewriter: PatternRewriter) -> SSAValue:
    """Insert a `kernels.alloc` before the matched op, and return its buffer."""
    return rewriter.insert(kernels.AllocOp.create(result_types=[type])).result


@dataclass
class CopyUnsafeUpdates(RewritePattern):
    """Insert a copy before a terminator for each update that its kernel cannot safely make in place.

    This also upholds a call's commit point: no variable is written while an op that may abort is yet to run.
    """

    in_place: Collection[Operation]
    """The kernels that are already known to be safe, and cannot fail."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: func.ReturnOp | kernels.NextOp, rewriter: PatternRewriter) -> None:
        assert op.parent is not None
        # A nested op has the time of the op in this block that contains it.
        times = {inner: time for time, outer in enumerate(op.parent.ops) for inner in outer.walk()}
        # Only a return updates variables. A loop's carried values are not seen after an abort.
        last_abort = -1
        if isinstance(op, func.ReturnOp):
            safe = {inner for kernel in self.in_place for inner in kernel.walk()}
            aborting = [
                inner for inner in times if isinstance(inner, OPS_THAT_MAY_ABORT) and inner not in safe
            ]
            abort_times = [times[inner] for inner in aborting]
            last_abort = max(abort_times, default=-1)

        for position, (new, old) in enumerate(zip(op.operands, overwritten_values(op), strict=False)):
            if (
                old is not None
                and new.owner not in self.in_place
                and _needs_copy(new, old, times, last_abort)
            ):
                copy = rewriter.insert(copy_of(new))
                op.operands[position] = copy.results[0]


def _needs_copy(new: SSAValue, old: SSAValue, times: Mapping[Operation, int], last_abort: int) -> bool:
    """Tell whether the kernel that computes `new` must not write it straight into the buffer of `old`."""
    writer = new.owner
    if not isinstance(writer, kernels.KernelOp | kernels.JoinOp) or writer not in times:
        return False  # No kernel in this block writes it, which `_require_local_alloc` will report.
    if isinstance(writer, kernels.JoinOp):
        return True  # Its pieces are written at different times.
    old_is_live_until = max((times[use.operation] for use in old.uses), default=-1)
    if times[writer] <= last_abort or times[writer] < old_is_live_until:
        return True
    out = writer.body.block.args[writer.results.index(new)]
    return not can_write_in_place(writer, old, out)


def _require_local_alloc(value: SSAValue, block: Block | None, user: Operation) -> kernels.AllocOp:
    """Return the allocation in `block` that defines a value, or else report an error at `user`."""
    if not isinstance(value.owner, kernels.AllocOp) or value.owner.parent is not block:
        raise error_at(
            user, "each value that it passes on must come from a kernel beside it, and be passed once"
        )
    return value.owner


def _write_to_destinations(
    terminator: Operation, destinations: Sequence[SSAValue], rewriter: PatternRewriter
) -> None:
    """Have each operand of a terminator written to its destination, and leave it with no operands."""
    for position, destination in enumerate(destinations):
        # Kernels are outlined by now, so replacing the value's allocation redirects the launch that writes
        # it.
        alloc = _require_local_alloc(terminator.operands[position], terminator.parent, terminator)
        rewriter.replace(alloc, [], [destination])
    terminator.operands = []


class BufferizeControlFlow(RewritePattern):
    """Make a loop or a branch write to buffers outside it, so that it passes no values.

    A carried value lives in the buffer of its initial value. Each other result gets a buffer before the op.
    """

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: kernels.ControlOp, rewriter: PatternRewriter) -> None:
        if not op.results:
            return
        # A while loop or a branch takes its condition first. A loop's other operands are its carried values.
        condition = [] if isinstance(op, kernels.RepeatOp) else [op.operands[0]]
        carried = list(op.operands[len(condition) :])
        # A while loop's body passes on its next condition, as well as its carried values.
        updated = [] if isinstance(op, kernels.IfOp) else list(op.operands)
        # The loop overwrites these buffers, so each must be its own, and not an argument or a weight.
        for value in updated:
            _require_local_alloc(value, op.parent, op)
        other_results = [allocate(each, rewriter) for each in op.result_types[len(carried) :]]

        for region in op.regions:
            block = region.block
            terminator = block.last_op
            assert terminator is not None
            if isinstance(op, kernels.RepeatOp):
                step_values = terminator.operands[len(carried) :]
                other_destinations = _insert_slots(op, other_results, step_values, rewriter)
            else:
                other_destinations = other_results
            _write_to_destinations(terminator, [*updated, *other_destinations], rewriter)
            for argument, buffer in zip(block.args, carried, strict=True):
                argument.replace_all_uses_with(buffer)
            while block.args:
                block.erase_arg(block.args[-1])

        regions = [op.detach_region(region) for region in op.regions]
        bufferized = type(op).create(operands=condition, properties=op.properties, regions=regions)
        rewriter.replace(op, bufferized, [*carried, *other_results])


def _insert_slots(
    loop: kernels.RepeatOp, stacks: Sequence[SSAValue], values: Sequence[SSAValue], rewriter: PatternRewriter
) -> list[SSAValue]:
    """Return the buffer for each value that a loop stacks, which is the present step's slot of its stack."""
    slots: list[SSAValue] = []
    for stack, value in zip(stacks, values, strict=True):
        slot = kernels.SlotOp.create(
            operands=[stack], result_types=[value.type], properties={"step": loop.counter}
        )
        rewriter.insert(slot, InsertPoint.at_start(loop.body.block))
        slots.append(slot.result)
    return slots


class BufferizeResults(RewritePattern):
    """Make a function return nothing, but write each result to its variable or to a new trailing argument.

    The caller cannot allocate a result with a data-dependent dimension, so that is kept in the arena instead.
    """

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: func.ReturnOp, rewriter: PatternRewriter) -> None:
        function = op.parent_op()
        if not op.operands or not isinstance(function, func.FuncOp):
            return
        block = function.body.block
        variables = overwritten_values(op)
        _insert_commit(op, variables, rewriter)

        data_dependent = measured_in(function)
        attributes = list(function.arg_attrs or [DictionaryAttr({})] * len(block.args))
        values = []
        destinations = []
        for value, variable, name in zip(op.operands, variables, result_names(function), strict=True):
            if not data_dependent.isdisjoint(symbols(kernels.type_of(value).shape)):
                _require_local_alloc(value, block, op)
                rewriter.insert(kernels.KeepOp.create(operands=[value], properties={"key": StringAttr(name)}))
                continue
            values.append(value)
            if variable is not None:
                destinations.append(variable)
            else:
                destinations.append(block.insert_arg(value.type, len(block.args)))
                attributes.append(DictionaryAttr({RESULT: StringAttr(name)}))

        op.operands = values
        _write_to_destinations(op, destinations, rewriter)
        function.arg_attrs = ArrayAttr(attributes)
        function.res_attrs = None
        function.update_function_type()


def _insert_commit(
    op: func.ReturnOp, variables: Sequence[SSAValue | None], rewriter: PatternRewriter
) -> None:
    """Insert a `kernels.commit` before the first op that writes a variable's new value, if any does.

    A commit is the call's point of no return: nothing after it can fail or be interrupted. The kernels are
    outlined by now, so the first op to take a new value's buffer as an operand is its writer.
    """
    pairs = zip(op.operands, variables, strict=True)
    new_values = {value for value, variable in pairs if variable is not None}
    if not new_values:
        return
    assert op.parent is not None
    first_writer = next(other for other in op.parent.ops if not new_values.isdisjoint(other.operands))
    rewriter.insert(kernels.CommitOp(), InsertPoint.before(first_writer))
