"""Level 3, the loops level: the `loops` dialect.

This level is mostly xDSL's func, scf, arith, math, memref and vector. The dialect adds what they lack.
"""

from xdsl.ir import Dialect

from ngraph.dialects.loops.control import (
    ArenaOp,
    CheckOp,
    ClockOp,
    CommitOp,
    ParallelOp,
    PollOp,
    PrintOp,
    TransferOp,
)
from ngraph.dialects.loops.gpu import (
    UNROLL,
    BarrierOp,
    GridOp,
    LoadMatricesOp,
    MmaOp,
    RoundTf32Op,
    SharedOp,
    ShuffleOp,
)
from ngraph.dialects.loops.lanes import (
    CompareOp,
    ConvertOp,
    DotOp,
    GatherOp,
    RemainderOp,
    ScatterOp,
    SelectOp,
    element_of,
    width_of,
)
from ngraph.dialects.loops.memory import ContractOp, DataOp, PrefetchOp, ViewOp

LOOPS = Dialect(
    "loops",
    [
        ParallelOp,
        CheckOp,
        ArenaOp,
        ClockOp,
        TransferOp,
        PrintOp,
        CommitOp,
        PollOp,
        ViewOp,
        DataOp,
        PrefetchOp,
        ContractOp,
        DotOp,
        CompareOp,
        SelectOp,
        ConvertOp,
        GatherOp,
        RemainderOp,
        ScatterOp,
        GridOp,
        SharedOp,
        BarrierOp,
        ShuffleOp,
        RoundTf32Op,
        LoadMatricesOp,
        MmaOp,
    ],
    [],
)

__all__ = [
    "LOOPS",
    "UNROLL",
    "ArenaOp",
    "BarrierOp",
    "CheckOp",
    "ClockOp",
    "CommitOp",
    "CompareOp",
    "ContractOp",
    "ConvertOp",
    "DataOp",
    "DotOp",
    "GatherOp",
    "GridOp",
    "LoadMatricesOp",
    "MmaOp",
    "ParallelOp",
    "PollOp",
    "PrefetchOp",
    "PrintOp",
    "RemainderOp",
    "RoundTf32Op",
    "ScatterOp",
    "SelectOp",
    "SharedOp",
    "ShuffleOp",
    "TransferOp",
    "ViewOp",
    "element_of",
    "width_of",
]
