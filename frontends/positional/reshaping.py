"""Resolving the target shape of a reshape, and finding the axes that it merges and splits.

An entry of a target shape is a constant, a symbolic length, or an i64 scalar that only the call knows.
"""

import operator
from collections.abc import Sequence
from functools import reduce

from xdsl.ir import SSAValue

from ngraph.dialects.operators import maximum, where
from ngraph.dialects.symbolic.lengths import Length, exact_quotient, from_terms, product, terms
from ngraph.frontends.positional.partial_evaluator import PartialEvaluator
from ngraph.frontends.positional.shapes import Integer, Invalid, format_shape


def resolve_shape(
    evaluator: PartialEvaluator, old: Sequence[Length], shape: Sequence[Integer]
) -> list[Length]:
    """Return the lengths of `shape` with any -1 inferred, and require that they hold as much as `old`."""
    message = f"cannot reshape {format_shape(old)} to {format_shape(shape)}"
    if any(isinstance(length, int) and length < -1 for length in shape) or list(shape).count(-1) > 1:
        raise Invalid(message)
    # Only one entry may be -1. If no constant is, then one of the scalars may turn out to be.
    if -1 not in shape and any(isinstance(length, SSAValue) for length in shape):
        shape = _infer_at_run_time(evaluator, old, shape)
    lengths = [evaluator.length(n) for n in shape]
    new = [_prefer_old_expression(evaluator, old, length) for length in lengths]
    # A substituted length only agreed at sample values, so a guard checks it in each call.
    for asked, found in zip(shape, new, strict=True):
        if not isinstance(asked, SSAValue):
            evaluator.require_equal(asked, found, message)
    if -1 in new:
        new[new.index(-1)] = _inferred_length(old, new, message)
    evaluator.require_equal(product(old), product(new), message)
    return new


def _infer_at_run_time(
    evaluator: PartialEvaluator, old: Sequence[Length], shape: Sequence[Integer]
) -> list[Integer]:
    """Replace each unknown entry of a shape by ops that give the inferred length if the entry is -1."""
    is_inferred = [evaluator.expr(n) == -1 if isinstance(n, SSAValue) else evaluator.expr(0) for n in shape]
    factors = (where(flag, 1, n) for flag, n in zip(is_inferred, shape, strict=True))
    # With a 0 among the lengths the result is empty, which the check on the sizes accepts or refuses.
    inferred = evaluator.expr(product(old)) / maximum(reduce(operator.mul, factors), 1)
    return [where(flag, inferred, n).value for flag, n in zip(is_inferred, shape, strict=True)]


def _prefer_old_expression(evaluator: PartialEvaluator, old: Sequence[Length], length: Length) -> Length:
    """Replace a new length by any old one that seems equal to it, so that the old axis can be kept."""
    if length in old:
        return length
    return next((candidate for candidate in old if evaluator.likely_equal(candidate, length)), length)


def _inferred_length(old: Sequence[Length], new: Sequence[Length], message: str) -> Length:
    """Return the length that the -1 in `new` stands for."""
    uncancelled = list(old)
    divisors = []
    for position, length in enumerate(new):
        # A length of 0 cancels only if it keeps its position, as a dynamic dimension that is 0 would.
        keeps_position = position < len(old) and old[position] == length
        if length in uncancelled and (length != 0 or keeps_position):
            uncancelled.remove(length)
        elif length != -1:
            divisors.append(length)
    size = product(uncancelled)
    divisor = product(divisors)
    if divisor == 0:
        raise Invalid(message)

    # If the divisor is a sum, the quotient may be that of one term of the size by the divisor's first term.
    first_term = from_terms(terms(divisor)[:1])
    candidates = [exact_quotient(size, divisor)]
    candidates += [exact_quotient(from_terms([term]), first_term) for term in terms(size)]
    for quotient in candidates:
        if quotient is not None and quotient * divisor == size:
            return quotient
    return size // divisor  # `resolve_shape` requires that this leaves no remainder.


def shortest_match(old: Sequence[Length], new: Sequence[Length]) -> tuple[int, int]:
    """Return the smallest counts of leading axes, of each shape, that hold the same number of elements."""
    if old and new and old[0] == new[0] != 0:
        return 1, 1
    is_empty = 0 in old or 0 in new
    pairs = [(i, j) for i in range(len(old) + 1) for j in range(len(new) + 1) if (i, j) != (0, 0)]
    for old_count, new_count in sorted(pairs, key=sum):
        if product(old[:old_count]) != product(new[:new_count]):
            continue
        # Equal heads imply equal tails, unless the tensor is empty.
        if not is_empty or product(old[old_count:]) == product(new[new_count:]):
            return old_count, new_count
    return len(old), len(new)
