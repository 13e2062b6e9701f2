"""Element types. They are NumPy's dtypes, under the names that the IR gives them."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]

BY_NAME: dict[str, DType] = {
    "f32": np.dtype(np.float32),
    "f64": np.dtype(np.float64),
    **{f"i{bits}": np.dtype(f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"u{bits}": np.dtype(f"uint{bits}") for bits in (8, 16, 32, 64)},
    "bool": np.dtype(np.bool_),
}
NAMES: dict[DType, str] = {dtype: name for name, dtype in BY_NAME.items()}

F32, F64, I32, I64, U8, BOOL = (BY_NAME[name] for name in ("f32", "f64", "i32", "i64", "u8", "bool"))

# Sets of NumPy's kind codes, and how a message calls each.
FLOATS, INTEGERS, NUMBERS, BITS, ANY = "f", "iu", "fiu", "iub", "fiub"
KIND_WORDS = {FLOATS: "floats", INTEGERS: "integers", NUMBERS: "numbers", BITS: "integers or bools"}


def extremes(dtype: DType) -> tuple[float, float]:
    """The lowest and the highest value of a type."""
    if dtype.kind == "f":
        return -np.inf, np.inf
    if dtype.kind == "b":
        return False, True
    return np.iinfo(dtype).min, np.iinfo(dtype).max
