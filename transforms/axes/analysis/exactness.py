"""Which values lead to a discontinuity, where the last bit of rounding can change a result by a whole step.

Sums of small whole numbers are exact, and programs rely on that when they count pixels under a window and
compare the count. A rewrite that brings fractions into such a sum must leave it alone.
"""

from collections.abc import Iterator, Sequence

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import BlockArgument, Operation, SSAValue

from ngraph.dialects import scalars
from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.tensor_axes import type_of
from ngraph.support.dtypes import kind_of
from ngraph.transforms.axes.analysis.constants import splat
from ngraph.transforms.axes.editing import applied

MAX_SUMS = 2
"""How many further sums may lie between a value and its discontinuity.

A deeper network has rounded the value anyway, so an argmax at its end should not slow all of its layers.
"""
MAX_FORMULA_DEPTH = 12
_STEPS = ("floor", "ceil", "round", "sign", "floor_div", "mod")


def ahead_of_discontinuities(module: ModuleOp) -> set[SSAValue]:
    """Return the floats that lead to a comparison, a rounding, a sort or a cast to an integer."""
    sums_left: dict[SSAValue, int] = {}
    pending = [(x, MAX_SUMS) for op in axes.tensor_ops(module) if _is_discontinuous(op) for x in op.operands]
    while pending:
        value, allowed = pending.pop()
        if not _is_float(value) or sums_left.get(value, -1) >= allowed:
            continue
        sums_left[value] = allowed
        pending += [(x, allowed - _is_sum(value.owner)) for x in _sources(value)]
    return set(sums_left)


def _is_float(value: SSAValue) -> bool:
    return kind_of(type_of(value).dtype) == "f"


def _is_sum(op: object) -> bool:
    if isinstance(op, axes.ReduceOp | axes.PoolOp):
        return op.kind.data == "sum"
    return isinstance(op, axes.DotOp | axes.ConvOp)


def _sources(value: SSAValue) -> Iterator[SSAValue]:
    """Yield what a value is made from. A loop or a branch may make it from anything that it is given."""
    op = value.block.parent_op() if isinstance(value, BlockArgument) else value.owner
    if isinstance(op, axes.TensorOp):
        yield from op.operands
        for region in op.regions:
            yield from axes.yielded(region)


def _is_discontinuous(op: Operation) -> bool:
    if not op.operands or not _is_float(op.operands[0]):
        return False
    if isinstance(op, axes.CastOp):
        return not _is_float(op.result)
    if not isinstance(op, axes.ElementwiseOp):
        return isinstance(op, axes.ArgsortOp | axes.BitcastOp)
    if not scalars.FUNCTIONS[op.function].compares:
        return op.function in _STEPS
    is_nan_test = op.inputs[0] is op.inputs[1]
    return not is_nan_test and not all(_is_smooth_choice(op, use.operation) for use in op.result.uses)


def _is_smooth_choice(comparison: axes.ElementwiseOp, user: Operation) -> bool:
    """Return whether a comparison only picks a piece of an activation function, or of ReLU's gradient."""
    if not isinstance(user, axes.ELEMENTWISE["where"]):
        return False
    x, limit = comparison.inputs
    _, if_true, if_false = user.operands
    if comparison.function == "greater" and applied(x, "relu"):
        return splat(limit) == 0 and splat(if_false) == 0
    for piece, other in ((if_true, if_false), (if_false, if_true)):
        if piece is x and splat(limit) is not None and splat(other) == splat(limit):
            return True  # It clips x.
    compared = _formula(comparison.inputs)
    return all(not compared.isdisjoint(_formula([piece])) for piece in (if_true, if_false))


def _formula(values: Sequence[SSAValue]) -> set[SSAValue]:
    """Return some values and those that elementwise ops make them from, apart from constants."""
    found: set[SSAValue] = set()
    for _ in range(MAX_FORMULA_DEPTH):
        new = {x for x in values if x not in found and not isinstance(x.owner, axes.ConstantOp)}
        found |= new
        values = [x for y in new if isinstance(y.owner, axes.ElementwiseOp) for x in y.owner.operands]
    return found
