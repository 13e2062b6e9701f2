"""Sinks out of a scan the dots that it only accumulates, as one dot over all steps. Axes level in and out.

    total = 0                                            as, bs = scan { ... yield a, b }
    scan { ... total += dot(a, b) over [N] }   becomes   total = dot(as, bs) over [T, N]

The gradient of a recurrent weight has this form. In the loop, each step would read and write the whole
accumulator for the sake of a short sum. The old accumulator is left unused, for `canonicalize` to remove.
"""

from dataclasses import dataclass
from typing import NamedTuple

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern
from xdsl.rewriter import InsertPoint

from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.attributes import fresh_name
from ngraph.dialects.symbolic.lengths import size_hint
from ngraph.dialects.tensor_axes import AxesBuilder, type_of
from ngraph.dialects.tensor_axes.control import stack_of
from ngraph.dialects.tensors import measured_in
from ngraph.transforms.axes.editing import is_defined_inside
from ngraph.transforms.rewriting import AXES, Pass, rewrite

MAX_OPERAND_RATIO = 2
"""The largest total size of a dot's operands, as a multiple of its result's, at which the dot is sunk.

With larger operands, the sum in each step is already long enough to be efficient.
"""


class _Accumulator(NamedTuple):
    """A carried value to which each step only adds a term."""

    position: int
    """The accumulator's index among the carried values."""
    add: axes.AxesOp
    term_ops: list[axes.AxesOp]
    """The ops that compute the term, in topological order."""


def _is_add(op: object) -> bool:
    return isinstance(op, axes.ElementwiseOp) and op.function == "add"


def _is_linear(op: axes.AxesOp) -> bool:
    """Tell whether an op commutes with a sum over the steps, so that it can be applied once, to that sum."""
    if isinstance(op, axes.PadOp):
        return op.adds_zeros
    return _is_add(op) or isinstance(op, axes.ViewOp | axes.ConcatOp)


def _is_worth_sinking(dot: axes.DotOp, scan: axes.ScanOp) -> bool:
    """Tell whether a dot's operands are both defined in the scan, and are small beside its result."""
    if not all(is_defined_inside(x, scan) for x in dot.operands):
        return False
    operand_size = sum(size_hint(type.size) for type in dot.input_types)
    return operand_size <= MAX_OPERAND_RATIO * size_hint(dot.type.size)


def _sinkable_ops(term: SSAValue, scan: axes.ScanOp) -> list[axes.AxesOp] | None:
    """Return the ops that compute a term, in topological order, or None if they cannot all be sunk.

    They must form a tree of linear ops, whose leaves are dots that are worth sinking.
    """
    found = []
    worklist = [term]
    while worklist:
        value = worklist.pop()
        op = value.owner
        if not isinstance(op, axes.AxesOp) or op.parent_op() is not scan or not value.has_one_use():
            return None
        if _is_linear(op):
            worklist += op.operands
        elif not isinstance(op, axes.DotOp) or not _is_worth_sinking(op, scan):
            return None
        found.append(op)
    return found[::-1]


def _find_accumulators(scan: axes.ScanOp) -> list[_Accumulator]:
    """Return the carried values that the body uses only to add a term that can be sunk."""
    accumulators = []
    for position in range(len(scan.carried)):
        argument = scan.body.block.args[position]
        yielded = axes.yielded(scan.body)[position]
        add = yielded.owner
        if not isinstance(add, axes.AxesOp) or not _is_add(add) or argument not in add.operands:
            continue
        if not argument.has_one_use() or not yielded.has_one_use():
            continue
        left, right = add.operands
        term = right if left is argument else left
        term_ops = _sinkable_ops(term, scan)
        if term_ops is not None:
            accumulators.append(_Accumulator(position, add, term_ops))
    return accumulators


def _stack_over_steps(build: AxesBuilder, scan: axes.ScanOp, value: SSAValue, step_axis: str) -> SSAValue:
    """Return a tensor outside the scan that holds a body's value for every step, along `step_axis`."""
    # For a rename, stack its operand, which the scan may already read or stack, and rename that afterwards.
    final_names = {name: name for name in type_of(value).names}
    producer = value.owner
    if (
        isinstance(producer, axes.RenameOp)
        and is_defined_inside(producer.x, scan)
        and producer.needs_no_check
    ):
        value = producer.x
        final_names = producer.mapping
    # Unless the scan already reads or stacks the value, `stack_of` adds a result to it, in place.
    stack, names_in_stack = stack_of(scan, value)
    mapping = {names_in_stack[old]: new for old, new in final_names.items()}
    mapping[scan.steps.data.name] = step_axis
    return build.rename(stack, mapping)


def _dot_over_steps(build: AxesBuilder, scan: axes.ScanOp, dot: axes.DotOp) -> SSAValue:
    """Build the sum of a dot's results over all steps, as one dot of its stacked operands."""
    taken = [*type_of(dot.x).names, *type_of(dot.y).names]
    step_axis = fresh_name(scan.steps.data.name, taken)
    x = _stack_over_steps(build, scan, dot.x, step_axis)
    y = _stack_over_steps(build, scan, dot.y, step_axis)
    return build.dot(x, y, [step_axis, *dot.over.data])


class SinkAccumulatedDots(RewritePattern):
    """Computes each accumulator of a scan after the scan instead, from the stacked operands of its dots."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: axes.ScanOp, rewriter: PatternRewriter) -> None:
        # Values whose sizes are measured in the body may differ between steps, and so cannot be stacked. The
        # scan may also be left dead, which would lose any run-time shape check that it implies.
        if measured_in(op) or not op.needs_no_check:
            return
        for position, add, term_ops in _find_accumulators(op):
            sunk_ops = [*term_ops, add]
            if not all(inner.needs_no_check for inner in sunk_ops):
                continue
            new_ops: list[Operation] = []
            build = AxesBuilder(new_ops.append)
            # This maps a term to its sum over the steps, and the accumulator to its initial value.
            totals: dict[SSAValue, SSAValue] = {op.body.block.args[position]: op.carried[position]}
            for inner in sunk_ops:
                build.location = inner.location
                if isinstance(inner, axes.DotOp):
                    totals[inner.result] = _dot_over_steps(build, op, inner)
                else:
                    operands = [totals[x] for x in inner.operands]
                    totals[inner.result] = build.make(type(inner), operands, inner.type, **inner.properties)
            rewriter.insert(new_ops, InsertPoint.after(op))
            rewriter.replace_all_uses_with(op.results[position], totals[add.result])


@dataclass(frozen=True)
class SinkFromLoops(Pass):
    """The `sink-from-loops` pass."""

    name = "sink-from-loops"
    level = AXES

    def run(self, module: ModuleOp) -> None:
        if any(isinstance(op, axes.ScanOp) for op in module.walk()):
            rewrite(module, [SinkAccumulatedDots()], repeat=False, inner_first=True)
