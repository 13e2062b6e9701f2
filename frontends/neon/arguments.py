"""Checks on the arguments of layers and optimisers, so that a user error is reported at the user's line."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from ngraph.frontends.graph.checks import check_function
from ngraph.frontends.graph.locations import user_error
from ngraph.transformers import Transformer


def _number_check(described: str, holds: Callable[[float], bool]) -> Callable[[Any, str], float]:
    """Make a function of a value and its name, which returns the value as a float if `holds` accepts it."""

    def checked(value: Any, what: str) -> float:
        with suppress(OverflowError):
            if isinstance(value, numbers.Real) and holds(float(value)):
                return float(value)
        raise user_error(f"{what} must be {described}, not {value!r}")

    return checked


finite = _number_check("a finite number", math.isfinite)
positive = _number_check("a number above 0", lambda x: x > 0)
not_negative = _number_check("a number of at least 0", lambda x: x >= 0)
fraction = _number_check("a number from 0 to 1", lambda x: 0 <= x <= 1)
below_one = _number_check("a number of at least 0 and below 1", lambda x: 0 <= x < 1)
up_to_one = _number_check("a number above 0 and at most 1", lambda x: 0 < x <= 1)


def check_transformer(value: Any) -> None:
    if not isinstance(value, Transformer):
        raise user_error(f"expected a transformer, but got a {type(value).__name__}")


def checked_callable(value: Any, what: str) -> Callable[..., Any]:
    """Return the value if it can be called with one op. A class is refused, as an instance was meant."""
    if isinstance(value, type):
        raise user_error(f"{what} is the class {value.__name__}; make one, as in {value.__name__}()")
    if not callable(value):
        raise user_error(f"{what} must be a layer, an activation or a function of an op, not {value!r}")
    check_function(value, what, 1)
    checked: Callable[..., Any] = value
    return checked
