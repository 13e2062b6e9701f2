"""Checking the `shapes=` argument, which fixes a model's input dimensions or makes them dynamic."""

from __future__ import annotations

import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np

from ngraph.runtime.signature import Shapes
from ngraph.support.errors import ArgumentError


def checked_shapes(shapes: Any) -> Shapes:
    """Return the user's shapes as a dict of lists, which is empty if none were given."""
    if shapes is None:
        return {}
    if not isinstance(shapes, Mapping) or not all(map(_is_shape, shapes.values())):
        raise ArgumentError(
            f"shapes must map input names to lengths, as in {{'x': (1, 128)}}, but is {shapes!r}"
        )
    return {name: [_checked_length(length) for length in shape] for name, shape in shapes.items()}


def _is_shape(value: Any) -> bool:
    return np.iterable(value) and not isinstance(value, str)


def _checked_length(value: Any) -> int | str | None:
    """Return a static length, a dynamic dimension's name, or None for an unnamed one, which -1 also means."""
    if value is None or (isinstance(value, str) and value):
        return value
    if isinstance(value, numbers.Integral) and int(value) >= -1:
        return None if value == -1 else int(value)
    raise ArgumentError(
        f"shapes: a length is a whole number, or None or a name to leave it free, not {value!r}"
    )
