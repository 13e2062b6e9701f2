"""Checks of plain arguments. `error` makes the exception, so that a caller can add the user's line."""

import numbers
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from ngraph.support.errors import ArgumentError


def flag(value: Any, what: str, error: Callable[[str], Exception] = ArgumentError) -> bool:
    """Python would take "no", or an argument that has slipped a place, for True."""
    plain = value[()] if isinstance(value, np.ndarray) else value
    if plain is None or (isinstance(plain, numbers.Integral | np.bool_) and plain in (0, 1)):
        return bool(value)
    raise error(f"{what} must be True or False, not {value!r}")


def is_among(value: Any, choices: Collection[str | None]) -> bool:
    """`in` alone would fail on an array or a list."""
    return isinstance(value, str | None) and value in choices
