"""Finds the updates of a slice, and the scatters, that can be made in their destination's own memory.

    kernel {
      stage { out[V, D] = cache[V, D] }          This copy goes, once `out` is the memory of `cache`.
      stage serial { out[start + T, D] = rows[T, D] }
    }

The destination is a variable or a loop's carried value. The cost then follows the size of the update alone.

A failed call must change no variable. So whatever may fail is moved ahead of the first update, and a scatter
gets a kernel there that only checks its indices. If something that may fail needs the updated tensor, that
tensor is still copied.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from xdsl.dialects import func
from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import Block, Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from ngraph.dialects import kernels
from ngraph.dialects.attributes import LiteralAttr
from ngraph.transforms.kernels.analysis.bijections import Bijection
from ngraph.transforms.kernels.builder import BodyBuilder, empty_kernel, identity_indices
from ngraph.transforms.kernels.memory.destinations import OPS_THAT_MAY_ABORT, overwritten_values


class _Update(NamedTuple):
    """A kernel that copies a tensor, and then writes over some of the copy."""

    kernel: kernels.KernelOp
    copy: kernels.StageOp
    source: SSAValue


_Chain = list[_Update]
"""The updates that lead from a destination's old value to its new one, in order."""


def _match_update(value: SSAValue, block: Block) -> _Update | None:
    kernel = value.owner
    if not isinstance(kernel, kernels.KernelOp) or kernel.parent is not block or len(kernel.results) != 1:
        return None
    match list(kernel.body.ops):
        case [kernels.StageOp() as copy, kernels.StageOp()]:
            pass
        case _:
            return None
    match list(copy.body.ops):
        case [kernels.ReadOp() as read, kernels.WriteOp() as write, _] if write.value is read.result:
            is_same_layout = kernels.type_of(read.tensor).shape == kernels.type_of(value).shape
            is_whole = is_same_layout and read.at == write.at and Bijection.match(read, read.ranges())
            is_only_read = [each for each in kernel.reads() if each.tensor is read.tensor] == [read]
            return _Update(kernel, copy, read.tensor) if is_whole and is_only_read else None
    return None


def _match_chain(new: SSAValue, old: SSAValue, block: Block) -> _Chain:
    """Return the updates that make `new` of `old`, or none if it is made in another way."""
    chain: _Chain = []
    while new is not old:
        update = _match_update(new, block)
        if update is None or not kernels.is_only_read(update.source) or len(kernels.aliases_of(new)) > 1:
            return []
        chain.append(update)
        new = update.source
    return chain[::-1]


def _top_level(ops: Iterable[Operation], block: Block) -> set[Operation]:
    """Return the ops of a block that are, or contain, some ops."""
    return {outer for op in ops if (outer := block.find_ancestor_op_in_block(op)) is not None}


def _with_producers(roots: Iterable[Operation], block: Block) -> set[Operation]:
    """Return some ops, and all the ops of a block that they depend on."""
    found: set[Operation] = set()
    worklist = list(roots)
    while worklist:
        op = worklist.pop()
        if op not in found:
            found.add(op)
            producers = [x.owner for inner in op.walk() for x in inner.operands]
            worklist += [each for each in producers if isinstance(each, Operation) and each.parent is block]
    return found


def _index_check(update: _Update) -> kernels.KernelOp:
    """Return a kernel that fails wherever an update would, and reads no more than it needs to."""
    kernel = update.kernel
    dtype = kernels.dtype_of(update.source)
    check, out = empty_kernel(kernel.lengths, kernels.TensorType.of(kernel.lengths, dtype))
    check.location = kernel.location
    body = BodyBuilder(check.body.block)
    zero = body.scalar(LiteralAttr.of(0, dtype), dtype)
    *_, writing_stage = kernel.body.ops
    stage = writing_stage.clone()
    body.block.add_op(stage)
    body.write(zero, out, identity_indices(kernel.lengths))

    for op in reversed(kernels.ops_within(stage)):
        if isinstance(op, kernels.YieldOp) and op.operands and _is_unused_lookup(op.parent_op()):
            result_type = kernels.dtype_of(op.operands[0])
            filler = BodyBuilder(Block())
            op.operands = [filler.scalar(LiteralAttr.of(0, result_type), result_type)]
            Rewriter.inline_block(filler.block, InsertPoint.before(op))
        elif isinstance(op, kernels.WriteOp) or (op.results and not op.regions and not op.results[0].uses):
            Rewriter.erase_op(op)
    return check


