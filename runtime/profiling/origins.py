"""Following a graph's ops through the passes, to the kernels that they end up in.

Each op gets a numbered location, which rewrites hand on as they do any other. What they drop is worked out
here by comparing the function before and after, so an ordinary compile pays nothing.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from xdsl.dialects.builtin import FileLineColLoc, FusedLoc, IntAttr, NameLoc, StringAttr
from xdsl.ir import Attribute, Operation

from ngraph.dialects.diagnostics import place
from ngraph.dialects.tensor_axes import ViewOp, tensor_ops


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


class Origins:
    def __init__(self) -> None:
        self._behind: list[set[int]] = []
        """For each number, the first numbers that it has come to stand for."""

    def number(self, root: Operation) -> dict[int, Operation]:
        """Give each op a new number, which stands for all that its old one did."""
        numbered = dict[int, Operation](enumerate(tensor_ops(root), len(self._behind)))
        for number, op in numbered.items():
            self._behind.append(self.behind(numbers_in(op.location)) or {number})
            mark = FileLineColLoc(StringAttr("op"), IntAttr(number), IntAttr(0))
            op.location = NameLoc(StringAttr(source_of(op)), mark)
        return numbered

    def behind(self, numbers: list[int]) -> set[int]:
        return set().union(*(self._behind[number] for number in numbers))

    @contextmanager
    def following(self, root: Operation) -> Iterator[None]:
        """An op that a pass takes into another, as a convolution into its batch norm, is credited to that."""
        before = {op: [use for x in op.results for use in x.uses] for op in tensor_ops(root)}
        users = {op: [(use.operation, use.index) for use in uses] for op, uses in before.items()}
        yield
        after = set(tensor_ops(root))
        left = {number for op in after for number in numbers_in(op.location)}
        heirs: dict[Operation, set[int]] = {}
        for op in reversed(before):
            own = numbers_in(op.location)
            if op in after:
                continue
            if not left.isdisjoint(own):
                heirs[op] = set(own)
                continue
            heirs[op] = set()
            for user, position in users[op]:
                now = user.operands[position].owner if position < len(user.operands) else None
                if user in heirs:
                    heirs[op] |= heirs[user]
                elif now in after and now not in before:
                    heirs[op].update(numbers_in(now.location))
            for number in () if isinstance(op, ViewOp) else heirs[op]:  # A view is no work to take over.
                self._behind[number] |= self.behind(own)
