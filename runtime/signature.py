"""A model's signature, and the checks and conversions that turn a caller's values into its inputs."""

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
from ngraph.support.platform.memory_limit import UNCHECKED_BYTES, out_of_memory, require_memory

if TYPE_CHECKING:
    from ngraph.dialects.tensors import NamedTensorType

Adopt = Callable[[object], Array | None]
"""A device's `adopt`, which returns a value as an array if it is already in that device's own memory."""
Shapes = Mapping[str, Sequence[int | str | None]]
"""Shapes for inputs, by name. A number fixes a dimension, and a name or None leaves it dynamic."""
ShapesOrLengths = Mapping[str, Sequence[int | str | None] | int]
"""Shapes for inputs, and lengths for dynamic dimensions, each by name."""


@dataclass(frozen=True)
class TensorSpec:
    """An input or an output. A dynamic dimension, which is set at run time, is a string, such as `"N"`.

    The dtype and the shape are None where a model leaves them undeclared and they depend on its inputs.
    A "sequence" is a list of such tensors, and an "optional tensor" or "optional sequence" may be None.
    """

    name: str
    """The name of the input or the output."""
    dtype: DType | None
    """The NumPy type of the elements, or None if it is not known."""
    shape: tuple[int | str, ...] | None
    """The length of each dimension, with a string for a dynamic one, or None if the rank is not known."""
    kind: str = "tensor"
    """The form of the value: "tensor", "sequence", "optional tensor" or "optional sequence"."""

    @staticmethod
    def _of(name: str, type: NamedTensorType) -> TensorSpec:
        """Return the spec of a tensor that has this IR type."""
        return TensorSpec(name, type.dtype, tuple(map(_dimension_of, type.shape)))

    def __str__(self) -> str:
        kind = "" if self.kind == "tensor" else f"{self.kind} of "
        return f"{self.name}: {kind}{describe(self.dtype, self.shape)}"


def _dimension_of(length: Length) -> int | str:
    """Return a length as users see it: a number, or text without the `?` that marks symbols in the IR."""
    if isinstance(length, int):
        return length
    symbol = as_variable(length)
    return symbol.removeprefix("?") if symbol else str(length).replace("?", "")


def describe(dtype: DType | None, shape: Sequence[int | str] | None) -> str:
    """Format a tensor's type, as in `float32[N, 3]`. One of which nothing is known is `?[...]`."""
    dtype_text = "?" if dtype is None else dtype.name
    shape_text = "..." if shape is None else ", ".join(map(str, shape))
    return f"{dtype_text}[{shape_text}]"


def check_shapes(shapes: Shapes, inputs: Sequence[TensorSpec]) -> None:
    """Check that the `shapes=` argument names only real inputs, and gives each its declared rank."""
    specs = {spec.name: spec for spec in inputs}
    for name, shape in shapes.items():
        if name not in specs:
            raise ArgumentError(
                f"shapes: there is no input '{name}'; the model takes {'; '.join(map(str, inputs))}"
            )
        declared = specs[name].shape
        if declared is not None and len(declared) != len(shape):
            raise ArgumentError(f"shapes: {len(shape)} lengths came for the input {specs[name]}")


class CallingConvention:
    """The way in which a call's arguments become a model's inputs. A front end may accept more than this."""

    def __init__(self, inputs: Sequence[TensorSpec]) -> None:
        self.inputs = inputs
        self.examples: dict[str, Any] = {}
        """The inputs that the model was traced on, by name, if it was. The profiler runs on them."""

    def match(self, positional: Sequence[Any], named: Mapping[str, Any]) -> Sequence[Any]:
        """Return the caller's own values, in the inputs' order."""
        is_lone_object = len(positional) == 1 and not named and type(positional[0]) is not np.ndarray
        if is_lone_object and isinstance(positional[0], Mapping):
            return match_inputs(self.inputs, (), positional[0])
        if named or len(positional) != len(self.inputs):
            return match_inputs(self.inputs, positional, named)
        return positional

    def convert(self, values: Sequence[Any], adopt: Adopt) -> list[Any]:
        return convert_inputs(self.inputs, values, {}, adopt)


