"""Makes one wide dot of those that share an input: Q, K and V, or a recurrent cell's gates.

    q = dot(x, wq) + bq                    y = dot(x, concat(wq, wk)) + concat(bq, bk)
    k = dot(x, wk) + bk        becomes     q, k = slices of y

Axes level in and out. The weights must be constant, or the same in every step of the loop around the dots,
so that they are joined once. Any steps that all the dots take next, with constants, are merged too.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern
from xdsl.rewriter import InsertPoint

from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.attributes import fresh_name
from ngraph.dialects.symbolic.lengths import Length, product, symbols
from ngraph.dialects.tensor_axes import AxesBuilder, type_of
from ngraph.dialects.tensor_axes.base import without
from ngraph.dialects.walking import nested_ops
from ngraph.transforms.axes.analysis.constants import Constants
from ngraph.transforms.axes.editing import copy, long_axes, rename_those_of, replace, squeezed
from ngraph.transforms.rewriting import AXES, Pass, rewrite


def _users(value: SSAValue) -> Iterator[Operation]:
    """Looking through views."""
    pending = [value]
    while pending:
        for use in pending.pop().uses:
            if isinstance(use.operation, axes.ViewOp):
                pending.append(use.operation.result)
            else:
                yield use.operation


@dataclass
class _Sibling:
    """A dot, and how far the ops after it have been followed."""

    weights: SSAValue
    columns: dict[str, Length]
    last: axes.AxesOp
    names: dict[str, str]
    """What the dot calls each axis of `last`."""

    def next_step(self, constants: Constants) -> tuple[axes.ElementwiseOp, SSAValue | None] | None:
        """The one op that follows, if it is elementwise, and its other operand: a constant by column."""
        while (
            isinstance(op := self.last.result.get_user_of_unique_use(), axes.RenameOp) and op.needs_no_check
        ):
            self.last, self.names = op, {new: self.names[old] for old, new in op.mapping.items()}
        if not isinstance(op, axes.ElementwiseOp) or op.type.dtype != self.last.type.dtype:
            return None
        if op.parent is not self.last.parent:  # Its constant may exist only in that body.
            return None
        if len(op.inputs) == 1:
            return (op, None) if op.needs_no_check else None
        parts = constants.beside(op)
        return (
            (op, parts[1])
            if parts and all(self.names[n] in self.columns for n in long_axes(parts[1]))
            else None
        )


_Step = tuple[str, list[tuple[SSAValue, dict[str, str]] | None]]
"""A function, with each sibling's constant for it and what the dot calls that constant's axes."""


class MergeDots(RewritePattern):
    def __init__(self, module: ModuleOp) -> None:
        self.constants = Constants(module)
        self._times = {op: time for time, op in enumerate(nested_ops(module))}

    def _from(self, first: Operation, ops: Iterable[object]) -> list[Operation]:
        """Those of some ops that the pass found at or after `first` in its block, in order."""
        found = {op for op in ops if isinstance(op, Operation) and op.parent is first.parent}
        later = (op for op in found if self._times.get(op, -1) >= self._times[first])
        return sorted(later, key=self._times.__getitem__)

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: axes.DotOp, rewriter: PatternRewriter) -> None:
        for x in op.operands:
            if x.has_one_use() or not self._as_sibling(op, x, op):
                continue
            users = (use.operation for use in x.uses if isinstance(use.operation, axes.DotOp))
            siblings = [found for dot in self._from(op, users) if (found := self._as_sibling(dot, x, op))]
            steps = list(self._shared_steps(siblings))
            # An op that is left behind can no longer be an epilogue, and costs a kernel.
            is_clean = not any(
                isinstance(user, axes.ElementwiseOp) for s in siblings for user in _users(s.last.result)
            )
            if len(siblings) >= (2 if is_clean else 3):
                self._merge(x, op, siblings, steps, rewriter)
                return

    def _as_sibling(self, dot: Operation, x: SSAValue, first: axes.DotOp) -> _Sibling | None:
        if (
            not isinstance(dot, axes.DotOp)
            or set(dot.over.data) != set(first.over.data)
            or x in self.constants
        ):
            return None
        weights = dot.y if dot.x is x else dot.x
        columns = without(type_of(weights).lengths, dot.over.data)
        if not columns or symbols(type_of(weights).shape) or not columns.keys().isdisjoint(type_of(x).names):
            return None
        if not self._is_fixed(weights, dot.parent) or not dot.needs_no_check:
            return None
        # One that is bound for a concat or a result writes straight there, which a slice could not.
        probe = _Sibling(weights, columns, dot, {name: name for name in dot.type.names})
        while step := probe.next_step(self.constants):
            probe.last = step[0]
        if any(isinstance(user, axes.ConcatOp) or not user.results for user in _users(probe.last.result)):
            return None
        return _Sibling(weights, columns, dot, {name: name for name in dot.type.names})

    def _is_fixed(self, value: SSAValue, block: Block | None) -> bool:
        if value in self.constants:
            return True
        if block is None or not isinstance(loop := block.parent_op(), axes.ScanOp | axes.WhileOp):
            return False
        while isinstance(view := value.owner, axes.ViewOp) and view.parent is block:
            value = view.x
        return not loop.is_ancestor(value.owner)

    def _shared_steps(self, siblings: Sequence[_Sibling]) -> Iterator[_Step]:
        """Follows the siblings for as long as they agree. One without a bias can go along with the others."""
        while True:
            steps = [sibling.next_step(self.constants) for sibling in siblings]
            functions = {step and step[0].function for step in steps}
            function = "add" if "add" in functions else functions.pop() if len(functions) == 1 else None
            if function is None:
                return
            operands: list[tuple[SSAValue, dict[str, str]] | None] = []
            for sibling, step in zip(siblings, steps, strict=True):
                taken = step if step and step[0].function == function else None
                operands.append((taken[1], sibling.names) if taken and taken[1] else None)
                sibling.last = taken[0] if taken else sibling.last
            yield function, operands

    def _merge(
        self,
        x: SSAValue,
        first: axes.DotOp,
        siblings: Sequence[_Sibling],
        steps: Sequence[_Step],
        rewriter: PatternRewriter,
    ) -> None:
        build, dtype = AxesBuilder(rewriter.insert), first.type.dtype
        column = fresh_name("column", {*type_of(x).names, *(name for s in siblings for name in s.columns)})
        copies: dict[SSAValue, SSAValue] = {}

        def here(value: SSAValue) -> SSAValue:
            """A fixed value, which may have been defined after the first dot."""
            pending = [value]
            while pending:
                op = (top := pending[-1]).owner
                if top in copies or not isinstance(op, axes.AxesOp) or not self._from(first, [op]):
                    copies.setdefault(pending.pop(), top)
                elif missing := [operand for operand in op.operands if operand not in copies]:
                    pending += reversed(missing)
                else:
                    copies[top] = copy(op, {operand: copies[operand] for operand in op.operands}, build)
            return copies[value]

        def joined(values: Sequence[SSAValue]) -> SSAValue:
            pairs = zip(values, siblings, strict=True)
            wide = [
                build.merge(build.broadcast(v, type_of(v).lengths | s.columns), list(s.columns), column)
                for v, s in pairs
            ]
            return build.concat(wide, column)

        y = build.dot(x, joined([here(s.weights) for s in siblings]), first.over.data)
        for function, operands in steps:
            constants = [
                rename_those_of(squeezed(here(each[0]), build), each[1], build)
                if each
                else build.scalar(-0.0, dtype)
                for each in operands
                if any(operands)
            ]
            y = build.apply(function, y, *([joined(constants)] if constants else []))
        start: Length = 0
        pieces = []
        for s in siblings:
            piece = build.split(
                build.slice(y, column, start, count := product(s.columns.values())), column, s.columns
            )
            pieces.append(build.rename(piece, {theirs: ours for ours, theirs in s.names.items()}))
            start = start + count
        for s, piece in zip(siblings, pieces, strict=True):
            rewriter.insertion_point = InsertPoint.before(s.last)
            replace(s.last, piece, rewriter)


@dataclass(frozen=True)
class MergeSiblings(Pass):
    name = "merge-siblings"
    level = AXES

    def run(self, module: ModuleOp) -> None:
        rewrite(module, [MergeDots(module)], repeat=False)
