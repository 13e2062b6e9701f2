"""Softmax and the cross-entropies. Given a softmax or a sigmoid, a cost works from its logits."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from xdsl.ir import SSAValue

from ngraph.dialects.attributes import NamesAttr
from ngraph.dialects.tensor_axes import AxesBuilder, SoftmaxOp
from ngraph.frontends.graph import reductions
from ngraph.frontends.graph.assertions import asserted
from ngraph.frontends.graph.axes import Axes, AxesLike
from ngraph.frontends.graph.checks import among, flag, merged, unmatched
from ngraph.frontends.graph.elementwise import (
    as_float,
    convert,
    exp,
    log,
    maximum,
    promote,
    safelog,
    stop_gradient,
    weak_operand,
    where,
    widen,
)
from ngraph.frontends.graph.leaves import operand
from ngraph.frontends.graph.matching import matched
from ngraph.frontends.graph.nodes import Computed, Op, Steps
from ngraph.frontends.graph.state import Sequential
from ngraph.support.dtypes import DType, kind_of, widened

if TYPE_CHECKING:
    from ngraph.frontends.graph.capture import Capture

LOG_FLOOR = -50
"""The least that a log can be with `enable_diff_opt=False`."""
ROUNDING = 1e-3
"""How far outside 0 to 1 a probability may lie, as after a sum in f16 or an added epsilon."""

_VIEWS = ("cast_axes", "broadcast", "flatten", "unflatten", "slice", "gather", "value_of")
"""The kinds of op that only move their first operand's elements, and so commute with a log."""
_JOINS = ("concat", "stack")
"""Those that only move the elements of all their operands."""

Log = Callable[[Op], Op]


class Softmax(Computed):
    def __init__(self, x: Op, over: Axes) -> None:
        def emit(build: AxesBuilder, value: SSAValue) -> SSAValue:
            wide = build.convert(value, widened(x.dtype))
            return build.convert(build.make(SoftmaxOp, [wide], over=NamesAttr(over.names)), x.dtype)

        super().__init__("softmax", [x], x.axes, x.dtype, emit)
        self.normalization_axes = over


def softmax(x: Any, normalization_axes: AxesLike | None = None) -> Op:
    """By default over all axes but `N` and `REC`."""
    x = operand(x)
    over = (
        x.axes.feature_axes()
        if normalization_axes is None
        else among("normalise over", x, normalization_axes)
    )
    return Softmax(convert(x, as_float(x.dtype)), over)


# Checking the operands.


def _prediction_and_target(y: Any, t: Any) -> tuple[Op, Op, DType]:
    """Give the two as ops whose axes match, and the type of their cost."""
    y = operand(y)
    dtype = as_float(y.dtype)
    t = weak_operand(t, widened(dtype))
    y, t = matched("take the cross-entropy of", [y, t])
    given = {"prediction": y, "target": t}
    merged("take the cross-entropy of", given)
    if not (y.axes.is_sub_set(t.axes) or y.axes.is_super_set(t.axes)):
        remedy = "Rename the target's axes with ng.cast_axes, or make it with ng.one_hot."
        raise unmatched(
            "cannot take the cross-entropy of tensors that each have an axis the other lacks", given, remedy
        )
    is_number = t._kind == "constant" and not t.axes
    return y, t, dtype if is_number else promote(dtype, t.dtype)


def _check_has_classes(y: Op, t: Op) -> None:
    """Refuse a target that would be repeated for every class, as labels would."""
    classes = y.normalization_axes if isinstance(y, Softmax) else y.axes.feature_axes()
    if lacking := [axis for axis in classes - t.axes if axis.length != 1]:
        raise unmatched(
            f"the target of a cross-entropy lacks the prediction's axis '{lacking[0].name}'",
            {"prediction": y, "target": t},
            "If it holds labels, pass ng.one_hot(labels, axis). To repeat it, use ng.broadcast.",
        )


def _within_0_and_1(x: Op, message: str) -> Op:
    """Give x as a wide float, but fail the call if it is not a probability. NaN passes, and spreads."""
    dtype = widened(as_float(x.dtype))

    def emit(build: AxesBuilder, value: SSAValue) -> SSAValue:
        value = build.convert(value, dtype)
        is_low = build.apply("less", value, -ROUNDING)
        is_high = build.apply("greater", value, 1 + ROUNDING)
        return asserted(build, value, build.apply("or", is_low, is_high), message)

    return Computed("checked", [x], x.axes, dtype, emit)


def _probabilities(y: Op, function: str) -> Op:
    return _within_0_and_1(
        y,
        "the prediction of a cross-entropy must be probabilities, from 0 to 1; "
        f"if it holds logits, pass ng.{function}(logits)",
    )


# The logs of a prediction.


def _log(y: Op) -> Op:
    """Take the log of probabilities. Zero counts as the least normal number, so that the log is finite."""
    y = widen(y)
    return safelog(y, math.log(np.finfo(y.dtype).smallest_normal))


def _log_of_rest(y: Op) -> Op:
    return _log(1 - widen(y))


def _log_softmax(y: Op) -> Op:
    assert isinstance(y, Softmax)
    x = widen(y.args[0])
    shifted = x - stop_gradient(reductions.max(x, y.normalization_axes))
    return shifted - log(reductions.sum(exp(shifted), y.normalization_axes))


def _log_sigmoid(y: Op, of_rest: bool = False) -> Op:
    x = convert(y.args[0], widened(y.dtype))
    # One test picks the branch for every term, so that derivatives of all orders are right at 0.
    is_low = x < 0
    below = where(is_low, x, 0)
    above = where(is_low, 0, x)
    return (-above if of_rest else below) - log(1 + exp(below - above))


