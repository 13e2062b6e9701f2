"""Element types. They are NumPy's dtypes, under the names that the IR gives them."""

import ml_dtypes
import numpy as np

from ngraph.support.arrays import Array as Array
from ngraph.support.arrays import DType as DType
from ngraph.support.arrays import extremes as extremes
from ngraph.support.arrays import kind_of as kind_of

BY_NAME: dict[str, DType] = {
    "f16": np.dtype(np.float16),
    "bf16": np.dtype(ml_dtypes.bfloat16),
    "f32": np.dtype(np.float32),
    "f64": np.dtype(np.float64),
    **{f"i{bits}": np.dtype(f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"u{bits}": np.dtype(f"uint{bits}") for bits in (8, 16, 32, 64)},
    "bool": np.dtype(np.bool_),
}
STORAGE_TYPES: dict[str, DType] = {
    **{
        f"{sign}{bits}": np.dtype(f"{kind}{bits}")
        for sign, kind in (("i", "int"), ("u", "uint"))
        for bits in (2, 4)
    },
    **{
        name.replace("float", "f").replace("_", ""): np.dtype(name)
        for name in (
            *("float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz", "float8_e8m0fnu"),
            *("float6_e2m3fn", "float6_e3m2fn", "float4_e2m1fn"),
        )
    },
}
"""Each element takes a byte, as in `ml_dtypes`. Nothing is computed in them."""
CODED = frozenset(STORAGE_TYPES.values())
NAMES: dict[DType, str] = {dtype: name for name, dtype in (BY_NAME | STORAGE_TYPES).items()}

F16, BF16, F32, F64 = (BY_NAME[name] for name in ("f16", "bf16", "f32", "f64"))
I32, I64, U8, U64, BOOL = (BY_NAME[name] for name in ("i32", "i64", "u8", "u64", "bool"))
HALVES = (F16, BF16)
"""These are stored in 16 bits, and computed in f32."""

# Sets of NumPy's kind codes, and how a message calls each.
FLOATS, INTEGERS, NUMBERS, BITS, UNSIGNED, ANY = "f", "iu", "fiu", "iub", "u", "fiubV"
KIND_WORDS = {
    FLOATS: "floats",
    INTEGERS: "integers",
    NUMBERS: "numbers",
    BITS: "integers or bools",
    UNSIGNED: "unsigned integers",
}


def widened(dtype: DType) -> DType:
    return F32 if dtype in HALVES else dtype
