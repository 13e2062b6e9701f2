"""The part of `dtypes` that needs no `ml_dtypes`, whose import may outlast a start from the cache."""

from importlib import import_module
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]


def dtype_named(name: str) -> DType:
    """The inverse of `dtype.name`."""
    return np.dtype(name if name in np.sctypeDict else getattr(import_module("ml_dtypes"), name))


def kind_of(dtype: DType) -> str:
    """NumPy's kind code, except that bf16 is a float and a storage type is opaque."""
    if dtype.type.__module__ != "ml_dtypes":
        return str(dtype.kind)
    return "f" if dtype.type.__name__ == "bfloat16" else "V"


def extremes(dtype: DType) -> tuple[float, float]:
    """The lowest and the highest value of a type."""
    if kind_of(dtype) == "f":
        return -np.inf, np.inf
    if dtype.kind == "b":
        return False, True
    return np.iinfo(dtype).min, np.iinfo(dtype).max


def are_identical(a: Array, b: Array) -> bool:
    """Bit for bit, so a NaN equals itself and the two zeros differ."""
    bits = f"u{a.itemsize}"
    return a is b or (a.dtype == b.dtype and np.array_equal(a.view(bits), b.view(bits)))
