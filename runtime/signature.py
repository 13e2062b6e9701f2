"""Checking and converting what a caller passes."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import repeat
from typing import Any

import numpy as np

from ngraph.dialects.tensors import NamedTensorType
from ngraph.support.dtypes import Array, DType, extremes, kind_of
from ngraph.support.errors import ArgumentError
from ngraph.support.lengths import Length, as_variable, evaluate, symbols

Adopt = Callable[[object], Array | None]
Shapes = Mapping[str, Sequence[int | str | None]]
"""Lengths for inputs, by name. A number fixes a length; a name or None leaves it free."""


@dataclass(frozen=True)
class TensorSpec:
    """An input or an output. A length that is set at run time is a string, such as `"N"`.

    The dtype and the shape are None where a model leaves them undeclared and they depend on its inputs.
    """

    name: str
    dtype: DType | None
    shape: tuple[int | str, ...] | None

    @staticmethod
    def of(name: str, type: NamedTensorType) -> TensorSpec:
        return TensorSpec(name, type.dtype, tuple(map(_shown, type.shape)))

    def __str__(self) -> str:
        return f"{self.name}: {describe(self.dtype, self.shape)}"


def _shown(length: Length) -> int | str:
    if isinstance(length, int):
        return length
    name = as_variable(length)
    return name[1:] if name else str(length).replace("?", "")


def describe(dtype: DType | None, shape: Sequence[int | str] | None) -> str:
    return f"{'?' if dtype is None else dtype.name}[{'...' if shape is None else ', '.join(map(str, shape))}]"


def check_shapes(shapes: Shapes, inputs: Sequence[TensorSpec]) -> None:
    specs = {spec.name: spec for spec in inputs}
    for name, shape in shapes.items():
        if name not in specs:
            raise ArgumentError(
                f"shapes: there is no input '{name}'; the model takes {'; '.join(map(str, inputs))}"
            )
        declared = specs[name].shape
        if declared is not None and len(declared) != len(shape):
            raise ArgumentError(f"shapes: {len(shape)} lengths came for the input {specs[name]}")


def arrange(
    specs: Sequence[TensorSpec],
    positional: Sequence[Any],
    named: Mapping[str, Any],
    adopt: Adopt = lambda _: None,
) -> list[Array]:
    """An array of the right type and shape for each input: dense on the host, or as `adopt` gives it."""
    if named or len(positional) != len(specs):
        positional = by_name(specs, positional, named)
    return list(map(_convert, specs, positional, repeat(adopt)))


def by_name(specs: Sequence[TensorSpec], positional: Sequence[Any], named: Mapping[str, Any]) -> list[Any]:
    names = [spec.name for spec in specs]
    takes = f"the model takes {'; '.join(map(str, specs)) or 'no inputs'}"
    if len(positional) > len(specs):
        raise ArgumentError(f"too many inputs: {len(positional)} came, but {takes}")
    values = dict(zip(names, positional, strict=False))
    for name in named:
        if name not in names:
            raise ArgumentError(f"there is no input '{name}'; {takes}")
        if name in values:
            raise ArgumentError(f"input '{name}' is given twice, by position and by name")
    values |= named
    if missing := [f"'{name}'" for name in names if name not in values]:
        raise ArgumentError(f"no value came for input {', '.join(missing)}; {takes}")
    return [values[name] for name in names]


def _convert(spec: TensorSpec, value: Any, adopt: Adopt) -> Array:
    array = value if type(value) is np.ndarray else _as_array(spec, value, adopt)
    if spec.shape is not None and array.shape != spec.shape:
        fixed = zip(spec.shape, array.shape, strict=False)
        if array.ndim != len(spec.shape) or any(isinstance(want, int) and want != got for want, got in fixed):
            raise _mismatch(spec, array)
    if spec.dtype is not None and array.dtype != spec.dtype:
        array = _cast(spec, array, spec.dtype)
    if type(array) is not np.ndarray:
        return array
    flags = array.flags
    return array if flags.c_contiguous and flags.aligned else np.array(array, order="C")


def _as_array(spec: TensorSpec, value: Any, adopt: Adopt) -> Array:
    try:
        if (adopted := adopt(value)) is not None:
            return adopted
        if isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
            raise ValueError("it has masked elements; fill them first")
        by_dlpack = hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray)
        return np.from_dlpack(value) if by_dlpack else np.asarray(value)
    except ArgumentError as error:
        raise ArgumentError(f"input '{spec.name}': {error}") from None
    except (TypeError, ValueError, BufferError, RuntimeError) as error:
        expected, got = describe(spec.dtype, spec.shape), f"a {type(value).__name__} that is no array"
        raise ArgumentError(f"input '{spec.name}': expected {expected}, but got {got}: {error}") from None


def _cast(spec: TensorSpec, array: Array, dtype: DType) -> Array:
    if not np.can_cast(array.dtype, np.float64, "same_kind") or array.dtype.kind in "mM":
        raise _mismatch(spec, array, "; its elements are not real numbers")
    if kind_of(dtype) != "f" and array.size:
        if array.dtype.kind not in "iub":
            raise _mismatch(spec, array, "; floats are never rounded for you, so convert them first")
        low, high = extremes(dtype)
        for extreme in (int(array.min()), int(array.max())):
            if not low <= extreme <= high:
                raise _mismatch(spec, array, f" that holds {extreme}, which {dtype.name} cannot")
    with np.errstate(over="ignore"):
        return array.astype(dtype, order="C")


def _mismatch(spec: TensorSpec, array: Array, more: str = "") -> ArgumentError:
    expected, got = describe(spec.dtype, spec.shape), describe(array.dtype, array.shape)
    return ArgumentError(f"input '{spec.name}': expected {expected}, but got {got}{more}")


class LengthBinder:
    """Reads the values of a function's symbols off the shapes of its inputs."""

    def __init__(self, specs: Sequence[TensorSpec], types: Sequence[NamedTensorType]) -> None:
        self._specs = specs
        self._sources: dict[str, tuple[int, int]] = {}
        self._checks: list[tuple[int, int, Length]] = []
        for position, type in enumerate(types):
            for axis, length in enumerate(type.shape):
                name = as_variable(length)
                if name and name not in self._sources:
                    self._sources[name] = position, axis
                elif not isinstance(length, int):
                    self._checks.append((position, axis, length))

    @property
    def symbols(self) -> list[str]:
        return list(self._sources)

    def bind(self, arrays: Sequence[Array]) -> dict[str, int]:
        if not self._sources:
            return {}
        lengths = {name: arrays[position].shape[axis] for name, (position, axis) in self._sources.items()}
        for position, axis, length in self._checks:
            if arrays[position].shape[axis] != evaluate(length, lengths):
                origins = (
                    f"'{self._specs[self._sources[n][0]].name}' has {n[1:]} = {lengths[n]}"
                    for n in symbols([length])
                )
                raise _mismatch(
                    self._specs[position], arrays[position], f", while input {' and '.join(origins)}"
                )
        return lengths
