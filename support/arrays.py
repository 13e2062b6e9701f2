"""Helpers for NumPy's arrays and dtypes.

They are apart from `dtypes` because that imports `ml_dtypes`, which can take longer than a whole warm start.
"""

from importlib import import_module
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]


def dtype_named(name: str) -> DType:
    """Return the dtype that has this `dtype.name`, importing `ml_dtypes` only if NumPy lacks it."""
    if name in np.sctypeDict:
        return np.dtype(name)
    dtype: DType = np.dtype(getattr(import_module("ml_dtypes"), name))
    return dtype


def kind_of(dtype: DType) -> str:
    """Return NumPy's kind code, except that bf16 is a float, "f", and a storage type is opaque, "V"."""
    if dtype.type.__module__ != "ml_dtypes":
        return str(dtype.kind)
    return "f" if dtype.type.__name__ == "bfloat16" else "V"


def extremes(dtype: DType) -> tuple[float, float]:
    """Return the lowest and the highest value of a type."""
    if kind_of(dtype) == "f":
        return -np.inf, np.inf
    if dtype.kind == "b":
        return False, True
    return np.iinfo(dtype).min, np.iinfo(dtype).max


def are_identical(a: Array, b: Array) -> bool:
    """Tell whether two arrays are equal bit for bit, so that a NaN equals itself and 0 differs from -0."""
    bits = f"u{a.itemsize}"
    return a is b or (a.dtype == b.dtype and np.array_equal(a.view(bits), b.view(bits)))
