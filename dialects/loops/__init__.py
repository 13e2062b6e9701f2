"""Level 3: xDSL's func, scf, arith, math, memref and vector, and this small dialect for what they lack."""

from xdsl.ir import Dialect

from ngraph.dialects.loops.control import ArenaOp, CheckOp, ParallelOp
from ngraph.dialects.loops.lanes import (
    CompareOp,
    ConvertOp,
    GatherOp,
    RemainderOp,
    ScatterOp,
    SelectOp,
    element_of,
    width_of,
)
from ngraph.dialects.loops.memory import ContractOp, DataOp, ViewOp

LOOPS = Dialect(
    "loops",
    [
        ParallelOp,
        CheckOp,
        ArenaOp,
        ViewOp,
        DataOp,
        ContractOp,
        CompareOp,
        SelectOp,
        ConvertOp,
        GatherOp,
        RemainderOp,
        ScatterOp,
    ],
    [],
)

__all__ = [
    "LOOPS",
    "ArenaOp",
    "CheckOp",
    "CompareOp",
    "ContractOp",
    "ConvertOp",
    "DataOp",
    "GatherOp",
    "ParallelOp",
    "RemainderOp",
    "ScatterOp",
    "SelectOp",
    "ViewOp",
    "element_of",
    "width_of",
]
