"""Resolving the bounds of a slice, any of which may be negative, out of range or dynamic.

A bound is a constant, a symbolic length, or an i64 scalar that only the call knows. `evaluator.expr` computes
with all three. `to_length` turns such a scalar into a data-dependent dimension, which must not be negative.

`evaluator.require(n, message)` requires that n is at least 0, while importing or else in each call.
"""

from xdsl.ir import SSAValue

from ngraph.dialects.operators import maximum, minimum, where
from ngraph.dialects.symbolic.lengths import Length
from ngraph.frontends.positional.integer_expr import IntegerExpr
from ngraph.frontends.positional.partial_evaluator import PartialEvaluator
from ngraph.frontends.positional.shapes import Integer

FAR = 2**60
"""A bound that is beyond any length, yet can be added to one without overflowing an i64."""


def resolve_slice(
    evaluator: PartialEvaluator, length: Length, start: Integer, end: Integer, step: Integer
) -> tuple[Length, Length, Length]:
    """Return the first index, the element count and the step of `[start:end:step]` on an axis.

    The rules are Python's, except that a start before the first element is the first, even going backwards.
    """
    size = evaluator.expr(length)
    first, stop, signed_step = (_limit_magnitude(evaluator.expr(n)) for n in (start, end, step))
    first = where(first < 0, first + size, first)
    stop = where(stop < 0, stop + size, stop)

    # The bounds are clamped to [0, length] going forwards, and to [-1, length - 1] going backwards.
    backwards = signed_step < 0  # This is 1 or 0, and may be known only when the program runs.
    step_size = abs(signed_step)
    first = minimum(maximum(first, 0), size - backwards)
    stop = minimum(maximum(stop, -backwards), size - backwards)
    distance = maximum(where(backwards, first - stop, stop - first), 0)

    if isinstance(step_size.value, SSAValue):
        # A huge step takes one element, and must not become a huge data-dependent dimension.
        step_size = minimum(step_size, maximum(distance, 1))
    stride = step_size.to_length()
    evaluator.require(stride - 1, "a step cannot be 0")
    count = ((distance + (stride - 1)) // stride).to_length()
    # With no element or only one, the step does not matter, so the simplest is returned.
    if count == 0:
        return 0, 0, 1
    if count == 1:
        return first.to_length(), 1, 1

    may_go_backwards = backwards.value != 0
    if may_go_backwards:
        first = maximum(first, 0)  # The clamp gave -1 if the axis is empty.
    first_index = first.to_length()
    # The step's size and sign become lengths apart, because a data-dependent dimension cannot be negative.
    direction = 1 - 2 * backwards.to_length()
    return first_index, count, stride * direction


def _limit_magnitude(n: IntegerExpr) -> IntegerExpr:
    """Clamp a bound to ±`FAR`. An open end is often the largest i64, but is never a symbolic length."""
    if isinstance(n.value, int | SSAValue):
        return maximum(minimum(n, FAR), -FAR)
    return n