def _is_unused_lookup(op: Operation | None) -> bool:
    return isinstance(op, kernels.LookupOp) and not op.result.uses


class InPlaceUpdates:
    """The updates of a module that are made in place. `claim` finds those of one body, and prepares them."""

    def __init__(self) -> None:
        self.chains: list[Sequence[SSAValue]] = []
        """The values that share each destination's memory."""
        self.kernels: set[Operation] = set()
        """The kernels that write those values. They cannot fail, since their indices have been checked."""

    def claim(self, terminator: Operation) -> None:
        """Drop the copies of a body's updates where that is safe, and reorder the body to make it so."""
        block = terminator.parent
        assert block is not None
        pairs = zip(terminator.operands, overwritten_values(terminator), strict=False)
        chains = [chain for new, old in pairs if old is not None and (chain := _match_chain(new, old, block))]
        if not chains:
            return
        # A loop's carried values are not seen after a failure.
        must_not_fail = isinstance(terminator, func.ReturnOp)
        updates = [update for chain in chains for update in chain]
        checks = {
            each.kernel: _index_check(each) for each in updates if must_not_fail and each.kernel.can_fail
        }
        for kernel, check in checks.items():
            Rewriter.insert_op(check, InsertPoint.before(kernel))

        times = {op: time for time, op in enumerate(block.ops)}
        ordered = _ordered_ops(block) - checks.keys() if must_not_fail else set()
        while True:
            kept = {update.kernel for chain in chains for update in chain}
            late_readers = [op for chain in chains for op in _readers_after(chain[0], times)]
            early = _with_producers([*ordered, *(checks.keys() - kept), *late_readers], block)
            safe = [chain for chain in chains if _is_safe(chain, early, times)]
            if len(safe) == len(chains):
                break
            chains = safe

        if chains:
            _move_ahead(early, min(kept, key=times.__getitem__))
        for kernel, check in checks.items():
            if kernel in kept:
                kernel.checked = UnitAttr()
            else:
                Rewriter.erase_op(check)
        for chain in chains:
            self.chains.append([update.kernel.results[0] for update in chain])
            for update in chain:
                Rewriter.erase_op(update.copy)
        self.kernels |= kept


def _ordered_ops(block: Block) -> set[Operation]:
    """Return the ops of a block that may end the call, or that other ranks wait for."""
    kinds = (*OPS_THAT_MAY_ABORT, kernels.PostOp, kernels.CollectOp)
    return {op for op in block.ops if any(isinstance(inner, kinds) for inner in op.walk())}


def _readers_after(update: _Update, times: Mapping[Operation, int]) -> list[Operation]:
    """Return the later ops that need the value which an update overwrites."""
    block = update.kernel.parent
    assert block is not None
    readers = _top_level((use.operation for use in update.source.uses), block)
    return [op for op in readers if times[op] > times[update.kernel]]


def _is_safe(chain: _Chain, early: set[Operation], times: Mapping[Operation, int]) -> bool:
    """Tell whether a chain can wait for all the early ops, and overwrites no value that is needed later."""
    can_wait = all(update.kernel not in early for update in chain)
    return can_wait and not any(_readers_after(update, times) for update in chain[1:])


def _move_ahead(early: set[Operation], first_update: Operation) -> None:
    """Move the early ops that follow an update to just before it, in their order."""
    op = first_update.next_op
    while op is not None:
        following = op.next_op
        if op in early:
            op.detach()
            Rewriter.insert_op(op, InsertPoint.before(first_update))
        op = following
