"""Finding the 16-bit operands behind an f32 contraction, which a GPU's tensor cores can read as they are."""

from xdsl.dialects.builtin import ModuleOp
from xdsl.rewriter import InsertPoint

from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.tensor_axes.halves import Narrower
from ngraph.support.dtypes import F32, HALVES
from ngraph.transforms.axes.editing import builder_at


def narrow_contraction_operands(module: ModuleOp) -> None:
    """Give each f32 dot or convolution the 16-bit tensors that both its operands were widened from.

    Its result stays f32. The axes level has no such op, so the calling pass must replace it.
    """
    ops = list(axes.tensor_ops(module))
    widened_from = {op.input_types[0].dtype for op in ops if isinstance(op, axes.CastOp)}
    for dtype in [half for half in HALVES if half in widened_from]:
        for op in ops:
            if not isinstance(op, axes.DotOp | axes.ConvOp) or op.input_types[0].dtype != F32:
                continue
            narrower = Narrower(builder_at(InsertPoint.before(op), op), dtype)
            left, right = map(narrower.narrow, op.operands)
            if left and right:
                op.operands = [left, right]
