"""Matches the flash attention kernel that `fuse-attention` makes, for the passes that come after it.

kernel [..., query] {
  weights = softmax [key] { f(sum [d] keys[key, d] * queries[query, d]) }
  stage [feature] { out[query, feature] = g(sum [n] weights[n] * values[n, feature]) }
}
"""

from __future__ import annotations

from dataclasses import dataclass

from ngraph.dialects import kernels
from ngraph.dialects.symbolic.lengths import Length, stride, variable
from ngraph.support.dtypes import F32
from ngraph.transforms.kernels.analysis.contractions import Contraction, Operand

MAX_FEATURES = 512
"""The limit on the features of a key or a value, since a task keeps a vector in memory for each feature."""


@dataclass(frozen=True)
class Attention:
    """The parts of a flash attention kernel. The kernel's last axis runs over the queries."""

    softmax: kernels.SoftmaxOp
    """The softmax over the keys, whose body computes one score."""
    scoring: Contraction
    """The dot product inside the softmax. Its left operand is the keys, and its right the queries."""
    feature_loop: kernels.StageOp
    """The loop over the features of the values, which writes the result."""
    weighted_sum: kernels.StageOp
    """The sum, inside that loop, of the values weighted by the softmax."""
    values: Operand

    @staticmethod
    def match(kernel: kernels.KernelOp) -> Attention | None:
        """Return the kernel's parts, or None if it is not attention in a form that can be lowered."""
        # A kernel with a `tile` is a plain contraction, and one with no axes has no query axis.
        if kernel.tile or not kernel.lengths:
            return None
        match list(kernel.body.ops), kernel.stages():
            case [kernels.SoftmaxOp() as softmax, second_op], [score_sum, feature_loop, weighted_sum]:
                if second_op is not feature_loop or feature_loop.results:
                    return None
            case _:
                return None
        if score_sum.parent_op() is not softmax or weighted_sum.parent_op() is not feature_loop:
            return None
        if any(len(loop.lengths) != 1 for loop in (score_sum, feature_loop, weighted_sum)):
            return None
        if not _has_few_features(score_sum) or not _has_few_features(feature_loop):
            return None

        scoring = Contraction.of(score_sum)
        if scoring is None or scoring.dtype != F32 or not scoring.is_plain:
            return None
        values = _match_values(weighted_sum, softmax)
        if values is None:
            return None

        query_axis = kernel.axes.data[-1].name
        (key_axis,) = softmax.lengths
        if query_axis in scoring.left.axes:
            scoring = scoring.swapped()
        keys, queries = scoring.left, scoring.right
        # The queries run in vector lanes, so all of them must share the keys and the values.
        if query_axis in keys.axes or query_axis in values.axes or key_axis in queries.axes:
            return None
        if not _has_fixed_stride(keys, score_sum) or not _has_fixed_stride(values, weighted_sum):
            return None
        return Attention(softmax, scoring, feature_loop, weighted_sum, values)

    @property
    def lengths(self) -> list[Length]:
        """The numbers of queries, of keys, of features in a key, and of features in a value."""
        queries = self.softmax.kernel.axes.data[-1].length
        return [queries, self.softmax.volume, self.scoring.stage.volume, self.feature_loop.volume]

    def preferred_axis(self, access: kernels.AccessOp) -> str:
        """Return the iteration axis along which an access would best be contiguous in memory."""
        for loop in (self.scoring.stage, self.feature_loop):
            if loop.is_ancestor(access):
                return loop.axes.data[-1].name
        return access.kernel.axes.data[-1].name


def _match_values(stage: kernels.StageOp, softmax: kernels.SoftmaxOp) -> Operand | None:
    """Return the read of the values if a stage is `sum [n] weights[n] * values[...]`, and otherwise None."""
    # The body's ops are sorted by name, so that the pick and the read may come in either order.
    match sorted(stage.body.ops, key=lambda op: op.name):
        case [kernels.ApplyOp() as multiply, kernels.PickOp() as weight, kernels.ReadOp() as read, end]:
            (axis,) = stage.lengths
        case _:
            return None
    is_sum_of_products = (
        stage.kinds.data == ("sum",)
        and multiply.function.data == "mul"
        and set(multiply.inputs) == {weight.result, read.result}
        and end.operands[0] is multiply.result
    )
    takes_each_weight_once = (
        # A pick's `mixed` operand is the set of values that it selects one from.
        weight.mixed is softmax.result
        and softmax.result.has_one_use()
        and weight.position.data == variable(axis)
        and stage.volume == softmax.volume
    )
    return Operand(read, bounds=(), root=read) if is_sum_of_products and takes_each_weight_once else None


def _has_few_features(loop: kernels.StageOp) -> bool:
    return isinstance(loop.volume, int) and 1 <= loop.volume <= MAX_FEATURES


def _has_fixed_stride(operand: Operand, loop: kernels.StageOp) -> bool:
    """Tell whether a pointer can step through an operand along a loop's one axis, in any layout."""
    (axis,) = loop.lengths
    return not operand.bounds and all(stride(index, axis) is not None for index in operand.read.at.data)
