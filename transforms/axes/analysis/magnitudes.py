"""Tests of whether float constants are tame enough to reassociate.

Regrouping float arithmetic always changes its rounding. These tests rule out the cases where it could do
worse: overflow, underflow, cancellation, or a large term absorbing a small one.
"""

import numpy as np

from ngraph.support.dtypes import Array

MAX_MAGNITUDE = 2.0**20
"""A few factors between this and its reciprocal can be applied in any order without leaving f32's range."""
MAX_BIAS = 2**8
"""The largest bias that may be moved."""
MAX_TERM_RATIO = 2**8
"""The most by which the larger of two terms may exceed the smaller one, or their sum."""


def is_moderate(factors: Array | float) -> bool:
    """Tell whether every factor is far from both overflow and underflow."""
    magnitudes = np.abs(factors)
    return bool(np.all((magnitudes >= 1 / MAX_MAGNITUDE) & (magnitudes <= MAX_MAGNITUDE)))


def is_small_bias(values: Array) -> bool:
    """Tell whether a bias may move. A large one may be there to cancel a large offset in its operand."""
    return bool(np.all(np.abs(values) <= MAX_BIAS))


def can_add_safely(a: Array | float, b: Array | float) -> bool:
    """Tell whether two constants can be added ahead of time, with neither absorption nor cancellation.

    Programs rely on both being left alone: `1 - p + 1e-9` must stay above zero, and `x + 1e7 - 1e7` is a
    way to round x.
    """
    smaller = np.minimum(np.abs(a), np.abs(b))
    larger = np.maximum(np.abs(a), np.abs(b))
    total = np.abs(np.add(a, b))
    are_comparable = (smaller == 0) | (larger <= MAX_TERM_RATIO * np.minimum(smaller, total))
    return bool(np.all(are_comparable & (larger <= MAX_MAGNITUDE)))
