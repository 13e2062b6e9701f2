"""Recognising the kernel that `fuse-attention` makes."""

from __future__ import annotations

from dataclasses import dataclass

from ngraph.dialects import kernels
from ngraph.dialects.symbolic.lengths import Length, stride, variable
from ngraph.support.dtypes import F32
from ngraph.transforms.kernels.analysis.contractions import Contraction, Operand

MAX_FEATURES = 512
"""A task keeps a vector for each."""


def _streams(operand: Operand, along: str) -> bool:
    """Whether a pointer can walk it, in whatever layout its tensor is given."""
    return not operand.bounds and all(stride(index, along) is not None for index in operand.read.at.data)


@dataclass(frozen=True)
class Attention:
    """The kernel's last axis counts the queries."""

    softmax: kernels.SoftmaxOp
    scoring: Contraction
    """Its left operand is the keys, and its right the queries."""
    features: kernels.StageOp
    mixing: kernels.StageOp
    values: Operand

    @staticmethod
    def match(kernel: kernels.KernelOp) -> Attention | None:
        match list(kernel.body.ops), kernel.stages():
            case [kernels.SoftmaxOp() as softmax, features], [scores, outer, mixing] if outer is features:
                scoring = Contraction.of(scores)
            case _:
                return None
        if not scoring or scoring.dtype != F32 or scoring.widens or kernel.tile or not kernel.lengths:
            return None
        if scores.parent_op() is not softmax or mixing.parent_op() is not outer:
            return None
        if outer.results or any(len(loop.lengths) != 1 for loop in (scores, outer, mixing)):
            return None
        query, (key,), (summed,) = list(kernel.lengths)[-1], softmax.lengths, mixing.lengths
        scoring = scoring.swapped() if query in scoring.left.axes else scoring
        match sorted(mixing.body.ops, key=lambda op: op.name):
            case [kernels.ApplyOp() as product, kernels.PickOp() as pick, kernels.ReadOp() as read, end]:
                values = Operand(read, (), read)
            case _:
                return None
        is_mix = (
            (product.function.data, mixing.kinds.data, mixing.volume) == ("mul", ("sum",), softmax.volume)
            and set(product.inputs) == {pick.result, read.result}
            and end.operands[0] is product.result
            and (pick.mixed, pick.position.data) == (softmax.result, variable(summed))
            and softmax.result.has_one_use()
        )
        keys = scoring.left
        streams = _streams(keys, *scores.lengths) and _streams(values, summed)
        is_apart = query not in keys.axes | values.axes and key not in scoring.right.axes
        fits = all(loop.volume in range(1, MAX_FEATURES + 1) for loop in (scores, outer))
        return (
            Attention(softmax, scoring, outer, mixing, values)
            if is_mix and streams and is_apart and fits
            else None
        )

    @property
    def lengths(self) -> list[Length]:
        """The numbers of queries, of keys, and of the features of each and of the values."""
        queries = self.softmax.kernel.axes.data[-1].length
        return [queries, *(loop.volume for loop in (self.softmax, self.scoring.stage, self.features))]

    def lanes_at(self, access: kernels.AccessOp) -> str:
        """The axis along which an access is best read or written."""
        if self.scoring.stage.is_ancestor(access):
            return next(iter(self.scoring.stage.lengths))
        return list((self.features if self.features.is_ancestor(access) else access.kernel).lengths)[-1]
