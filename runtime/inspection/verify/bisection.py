"""Finds the op at which a compiled program first differs from the reference.

Returning every value at once would switch fusion off, and could hide the fault. So the program is cut
after one op, and returns only the values that are live across the cut. An op with bodies is one op.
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
    op: Operation
    """The last that is kept."""
    results: Sequence[SSAValue]
    outcome: Outcome


def first_difference(
    program: Program, whole: Outcome, comparison: Comparison, announce: Callable[[int, int, Operation], None]
) -> Cut:
    """A cut that differs, where the one before it agrees. `announce` is told of each that is tried."""
    *everything, last = program.function.body.ops

    def cut(ops: Sequence[Operation], count: int, outputs: Sequence[SSAValue]) -> Cut:
        announce(count, len(ops), ops[count - 1])
        results = _live(ops, count, outputs)
        outcome = comparison.run(_returning(program, results)) if results else Outcome()
        return Cut(ops[count - 1], results, outcome)

    wrong = [x for x, gap in zip(last.operands, whole.gaps, strict=False) if gap.differs][:1]
    ops = _behind(everything, wrong)
    if ops and (found := cut(ops, len(ops), wrong)).outcome.differs:
        outputs: Sequence[SSAValue] = wrong
    else:  # A check failed, or the fault needs the other outputs too.
        ops, outputs, found = [*everything, last], last.operands, Cut(last, last.operands, whole)

    agreeing, differing = 0, len(ops)
    while differing - agreeing > 1:
        middle = (agreeing + differing) // 2
        if (tried := cut(ops, middle, outputs)).outcome.differs:
            differing, found = middle, tried
        else:
            agreeing = middle
    return found


def _inputs(op: Operation) -> list[SSAValue]:
    return [*op.operands, *axes.captured(op)]


def _behind(ops: Sequence[Operation], values: Sequence[SSAValue]) -> list[Operation]:
    needed, lengths, kept = set(values), set[str](), []
    for op in reversed(ops):
        if not needed.isdisjoint(op.results) or (isinstance(op, axes.MeasureOp) and op.symbol in lengths):
            needed.update(_inputs(op))
            lengths.update(*(symbols(inner.lengths_used()) for inner in axes.tensor_ops(op)))
            kept.append(op)
    return kept[::-1]


def _live(ops: Sequence[Operation], count: int, outputs: Sequence[SSAValue]) -> list[SSAValue]:
    """What the first ops make for the rest, latest first. Constants would only be copied out."""
    used = {x for op in ops[count:] for x in _inputs(op)}
    used = {x for x in used if not isinstance(x.owner, axes.WeightOp | axes.ConstantOp)}.union(outputs)
    return [y for op in reversed(ops[:count]) for y in op.results if y in used]


def _returning(program: Program, results: Sequence[SSAValue]) -> Program:
    """It keeps every argument, since they set the run-time lengths."""
    old = program.function.body.block
    block = Block(arg_types=old.arg_types)
    copies: dict[SSAValue, SSAValue] = dict(zip(old.args, block.args, strict=True))
    block.add_ops(op.clone(copies) for op in _behind(list(old.ops), results))
    block.add_op(last := func.ReturnOp(*(copies[x] for x in results)))
    function = func.FuncOp("main", (block.arg_types, last.operand_types), Region(block))
    return Program(ModuleOp([function]), program.weights)
