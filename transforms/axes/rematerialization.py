"""Makes a backward pass compute some forward values again, so that they need not be kept until then.

    %g = axes.gelu %h                        %g = axes.gelu %h
    ...                          becomes     ...
    %dw = axes.dot %g, %dy                   %b = axes.barrier %h
                                             %again = axes.gelu %b
                                             %dw = axes.dot %again, %dy

The values are those within an `axes.checkpoint`, and large ones that are cheap to compute from what is kept
anyway. The barrier stops later passes from merging the two computations.
"""

from collections.abc import Callable, Iterable, Sequence

from xdsl.ir import Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from ngraph.dialects import scalars
from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.symbolic.lengths import size_hint
from ngraph.dialects.tensor_axes import type_of
from ngraph.transforms.axes.editing import builder_at, operands_and_captures

MIN_ELEMENTS = 2**20
"""The size below which a cheap value is kept. It takes little memory, and may still be in the cache."""
FORMULA_COST = 32
"""The instructions for each element of a GELU or of a random tensor."""
MAX_CHAIN_COST = 56
"""The most instructions for each element that one value is worth computing again."""


def _cost_per_element(op: Operation) -> int | None:
    """Return the instructions for each element of a result, or None if the op combines several elements."""
    if isinstance(op, axes.ElementwiseOp):
        return max(scalars.FUNCTIONS[op.function].cost, 1)
    if isinstance(op, axes.GeluOp | axes.RandomOp):
        return FORMULA_COST
    return 0 if isinstance(op, axes.ViewOp) else None


def checkpointed(ops: Sequence[Operation]) -> set[Operation]:
    """Return those of some ordered ops that lie between the inputs and the result of a checkpoint."""
    checkpoints = [op for op in ops if isinstance(op, axes.CheckpointOp)]
    if not checkpoints:
        return set()
    times = {op: time for time, op in enumerate(ops)}

    def before_result(checkpoint: axes.CheckpointOp) -> set[Operation]:
        inputs = set(checkpoint.inputs)
        return _ancestors([checkpoint.x], lambda x: x.owner in times and x not in inputs)

    found: set[Operation] = set()
    for checkpoint in checkpoints:
        reached: set[SSAValue] = set(checkpoint.inputs)
        for op in sorted(before_result(checkpoint), key=times.__getitem__):
            if not reached.isdisjoint(operands_and_captures(op)) and not axes.communicates(op):
                reached.update(op.results)
                found.add(op)
    return found - set(checkpoints)


def _ancestors(values: Iterable[SSAValue], follows: Callable[[SSAValue], bool]) -> set[Operation]:
    """Return the ops that some values depend on, going back only through the values that pass a test."""
    found: set[Operation] = set()
    worklist = list(values)
    while worklist:
        x = worklist.pop()
        if isinstance(x.owner, Operation) and x.owner not in found and follows(x):
            found.add(x.owner)
            worklist += operands_and_captures(x.owner)
    return found


def _is_large(x: SSAValue) -> bool:
    return size_hint(type_of(x).size) >= MIN_ELEMENTS


def _cheap_ops(forward: Sequence[Operation], kept: set[SSAValue]) -> set[Operation]:
    """Return the ops that give large values in `kept` from other such values, with the ops on the way."""
    views = [op for op in reversed(forward) if isinstance(op, axes.ViewOp)]
    for view in views:  # A view is kept by keeping its operand.
        if view.result in kept:
            kept.add(view.x)

    chosen: set[Operation] = set()
    chains: dict[SSAValue, list[Operation]] = {}
    """The ops that give each large value from what is kept, if few and cheap ones do."""
    for op in forward:
        if not isinstance(op, axes.AxesOp) or _cost_per_element(op) is None or not _is_large(op.result):
            continue
        # A block's argument is in memory throughout.
        large = [x for x in op.operands if _is_large(x) and isinstance(x.owner, Operation)]
        if not all(x in kept or x in chains for x in large):
            continue
        chain = [*dict.fromkeys(each for x in large for each in chains.get(x, [])), op]
        cost = sum(_cost_per_element(each) or 0 for each in chain)
        if cost <= MAX_CHAIN_COST:
            chains[op.result] = chain
            if op.result in kept and cost:
                chosen.update(chain)
    return chosen


def rematerialize(forward: Sequence[Operation], backward: Sequence[Operation]) -> None:
    """Compute some of the forward ops again, each just before the first backward op that needs it."""
    used = {x for op in backward for x in operands_and_captures(op)}
    again = checkpointed(forward)
    again |= _cheap_ops(forward, used)
    results = {op.x for op in forward if isinstance(op, axes.CheckpointOp)}
    times = {op: time for time, op in enumerate(forward)}
    copies: dict[SSAValue, SSAValue] = {}

    def is_missing(x: SSAValue) -> bool:
        return x.owner in again and x not in results and x not in copies

    for user in backward:
        needed = _ancestors(operands_and_captures(user), is_missing)
        for op in sorted(needed, key=times.__getitem__):
            _copy_before(user, op, copies)
        for op in user.walk() if copies else ():
            op.operands = [copies.get(x, x) for x in op.operands]


def _copy_before(user: Operation, op: Operation, copies: dict[SSAValue, SSAValue]) -> None:
    """Insert a copy of an op, and add its results to `copies`."""
    point = InsertPoint.before(user)
    inputs = operands_and_captures(op)
    replacements = {x: copies[x] for x in inputs if x in copies}
    # One operand that differs is enough to keep the copy apart. The largest is the least likely a constant.
    if inputs and not replacements:
        x = max(inputs, key=lambda x: size_hint(type_of(x).size))
        # Later backward ops read the barrier too, so they share work with the copy and not the original.
        replacements[x] = copies[x] = builder_at(point, op).make(axes.BarrierOp, [x])
    copy = op.clone(replacements)
    copy.location = op.location
    axes.remove_prints(copy)
    Rewriter.insert_op(copy, point)
    copies.update(zip(op.results, copy.results, strict=True))
