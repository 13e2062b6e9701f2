"""Softmax and the cross-entropies. Given a softmax or a sigmoid, a cost works from its logits."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ngraph.dialects.attributes import NamesAttr
from ngraph.dialects.tensor_axes import SoftmaxOp
from ngraph.graph import reductions
from ngraph.graph.axes import Axes, AxesLike
from ngraph.graph.checks import among, flag, merged, unmatched
from ngraph.graph.elementwise import (
    as_float,
    cast,
    exp,
    log,
    maximum,
    negative,
    safelog,
    stop_gradient,
    weak_operand,
    where,
)
from ngraph.graph.leaves import operand
from ngraph.graph.nodes import Computed, Op, Steps
from ngraph.support.dtypes import widened

if TYPE_CHECKING:
    from ngraph.graph.capture import Capture

LOG_FLOOR = -50


class Softmax(Computed):
    def __init__(self, x: Op, over: Axes) -> None:
        super().__init__(
            "softmax",
            [x],
            x.axes,
            x.dtype,
            lambda b, value: b.make(SoftmaxOp, [value], over=NamesAttr(over.names)),
        )
        self.normalization_axes = over


def softmax(x: Any, normalization_axes: AxesLike | None = None) -> Op:
    """By default over all axes but `N` and `REC`."""
    x = operand(x)
    over = (
        x.axes.feature_axes()
        if normalization_axes is None
        else among("normalise over", x, normalization_axes)
    )
    return Softmax(cast(x, as_float(x.dtype)), over)


def _prediction_and_target(y: Any, t: Any) -> tuple[Op, Op]:
    y = operand(y)
    t = weak_operand(t, y.dtype)
    given = {"prediction": y, "target": t}
    merged("take the cross-entropy of", given)
    if not (y.axes.is_sub_set(t.axes) or y.axes.is_super_set(t.axes)):
        remedy = "Rename the target's axes with ng.cast_axes, or make it with ng.one_hot."
        raise unmatched(
            "cannot take the cross-entropy of tensors that each have an axis the other lacks", given, remedy
        )
    return y, t


def _log(y: Op) -> Op:
    return safelog(y, LOG_FLOOR)


def _log_of_rest(y: Op) -> Op:
    return _log(1 - y)


def _logits(y: Op) -> Op:
    return cast(y.args[0], widened(y.dtype))


class Detached(Op):
    """An op's value. A gradient by that op passes through it, but goes no further back."""

    def __init__(self, x: Op) -> None:
        super().__init__("detached", [x], x.axes, x.dtype)

    def _steps(self, capture: Capture) -> Steps:
        value = yield self.args[0]
        value = capture.builder_for(self).apply("stop_gradient", value)
        capture.versions.setdefault(self.args[0], []).append(value)
        return value


class FromLogits(Op):
    """A log that is worked out from the logits. Only a gradient by the prediction uses the plain form."""

    def __init__(self, prediction: Op, stable: Op, plain: Callable[[Op], Op]) -> None:
        slope = plain(Detached(prediction))
        both = stable + (slope - stop_gradient(slope))
        super().__init__("cross_entropy", [prediction, stable, both], stable.axes, stable.dtype)

    def _steps(self, capture: Capture) -> Steps:
        prediction, stable, both = self.args
        value = yield both if prediction in capture.independents else stable
        yield from capture.print_bypassed(prediction)
        return value


def _floored(logs: Op, keep_slope: bool) -> Op:
    """With `keep_slope`, a prediction that is wrong beyond the floor keeps its gradient, and can recover."""
    if not keep_slope:
        return maximum(logs, LOG_FLOOR)
    finite = where(logs < -1e30, 0, logs)
    return stop_gradient(maximum(logs, LOG_FLOOR)) + (finite - stop_gradient(finite))


def _total(terms: Op, usebits: bool, out_axes: AxesLike | None) -> Op:
    total = reductions.sum(terms, out_axes=out_axes)
    return total / math.log(2) if flag(usebits, "usebits") else total


def cross_entropy_multi(
    y: Any,
    t: Any,
    usebits: bool = False,
    out_axes: AxesLike | None = None,
    enable_softmax_opt: bool = True,
    enable_diff_opt: bool = True,
) -> Op:
    """`-sum(t * log(y))`, by default over all axes but `N` and `REC`. Each log is floored at -50."""
    y, t = _prediction_and_target(y, t)
    logs, keeps_slope = _log(y), flag(enable_diff_opt, "enable_diff_opt")
    if flag(enable_softmax_opt, "enable_softmax_opt") and isinstance(y, Softmax):
        x, over = _logits(y), y.normalization_axes
        shifted = x - stop_gradient(reductions.max(x, over))
        stable = _floored(shifted - log(reductions.sum(exp(shifted), over)), keeps_slope)
        logs = FromLogits(y, cast(stable, y.dtype), _log)
    return _total(-(logs * t), usebits, out_axes)


def cross_entropy_binary_inner(
    y: Any, t: Any, enable_sig_opt: bool = True, enable_diff_opt: bool = True
) -> Op:
    """`-(t * log(y) + (1 - t) * log(1 - y))`, not summed. Each log is floored at -50."""
    y, t = _prediction_and_target(y, t)
    of_one, of_zero = _log(y), _log_of_rest(y)
    keeps_slope = flag(enable_diff_opt, "enable_diff_opt")
    if flag(enable_sig_opt, "enable_sig_opt") and y._kind == "sigmoid":
        x = _logits(y)
        # One test picks the branch for every term, so that derivatives of all orders are right at 0.
        is_low = x < 0
        below, above = where(is_low, x, 0), where(is_low, 0, x)
        rest = log(1 + exp(below - above))
        of_one, of_zero = (
            FromLogits(y, cast(_floored(z - rest, keeps_slope), y.dtype), plain)
            for z, plain in ((below, _log), (-above, _log_of_rest))
        )
    return negative(of_one * t + of_zero * (1 - t))


def cross_entropy_binary(
    y: Any,
    t: Any,
    usebits: bool = False,
    out_axes: AxesLike | None = None,
    enable_sig_opt: bool = True,
    enable_diff_opt: bool = True,
) -> Op:
    """`cross_entropy_binary_inner`, summed by default over all axes but `N` and `REC`."""
    return _total(cross_entropy_binary_inner(y, t, enable_sig_opt, enable_diff_opt), usebits, out_axes)
