"""Bisection, to find the op at which a compiled program first differs from the reference.

Returning every value at once would switch fusion off, and could hide the fault. So the program is cut
after one op, and returns only the values that are live across the cut. A loop or a branch counts as one op.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, Region, SSAValue

from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.symbolic.lengths import symbols
from ngraph.runtime.inspection.verify.comparison import Comparison, Outcome
from ngraph.runtime.program import Program


class Cut(NamedTuple):
    """A prefix of a program, and how it compared with the reference."""

    op: Operation
    """The last op of the prefix."""
    live_values: Sequence[SSAValue]
    """The values that the prefix returned."""
    outcome: Outcome


def first_difference(
    program: Program,
    whole: Outcome,
    comparison: Comparison,
    on_progress: Callable[[int, int, Operation], None],
) -> Cut:
    """Return a cut that differs from the reference, while the cut one op earlier agrees.

    `whole` is the outcome of the whole program, which must differ. Before each trial, `on_progress` is called
    with the number of ops that are kept, the number of candidates, and the last op that is kept.
    """
    *body, return_op = program.function.body.ops

    def try_cut(ops: Sequence[Operation], count: int, outputs: Sequence[SSAValue]) -> Cut:
        last = ops[count - 1]
        on_progress(count, len(ops), last)
        live = _live_values(ops, count, outputs)
        # A cut across which nothing is live has nothing to compare, and so agrees.
        outcome = comparison.run(_program_returning(program, live)) if live else Outcome()
        return Cut(last, live, outcome)

    # First narrow the search to the ops that the first wrong output depends on.
    # `whole.results` is empty if a run-time check failed, and then no output is singled out.
    compared = zip(return_op.operands, whole.results, strict=False)
    wrong_outputs = [value for value, result in compared if result.differs]
    outputs: Sequence[SSAValue] = wrong_outputs[:1]
    ops = _backward_slice(body, outputs)
    shortest = try_cut(ops, len(ops), outputs) if ops else None
    if shortest is None or not shortest.outcome.differs:
        # A run-time check failed, or the fault shows only with the other outputs, so search everything.
        ops = [*body, return_op]
        outputs = return_op.operands
        shortest = Cut(return_op, outputs, whole)

    agreeing_count = 0
    differing_count = len(ops)
    while differing_count - agreeing_count > 1:
        middle = (agreeing_count + differing_count) // 2
        cut = try_cut(ops, middle, outputs)
        if cut.outcome.differs:
            differing_count = middle
            shortest = cut
        else:
            agreeing_count = middle
    return shortest


def _values_used(op: Operation) -> list[SSAValue]:
    return [*op.operands, *axes.captured_values(op)]


def _backward_slice(ops: Sequence[Operation], values: Sequence[SSAValue]) -> list[Operation]:
    """Return the ops that `values` depend on, in order. They include those that set a needed dimension."""
    needed_values = set(values)
    needed_symbols: set[str] = set()
    kept = []
    for op in reversed(ops):
        sets_needed_symbol = isinstance(op, axes.MeasureOp) and op.symbol in needed_symbols
        if needed_values.isdisjoint(op.results) and not sets_needed_symbol:
            continue
        kept.append(op)
        needed_values.update(_values_used(op))
        for inner in axes.tensor_ops(op):
            needed_symbols.update(symbols(inner.lengths_used()))
    return kept[::-1]


def _live_values(ops: Sequence[Operation], count: int, outputs: Sequence[SSAValue]) -> list[SSAValue]:
    """Return the results of the first `count` ops that are outputs or that later ops use, latest first."""
    live = set(outputs)
    for op in ops[count:]:
        # Weights and constants are left out, since returning one would test only a copy.
        live.update(x for x in _values_used(op) if not isinstance(x.owner, axes.WeightOp | axes.ConstantOp))
    return [result for op in reversed(ops[:count]) for result in op.results if result in live]


def _program_returning(program: Program, results: Sequence[SSAValue]) -> Program:
    """Return a copy of a program that computes only `results`.

    The copy keeps every argument, since their shapes set the dynamic dimensions.
    """
    original = program.function.body.block
    block = Block(arg_types=original.arg_types)
    copies: dict[SSAValue, SSAValue] = dict(zip(original.args, block.args, strict=True))
    for op in _backward_slice(list(original.ops), results):
        block.add_op(op.clone(copies))
    return_op = func.ReturnOp(*(copies[result] for result in results))
    block.add_op(return_op)
    function = func.FuncOp("main", (block.arg_types, return_op.operand_types), Region(block))
    return Program(ModuleOp([function]), program.weights)
