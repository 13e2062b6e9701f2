"""`ngraph_tensor`, and NumPy's view of the caller's memory."""

import ctypes
import math
from collections.abc import Sequence

import numpy as np

from ngraph.c_api.errors import ShortBuffer
from ngraph.runtime.signature import describe
from ngraph.support.arrays import Array, DType, dtype_named
from ngraph.support.errors import ArgumentError, NGraphError

MAX_RANK = 32
DYNAMIC = -1
_DTYPES = [
    *("float32", "float64", "float16", "bfloat16"),
    *("int8", "int16", "int32", "int64"),
    *("uint8", "uint16", "uint32", "uint64"),
    "bool",
]


def dtype_of(code: int) -> DType:
    if code not in range(len(_DTYPES)):
        raise ArgumentError(f"{code} is not a dtype such as NGRAPH_F32")
    return dtype_named(_DTYPES[code])


class Tensor(ctypes.Structure):
    """An `ngraph_tensor`."""

    _fields_ = [
        ("data", ctypes.c_void_p),
        ("bytes", ctypes.c_size_t),
        ("dtype", ctypes.c_int32),
        ("rank", ctypes.c_int32),
        ("shape", ctypes.c_int64 * MAX_RANK),
    ]

    def view(self, what: str) -> Array:
        """Return the elements, uncopied, after checking that there is room for them."""
        if not 0 <= self.rank <= MAX_RANK:
            raise ArgumentError(f"{what} has the rank {self.rank}, which is not from 0 to {MAX_RANK}")
        shape = self.shape[: self.rank]
        dtype = dtype_of(self.dtype)
        if min(shape, default=0) < 0 or math.prod(filter(None, shape)) * dtype.itemsize >= 2**63:
            raise ArgumentError(f"{what} has the impossible shape {shape}")
        size = math.prod(shape) * dtype.itemsize
        if size > self.bytes:
            raise ShortBuffer(
                f"{what}, {describe(dtype, shape)}, takes {size:,} bytes, but has {self.bytes:,}"
            )
        if size and not self.data:
            raise ArgumentError(f"the data of {what} is null")
        memory = (ctypes.c_char * size).from_address(self.data) if size else b""
        return np.ndarray(shape, dtype, memoryview(memory))

    def read(self, what: str) -> Array:
        values = self.view(what)
        # Kernels take a bool to be exactly 0 or 1.
        return values.view(np.uint8) != 0 if values.dtype == np.bool_ else values

    def set_type(self, dtype: DType | None, shape: Sequence[int | str] | None, what: str) -> None:
        if dtype is None or shape is None or dtype.name not in _DTYPES:
            raise NGraphError(f"{what} is {describe(dtype, shape)}, which ngraph_tensor cannot describe")
        self.dtype = _DTYPES.index(dtype.name)
        self.rank = len(shape)
        self.shape[: self.rank] = [DYNAMIC if isinstance(length, str) else length for length in shape]


def destinations(
    tensors: Sequence[Tensor], types: Sequence[tuple[DType | None, Sequence[int]]], names: Sequence[str]
) -> list[Array]:
    """Fill in the types of some outputs, all before any error, and return their memory."""
    for tensor, (dtype, shape), name in zip(tensors, types, names, strict=True):
        tensor.set_type(dtype, shape, name)
    return [tensor.view(name) for tensor, name in zip(tensors, names, strict=True)]


def write(tensors: Sequence[Tensor], arrays: Sequence[Array], names: Sequence[str]) -> None:
    types = [(array.dtype, array.shape) for array in arrays]
    for destination, array in zip(destinations(tensors, types, names), arrays, strict=True):
        if array.size:
            destination[...] = array
