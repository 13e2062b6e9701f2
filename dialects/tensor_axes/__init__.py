"""Level 1, the `axes` dialect: pure tensor values whose axes have names.

A name matches axes within one op. It implies no length and no layout.
"""

from xdsl.ir import Dialect

from ngraph.dialects.tensor_axes.base import AxesOp, Requirement, TensorType, type_of
from ngraph.dialects.tensor_axes.builder import AxesBuilder
from ngraph.dialects.tensor_axes.composites import CompositeOp, GeluOp, NormalizeOp, SoftmaxOp
from ngraph.dialects.tensor_axes.elementwise import ELEMENTWISE, ElementwiseOp
from ngraph.dialects.tensor_axes.indexing import ConcatOp, GatherOp
from ngraph.dialects.tensor_axes.leaves import INLINE_ELEMENTS, ConstantOp, IotaOp, LengthOp, WeightOp
from ngraph.dialects.tensor_axes.reductions import DotOp, ReduceOp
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
        *(ReduceOp, DotOp, ConvOp, PoolOp),
        *(BroadcastOp, ReorderOp, RenameOp, SplitOp, MergeOp, SliceOp, PadOp),
        *(ConcatOp, GatherOp),
        *(SoftmaxOp, NormalizeOp, GeluOp),
    ],
    [TensorType, WindowsAttr],
)

__all__ = [
    "AXES",
    "ELEMENTWISE",
    "INLINE_ELEMENTS",
    "AxesBuilder",
    "AxesOp",
    "BroadcastOp",
    "CompositeOp",
    "ConcatOp",
    "ConstantOp",
    "ConvOp",
    "DotOp",
    "ElementwiseOp",
    "GatherOp",
    "GeluOp",
    "IotaOp",
    "LengthOp",
    "MergeOp",
    "NormalizeOp",
    "PadOp",
    "PoolOp",
    "ReduceOp",
    "RenameOp",
    "ReorderOp",
    "Requirement",
    "SliceOp",
    "SlidingOp",
    "SoftmaxOp",
    "SplitOp",
    "TensorType",
    "ViewOp",
    "WeightOp",
    "Window",
    "WindowsAttr",
    "type_of",
]
