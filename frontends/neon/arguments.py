"""Checking what a layer or an optimiser is made with, so that a user error is reported at the user's line."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from ngraph.frontends.graph.checks import check_function
from ngraph.frontends.graph.locations import user_error
from ngraph.transformers import Transformer


def _numbers(described: str, holds: Callable[[float], bool]) -> Callable[[Any, str], float]:
    def checked(value: Any, what: str) -> float:
        with suppress(OverflowError):
            if isinstance(value, numbers.Real) and holds(float(value)):
                return float(value)
        raise user_error(f"{what} must be {described}, not {value!r}")

    return checked


finite = _numbers("a finite number", math.isfinite)
positive = _numbers("a number above 0", lambda x: x > 0)
not_negative = _numbers("a number of at least 0", lambda x: x >= 0)
fraction = _numbers("a number from 0 to 1", lambda x: 0 <= x <= 1)
below_one = _numbers("a number of at least 0 and below 1", lambda x: 0 <= x < 1)
up_to_one = _numbers("a number above 0 and at most 1", lambda x: 0 < x <= 1)


def check_transformer(value: Any) -> None:
    if not isinstance(value, Transformer):
        raise user_error(f"expected a transformer, but got a {type(value).__name__}")


def function(value: Any, what: str) -> Callable[..., Any]:
    if isinstance(value, type):
        raise user_error(f"{what} is the class {value.__name__}; make one, as in {value.__name__}()")
    if not callable(value):
        raise user_error(f"{what} must be a layer, an activation or a function of an op, not {value!r}")
    check_function(value, what, 1)
    checked: Callable[..., Any] = value
    return checked
