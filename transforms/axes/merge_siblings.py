"""Merges dots that share an input into one wide dot: attention's Q, K and V, or a recurrent cell's gates.

    q = dot(x, wq) + bq                    y = dot(x, concat(wq, wk)) + concat(bq, bk)
    k = dot(x, wk) + bk        becomes     q, k = slices of y

This is horizontal fusion. Axes level in and out. The weights must be constant, or invariant in the loop
around the dots, so that they are concatenated only once. Elementwise ops that follow all of the dots, with
constants as their other operands, are merged too.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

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
from ngraph.transforms.axes.editing import (
    clone_with,
    is_defined_inside,
    non_unit_axes,
    rename_present_axes,
    replace_op,
    squeeze,
)
from ngraph.transforms.rewriting import AXES, Pass, rewrite

MIN_SIBLINGS = 2
"""The fewest dots that are worth merging."""
MIN_SIBLINGS_LOSING_EPILOGUES = 3
"""The fewest that are worth merging if an elementwise op is left behind, which then costs its own kernel."""


def _users_through_views(value: SSAValue) -> Iterator[Operation]:
    """Yield the ops, other than views, that use a value or a view of it."""
    worklist = [value]
    while worklist:
        for use in worklist.pop().uses:
            if isinstance(use.operation, axes.ViewOp):
                worklist.append(use.operation.result)
            else:
                yield use.operation


class _ColumnConstant(NamedTuple):
    """The constant operand of an op in one dot's epilogue, such as its bias."""

    value: SSAValue
    dot_axis_names: dict[str, str]
    """The name that each of the constant's axes has in the dot's result."""


class _EpilogueOp(NamedTuple):
    """An elementwise op that follows a dot, with its constant operand, or None if the op is unary."""

    op: axes.ElementwiseOp
    constant: _ColumnConstant | None


class _SharedStep(NamedTuple):
    """An elementwise function that is applied once, to the result of the wide dot."""

    function: str
    constants: list[_ColumnConstant | None]
    """Each sibling's constant operand. It is None for a unary function, or for a sibling without a bias."""


@dataclass
class _Sibling:
    """One of the dots to merge, with a cursor that advances through its epilogue."""

    weights: SSAValue
    columns: dict[str, Length]
    """The axes that the dot's result takes from the weights."""
    last: axes.AxesOp
    """The cursor: the last op that the merged computation replaces. It starts at the dot."""
    dot_axis_names: dict[str, str]
    """The name that each axis of `last` has in the dot's result."""

    @staticmethod
    def at_dot(dot: axes.DotOp, weights: SSAValue, columns: dict[str, Length]) -> _Sibling:
        return _Sibling(weights, columns, dot, {name: name for name in dot.type.names})

    def next_epilogue_op(self, constants: Constants) -> _EpilogueOp | None:
        """Advance past any renames, and return the one op that follows if it can be merged, or else None.

        It must be elementwise, and any second operand must be a constant that varies only by column.
        """
        op = self.last.result.get_user_of_unique_use()
        while isinstance(op, axes.RenameOp) and op.needs_no_check:
            self.last = op
            self.dot_axis_names = {new: self.dot_axis_names[old] for old, new in op.mapping.items()}
            op = op.result.get_user_of_unique_use()

        if not isinstance(op, axes.ElementwiseOp) or op.type.dtype != self.last.type.dtype:
            return None
        if op.parent is not self.last.parent:  # The op's constant may exist only in that nested body.
            return None
        if len(op.inputs) == 1:
            return _EpilogueOp(op, None) if op.needs_no_check else None
        operands = constants.match_constant_operand(op)
        if operands is None:
            return None
        _, constant = operands
        if not all(self.dot_axis_names[name] in self.columns for name in non_unit_axes(constant)):
            return None
        return _EpilogueOp(op, _ColumnConstant(constant, self.dot_axis_names))


def _shared_function(next_ops: Sequence[_EpilogueOp | None]) -> str | None:
    """Return the function that all siblings can apply next, or None if they disagree.

    A bias on any of them is enough, since the others can add zero.
    """
    functions = {None if each is None else each.op.function for each in next_ops}
    if "add" in functions:
        return "add"
    return functions.pop() if len(functions) == 1 else None


