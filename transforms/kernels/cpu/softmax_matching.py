"""Matches the softmax kernel that `fuse-rows` leaves, so that `fuse-attention` can replace it.

kernel [M] {
  peak  = stage [N] max { scores[M, N] }
  total = stage [N] sum { out[M, N] = exp(scores[M, N] - peak) }
  stage [N] { out[M, N] = out[M, N] * (1 / total) }
}
"""

from typing import NamedTuple

import numpy as np

from ngraph.dialects import kernels
from ngraph.dialects.symbolic.lengths import Length, as_variable, names, substitute, variable
from ngraph.transforms.kernels.analysis.axes import non_unit_axes, unit_axes_at_zero
from ngraph.transforms.kernels.analysis.bijections import Bijection
from ngraph.transforms.kernels.fusion.inlining import Producer

_Signature = list[tuple[str | int, ...]]
"""A kernel's ops in order, each as its mnemonic followed by the positions of the ops whose values it uses."""

_SHARED_OPS: _Signature = [
    ("max",),  # 0: the stage that gives `peak`
    ("read",),  # 1: a score
    ("yield", 1),
    ("scalar 1",),  # 3
    ("sum",),  # 4: the stage that gives `total`
    ("read",),  # 5: a score
    ("sub", 5, 0),  # 6
    ("exp", 6),  # 7
    ("write", 7),
    ("yield", 7),
    ("div", 3, 4),  # 10: 1 / total
    ("stage",),
    ("read",),  # 12: an exponential, back from the result
    ("mul", 12, 10),  # 13: a weight
]
_PLAIN_SOFTMAX: _Signature = [*_SHARED_OPS, ("write", 13), ("yield",)]
_LENIENT_SOFTMAX: _Signature = [
    *_SHARED_OPS,
    ("not_equal", 13, 13),  # 14: whether the weight is NaN
    ("scalar 0",),  # 15
    ("where", 14, 15, 13),  # 16
    ("write", 16),
    ("yield",),
]
_SAFE_SOFTMAX: _Signature = [
    ("max",),  # 0
    ("read",),
    ("yield", 1),
    (f"scalar {float(np.finfo(np.float32).min):.17g}",),  # 3
    ("max", 0, 3),  # 4: `peak`, or the lowest finite number
    ("scalar 1",),  # 5
    ("sum",),  # 6
    ("read",),
    ("sub", 7, 4),
    ("exp", 8),  # 9
    ("write", 9),
    ("yield", 9),
    ("scalar 1",),  # 12
    ("max", 6, 12),  # 13: `total`, or 1
    ("div", 5, 13),  # 14
    ("stage",),
    ("read",),
    ("mul", 16, 14),  # 17
    ("write", 17),
    ("yield",),
]


class SoftmaxMatch(NamedTuple):
    """A softmax kernel whose result has one read, and the kernel that computes its input."""

    kernel: kernels.KernelOp
    scores: Producer
    score_indices: list[Length]
    """The indices of the score behind the weight that is read, in terms of the reader's axes."""
    flags: list[str]
    """The properties of `kernels.softmax` that say where it gives zeros in place of NaN."""


def match_softmax(weights: kernels.ReadOp, key_axis: str) -> SoftmaxMatch | None:
    """Return the softmax that a read takes its weights from, or None if it cannot be fused into the reader.

    Nothing else may use the weights or the scores, and `key_axis` must run through each whole row.
    """
    kernel = weights.tensor.owner
    # The softmax must be in the reader's block, or fusing would move it into a loop or a branch.
    if not isinstance(kernel, kernels.KernelOp) or kernel.parent is not weights.kernel.parent:
        return None
    if len(kernel.results) != 1 or not weights.tensor.has_one_use():
        return None
    signature = _signature(kernel)
    if signature not in (_PLAIN_SOFTMAX, _LENIENT_SOFTMAX, _SAFE_SOFTMAX):
        return None

    # The signature has no tensors or indices, so check that the three stages walk the same row.
    read_for_max, read_for_sum, read_exponential = kernel.reads()
    write_exponential, write_weight = kernel.writes()
    if read_for_max.tensor is not read_for_sum.tensor or read_exponential.tensor is not write_weight.tensor:
        return None
    if _row_walked_by(read_for_max) != _row_walked_by(read_for_sum):
        return None
    result_row = _row_walked_by(write_weight)
    if _row_walked_by(write_exponential) != result_row or _row_walked_by(read_exponential) != result_row:
        return None

    # A `Producer` is a kernel that can be inlined, and a `Bijection` is an index map that can be inverted.
    scores = Producer.of_tensor(read_for_max.tensor)
    bijection = Bijection.match(write_exponential, write_exponential.ranges())
    if scores is None or bijection is None or scores.sole_consumer() is not kernel:
        return None

    # The key axis must be the one axis along which the softmax normalises.
    point = bijection.invert(weights.at.data)
    moved_by_key = [name for name, position in point.items() if key_axis in names(position)]
    if len(moved_by_key) != 1 or as_variable(point[moved_by_key[0]]) != key_axis:
        return None
    sum_stage = next(write_exponential.scopes())
    if non_unit_axes(sum_stage) != {moved_by_key[0]: weights.ranges()[key_axis]}:
        return None

    score_indices = [substitute(index, point) for index in read_for_sum.at.data]
    flags = [
        flag for flag, form in (("lenient", _LENIENT_SOFTMAX), ("safe", _SAFE_SOFTMAX)) if signature == form
    ]
    return SoftmaxMatch(kernel, scores, score_indices, flags)


def _signature(kernel: kernels.KernelOp) -> _Signature:
    positions: dict[object, int] = {op: position for position, op in enumerate(kernel.body_ops())}
    signature: _Signature = []
    for op in kernel.body_ops():
        used = [positions[operand.owner] for operand in op.operands if operand.owner in positions]
        signature.append((_mnemonic(op), *used))
    return signature


def _mnemonic(op: kernels.BodyOp) -> str:
    if isinstance(op, kernels.ApplyOp):
        return op.function.data
    if isinstance(op, kernels.StageOp) and op.kinds.data:
        return " ".join(op.kinds.data)
    if isinstance(op, kernels.ScalarOp):
        value = float(op.value.data.array(kernels.dtype_of(op.result)))
        return f"scalar {value:.17g}"
    return op.name.removeprefix("kernels.")


def _row_walked_by(access: kernels.AccessOp) -> tuple[list[Length], list[Length]]:
    """Return the lengths of an access's stage, and its indices without the names of that stage's axes.

    So the result is equal for accesses that walk the same row in different stages.
    """
    stage = next(access.scopes())
    lengths = non_unit_axes(stage)
    anonymous = unit_axes_at_zero(stage) | dict.fromkeys(lengths, variable("#"))
    return list(lengths.values()), [substitute(index, anonymous) for index in access.at.data]
