"""Checks of the flags and named choices that users pass as arguments."""

import numbers
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from ngraph.support.errors import ArgumentError


def checked_flag(value: Any, what: str, error: Callable[[str], Exception] = ArgumentError) -> bool:
    """Return the argument named `what` as a bool, accepting only a bool, 0, 1 or None.

    `bool` alone would take "no", or an argument in the wrong position, for True. `error` makes the exception,
    so that a caller can add the user's line.
    """
    scalar = value[()] if isinstance(value, np.ndarray) else value
    if scalar is None or (isinstance(scalar, numbers.Integral | np.bool_) and scalar in (0, 1)):
        return bool(value)
    raise error(f"{what} must be True or False, not {value!r}")


def is_among(value: Any, choices: Collection[str | None]) -> bool:
    """Tell whether a value of any type is one of the choices. `in` alone may fail on an array or a list."""
    return isinstance(value, str | None) and value in choices