def _log_sigmoid_of_rest(y: Op) -> Op:
    return _log_sigmoid(y, of_rest=True)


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

    def __init__(self, prediction: Op, stable: Op, plain: Log) -> None:
        slope = plain(Detached(prediction))
        both = stable + (slope - stop_gradient(slope))
        super().__init__("cross_entropy", [prediction, stable, both], stable.axes, stable.dtype)

    def _steps(self, capture: Capture) -> Steps:
        prediction, stable, both = self.args
        value = yield both if prediction in capture.independents else stable
        yield from capture.print_bypassed(prediction)
        return value


def _from_logits(y: Op, exact: dict[str, Log], plain: Log) -> Op | None:
    """Work out `plain(y)` from the logits, if y is an op of a kind in `exact`, or a view of such ops."""
    if kind_of(y.dtype) != "f":
        return None
    if y._kind in exact:
        stable: Op | None = exact[y._kind](y)
    else:
        stable = _through_view(y, lambda x: _from_logits(x, exact, plain))
    return None if stable is None else FromLogits(y, convert(stable, widened(y.dtype)), plain)


def _through_view(y: Op, log_of: Callable[[Op], Op | None]) -> Op | None:
    """Give the logs of y as the same view of its operands' logs, if it is a view and they have them."""
    if y._kind == "cast":
        return log_of(y.args[0])
    if isinstance(y, Sequential):
        last = log_of(y.args[-1])
        return None if last is None else Sequential([y, last])
    if not isinstance(y, Computed) or y._kind not in (*_VIEWS, *_JOINS):
        return None
    count = len(y.args) if y._kind in _JOINS else 1
    logs = [each for each in map(log_of, y.args[:count]) if each is not None]
    if len(logs) < count:
        return None
    dtype = y.dtype if y._kind in _JOINS else logs[0].dtype
    return Computed(y._kind, [*logs, *y.args[count:]], y.axes, dtype, y._emit)


def _weighted(logs: Op, weights: Op, is_floored: bool) -> Op:
    """Multiply the two. A class that is ruled out, and has no weight, adds 0 and not NaN."""
    if is_floored:
        return maximum(logs, LOG_FLOOR) * weights
    return where((logs == -math.inf) * (weights == 0), 0, logs) * weights


# The costs.


def _total(terms: Op, dtype: DType, usebits: bool, out_axes: AxesLike | None) -> Op:
    total = reductions.sum(terms, out_axes=out_axes)
    return convert(total / math.log(2) if flag(usebits, "usebits") else total, dtype)


def cross_entropy_multi(
    y: Any,
    t: Any,
    usebits: bool = False,
    out_axes: AxesLike | None = None,
    enable_softmax_opt: bool = True,
    enable_diff_opt: bool = True,
) -> Op:
    """`-sum(t * log(y))` of probabilities y and a weight t for each class, by default over all features."""
    is_uniform = isinstance(t, numbers.Real) and 0 < float(t) < 1
    given = t
    y, t, dtype = _prediction_and_target(y, t)
    if not is_uniform:
        _check_has_classes(y, t)
    if kind_of(given.dtype if isinstance(given, Op) else np.asarray(given).dtype) in "iu":
        message = "an integer target must be 0 or 1; use ng.one_hot for labels, and floats for weights"
        t = convert(_within_0_and_1(t, message), widened(dtype))
    logs = None
    if flag(enable_softmax_opt, "enable_softmax_opt"):
        logs = _from_logits(y, {"softmax": _log_softmax, "sigmoid": _log_sigmoid}, _log)
    if logs is None:
        logs = _log(_probabilities(y, "softmax"))
    terms = _weighted(logs, t, not flag(enable_diff_opt, "enable_diff_opt"))
    return _total(-terms, dtype, usebits, out_axes)


def _binary_terms(y: Any, t: Any, enable_sig_opt: bool, enable_diff_opt: bool) -> tuple[Op, DType]:
    """Give each element's cost as a wide float, and the type to narrow it to."""
    y, t, dtype = _prediction_and_target(y, t)
    if t.axes:
        _check_has_classes(y, t)
    message = "the target of a binary cross-entropy must be from 0 to 1; map the two labels to 0 and 1"
    t = convert(_within_0_and_1(t, message), widened(dtype))
    of_one = of_zero = None
    if flag(enable_sig_opt, "enable_sig_opt"):
        of_one = _from_logits(y, {"sigmoid": _log_sigmoid}, _log)
        of_zero = _from_logits(y, {"sigmoid": _log_sigmoid_of_rest}, _log_of_rest)
    if of_one is None or of_zero is None:
        y = _probabilities(y, "sigmoid")
        of_one = _log(y)
        of_zero = _log_of_rest(y)
    is_floored = not flag(enable_diff_opt, "enable_diff_opt")
    return -(_weighted(of_one, t, is_floored) + _weighted(of_zero, 1 - t, is_floored)), dtype


def cross_entropy_binary_inner(
    y: Any, t: Any, enable_sig_opt: bool = True, enable_diff_opt: bool = True
) -> Op:
    """`-(t * log(y) + (1 - t) * log(1 - y))`, not summed. Both y and t must be from 0 to 1."""
    return convert(*_binary_terms(y, t, enable_sig_opt, enable_diff_opt))


def cross_entropy_binary(
    y: Any,
    t: Any,
    usebits: bool = False,
    out_axes: AxesLike | None = None,
    enable_sig_opt: bool = True,
    enable_diff_opt: bool = True,
) -> Op:
    """`cross_entropy_binary_inner`, summed by default over all axes but `N` and `REC`."""
    terms, dtype = _binary_terms(y, t, enable_sig_opt, enable_diff_opt)
    return _total(terms, dtype, usebits, out_axes)
