"""Checking the `shapes=` argument, which fixes a model's input dimensions or makes them dynamic."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ngraph.runtime.signature import Shapes, ShapesOrLengths, TensorSpec
from ngraph.support.errors import ArgumentError

if TYPE_CHECKING:
    from ngraph.runtime.model import Model


def checked_shapes(shapes: Any) -> ShapesOrLengths:
    """Return the user's shapes as a dict of lists and lengths, which is empty if none were given."""
    if shapes is None:
        return {}
    if not isinstance(shapes, Mapping) or not all(_is_shape(x) or _is_length(x) for x in shapes.values()):
        raise ArgumentError(
            "shapes must map inputs to their lengths, as in {'x': (1, 128)}, or dimensions to theirs, "
            f"as in {{'batch': 1}}, but is {shapes!r}"
        )
    return {
        name: [_checked_length(length) for length in shape] if _is_shape(shape) else int(shape)
        for name, shape in shapes.items()
    }


def checked_input_shapes(shapes: Any) -> Shapes:
    """Do what `checked_shapes` does, for a model whose dimensions have no names."""
    checked = checked_shapes(shapes)
    return {name: [shape] if isinstance(shape, int) else shape for name, shape in checked.items()}


def read_with_shapes(read: Callable[[Shapes], Model], given: ShapesOrLengths) -> Model:
    """Read a model with the given shapes. To find which inputs have a named dimension, it is read twice."""
    shapes = {name: shape for name, shape in given.items() if not isinstance(shape, int)}
    lengths = {name: length for name, length in given.items() if isinstance(length, int)}
    if lengths:
        shapes |= _shapes_with_lengths(read(shapes).inputs, lengths)
    return read(shapes)


def _shapes_with_lengths(inputs: Sequence[TensorSpec], lengths: Mapping[str, int]) -> Shapes:
    """Return the shapes of the inputs that have any of these dimensions. A vector may be named itself."""
    shapes: dict[str, Sequence[int | str | None]] = {}
    unused = set(lengths)
    for spec in inputs:
        if dimensions := lengths.keys() & set(spec.shape or ()):
            shapes[spec.name] = [lengths.get(n, n) if isinstance(n, str) else n for n in spec.shape or ()]
            unused -= dimensions
    for spec in inputs:
        if spec.name in unused:
            shapes[spec.name] = [lengths[spec.name]]
            unused.remove(spec.name)
    for name in unused:
        takes = "; ".join(map(str, inputs))
        raise ArgumentError(
            f"shapes: there is no input or dynamic dimension '{name}'; the model now takes {takes}"
        )
    return shapes


def _is_length(value: Any) -> bool:
    return isinstance(value, numbers.Integral) and not isinstance(value, bool) and int(value) >= 0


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
