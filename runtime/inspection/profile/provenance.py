"""Following a graph's ops through the passes, to the kernels that they end up in.

Each op gets a numbered location, which a rewrite hands on to the ops that it makes. Those are renumbered
after each pass, so that what one of them later takes over is not credited to the others. What a pass merges
or absorbs is worked out by comparing the function before and after, so an ordinary compile pays nothing.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import TypeGuard

from xdsl.dialects.builtin import FileLineColLoc, FusedLoc, IntAttr, NameLoc, StringAttr
from xdsl.ir import Attribute, Operation, Use
from xdsl.passes import ModulePass
from xdsl.transforms.common_subexpression_elimination import CommonSubexpressionElimination

from ngraph.dialects.diagnostics import place
from ngraph.dialects.tensor_axes import AxesOp, CastOp, ViewOp, tensor_ops
from ngraph.transforms.axes.merge_siblings import MergeSiblings
from ngraph.transforms.pipeline import REWRITE

_ABSORBING = (*REWRITE, MergeSiblings)
"""The passes that do several ops' work in fewer. CSE apart, any other removes only dead or idle ops."""

_Uses = Mapping[Operation, list[Use]]
"""The ops that a pass was given, in order, each with the uses that its results had."""
_Heirs = dict[Operation, set[Operation]]
"""For an op that a pass removed, the ops that now do its work."""


def numbers_in(location: Attribute) -> list[int]:
    match location:
        case NameLoc(location=FileLineColLoc(line=number)):
            return [number.data]
        case FusedLoc():
            return [number for part in location.locations for number in numbers_in(part)]  # type: ignore[attr-defined]
    return []


def source_of(op: Operation) -> str:
    """A model's node, a Python line or a place in IR text; or nothing."""
    return place(op).removesuffix(": ")


def constant_ops(root: Operation) -> set[Operation]:
    """The ops that read no input or variable. They may depend on lengths."""
    found: set[Operation] = set()
    for op in tensor_ops(root):
        if isinstance(op, AxesOp) and all(x.owner in found for x in op.operands):
            found.add(op)
    return found


def only_moves(op: object) -> TypeGuard[ViewOp | CastOp]:
    """Whether an op is a view, or a change of width that the model did not ask for."""
    return isinstance(op, ViewOp) or (isinstance(op, CastOp) and bool(op.implicit))


def working_ops(root: Operation) -> set[Operation]:
    """The ops that compute from the inputs. Fusion may copy any other into kernels of other nodes."""
    constants = constant_ops(root)
    return {op for op in tensor_ops(root) if not only_moves(op) and op not in constants}


class Origins:
    """Records which ops of the graph, as it was first numbered, each later op stands for."""

    def __init__(self) -> None:
        self._behind: list[set[int]] = []
        """For each number, the first numbers that it has come to stand for."""

    def number(self, ops: Iterable[Operation]) -> dict[int, Operation]:
        """Give each op a new number, which stands for all that its old one did."""
        numbered = dict(enumerate(ops, len(self._behind)))
        for number, op in numbered.items():
            self._behind.append(self.behind(numbers_in(op.location)) or {number})
            mark = FileLineColLoc(StringAttr("op"), IntAttr(number), IntAttr(0))
            op.location = NameLoc(StringAttr(source_of(op)), mark)
        return numbered

    def behind(self, numbers: Iterable[int]) -> set[int]:
        return set().union(*(self._behind[number] for number in numbers))

    @contextmanager
    def following(self, kind: type[ModulePass], root: Operation) -> Iterator[None]:
        """Watch an axes-level pass, and credit each op that it merges or absorbs to those that take over."""
        before: _Uses = {op: [use for x in op.results for use in x.uses] for op in tensor_ops(root)}
        worked = working_ops(root)
        yield
        after = list(tensor_ops(root))
        heirs: _Heirs = {}
        if kind is CommonSubexpressionElimination:
            heirs = {op: {twin} for op, twin in _twins(before, set(after)).items()}
        elif kind in _ABSORBING:
            heirs = _absorbers(before, worked, root)
        self.number(op for op in after if op not in before)
        for op, successors in heirs.items():
            inherited = self.behind(numbers_in(op.location))
            for successor in successors:
                (number,) = numbers_in(successor.location)
                self._behind[number] |= inherited


def _twins(before: _Uses, after: set[Operation]) -> dict[Operation, Operation]:
    """For each op that CSE removed, the equal op that it kept: the one that its users now read."""
    twins: dict[Operation, Operation] = {}
    for op in reversed(list(before)):
        if op in after:
            continue
        for use in before[op]:
            user = twins.get(use.operation, use.operation)
            twin = user.operands[use.index].owner
            if isinstance(twin, Operation) and twin in after:
                twins.update(zip(op.walk(), twin.walk(), strict=False))
                break
    return {op: twin for op, twin in twins.items() if op in before and twin in after}


def _absorbers(before: _Uses, worked: set[Operation], root: Operation) -> _Heirs:
    """For each op that a rewrite absorbed, as a layer norm does its mean, the ops that the rewrite made."""
    made: defaultdict[Attribute, set[Operation]] = defaultdict(set)
    working = working_ops(root)
    for op in working - before.keys():
        made[op.location].add(op)
    heirs: _Heirs = {}
    for op in reversed(list(before)):
        if op.parent is not None:
            continue
        if op.location in made:
            heirs[op] = made[op.location]
            continue
        heirs[op] = set()
        for use in before[op]:
            replacement = use.operation.operands[use.index].owner
            while only_moves(replacement) and replacement not in before:
                replacement = replacement.operands[0].owner
            if isinstance(replacement, Operation) and replacement in made.get(replacement.location, ()):
                heirs[op] |= made[replacement.location]
            else:
                heirs[op] |= heirs.get(use.operation, set())
    return {op: successors for op, successors in heirs.items() if op in worked}
