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
"""The types that programs compute in."""
# NumPy knows these names only because `ml_dtypes` has been imported.
STORAGE_TYPES: dict[str, DType] = {
    "i2": np.dtype("int2"),
    "i4": np.dtype("int4"),
    "u2": np.dtype("uint2"),
    "u4": np.dtype("uint4"),
    "f8e4m3fn": np.dtype("float8_e4m3fn"),
    "f8e4m3fnuz": np.dtype("float8_e4m3fnuz"),
    "f8e5m2": np.dtype("float8_e5m2"),
    "f8e5m2fnuz": np.dtype("float8_e5m2fnuz"),
    "f8e8m0fnu": np.dtype("float8_e8m0fnu"),
    "f6e2m3fn": np.dtype("float6_e2m3fn"),
    "f6e3m2fn": np.dtype("float6_e3m2fn"),
    "f4e2m1fn": np.dtype("float4_e2m1fn"),
}
"""The narrow types that are only stored, never computed in. Each element takes a byte, as in `ml_dtypes`."""
STORAGE_DTYPES = frozenset(STORAGE_TYPES.values())
"""The dtypes of the storage types."""
NAMES: dict[DType, str] = {dtype: name for name, dtype in (BY_NAME | STORAGE_TYPES).items()}
"""The name that each dtype has in the IR."""

F16 = BY_NAME["f16"]
BF16 = BY_NAME["bf16"]
F32 = BY_NAME["f32"]
F64 = BY_NAME["f64"]
I8 = BY_NAME["i8"]
I32 = BY_NAME["i32"]
I64 = BY_NAME["i64"]
U8 = BY_NAME["u8"]
U64 = BY_NAME["u64"]
BOOL = BY_NAME["bool"]
HALVES = (F16, BF16)
"""The half-precision floats, which are stored in 16 bits and computed in f32."""

BYTES = (U8, I8)
"""The integers whose products a microkernel sums in i32."""

# Each of these is a set of the kind codes that `kind_of` returns, for saying which types an op accepts.
FLOATS = "f"
INTEGERS = "iu"
NUMBERS = "fiu"
BITS = "iub"
UNSIGNED = "u"
ANY = "fiubV"
KIND_WORDS = {
    FLOATS: "floats",
    INTEGERS: "integers",
    NUMBERS: "numbers",
    BITS: "integers or bools",
    UNSIGNED: "unsigned integers",
}
"""The words by which an error message calls each set of kinds."""


def widened(dtype: DType) -> DType:
    """Return the type that arithmetic on `dtype` is done in: f32 for half precision, and otherwise itself."""
    return F32 if dtype in HALVES else dtype


def accumulator_of(dtype: DType) -> DType:
    """Return the type in which a microkernel sums the products of a type."""
    return I32 if dtype in BYTES else widened(dtype)
