"""The parts of ATen's losses whose formulas in PyTorch would be slow here, or would differ from eager."""

from xdsl.ir import SSAValue

from ngraph.dialects.operators import where
from ngraph.dialects.tensor_axes import Expr
from ngraph.frontends.positional import shape_of
from ngraph.frontends.pytorch.call import Call, translates_in_f32
from ngraph.frontends.pytorch.operators.indexing import nonnegative
from ngraph.support.dtypes import I64

_MEAN = 1
"""The code of `reduction="mean"`."""


@translates_in_f32("nll_loss_backward", "nll_loss2d_backward")
def nll_loss_backward(
    op: Call,
    grad: SSAValue,
    x: SSAValue,
    target: SSAValue,
    weight: SSAValue | None,
    reduction: int,
    ignored_label: int,
    total_weight: SSAValue,
) -> Expr:
    """Select each label's gradient by a comparison, which fuses, instead of scattering it into zeros."""
    build = op.build
    rank = len(shape_of(x))
    axis = min(rank - 1, 1)
    labels = op.expr(build.reshape(target, []) if rank == 1 else target, I64)
    is_counted = labels != ignored_label
    per_label = -build.expr(grad) / total_weight if reduction == _MEAN else -build.expr(grad)
    if weight is not None:
        per_label = per_label * build.gather(weight, [nonnegative(op, where(is_counted, labels, 0).value)], 0)
    per_label = where(is_counted, per_label, 0)
    classes = build.unsqueeze(build.arange(shape_of(x)[axis], I64), range(1, rank - axis))
    is_label = build.expr(build.unsqueeze(labels.value, [axis])) == classes
    return where(is_label, build.unsqueeze(per_label.value, [axis]), 0)