def _concat_columns(
    values: Sequence[SSAValue], siblings: Sequence[_Sibling], column_axis: str, build: AxesBuilder
) -> SSAValue:
    """Flatten each sibling's value over that sibling's columns, and concatenate them along `column_axis`."""
    pieces = []
    for value, sibling in zip(values, siblings, strict=True):
        expanded = build.broadcast(value, type_of(value).lengths | sibling.columns)
        pieces.append(build.merge(expanded, list(sibling.columns), column_axis))
    return build.concat(pieces, column_axis)


def _split_columns(
    wide: SSAValue, siblings: Sequence[_Sibling], column_axis: str, build: AxesBuilder
) -> list[SSAValue]:
    """Return each sibling's slice of the wide result, with the axes of the op that it is to replace."""
    pieces = []
    start: Length = 0
    for sibling in siblings:
        count = product(sibling.columns.values())
        flat = build.slice(wide, column_axis, start, count)
        piece = build.split(flat, column_axis, sibling.columns)
        final_names = {in_dot: final for final, in_dot in sibling.dot_axis_names.items()}
        pieces.append(build.rename(piece, final_names))
        start = start + count
    return pieces


class MergeDots(RewritePattern):
    """Merges a dot with the later dots in its block that share an operand. The wide dot takes its place."""

    def __init__(self, module: ModuleOp) -> None:
        self._constants = Constants(module)
        self._positions = {op: position for position, op in enumerate(nested_ops(module))}
        """Each op's place in program order. The ops that this pattern creates have none."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: axes.DotOp, rewriter: PatternRewriter) -> None:
        for x in op.operands:
            if x.has_one_use() or self._as_sibling(op, x, op) is None:
                continue
            siblings = self._find_siblings(op, x)
            steps = self._advance_through_shared_steps(siblings)
            if self._is_worth_merging(siblings):
                self._merge(x, op, siblings, steps, rewriter)
                return

    def _is_at_or_after(self, op: Operation, first: Operation) -> bool:
        """Tell whether an op of the original program is `first`, or follows it in the same block."""
        if op.parent is not first.parent or op not in self._positions:
            return False
        return self._positions[op] >= self._positions[first]

    def _find_siblings(self, first: axes.DotOp, x: SSAValue) -> list[_Sibling]:
        """Return the dots of x that can be merged, from `first` onwards, in program order."""
        users = {use.operation for use in x.uses}
        dots = [op for op in users if isinstance(op, axes.DotOp) and self._is_at_or_after(op, first)]
        dots.sort(key=lambda dot: self._positions[dot])
        candidates = [self._as_sibling(dot, x, first) for dot in dots]
        return [sibling for sibling in candidates if sibling is not None]

    def _as_sibling(self, dot: axes.DotOp, x: SSAValue, first: axes.DotOp) -> _Sibling | None:
        """Describe a dot of x as a sibling of `first`, or return None if it is not to be merged."""
        # If x is constant too, the dots are computed ahead of the call, so merging them gains nothing.
        if set(dot.over.data) != set(first.over.data) or x in self._constants:
            return None
        weights = dot.y if dot.x is x else dot.x
        columns = without(type_of(weights).lengths, dot.over.data)
        # The weights must have a static shape, and columns of their own. An axis that x also has is a batch
        # axis, which cannot be concatenated.
        if not columns or symbols(type_of(weights).shape) or not columns.keys().isdisjoint(type_of(x).names):
            return None
        if not self._is_constant_or_invariant(weights, dot.parent) or not dot.needs_no_check:
            return None
        if self._constants.is_decoded(weights):  # The concat would store them wide.
            return None
        # The test advances its sibling's cursor, so a fresh one is returned.
        if self._writes_to_destination(_Sibling.at_dot(dot, weights, columns)):
            return None
        return _Sibling.at_dot(dot, weights, columns)

    def _is_constant_or_invariant(self, value: SSAValue, block: Block | None) -> bool:
        """Tell whether a value is constant, or is invariant in the loop whose body is `block`."""
        if value in self._constants:
            return True
        loop = block.parent_op() if block is not None else None
        if not isinstance(loop, axes.ScanOp | axes.WhileOp):
            return False
        while isinstance(value.owner, axes.ViewOp) and value.owner.parent is block:
            value = value.owner.x
        return not is_defined_inside(value, loop)

    def _writes_to_destination(self, sibling: _Sibling) -> bool:
        """Advance a sibling to the end of its epilogue, and tell whether a concat or a terminator uses that.

        Such a dot writes straight into its final place, while a slice of a wide dot would need a copy.
        """
        while (epilogue_op := sibling.next_epilogue_op(self._constants)) is not None:
            sibling.last = epilogue_op.op
        users = _users_through_views(sibling.last.result)
        return any(isinstance(user, axes.ConcatOp) or not user.results for user in users)

    def _advance_through_shared_steps(self, siblings: Sequence[_Sibling]) -> list[_SharedStep]:
        """Advance the siblings through their epilogues for as long as they agree, and return those steps."""
        steps: list[_SharedStep] = []
        while True:
            next_ops = [sibling.next_epilogue_op(self._constants) for sibling in siblings]
            function = _shared_function(next_ops)
            if function is None:
                return steps
            constants: list[_ColumnConstant | None] = []
            for sibling, next_op in zip(siblings, next_ops, strict=True):
                if next_op is not None and next_op.op.function == function:
                    sibling.last = next_op.op
                    constants.append(next_op.constant)
                else:
                    constants.append(None)
            steps.append(_SharedStep(function, constants))

    def _is_worth_merging(self, siblings: Sequence[_Sibling]) -> bool:
        """Tell whether there are enough siblings, once their cursors have passed the shared steps.

        An elementwise op after a cursor is left behind: it would read a slice, and no longer fuse with a dot.
        """
        for sibling in siblings:
            users = _users_through_views(sibling.last.result)
            if any(isinstance(user, axes.ElementwiseOp) for user in users):
                return len(siblings) >= MIN_SIBLINGS_LOSING_EPILOGUES
        return len(siblings) >= MIN_SIBLINGS

    def _merge(
        self,
        x: SSAValue,
        first: axes.DotOp,
        siblings: Sequence[_Sibling],
        steps: Sequence[_SharedStep],
        rewriter: PatternRewriter,
    ) -> None:
        """Build the wide dot and its shared steps ahead of `first`, and replace each sibling with a slice."""
        build = AxesBuilder(rewriter.insert)
        taken = set(type_of(x).names).union(*(sibling.columns for sibling in siblings))
        column_axis = fresh_name("column", taken)
        copies: dict[SSAValue, SSAValue] = {}

        def constant_or_zero(constant: _ColumnConstant | None) -> SSAValue:
            if constant is None:  # Adding -0.0 changes no float, while adding 0.0 would change -0.0.
                return build.scalar(-0.0, first.type.dtype)
            value = self._make_available(constant.value, first, copies, build)
            return rename_present_axes(squeeze(value, build), constant.dot_axis_names, build)

        weights = [self._make_available(sibling.weights, first, copies, build) for sibling in siblings]
        wide_weights = _concat_columns(weights, siblings, column_axis, build)
        wide = build.dot(x, wide_weights, first.over.data)
        for step in steps:
            if all(constant is None for constant in step.constants):
                wide = build.apply(step.function, wide)
            else:
                constants = [constant_or_zero(constant) for constant in step.constants]
                wide_constant = _concat_columns(constants, siblings, column_axis, build)
                wide = build.apply(step.function, wide, wide_constant)

        pieces = _split_columns(wide, siblings, column_axis, build)
        for sibling, piece in zip(siblings, pieces, strict=True):
            rewriter.insertion_point = InsertPoint.before(sibling.last)
            replace_op(sibling.last, piece, rewriter)

    def _make_available(
        self, value: SSAValue, first: axes.DotOp, copies: dict[SSAValue, SSAValue], build: AxesBuilder
    ) -> SSAValue:
        """Return a constant or loop-invariant value in a form that can be used ahead of `first`.

        Any of its producers that come after `first` are cloned. `copies` caches the results across calls.
        """
        worklist = [value]
        while worklist:
            current = worklist[-1]
            op = current.owner
            if current in copies or not isinstance(op, axes.AxesOp) or not self._is_at_or_after(op, first):
                copies.setdefault(current, current)
                worklist.pop()
                continue
            uncopied = [operand for operand in op.operands if operand not in copies]
            if uncopied:
                worklist += reversed(uncopied)
            else:
                copies[current] = clone_with(op, {operand: copies[operand] for operand in op.operands}, build)
        return copies[value]


@dataclass(frozen=True)
class MergeSiblings(Pass):
    """The `merge-siblings` pass."""

    name = "merge-siblings"
    level = AXES

    def run(self, module: ModuleOp) -> None:
        rewrite(module, [MergeDots(module)], repeat=False)