def writable_view(
    specs: Sequence[TensorSpec], values: Sequence[Any], position: int, must_be_row_major: bool, adopt: Adopt
) -> Array:
    """Return an array through which a model's write to an input reaches the caller's value, or raise."""
    spec = specs[position]
    value = values[position]
    array = _as_array(spec, value, adopt)
    is_on_host = isinstance(array, np.ndarray)
    others = [
        _as_array(spec, x, adopt) for i, x in enumerate(values) if i != position and hasattr(x, "__dlpack__")
    ]
    repeats_elements = array.size and any(
        step == 0 and n > 1 for step, n in zip(array.strides, array.shape, strict=True)
    )
    requirements = {
        "be a writable array or tensor": hasattr(value, "__dlpack__")
        and (not is_on_host or array.flags.writeable),
        f"hold {spec.dtype}, not {array.dtype}": array.dtype == spec.dtype,
        "not require a gradient": not getattr(value, "requires_grad", False),
        "not be a broadcast": not repeats_elements,
        "be contiguous, since the model writes through a reshape": array.flags.c_contiguous
        or not must_be_row_major,
        "not share memory with another input": not is_on_host
        or not any(isinstance(other, np.ndarray) and np.shares_memory(array, other) for other in others),
    }
    for requirement, is_met in requirements.items():
        if not is_met:
            raise ArgumentError(
                f"the model writes to input '{spec.name}', which therefore must {requirement}"
            )
    return array


def mark_written(value: Any) -> None:
    """Tell autograd that a PyTorch tensor has changed, so that no backward pass reads it as it was."""
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(value, torch.Tensor):
        torch.autograd.graph.increment_version(value)


def convert_inputs(
    specs: Sequence[TensorSpec],
    positional: Sequence[Any],
    named: Mapping[str, Any],
    adopt: Adopt = lambda _: None,
) -> list[Any]:
    """Return a call's inputs in order, each checked and converted to fit its spec.

    A tensor becomes a row-major array on the host, unless `adopt` finds it on the device.
    """
    if named or len(positional) != len(specs):
        positional = match_inputs(specs, positional, named)
    try:
        return list(map(_convert, specs, positional, repeat(adopt)))
    except MemoryError as error:
        raise out_of_memory("to copy the inputs", error) from None


def match_inputs(
    specs: Sequence[TensorSpec], positional: Sequence[Any], named: Mapping[str, Any]
) -> list[Any]:
    """Match positional and named values to the inputs, and return them in the inputs' order."""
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
    values.update(named)
    for spec in specs:
        if spec.kind.startswith("optional"):
            values.setdefault(spec.name, None)
    missing = [f"'{name}'" for name in names if name not in values]
    if missing:
        raise ArgumentError(f"no value came for input {', '.join(missing)}; {takes}")
    return [values[name] for name in names]


def _convert(spec: TensorSpec, value: Any, adopt: Adopt) -> Any:
    """Check one input, and convert it to the dtype and the layout that a program takes."""
    if spec.kind != "tensor":
        return _convert_optional_or_sequence(spec, value, adopt)
    array = value if type(value) is np.ndarray else _as_array(spec, value, adopt)
    if spec.shape is not None and array.shape != spec.shape and not _fits(array.shape, spec.shape):
        raise input_mismatch(spec, array)
    if spec.dtype is not None and array.dtype != spec.dtype:
        array = _cast(spec, array, spec.dtype)
    if type(array) is not np.ndarray:  # It is on the device, which sees to its layout.
        return array
    # Kernels need no alignment, which matters for weights that are mapped from a safetensors file.
    if array.flags.c_contiguous:
        return array
    _require_memory_for_copy(spec, array, array.dtype)
    return np.array(array, order="C")


