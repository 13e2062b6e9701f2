"""Level 2, the layout level: the `kernels` dialect, of structured kernels over tensors that have a layout.

Start with `kernel.py`. `body`, `accesses`, `arithmetic` and `mixing` have the ops inside a kernel. `host`,
`control`, `exchange` and `joining` have the ops around kernels, in an entry function.
"""

from xdsl.ir import Dialect

from ngraph.dialects.kernels.accesses import IRREGULAR_STRIDE, AccessOp, ReadOp, WriteOp
from ngraph.dialects.kernels.arithmetic import ApplyOp, ClockOp, IndexOp, ScalarOp
from ngraph.dialects.kernels.body import (
    BodyOp,
    DecodeOp,
    FallbackOp,
    GuardOp,
    LookupOp,
    Loop,
    Scope,
    StageOp,
    YieldOp,
    ops_within,
    yielded,
)
from ngraph.dialects.kernels.control import ControlOp, IfOp, NextOp, RepeatOp, SlotOp, WhileOp
from ngraph.dialects.kernels.entry import Interface, arena_numbers, arena_owners, lifetimes
from ngraph.dialects.kernels.exchange import CollectOp, PostOp
from ngraph.dialects.kernels.host import (
    AllocOp,
    CommitOp,
    ConstantOp,
    KeepOp,
    LaunchOp,
    MeasureOp,
    PrintOp,
    RequireOp,
    WeightOp,
    host_ops,
    symbols_in,
)
from ngraph.dialects.kernels.joining import JoinOp, aliases_of, is_only_read, is_pinned
from ngraph.dialects.kernels.kernel import KernelOp
from ngraph.dialects.kernels.mixing import MixOp, PickOp, SoftmaxOp, matrices_attr
from ngraph.dialects.kernels.sorting import SortOp, sorting_room, sorting_unit
from ngraph.dialects.kernels.types import SCALAR_TYPES, BufferType, TensorType, dtype_of, type_of

KERNELS = Dialect(
    "kernels",
    [
        *(KernelOp, StageOp, GuardOp, LookupOp, YieldOp, ReadOp, WriteOp, ScalarOp, IndexOp, ApplyOp),
        *(MixOp, SoftmaxOp, PickOp, SortOp, FallbackOp, DecodeOp, ClockOp),
        *(WeightOp, ConstantOp, RequireOp, MeasureOp, KeepOp, JoinOp, AllocOp, LaunchOp, CommitOp),
        *(RepeatOp, WhileOp, IfOp, NextOp, SlotOp),
        *(PostOp, CollectOp, PrintOp),
    ],
    [TensorType, BufferType],
)

__all__ = [
    "IRREGULAR_STRIDE",
    "KERNELS",
    "SCALAR_TYPES",
    "AccessOp",
    "AllocOp",
    "ApplyOp",
    "BodyOp",
    "BufferType",
    "ClockOp",
    "CollectOp",
    "CommitOp",
    "ConstantOp",
    "ControlOp",
    "DecodeOp",
    "FallbackOp",
    "GuardOp",
    "IfOp",
    "IndexOp",
    "Interface",
    "JoinOp",
    "KeepOp",
    "KernelOp",
    "LaunchOp",
    "LookupOp",
    "Loop",
    "MeasureOp",
    "MixOp",
    "NextOp",
    "PickOp",
    "PostOp",
    "PrintOp",
    "ReadOp",
    "RepeatOp",
    "RequireOp",
    "ScalarOp",
    "Scope",
    "SlotOp",
    "SoftmaxOp",
    "SortOp",
    "StageOp",
    "TensorType",
    "WeightOp",
    "WhileOp",
    "WriteOp",
    "YieldOp",
    "aliases_of",
    "arena_numbers",
    "arena_owners",
    "dtype_of",
    "host_ops",
    "is_only_read",
    "is_pinned",
    "lifetimes",
    "matrices_attr",
    "ops_within",
    "sorting_room",
    "sorting_unit",
    "symbols_in",
    "type_of",
    "yielded",
]
