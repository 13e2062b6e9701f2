"""Level 1, the axes level: the `axes` dialect, of pure tensor values whose axes have names.

A name matches axes within one op. It implies no length and no layout.

Start with `base.py`, which has what each op provides: a type rule, a NumPy meaning and a VJP. `builder.py` is
how passes and importers make ops.
"""

from xdsl.ir import Dialect

from ngraph.dialects.tensor_axes.attention import AttentionOp, Band
from ngraph.dialects.tensor_axes.base import (
    AxesOp,
    Requirement,
    TensorOp,
    TensorType,
    substitute_lengths,
    tensor_ops,
    type_of,
)
from ngraph.dialects.tensor_axes.bits import BitcastOp, UnpackOp
from ngraph.dialects.tensor_axes.builder import AxesBuilder
from ngraph.dialects.tensor_axes.collectives import (
    TOKEN,
    AllReduceOp,
    CollectiveOp,
    Group,
    GroupAttr,
    RankBroadcastOp,
    RankGatherOp,
    RankScatterOp,
    ReceiveOp,
    SendOp,
    communicates,
)
from ngraph.dialects.tensor_axes.composites import CompositeOp, GeluOp, NormalizeOp, SoftmaxOp
from ngraph.dialects.tensor_axes.control import (
    AxisAttr,
    ControlOp,
    IfOp,
    ScanOp,
    WhileOp,
    YieldOp,
    captured_values,
    yielded,
)
from ngraph.dialects.tensor_axes.effects import PrintOp, contains_print, has_effect, remove_prints
from ngraph.dialects.tensor_axes.elementwise import ELEMENTWISE, CastOp, ElementwiseOp
from ngraph.dialects.tensor_axes.expr import Expr
from ngraph.dialects.tensor_axes.gradient import BarrierOp, CheckpointOp, CustomGradientOp, GradOp
from ngraph.dialects.tensor_axes.indexing import (
    ConcatOp,
    GatherOp,
    IndexedOp,
    ScatterAddOp,
    ScatteringOp,
    ScatterOp,
)
from ngraph.dialects.tensor_axes.leaves import INLINE_ELEMENTS, ConstantOp, IotaOp, LengthOp, WeightOp
from ngraph.dialects.tensor_axes.measuring import GuardPoint, MeasureOp, RequireOp, unproven_requirements
from ngraph.dialects.tensor_axes.placement import PLACEMENT, Placement, PlacementAttr
from ngraph.dialects.tensor_axes.quantization import DequantizeOp, QuantizationOp, QuantizeOp
from ngraph.dialects.tensor_axes.randomness import RandomOp, derive_key
from ngraph.dialects.tensor_axes.reductions import CumsumOp, DotOp, ReduceOp
from ngraph.dialects.tensor_axes.sorting import ArgsortOp, SortOp
from ngraph.dialects.tensor_axes.updating import UpdateSliceOp
from ngraph.dialects.tensor_axes.views import (
    BroadcastOp,
    MergeOp,
    PadOp,
    RenameOp,
    ReorderOp,
    SliceOp,
    SplitOp,
    ViewOp,
)
from ngraph.dialects.tensor_axes.windows import ConvOp, PoolOp, SlidingOp, Window, WindowsAttr

AXES = Dialect(
    "axes",
    [
        *(ConstantOp, WeightOp, IotaOp, LengthOp),
        *ELEMENTWISE.values(),
        *(BitcastOp, UnpackOp, MeasureOp, RequireOp, PrintOp),
        *(ReduceOp, CumsumOp, DotOp, ConvOp, PoolOp),
        *(BroadcastOp, ReorderOp, RenameOp, SplitOp, MergeOp, SliceOp, PadOp),
        *(ConcatOp, GatherOp, ScatterAddOp, ScatterOp, UpdateSliceOp),
        *(ScanOp, WhileOp, IfOp, YieldOp),
        *(GradOp, CheckpointOp, BarrierOp, CustomGradientOp),
        *(SoftmaxOp, AttentionOp, NormalizeOp, GeluOp, RandomOp, QuantizeOp, DequantizeOp),
        *(ArgsortOp, SortOp),
        *(RankScatterOp, RankGatherOp, RankBroadcastOp, AllReduceOp, SendOp, ReceiveOp),
    ],
    [TensorType, WindowsAttr, AxisAttr, GroupAttr, PlacementAttr],
)

__all__ = [
    "AXES",
    "ELEMENTWISE",
    "INLINE_ELEMENTS",
    "PLACEMENT",
    "TOKEN",
    "AllReduceOp",
    "ArgsortOp",
    "AttentionOp",
    "AxesBuilder",
    "AxesOp",
    "Band",
    "BarrierOp",
    "BitcastOp",
    "BroadcastOp",
    "CastOp",
    "CheckpointOp",
    "CollectiveOp",
    "CompositeOp",
    "ConcatOp",
    "ConstantOp",
    "ControlOp",
    "ConvOp",
    "CumsumOp",
    "CustomGradientOp",
    "DequantizeOp",
    "DotOp",
    "ElementwiseOp",
    "Expr",
    "GatherOp",
    "GeluOp",
    "GradOp",
    "Group",
    "GroupAttr",
    "GuardPoint",
    "IfOp",
    "IndexedOp",
    "IotaOp",
    "LengthOp",
    "MeasureOp",
    "MergeOp",
    "NormalizeOp",
    "PadOp",
    "Placement",
    "PlacementAttr",
    "PoolOp",
    "PrintOp",
    "QuantizationOp",
    "QuantizeOp",
    "RandomOp",
    "RankBroadcastOp",
    "RankGatherOp",
    "RankScatterOp",
    "ReceiveOp",
    "ReduceOp",
    "RenameOp",
    "ReorderOp",
    "RequireOp",
    "Requirement",
    "ScanOp",
    "ScatterAddOp",
    "ScatterOp",
    "ScatteringOp",
    "SendOp",
    "SliceOp",
    "SlidingOp",
    "SoftmaxOp",
    "SortOp",
    "SplitOp",
    "TensorOp",
    "TensorType",
    "UnpackOp",
    "UpdateSliceOp",
    "ViewOp",
    "WeightOp",
    "WhileOp",
    "Window",
    "WindowsAttr",
    "YieldOp",
    "captured_values",
    "communicates",
    "contains_print",
    "derive_key",
    "has_effect",
    "remove_prints",
    "substitute_lengths",
    "tensor_ops",
    "type_of",
    "unproven_requirements",
    "yielded",
]
