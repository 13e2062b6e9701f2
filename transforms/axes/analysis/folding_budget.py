"""Limits on how much of a program the compiler evaluates with NumPy at compile time."""

import math
from dataclasses import dataclass

from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.symbolic.lengths import size_hint

NEGLIGIBLE_WORK = 2**12
"""An amount of work that costs no more than compiling the op would, and so is never charged to a budget."""


def evaluation_work(op: axes.AxesOp) -> int:
    """Estimate the most elements that NumPy creates or visits at once to evaluate an op.

    That can be far more than the result has, as in a dot over a long axis or a pool with a huge window.
    """
    types = [op.type, *op.input_types]
    if isinstance(op, axes.SlidingOp):
        types.append(op.windowed_type())
    if not isinstance(op, axes.DotOp | axes.AttentionOp | axes.SlidingOp):
        return max(size_hint(type.size) for type in types)
    # A dot or a sliding window visits every combination of all the axes involved.
    longest: dict[str, int] = {}
    for type in types:
        for name, length in type.data.axes:
            longest[name] = max(size_hint(length), longest.get(name, 1))
    return math.prod(longest.values())


@dataclass
class FoldingBudget:
    """A budget for compile-time evaluation, in elements visited. It also bounds the size of the results."""

    max_per_op: int
    remaining: int

    def try_reserve(self, op: axes.AxesOp) -> bool:
        """Deduct the cost of evaluating an op from the budget if it fits, and tell whether it did."""
        cost = evaluation_work(op)
        if cost <= NEGLIGIBLE_WORK:
            return True
        if cost > min(self.max_per_op, self.remaining):
            return False
        self.remaining -= cost
        return True
