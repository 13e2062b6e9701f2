"""Converting between PyTorch's tensors and dtypes and NumPy's."""

from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch.fx.experimental.symbolic_shapes import optimization_hint

from ngraph.support.dtypes import BF16, BOOL, BY_NAME, F64, I64, Array, DType

DTYPES: dict[torch.dtype, DType] = {getattr(torch, dtype.name): dtype for dtype in BY_NAME.values()}
"""The NumPy type of each of PyTorch's types that programs compute in."""


def real_dtype(dtype: torch.dtype) -> DType | None:
    """Return the NumPy type of a tensor's elements, or of their parts if they are complex. None has none."""
    return DTYPES.get(dtype.to_real() if dtype.is_complex else dtype)


def memory_order(tensor: torch.Tensor) -> list[int]:
    """Return a traced tensor's axes from the slowest in memory to the fastest."""
    # Of two axes with one stride, the one of length 1 is the faster in every standard layout.
    return sorted(
        range(tensor.ndim),
        key=lambda axis: (
            -optimization_hint(tensor.stride(axis)),
            optimization_hint(tensor.shape[axis]) == 1,
        ),
    )


def dtype_of_value(value: Any) -> DType:
    """Return the element type of a traced tensor, or of the scalar that stands for a traced number."""
    if torch.is_tensor(value):
        return DTYPES[value.dtype]
    if isinstance(value, float | torch.SymFloat):
        return F64
    return BOOL if isinstance(value, bool | torch.SymBool) else I64


def as_array(tensor: torch.Tensor) -> Array:
    """Return an array that shares a CPU tensor's memory.

    `Tensor.numpy` is no use here: it lacks bfloat16, and it forbids resizing the caller's tensor ever after.
    """
    size = tensor.itemsize
    interface = {
        "version": 3,
        "data": (tensor.data_ptr() or size, False),  # An empty tensor has no address, but an array needs one.
        "shape": tuple(tensor.shape),
        "strides": None if tensor.is_contiguous() else tuple(step * size for step in tensor.stride()),
        "typestr": f"|V{size}",
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=tensor)).view(DTYPES[tensor.dtype])


def as_tensor(array: Array) -> torch.Tensor:
    """Return a tensor that shares an array's memory."""
    if array.dtype == BF16:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def copy_as_tensor(value: Any) -> torch.Tensor:
    """Return a row-major copy of a tensor or an array, which a module may write to."""
    if isinstance(value, torch.Tensor):
        return value.detach().clone(memory_format=torch.contiguous_format)
    array = np.asarray(value)
    return as_tensor(np.array(array, array.dtype.newbyteorder("="), order="C"))


def copy_as_array(tensor: torch.Tensor) -> Array:
    """Return a row-major copy of a tensor on any device. A complex one gets a last axis for its two parts."""
    tensor = tensor.detach().cpu().resolve_conj().resolve_neg()
    if tensor.is_complex():
        tensor = torch.view_as_real(tensor)
    return np.array(as_array(tensor), order="C")
