"""A `cached_property` that takes no lock, as it does not from Python 3.12 on.

3.11's has one for all instances, which a child of `fork` may inherit taken.
"""

import functools
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, TypeVar

_Value = TypeVar("_Value")


class cached_property(functools.cached_property[_Value]):
    def __init__(self, function: Callable[[Any], _Value]) -> None:
        super().__init__(function)
        self.lock = nullcontext()
