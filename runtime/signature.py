"""Checking and converting what a caller passes."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import repeat
from typing import TYPE_CHECKING, Any

import numpy as np

from ngraph.dialects.symbolic.lengths import Length, as_variable
from ngraph.support.arrays import Array, DType, dtype_named, extremes, kind_of
from ngraph.support.errors import ArgumentError
from ngraph.support.platform.memory_limit import SMALL, require_memory, shortage

if TYPE_CHECKING:
    from ngraph.dialects.tensors import NamedTensorType

Adopt = Callable[[object], Array | None]
Shapes = Mapping[str, Sequence[int | str | None]]
"""Lengths for inputs, by name. A number fixes a length; a name or None leaves it free."""


@dataclass(frozen=True)
class TensorSpec:
    """An input or an output. A length that is set at run time is a string, such as `"N"`.

    The dtype and the shape are None where a model leaves them undeclared and they depend on its inputs.
    A "sequence" is a list of such tensors, and an "optional tensor" or "optional sequence" may be None.
    """

    name: str
    dtype: DType | None
    shape: tuple[int | str, ...] | None
    kind: str = "tensor"

    @staticmethod
    def _of(name: str, type: NamedTensorType) -> TensorSpec:
        """That of an IR type."""
        return TensorSpec(name, type.dtype, tuple(map(_shown, type.shape)))

    def __str__(self) -> str:
        kind = "" if self.kind == "tensor" else f"{self.kind} of "
        return f"{self.name}: {kind}{describe(self.dtype, self.shape)}"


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
) -> list[Any]:
    """An array of the right type and shape for each input: dense on the host, or as `adopt` gives it."""
    if named or len(positional) != len(specs):
        positional = by_name(specs, positional, named)
    try:
        return list(map(_convert, specs, positional, repeat(adopt)))
    except MemoryError as error:
        raise shortage("to copy the inputs", error) from None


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
    values = {spec.name: None for spec in specs if spec.kind.startswith("optional")} | values | dict(named)
    if missing := [f"'{name}'" for name in names if name not in values]:
        raise ArgumentError(f"no value came for input {', '.join(missing)}; {takes}")
    return [values[name] for name in names]


def _convert(spec: TensorSpec, value: Any, adopt: Adopt) -> Any:
    if spec.kind != "tensor":
        return _convert_other(spec, value, adopt)
    array = value if type(value) is np.ndarray else _as_array(spec, value, adopt)
    if spec.shape is not None and array.shape != spec.shape:
        fixed = zip(spec.shape, array.shape, strict=False)
        if array.ndim != len(spec.shape) or any(isinstance(want, int) and want != got for want, got in fixed):
            raise mismatch(spec, array)
    if spec.dtype is not None and array.dtype != spec.dtype:
        array = _cast(spec, array, spec.dtype)
    if type(array) is not np.ndarray:
        return array
    flags = array.flags
    if flags.c_contiguous and flags.aligned:
        return array
    _require_copy(spec, array, array.dtype)
    return np.array(array, order="C")


def _require_copy(spec: TensorSpec, array: Array, dtype: DType) -> None:
    """A broadcast or mapped array may be far larger than the memory that it holds."""
    if (size := array.size * dtype.itemsize) > SMALL and isinstance(array, np.ndarray):
        require_memory(size, f", for input '{spec.name}'")


def _convert_other(spec: TensorSpec, value: Any, adopt: Adopt) -> Any:
    if value is None and spec.kind.startswith("optional"):
        return None
    if spec.kind.endswith("tensor"):
        return _convert(replace(spec, kind="tensor"), value, adopt)
    if not isinstance(value, list | tuple):
        raise ArgumentError(
            f"input '{spec.name}': expected a list of arrays, but got a {type(value).__name__}"
        )
    # Files seldom declare one shape that is true of every item.
    return [
        _convert(TensorSpec(f"{spec.name}[{i}]", spec.dtype, None), x, adopt) for i, x in enumerate(value)
    ]


def from_tensor(value: Any) -> Any:
    """DLPack carries neither a PyTorch tensor's gradient history nor, into NumPy, bfloat16."""
    if (torch := sys.modules.get("torch")) is None or not isinstance(value, torch.Tensor):
        return value
    value = value.detach().resolve_neg()
    if value.dtype == torch.bfloat16 and value.is_cpu:
        return value.view(torch.int16).numpy().view(dtype_named("bfloat16"))
    return value


def _as_array(spec: TensorSpec, value: Any, adopt: Adopt) -> Array:
    try:
        value = from_tensor(value)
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
    if kind_of(dtype) == "V":
        raise mismatch(spec, array, "; convert it with ml_dtypes first")
    if not np.can_cast(array.dtype, np.float64, "same_kind") or array.dtype.kind in "mM":
        raise mismatch(spec, array, "; its elements are not real numbers")
    _require_copy(spec, array, dtype)
    if kind_of(dtype) != "f" and array.size:
        if array.dtype.kind not in "iub":
            raise mismatch(spec, array, "; floats are never rounded for you, so convert them first")
        low, high = extremes(dtype)
        for extreme in (int(array.min()), int(array.max())):
            if not low <= extreme <= high:
                raise mismatch(spec, array, f" that holds {extreme}, which {dtype.name} cannot")
    with np.errstate(over="ignore"):
        return array.astype(dtype, order="C")


def mismatch(spec: TensorSpec, array: Array, more: str = "") -> ArgumentError:
    expected, got = describe(spec.dtype, spec.shape), describe(array.dtype, array.shape)
    return ArgumentError(f"input '{spec.name}': expected {expected}, but got {got}{more}")
