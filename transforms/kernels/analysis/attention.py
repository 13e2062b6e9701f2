"""Matches the kernels of attention: that of its weights alone, and the one that `fuse-attention` makes.

kernel [..., group, query] {
  weights = softmax [key] { f(sum [d] keys[key, d] * queries[query, d]) }
  stage [feature] { out[query, feature] = g(sum [n] weights[n] * values[n, feature]) }
}
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from ngraph.dialects import kernels
from ngraph.dialects.attributes import Axis
from ngraph.dialects.symbolic.lengths import Length, variable
from ngraph.support.dtypes import F32
from ngraph.transforms.kernels.analysis.contractions import Contraction, Operand

MAX_FEATURES = 512
"""The limit on the features of a key or a value, since a task keeps a vector in memory for each feature."""
FEW_QUERIES = 8
"""The most queries that each take a pass over the keys. More of them share one, in the lanes of a vector."""


class SoftmaxKernel(NamedTuple):
    """A kernel that only writes the weights of a `kernels.softmax`, as `axes-to-kernels` makes it."""

    softmax: kernels.SoftmaxOp
    write: kernels.WriteOp
    key_axis: str
    """The axis of the stage around the write."""

    @staticmethod
    def match(kernel: kernels.KernelOp) -> SoftmaxKernel | None:
        match list(kernel.body.ops):
            case [kernels.SoftmaxOp() as softmax, kernels.StageOp() as stage] if len(kernel.results) == 1:
                match list(stage.body.ops), list(stage.lengths):
                    case [kernels.PickOp(), kernels.WriteOp() as write, _], [key_axis]:
                        return SoftmaxKernel(softmax, write, key_axis)
        return None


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
        if scoring is None or scoring.dtype != F32 or scoring.group != 1:
            return None
        values = _match_values(weighted_sum, softmax)
        if values is None:
            return None

        query_axis = kernel.axes.data[-1].name
        (key_axis,) = softmax.lengths
        if key_axis not in scoring.left.axes:
            scoring = scoring.swapped()
        keys, queries = scoring.left, scoring.right
        # The queries run in vector lanes, so all of them must share the keys and the values.
        if query_axis in keys.axes or query_axis in values.axes or key_axis in queries.axes:
            return None
        return None if queries.decoding else Attention(softmax, scoring, feature_loop, weighted_sum, values)

    @property
    def query(self) -> Axis:
        return self.softmax.kernel.axes.data[-1]

    @property
    def group(self) -> Axis | None:
        """The axis of heads that share their keys and values, if that is the one before the queries."""
        shared = self.scoring.left.axes | self.values.axes
        candidates = self.softmax.kernel.axes.data[-2:-1]
        return next(
            (axis for axis in candidates if axis.name not in shared and isinstance(axis.length, int)), None
        )

    @property
    def lengths(self) -> list[Length]:
        """The numbers of keys, of features in a key, and of features in a value."""
        return [self.softmax.volume, self.scoring.stage.volume, self.feature_loop.volume]

    def preferred_axis(self, access: kernels.AccessOp) -> str:
        """Return the iteration axis along which an access would best be contiguous in memory."""
        for loop in (self.scoring.stage, self.feature_loop):
            if loop.is_ancestor(access):
                return loop.axes.data[-1].name
        return self.softmax.axes.data[0].name if self.query.length == 1 else self.query.name


def _match_values(stage: kernels.StageOp, softmax: kernels.SoftmaxOp) -> Operand | None:
    """Return the values if a stage is `sum [n] weights[n] * values[...]`, and otherwise None."""
    multiply = kernels.yielded(stage)[0].owner if stage.kinds.data == ("sum",) else None
    if not isinstance(multiply, kernels.ApplyOp) or multiply.function.data != "mul":
        return None
    (axis,) = stage.lengths
    for weight, value in (multiply.inputs, multiply.inputs[::-1]):
        pick = weight.owner
        values = Operand.match(value)
        if not isinstance(pick, kernels.PickOp) or values is None:
            continue
        *body, _yield = stage.body.ops
        takes_each_weight_once = (
            # A pick's `mixed` operand is the set of values that it selects one from.
            pick.mixed is softmax.result
            and softmax.result.has_one_use()
            and pick.position.data == variable(axis)
            and stage.volume == softmax.volume
        )
        return values if takes_each_weight_once and set(body) == {pick, values.root, multiply} else None
    return None


def _has_few_features(loop: kernels.StageOp) -> bool:
    return isinstance(loop.volume, int) and 1 <= loop.volume <= MAX_FEATURES
