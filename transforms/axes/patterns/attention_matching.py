"""The pattern that makes an attention op of a softmax and a dot, which two passes use."""

from typing import NamedTuple

from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import Attribute, SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.attributes import NameAttr
from ngraph.dialects.tensor_axes import AxesBuilder, type_of
from ngraph.support.dtypes import HALVES
from ngraph.transforms.axes.analysis.constants import splat
from ngraph.transforms.axes.editing import axis_before, clone_with, operands_of, replace_op

_Reshaping = axes.RenameOp | axes.ReorderOp | axes.SplitOp | axes.MergeOp


class _Weights(NamedTuple):
    """A softmax, and the views that lead from it to a dot."""

    softmax: axes.SoftmaxOp
    views: list[axes.ViewOp]
    is_lenient: bool


def _before_clearing_nans(value: SSAValue) -> SSAValue | None:
    """Return w if a value is `where(w != w, 0, w)`, and nothing else uses w."""
    match operands_of(value, "where"):
        case [condition, zero, w] if splat(zero) == 0 and tuple(operands_of(condition, "not_equal")) == (
            w,
            w,
        ):
            users = {use.operation for use in w.uses}
            is_private = condition.has_one_use() and users == {condition.owner, value.owner}
            return w if is_private and set(type_of(w).names) == set(type_of(value).names) else None
    return None


def _match_weights(value: SSAValue, key_axis: str | None) -> _Weights | None:
    views: list[axes.ViewOp] = []
    is_lenient = False
    is_private = value.has_one_use()
    while is_private and key_axis is not None:
        op = value.owner
        if isinstance(op, axes.SoftmaxOp):
            return _Weights(op, views[::-1], is_lenient) if op.over.data == (key_axis,) else None
        if isinstance(op, _Reshaping):
            views.append(op)
            key_axis = axis_before(op, key_axis)
            value = op.x
            is_private = value.has_one_use()
        elif (weights := _before_clearing_nans(value)) is not None:
            is_lenient = True
            value = weights
        else:
            break
    return None


class MakeAttention(RewritePattern):
    """Replaces a dot of a softmax's weights. The views of the weights become views of the scores."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: axes.DotOp, rewriter: PatternRewriter) -> None:
        # Weights of 16 bits are rounded before the dot, which attention would leave out.
        if len(op.over.data) != 1 or op.type.dtype in HALVES:
            return
        (key_axis,) = op.over.data
        for x, values in (op.operands, op.operands[::-1]):
            weights = _match_weights(x, key_axis)
            # A softmax from outside a loop must not move into it.
            if (
                weights is None
                or weights.softmax.parent is not op.parent
                or not weights.softmax.needs_no_check
            ):
                continue
            build = AxesBuilder(rewriter.insert)
            scores = weights.softmax.x
            for view in weights.views:
                scores = clone_with(view, {view.x: build.reorder(scores, view.source.names)}, build)
            flags = {"safe": bool(weights.softmax.safe), "lenient": weights.is_lenient}
            properties: dict[str, Attribute] = {flag: UnitAttr() for flag, is_set in flags.items() if is_set}
            attention = build.make(
                axes.AttentionOp, [scores, values], op.type, over=NameAttr(key_axis), **properties
            )
            replace_op(op, attention, rewriter)
            return
