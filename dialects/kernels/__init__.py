"""Level 2, the `kernels` dialect: structured kernels over tensors that have a layout."""

from xdsl.ir import Dialect

from ngraph.dialects.kernels.body import (
    UNEVEN,
    AccessOp,
    ApplyOp,
    BodyOp,
    GuardOp,
    IndexOp,
    KernelOp,
    LookupOp,
    Loop,
    ReadOp,
    ScalarOp,
    Scope,
    StageOp,
    WriteOp,
    YieldOp,
    yielded,
)
from ngraph.dialects.kernels.host import AllocOp, ConstantOp, LaunchOp, RequireOp, WeightOp, symbols_in
from ngraph.dialects.kernels.programs import Interface, lifetimes
from ngraph.dialects.kernels.types import SCALAR_TYPES, BufferType, TensorType, dtype_of, type_of

KERNELS = Dialect(
    "kernels",
    [
        *(KernelOp, StageOp, GuardOp, LookupOp, YieldOp, ReadOp, WriteOp, ScalarOp, IndexOp, ApplyOp),
        *(WeightOp, ConstantOp, RequireOp, AllocOp, LaunchOp),
    ],
    [TensorType, BufferType],
)

__all__ = [
    "KERNELS",
    "SCALAR_TYPES",
    "UNEVEN",
    "AccessOp",
    "AllocOp",
    "ApplyOp",
    "BodyOp",
    "BufferType",
    "ConstantOp",
    "GuardOp",
    "IndexOp",
    "Interface",
    "KernelOp",
    "LaunchOp",
    "LookupOp",
    "Loop",
    "ReadOp",
    "RequireOp",
    "ScalarOp",
    "Scope",
    "StageOp",
    "TensorType",
    "WeightOp",
    "WriteOp",
    "YieldOp",
    "dtype_of",
    "lifetimes",
    "symbols_in",
    "type_of",
    "yielded",
]
