"""Checking what a layer or an optimiser is made with, so that a mistake is reported at the user's line."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable
from typing import Any

from ngraph.graph.places import mistake


def whole(value: Any, what: str, least: int = 1) -> int:
    if not isinstance(value, numbers.Integral) or int(value) < least:
        raise mistake(f"{what} must be a whole number of at least {least}, not {value!r}")
    return int(value)


def _numbers(described: str, holds: Callable[[float], bool]) -> Callable[[Any, str], float]:
    def checked(value: Any, what: str) -> float:
        if not isinstance(value, numbers.Real) or not holds(float(value)):
            raise mistake(f"{what} must be {described}, not {value!r}")
        return float(value)

    return checked


finite = _numbers("a finite number", math.isfinite)
positive = _numbers("a number above 0", lambda x: x > 0)
not_negative = _numbers("a number of at least 0", lambda x: x >= 0)
fraction = _numbers("a number from 0 to 1", lambda x: 0 <= x <= 1)
below_one = _numbers("a number of at least 0 and below 1", lambda x: 0 <= x < 1)
up_to_one = _numbers("a number above 0 and at most 1", lambda x: 0 < x <= 1)


def function(value: Any, what: str) -> Callable[..., Any]:
    if isinstance(value, type):
        raise mistake(f"{what} is the class {value.__name__}; make one, as in {value.__name__}()")
    if not callable(value):
        raise mistake(f"{what} must be a layer, an activation or a function of an op, not {value!r}")
    checked: Callable[..., Any] = value
    return checked
