"""Following a graph's ops through the passes, to the kernels that they end up in.

Each op gets an id, stored in its location, which a rewrite hands on to the ops that it creates. After each
pass the new ops get ids of their own, so that what one of them absorbs later is not credited to the others.
What a pass merges or absorbs is worked out by comparing the function before and after it. The passes need no
hooks for this, so an ordinary compilation pays nothing.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import TypeGuard

from xdsl.dialects.builtin import FileLineColLoc, FusedLoc, IntAttr, NameLoc, StringAttr
from xdsl.ir import Attribute, Operation, Use
from xdsl.passes import ModulePass
from xdsl.transforms.common_subexpression_elimination import CommonSubexpressionElimination

from ngraph.dialects.diagnostics import location_prefix
from ngraph.dialects.tensor_axes import AxesOp, CastOp, ViewOp, tensor_ops
from ngraph.transforms.axes.merge_siblings import MergeSiblings
from ngraph.transforms.pipeline import REWRITE

_ABSORBING_PASSES = (*REWRITE, MergeSiblings)
"""The passes that replace several ops with fewer. The rest, except CSE, remove only dead ops and no-ops."""

_OldUses = Mapping[Operation, list[Use]]
"""The ops as they were before a pass, in order, each with the uses that its results had."""
_Replacements = dict[Operation, set[Operation]]
"""A map from each op that a pass removed to the ops that now do its work."""


def ids_in(location: Attribute) -> list[int]:
    """Return the ids that `Provenance.assign_ids` stored in a location. A fused location may have several."""
    match location:
        case NameLoc(location=FileLineColLoc(line=op_id)):
            return [op_id.data]
        case FusedLoc():
            return [op_id for part in location.locations for op_id in ids_in(part)]  # type: ignore[attr-defined]
    return []


def source_of(op: Operation) -> str:
    """Return the model node, the Python line or the place in IR text that an op comes from, or else ""."""
    return location_prefix(op).removesuffix(": ")


def constant_ops(root: Operation) -> set[Operation]:
    """Return the ops that depend on no input or variable. They may depend on dynamic dimensions."""
    found: set[Operation] = set()
    for op in tensor_ops(root):
        if isinstance(op, AxesOp) and all(operand.owner in found for operand in op.operands):
            found.add(op)
    return found


def only_moves_data(op: object) -> TypeGuard[ViewOp | CastOp]:
    """Tell whether an op is a view, or a cast that the compiler added and the model did not ask for."""
    return isinstance(op, ViewOp) or (isinstance(op, CastOp) and bool(op.implicit))


def computing_ops(root: Operation) -> set[Operation]:
    """Return the ops that compute from the inputs. Fusion may copy any other into other nodes' kernels."""
    constants = constant_ops(root)
    return {op for op in tensor_ops(root) if not only_moves_data(op) and op not in constants}


class Provenance:
    """The record of which original ops each later op stands for."""

    def __init__(self) -> None:
        self._originals: list[set[int]] = []
        """The original ids that each id stands for. An original id stands at least for itself."""

    def assign_ids(self, ops: Iterable[Operation]) -> dict[int, Operation]:
        """Give each op a new id, which stands for all that its old one did. Return the ops by new id."""
        ops_by_id = dict(enumerate(ops, len(self._originals)))
        for op_id, op in ops_by_id.items():
            self._originals.append(self.original_ids(ids_in(op.location)) or {op_id})
            # The id is the line number of a nested location. The name keeps the source, for error messages.
            id_location = FileLineColLoc(StringAttr("op"), IntAttr(op_id), IntAttr(0))
            op.location = NameLoc(StringAttr(source_of(op)), id_location)
        return ops_by_id

    def original_ids(self, ids: Iterable[int]) -> set[int]:
        return {original for op_id in ids for original in self._originals[op_id]}

    @contextmanager
    def tracking(self, pass_type: type[ModulePass], root: Operation) -> Iterator[None]:
        """Observe an axes-level pass, and credit each op that it merges or absorbs to the replacements."""
        old_uses: _OldUses = {op: _uses_of(op) for op in tensor_ops(root)}
        old_computing = computing_ops(root)
        yield
        ops = list(tensor_ops(root))
        replacements: _Replacements = {}
        if pass_type is CommonSubexpressionElimination:
            replacements = _cse_replacements(old_uses, set(ops))
        elif pass_type in _ABSORBING_PASSES:
            replacements = _rewrite_replacements(old_uses, old_computing, root)

        self.assign_ids(op for op in ops if op not in old_uses)
        for removed, successors in replacements.items():
            inherited = self.original_ids(ids_in(removed.location))
            for successor in successors:
                (op_id,) = ids_in(successor.location)
                self._originals[op_id] |= inherited


def _uses_of(op: Operation) -> list[Use]:
    return [use for result in op.results for use in result.uses]


def _cse_replacements(old_uses: _OldUses, remaining: set[Operation]) -> _Replacements:
    """Map each op that CSE removed to the equal op that it kept, which is the one that its users now read."""
    kept_for: dict[Operation, Operation] = {}
    for op in reversed(list(old_uses)):  # Users come first, since they may have been removed too.
        if op in remaining:
            continue
        for use in old_uses[op]:
            user = kept_for.get(use.operation, use.operation)
            kept = user.operands[use.index].owner
            if isinstance(kept, Operation) and kept in remaining:
                kept_for.update(zip(op.walk(), kept.walk(), strict=False))  # Their regions match op by op.
                break
    return {op: {kept} for op, kept in kept_for.items() if op in old_uses and kept in remaining}


def _rewrite_replacements(
    old_uses: _OldUses, old_computing: set[Operation], root: Operation
) -> _Replacements:
    """Map each op that a rewrite absorbed, as a layer norm absorbs its mean, to the ops that it created.

    The ops that one rewrite creates all have the location of the op that it matched.
    """
    created_at: defaultdict[Attribute, set[Operation]] = defaultdict(set)
    for op in computing_ops(root) - old_uses.keys():
        created_at[op.location].add(op)

    replacements: _Replacements = {}
    for op in reversed(list(old_uses)):  # Users come first, so that an op can follow its removed users.
        was_removed = op.parent is None
        if not was_removed:
            continue
        if op.location in created_at:  # This is the op that the rewrite matched.
            replacements[op] = created_at[op.location]
            continue
        replacements[op] = set()
        for use in old_uses[op]:
            # Find what the user reads now, looking through any new views.
            producer = use.operation.operands[use.index].owner
            while only_moves_data(producer) and producer not in old_uses:
                producer = producer.operands[0].owner
            if isinstance(producer, Operation) and producer in created_at.get(producer.location, ()):
                replacements[op] |= created_at[producer.location]
            else:
                replacements[op] |= replacements.get(use.operation, set())
    return {op: successors for op, successors in replacements.items() if op in old_computing}
