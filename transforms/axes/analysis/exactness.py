"""Finds the values that feed a discontinuity, where the last bit of rounding can change a result by a step.

Sums of small whole numbers are exact, and programs rely on that when they count pixels under a window and
compare the count. A rewrite that brings fractions into such a sum must leave it alone.
"""

from collections.abc import Iterator, Sequence

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import BlockArgument, Operation, SSAValue

from ngraph.dialects import scalars
from ngraph.dialects import tensor_axes as axes
from ngraph.transforms.axes.analysis.constants import splat
from ngraph.transforms.axes.editing import is_float, operands_of

MAX_SUMS = 2
"""The most summing ops that may lie between a value and its discontinuity.

A deeper network has rounded the value anyway, so an argmax at its end should not slow all of its layers.
"""
MAX_FORMULA_DEPTH = 12
"""The most levels of elementwise ops that are searched for an operand that two formulas share."""
_STEP_FUNCTIONS = ("floor", "ceil", "round", "sign", "floor_div", "mod")


def values_feeding_discontinuities(module: ModuleOp) -> set[SSAValue]:
    """Return the floats that lead to a comparison, a rounding, a sort or a cast to an integer."""
    # Each entry is a value, with the number of summing ops that the backward search may still cross.
    worklist: list[tuple[SSAValue, int]] = []
    for op in axes.tensor_ops(module):
        if _is_discontinuous(op):
            worklist += [(x, MAX_SUMS) for x in op.operands]

    most_sums_left: dict[SSAValue, int] = {}
    while worklist:
        value, sums_left = worklist.pop()
        if sums_left < 0 or not is_float(value):
            continue
        if value in most_sums_left and most_sums_left[value] >= sums_left:
            continue
        most_sums_left[value] = sums_left
        if _is_sum(value.owner):
            sums_left -= 1
        worklist += [(x, sums_left) for x in _sources(value)]
    return set(most_sums_left)


def _is_sum(op: object) -> bool:
    """Tell whether an op adds up many terms for each element of its result."""
    if isinstance(op, axes.ReduceOp | axes.PoolOp):
        return op.kind.data == "sum"
    return isinstance(op, axes.DotOp | axes.ConvOp | axes.AttentionOp)


def _sources(value: SSAValue) -> Iterator[SSAValue]:
    """Yield what a value is computed from. A loop or a branch may use any operand or yielded value."""
    op = value.block.parent_op() if isinstance(value, BlockArgument) else value.owner
    if isinstance(op, axes.TensorOp):
        yield from op.operands
        for region in op.regions:
            yield from axes.yielded(region)


def _is_discontinuous(op: Operation) -> bool:
    """Tell whether a tiny change in an op's float operand can make its result jump."""
    if not op.operands or not is_float(op.operands[0]):
        return False
    if isinstance(op, axes.CastOp):
        return not is_float(op.result)
    if not isinstance(op, axes.ElementwiseOp):
        return isinstance(op, axes.ArgsortOp | axes.BitcastOp | axes.QuantizeOp)
    if not scalars.FUNCTIONS[op.function].is_comparison:
        return op.function in _STEP_FUNCTIONS
    # A comparison of x with itself tests for NaN, which no change of rounding can affect.
    is_nan_test = op.inputs[0] is op.inputs[1]
    return not is_nan_test and not all(_is_smooth_choice(op, use.operation) for use in op.result.uses)


def _is_smooth_choice(comparison: axes.ElementwiseOp, user: Operation) -> bool:
    """Tell whether a comparison's user only picks a piece of an activation function or of ReLU's gradient."""
    if not isinstance(user, axes.ELEMENTWISE["where"]):
        return False
    x, limit = comparison.inputs
    _, if_true, if_false = user.operands
    # ReLU's gradient is `where(relu(y) > 0, cotangent, 0)`.
    if comparison.function == "greater" and operands_of(x, "relu"):
        return splat(limit) == 0 and splat(if_false) == 0
    # A clip chooses between x and the limit that x is compared with.
    for piece, other in ((if_true, if_false), (if_false, if_true)):
        if piece is x and splat(limit) is not None and splat(other) == splat(limit):
            return True
    # In an activation such as ELU, both pieces are functions of the value that is compared.
    compared = _formula_values(comparison.inputs)
    return all(not compared.isdisjoint(_formula_values([piece])) for piece in (if_true, if_false))


def _formula_values(roots: Sequence[SSAValue]) -> set[SSAValue]:
    """Return the roots, and the values that elementwise ops compute them from, apart from constants."""
    found: set[SSAValue] = set()
    frontier = list(roots)
    for _ in range(MAX_FORMULA_DEPTH):
        new = {x for x in frontier if x not in found and not isinstance(x.owner, axes.ConstantOp)}
        found |= new
        frontier = []
        for value in new:
            if isinstance(value.owner, axes.ElementwiseOp):
                frontier += value.owner.operands
    return found
