"""Finds the 16-bit tensors behind an f32 contraction, which a GPU's tensor cores can read as they are."""

from xdsl.dialects.builtin import ModuleOp
from xdsl.rewriter import InsertPoint

from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.tensor_axes.halves import Narrower
from ngraph.support.dtypes import F32, HALVES
from ngraph.transforms.axes.editing import builder_at


def narrow_contraction_operands(module: ModuleOp) -> None:
    """Make each f32 dot or convolution read the 16-bit tensors that both its operands were widened from.

    The result stays f32. Such a mixed op does not verify at the axes level, so the calling pass must
    replace it.
    """
    ops = list(axes.tensor_ops(module))
    cast_sources = {op.input_types[0].dtype for op in ops if isinstance(op, axes.CastOp)}
    for half in HALVES:
        if half not in cast_sources:
            continue
        for op in ops:
            if not isinstance(op, axes.DotOp | axes.ConvOp) or op.input_types[0].dtype != F32:
                continue
            narrower = Narrower(builder_at(InsertPoint.before(op), op), half)
            # `narrow` gives the 16-bit form of an operand that was widened from `half`, or else None.
            left = narrower.narrow(op.operands[0])
            right = narrower.narrow(op.operands[1])
            if left is not None and right is not None:
                op.operands = [left, right]
