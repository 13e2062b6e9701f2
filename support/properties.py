"""A `cached_property` that takes no lock, like the standard one from Python 3.12 on."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

from ngraph.support.third_party.python import remove_lock

_Value = TypeVar("_Value")


class cached_property(functools.cached_property[_Value]):
    """The standard decorator without Python 3.11's lock, which a forked child may inherit while held."""

    def __init__(self, function: Callable[[Any], _Value]) -> None:
        super().__init__(function)
        remove_lock(self)
