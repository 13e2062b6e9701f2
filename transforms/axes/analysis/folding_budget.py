"""How much of a program the compiler will work out for itself, by the ops' NumPy meanings."""

import math
from dataclasses import dataclass

from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.symbolic.lengths import size_hint

SLIGHT = 2**12
"""Work that costs no more than compiling the op would, and so is never counted."""


def work(op: axes.AxesOp) -> int:
    """The most elements that its meaning makes or visits at once. A small result may take many."""
    types = [op.type, *op.input_types, *([op.windowed_type()] if isinstance(op, axes.SlidingOp) else [])]
    if not isinstance(op, axes.DotOp | axes.SlidingOp):
        return max(size_hint(type.size) for type in types)
    longest: dict[str, int] = {}
    for name, length in (axis for type in types for axis in type.data.axes):
        longest[name] = max(size_hint(length), longest.get(name, 1))
    return math.prod(longest.values())


@dataclass
class Allowance:
    """Of work, which also bounds the elements that are kept."""

    for_each: int
    left: int

    def try_reserve(self, op: axes.AxesOp) -> bool:
        """Whether an op may be evaluated. If so, it has been paid for."""
        if (amount := work(op)) <= SLIGHT:
            return True
        if is_granted := amount <= min(self.for_each, self.left):
            self.left -= amount
        return is_granted
