"""The parts of ATen's losses whose formulas in PyTorch would be slow here, or would differ from eager."""

from typing import Any

from xdsl.ir import SSAValue

from ngraph.dialects.operators import sigmoid, where
from ngraph.dialects.symbolic.lengths import product
from ngraph.dialects.tensor_axes import Expr
from ngraph.frontends.positional import names_of, shape_of
from ngraph.frontends.pytorch.call import Call, translates_in_f32
from ngraph.frontends.pytorch.operators.indexing import nonnegative
from ngraph.frontends.pytorch.operators.reductions import reduce
from ngraph.support.dtypes import I64

_NONE, _MEAN, _SUM = range(3)
"""The codes of a loss's `reduction`."""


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


@translates_in_f32("soft_margin_loss_backward")
def soft_margin_loss_backward(
    op: Call, grad: SSAValue, x: SSAValue, target: SSAValue, reduction: int
) -> Expr:
    """Build the gradient without the `sigmoid - 1` of PyTorch's own formula, which cancels."""
    build = op.build
    signs = -build.expr(target)
    gradient = signs * sigmoid(signs * x) * grad
    return (
        gradient / build.named.length(product(shape_of(x)), gradient.dtype)
        if reduction == _MEAN
        else gradient
    )


def _reduced(op: Call, losses: Expr, reduction: int) -> Expr:
    return (
        losses
        if reduction == _NONE
        else reduce(op, "mean" if reduction == _MEAN else "sum", losses, None, False)
    )


def _as_rows(op: Call, x: SSAValue) -> SSAValue:
    return op.build.unsqueeze(x, range(2 - len(shape_of(x))))


@translates_in_f32("multi_margin_loss")
def multi_margin_loss(
    op: Call,
    x: SSAValue,
    target: SSAValue,
    power: int,
    margin: float,
    weight: SSAValue | None,
    reduction: int,
) -> Expr:
    build = op.build
    scores = _as_rows(op, x)
    labels = nonnegative(op, build.reshape(target, [shape_of(scores)[0], 1]))
    classes = shape_of(scores)[1]
    excess = margin - build.expr(build.gather(scores, [labels], 1, 1)) + scores
    counts = (excess > 0) & (build.expr(labels) != build.arange(classes, I64))
    terms = where(counts, excess if power == 1 else excess * excess, 0)
    if weight is not None:
        terms = where(counts, terms * build.gather(op.at_least_1d(weight), [labels], 0), 0)
    return _reduced(op, reduce(op, "sum", terms, 1, False) / op.expr(classes), reduction)


@translates_in_f32("multilabel_margin_loss", "multilabel_margin_loss_forward")
def multilabel_margin_loss(op: Call, x: SSAValue, target: SSAValue, reduction: int) -> Any:
    """Return the loss, and which classes are labels. A row's labels end at its first negative one."""
    build = op.build
    scores = _as_rows(op, x)
    labels = build.expr(_as_rows(op, target))
    classes = shape_of(scores)[1]
    is_listed = build.expr(build.named.cumsum((labels < 0).cast(I64).value, names_of(labels.value)[1])) == 0
    label_scores = build.gather(scores, [where(is_listed, labels, 0).value], 1, 1)
    # The last two axes are the listed label and the class.
    matches = build.expr(build.unsqueeze(where(is_listed, labels, -1).value, [2])) == build.arange(
        classes, I64
    )
    is_label = reduce(op, "max", matches, 1, True)
    excess = 1 - build.expr(build.unsqueeze(label_scores, [2])) + build.unsqueeze(scores, [1])
    terms = where((excess > 0) & ~is_label & build.unsqueeze(is_listed.value, [2]), excess, 0)
    losses = reduce(op, "sum", terms, [1, 2], False) / op.expr(classes)
    loss = _reduced(op, losses, reduction)
    return [loss, build.reshape(is_label.value, shape_of(target))] if op.name.endswith("forward") else loss