def _fits(shape: Sequence[int], declared: Sequence[int | str]) -> bool:
    """Tell whether a shape has the declared rank and static dimensions."""
    if len(shape) != len(declared):
        return False
    return all(isinstance(want, str) or want == got for want, got in zip(declared, shape, strict=True))


def _require_memory_for_copy(spec: TensorSpec, array: Array, dtype: DType) -> None:
    """Check that a copy fits, since a broadcast or mapped array may be far larger than its own memory."""
    size = array.size * dtype.itemsize
    if size > UNCHECKED_BYTES and isinstance(array, np.ndarray):
        require_memory(size, f", for input '{spec.name}'")


def _convert_optional_or_sequence(spec: TensorSpec, value: Any, adopt: Adopt) -> Any:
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
        _convert(TensorSpec(f"{spec.name}[{index}]", spec.dtype, None), item, adopt)
        for index, item in enumerate(value)
    ]


def from_torch_tensor(value: Any) -> Any:
    """Make a PyTorch tensor fit for DLPack, and return any other value unchanged.

    DLPack carries neither a tensor's gradient history nor, into NumPy, bfloat16.
    """
    # A value can be a PyTorch tensor only if the caller has imported PyTorch.
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(value, torch.Tensor):
        return value
    # A tensor may be negated lazily, by a flag that its memory does not show.
    value = value.detach().resolve_neg()
    if value.dtype == torch.bfloat16 and value.is_cpu:
        return value.view(torch.int16).numpy().view(dtype_named("bfloat16"))
    return value


def _as_array(spec: TensorSpec, value: Any, adopt: Adopt) -> Array:
    """Convert any array-like value to an array, on the device if it is there, and otherwise on the host."""
    try:
        value = from_torch_tensor(value)
        adopted = adopt(value)
        if adopted is not None:
            return adopted
        if isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
            raise ValueError("it has masked elements; fill them first")
        if hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray):
            return np.from_dlpack(value)
        return np.asarray(value)
    except ArgumentError as error:
        raise ArgumentError(f"input '{spec.name}': {error}") from None
    except (TypeError, ValueError, BufferError, RuntimeError) as error:
        expected = describe(spec.dtype, spec.shape)
        got = f"a {type(value).__name__} that is no array"
        raise ArgumentError(f"input '{spec.name}': expected {expected}, but got {got}: {error}") from None


def _cast(spec: TensorSpec, array: Array, dtype: DType) -> Array:
    """Convert an array to `dtype`. Floats may be rounded to floats, but an integer must come out exact."""
    if kind_of(dtype) == "V":  # It is a storage type, such as i4, whose elements are opaque here.
        raise input_mismatch(spec, array, "; convert it with ml_dtypes first")
    is_time = array.dtype.kind in "mM"
    if is_time or not np.can_cast(array.dtype, np.float64, "same_kind"):
        raise input_mismatch(spec, array, "; its elements are not real numbers")
    _require_memory_for_copy(spec, array, dtype)
    if kind_of(dtype) != "f" and array.size:
        if array.dtype.kind not in "iub":
            raise input_mismatch(spec, array, "; floats are never rounded for you, so convert them first")
        low, high = extremes(dtype)
        for extreme in (int(array.min()), int(array.max())):
            if not low <= extreme <= high:
                raise input_mismatch(spec, array, f" that holds {extreme}, which {dtype.name} cannot")
    with np.errstate(over="ignore"):
        return array.astype(dtype, order="C")


def input_mismatch(spec: TensorSpec, array: Array, detail: str = "") -> ArgumentError:
    """Return the error for an array that does not fit its input. `detail` is appended to the message."""
    expected = describe(spec.dtype, spec.shape)
    got = describe(array.dtype, array.shape)
    return ArgumentError(f"input '{spec.name}': expected {expected}, but got {got}{detail}")
