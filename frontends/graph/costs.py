"""Softmax and the cross-entropies.

`log(softmax(x))` is unstable when it is computed as written. So when a prediction is a softmax or a sigmoid,
or a view of one, its cost is computed from the logits instead.
"""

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
from ngraph.frontends.graph.assertions import with_assertion
from ngraph.frontends.graph.axes import Axes, AxesLike, Axis
from ngraph.frontends.graph.checks import axes_mismatch, checked_flag, find_axes, find_axis, unify_axes
from ngraph.frontends.graph.elementwise import (
    convert,
    equal,
    exp,
    greater_equal,
    log,
    maximum,
    safelog,
    stop_gradient,
    where,
    widen,
)
from ngraph.frontends.graph.leaves import as_operand
from ngraph.frontends.graph.locations import user_error
from ngraph.frontends.graph.matching import match_for_broadcast, match_to_axes, rename_axes
from ngraph.frontends.graph.nodes import VIEWS, Computed, Op, Steps, behind_views, reachable
from ngraph.frontends.graph.promotion import float_type_for, promote, weak_operand
from ngraph.frontends.graph.shapes import arange, axes_with_order, checked_labels
from ngraph.frontends.graph.state import Sequential
from ngraph.support.dtypes import BOOL, DType, kind_of, widened

if TYPE_CHECKING:
    from ngraph.frontends.graph.capture import Capture

LOG_FLOOR = -50
"""The floor on a log with `enable_diff_opt=False`."""
TOLERANCE = 1e-3
"""The margin by which a probability may lie outside 0 to 1, as after a sum in f16 or an added epsilon."""

_JOINS = ("concat", "stack")
"""The kinds of op that only move the elements of all their operands. Like views, they commute with a log."""

Log = Callable[[Op], Op]
"""A function that gives the log of a prediction, or of its complement."""


class Softmax(Computed):
    """A softmax, which remembers its axes so that a cross-entropy can take its log stably."""

    def __init__(self, x: Op, over: Axes) -> None:
        def emit(build: AxesBuilder, value: SSAValue) -> SSAValue:
            wide = build.convert(value, widened(x.dtype))
            return build.convert(build.make(SoftmaxOp, [wide], over=NamesAttr(over.names)), x.dtype)

        super().__init__("softmax", [x], x.axes, x.dtype, emit)
        self.normalization_axes = over


def softmax(x: Any, normalization_axes: AxesLike | None = None) -> Op:
    """Return `exp(x) / sum(exp(x))`, summing over `normalization_axes`, by default all but N and REC."""
    x = as_operand(x)
    if normalization_axes is None:
        over = x.axes.feature_axes()
    else:
        over = find_axes("normalise over", x, normalization_axes)
    return Softmax(convert(x, float_type_for(x.dtype)), over)


def log_softmax(x: Any, normalization_axes: AxesLike | None = None) -> Op:
    """Return `log(softmax(x))`, without overflow or underflow. The axes are chosen as in `softmax`."""
    y = softmax(x, normalization_axes)
    return convert(_log_softmax(y), y.dtype)


# Checking the operands.


def _prediction_and_target(y: Any, t: Any) -> tuple[Op, Op, DType]:
    """Return the prediction and the target as ops whose axes match, and the type of their cost."""
    y = as_operand(y)
    dtype = float_type_for(y.dtype)
    t = weak_operand(t, widened(dtype))
    y, t = match_for_broadcast("take the cross-entropy of", [y, t])
    given = {"prediction": y, "target": t}
    unify_axes("take the cross-entropy of", given)
    if not (y.axes.is_sub_set(t.axes) or y.axes.is_super_set(t.axes)):
        remedy = "Rename the target's axes with ng.cast_axes, or make it with ng.one_hot."
        raise axes_mismatch(
            "cannot take the cross-entropy of tensors that each have an axis the other lacks", given, remedy
        )
    # A scalar constant is weakly typed, so it does not widen the cost.
    is_number = t._kind == "constant" and not t.axes
    return y, t, dtype if is_number else promote(dtype, t.dtype)


def _check_has_classes(y: Op, t: Op) -> None:
    """Refuse a target that would be repeated for every class, as labels would."""
    classes = y.normalization_axes if isinstance(y, Softmax) else y.axes.feature_axes()
    # Nothing is repeated along an axis of length 1, so the target may lack that.
    if lacking := [axis for axis in classes - t.axes if axis.length != 1]:
        raise axes_mismatch(
            f"the target of a cross-entropy lacks the prediction's axis '{lacking[0].name}'",
            {"prediction": y, "target": t},
            "If it holds labels, pass ng.one_hot(labels, axis). To repeat it, use ng.broadcast.",
        )


def _class_axis(logits: Op, labels: Op) -> Axis:
    """Return the one axis of the logits that the labels lack."""

    def is_lacking(axis: Axis) -> bool:
        others = logits.axes - axis
        return match_to_axes(labels, others).axes.is_equal_set(others)

    # Fresh axes match by length alone, which is no reason to take the batch or the time for the classes.
    candidates = logits.axes if labels.axes.is_sub_set(logits.axes) else logits.axes.feature_axes()
    found = list(filter(is_lacking, candidates))
    if len(found) != 1:
        raise axes_mismatch(
            "cannot tell which axis of the logits holds the classes",
            {"logits": logits, "labels": labels},
            "Give the labels all of the logits' axes but that one, or name it with axis=.",
        )
    return found[0]


def _matched_labels(logits: Op, labels: Op, classes: Axis) -> Op:
    """Return the labels with axes that the logits have too, none of which is the class axis."""
    examples = logits.axes - classes
    labels = match_to_axes(labels, examples)
    given = {"logits": logits, "labels": labels}
    unify_axes("take the cross-entropy of", given)
    if extra := labels.axes - examples:
        raise axes_mismatch(
            f"the labels of a cross-entropy have the extra axis '{extra[0].name}'",
            given,
            "Give one label for each example. For a weight for each class, use ng.cross_entropy_multi.",
        )
    return labels


def _checked_probabilities(x: Op, message: str) -> Op:
    """Return x in at least float32, failing any call in which it lies outside 0 to 1. NaN passes."""
    dtype = widened(float_type_for(x.dtype))

    def emit(build: AxesBuilder, value: SSAValue) -> SSAValue:
        p = build.expr(build.convert(value, dtype))
        is_wrong = (p < -TOLERANCE) | (p > 1 + TOLERANCE)
        return with_assertion(build, p.value, is_wrong.value, message)

    return Computed("checked", [x], x.axes, dtype, emit)


def _checked_prediction(y: Op, function: str) -> Op:
    """Return y, checked to hold probabilities. The message suggests applying `function` to logits."""
    return _checked_probabilities(
        y,
        "the prediction of a cross-entropy must be probabilities, from 0 to 1; "
        f"if it holds logits, pass ng.{function}(logits)",
    )


# The logs of a prediction.


def _log(y: Op) -> Op:
    """Take the log of probabilities. Zero counts as the least normal number, so that the log is finite."""
    y = widen(y)
    return safelog(y, math.log(np.finfo(y.dtype).smallest_normal))


def _log_complement(y: Op) -> Op:
    """Return `log(1 - y)`."""
    return _log(1 - widen(y))


def _log_softmax(y: Op) -> Op:
    """Return `log(y)` for a softmax y, computed from its logits."""
    assert isinstance(y, Softmax)
    x = widen(y.args[0])
    shifted = x - stop_gradient(reductions.max(x, y.normalization_axes))
    return shifted - log(reductions.sum(exp(shifted), y.normalization_axes))


def _log_sigmoid(y: Op, of_complement: bool = False) -> Op:
    """Return `log(y)`, or else `log(1 - y)`, for a sigmoid y, computed from its logits."""
    x = convert(y.args[0], widened(y.dtype))
    # One test picks the branch for every term, so that derivatives of all orders are right at 0.
    is_negative = x < 0
    negative_part = where(is_negative, x, 0)
    positive_part = where(is_negative, 0, x)
    # log(sigmoid(x)) = min(x, 0) - log(1 + exp(-|x|)), and 1 - sigmoid(x) = sigmoid(-x).
    linear_term = -positive_part if of_complement else negative_part
    return linear_term - log(1 + exp(negative_part - positive_part))


def _log_sigmoid_complement(y: Op) -> Op:
    return _log_sigmoid(y, of_complement=True)


class Detached(Op):
    """A copy of x that carries gradients with respect to x itself, but none to what x is computed from."""

    def __init__(self, x: Op) -> None:
        super().__init__("detached", [x], x.axes, x.dtype)

    def _steps(self, capture: Capture) -> Steps:
        value = yield self.args[0]
        value = capture.builder_for(self).apply("stop_gradient", value)
        # A gradient with respect to x is summed over x's `versions`, so this copy now counts towards it.
        capture.versions.setdefault(self.args[0], []).append(value)
        return value


class FromLogits(Op):
    """The log of a prediction, computed stably from the prediction's logits.

    The stable form bypasses the prediction, so a gradient with respect to that would be zero. If one is
    taken, a term is added whose value is zero and whose gradient is that of the plain form.
    """

    def __init__(self, prediction: Op, stable: Op, plain: Log) -> None:
        plain_log = plain(Detached(prediction))
        with_gradient = stable + (plain_log - stop_gradient(plain_log))
        super().__init__("cross_entropy", [prediction, stable, with_gradient], stable.axes, stable.dtype)

    def _steps(self, capture: Capture) -> Steps:
        prediction, stable, with_gradient = self.args
        # The `independents` are the ops that some gradient is taken with respect to.
        chosen = with_gradient if prediction in capture.independents else stable
        value = yield chosen
        # Working from the logits skips the prediction itself, which the user may have asked to have printed.
        yield from capture.print_bypassed(prediction)
        return value


def _log_from_logits(y: Op, stable_forms: dict[str, Log], plain: Log) -> Op | None:
    """Return `plain(y)` computed from y's logits, or None if y has none.

    `stable_forms` has the formula for each kind of op that has logits. y may also be a view of such ops.
    """
    # A cast to integers or bools changes the probabilities, so the logits no longer give their log.
    if kind_of(y.dtype) != "f":
        return None
    if y._kind in stable_forms:
        stable: Op | None = stable_forms[y._kind](y)
    else:
        stable = _log_through_view(y, lambda x: _log_from_logits(x, stable_forms, plain))
    return None if stable is None else FromLogits(y, convert(stable, widened(y.dtype)), plain)


def _log_through_view(y: Op, log_of: Callable[[Op], Op | None]) -> Op | None:
    """Return y's log as the same view of its operands' logs, or None if it is no view or one has no log."""
    if y._kind == "cast":
        return log_of(y.args[0])
    if isinstance(y, Sequential):
        last = log_of(y.args[-1])
        # y stays in the graph for the sake of its side effects.
        return None if last is None else Sequential([y, last])
    if not isinstance(y, Computed) or y._kind not in (*VIEWS, *_JOINS):
        return None
    moved = y.args if y._kind in _JOINS else y.args[:1]
    logs = [each for each in map(log_of, moved) if each is not None]
    if len(logs) < len(moved):
        return None
    # A join's `_emit` converts its operands to y's type, whereas a view keeps its operand's.
    dtype = y.dtype if y._kind in _JOINS else logs[0].dtype
    return Computed(y._kind, [*logs, *y.args[len(moved) :]], y.axes, dtype, y._emit)


def _weighted_logs(logs: Op, weights: Op, is_floored: bool) -> Op:
    """Return `logs * weights`, in which a log of minus infinity with no weight gives 0, and not NaN."""
    if is_floored:
        return maximum(logs, LOG_FLOOR) * weights
    is_ruled_out = (logs == -math.inf) * (weights == 0)
    return where(is_ruled_out, 0, logs) * weights


class Selected(Op):
    """The logs that a one-hot target weights, found by selection so that its floats need not be stored.

    A selection has no gradient with respect to the target, so the product is used if one is taken.
    """

    def __init__(self, logs: Op, target: Op, product: Op) -> None:
        selection = axes_with_order(where(target, logs, 0), product.axes)
        super().__init__("cross_entropy", [target, selection, product], product.axes, product.dtype)

    def _steps(self, capture: Capture) -> Steps:
        target, selection, product = self.args
        views = reachable([target], enter=lambda op: op._kind in VIEWS)
        chosen = selection if capture.independents.isdisjoint(views) else product
        value = yield chosen
        return value


# The costs.


def cross_entropy(
    logits: Any,
    labels: Any,
    axis: Axis | None = None,
    *,
    smoothing: float = 0.0,
    ignore_index: int | None = None,
) -> Op:
    """Return each example's cross-entropy, `-log_softmax(logits)` at its label.

    labels: positions on the class axis, as integers or whole floats. Any other value fails the call.
    axis: the class axis, by default the one that the labels lack. The result has the logits' other axes.
    smoothing: the share of the target, from 0 to 1, that is spread evenly over all the classes.
    ignore_index: a label whose examples have no cost and no gradient, whatever their logits hold.
    """
    logits = as_operand(logits)
    labels = as_operand(labels)
    if not (isinstance(smoothing, numbers.Real) and smoothing >= 0 and smoothing <= 1):
        raise user_error(f"smoothing must be a number from 0 to 1, not {smoothing!r}")
    classes = _class_axis(logits, labels) if axis is None else find_axis("classify along", logits, axis)
    labels = _matched_labels(logits, labels, classes)
    labels = checked_labels("cross_entropy", labels, classes, ignore_index)
    is_kept = greater_equal(labels, 0, BOOL)
    dtype = float_type_for(logits.dtype)
    # A fresh axis would not broadcast against the labels, so the classes get a name.
    named_classes = Axis(classes.length) if classes._fresh else classes
    x = convert(rename_axes(logits, {classes: named_classes}), widened(dtype))
    result_axes = logits.axes - classes
    classes = named_classes
    # No two of the sums below share a tensor as large as the logits, since that would have to be stored.
    largest = stop_gradient(reductions.max(x, classes))
    shifted = x - largest
    if ignore_index is not None:
        # Masking the cost alone would leave a gradient of 0 times NaN.
        shifted = where(is_kept, shifted, 0)
    log_total = log(reductions.sum(exp(shifted), classes))
    # This comparison fuses, whereas the gradient of a gather would be a scatter into a tensor of zeros.
    is_label = equal(arange(classes), labels, BOOL)
    gap = largest - reductions.sum(where(is_label, x, 0), classes)
    if share := float(smoothing):
        gap = (1 - share) * gap + share * reductions.mean(largest - x, classes)
    cost = log_total + gap
    return axes_with_order(where(is_kept, cost, 0, dtype), result_axes)


def _sum_terms(terms: Op, dtype: DType, usebits: bool, out_axes: AxesLike | None) -> Op:
    total = reductions.sum(terms, out_axes=out_axes)
    if checked_flag(usebits, "usebits"):
        total = total / math.log(2)
    return convert(total, dtype)


def cross_entropy_multi(
    y: Any,
    t: Any,
    usebits: bool = False,
    out_axes: AxesLike | None = None,
    enable_softmax_opt: bool = True,
    enable_diff_opt: bool = True,
) -> Op:
    """Return the categorical cross-entropy, `-sum(t * log(y))`.

    y: the predicted probabilities, such as a `softmax`.
    t: the target's weight for each class, such as a `one_hot`.
    usebits: whether to give the cost in bits rather than nats.
    out_axes: the axes to keep, by default N and REC.
    enable_softmax_opt: whether to compute the log stably from the logits, if y is a softmax or a sigmoid.
    enable_diff_opt: if False, each log is floored at -50.
    """
    # A number strictly between 0 and 1 cannot be a label, so it is taken as the weight of every class.
    is_uniform = isinstance(t, numbers.Real) and 0 < float(t) < 1
    given_target = t
    y, t, dtype = _prediction_and_target(y, t)
    if not is_uniform:
        _check_has_classes(y, t)
    given_type = given_target.dtype if isinstance(given_target, Op) else np.asarray(given_target).dtype
    # Integers are checked because they may be labels. A float target may hold any weights.
    if kind_of(given_type) in "iu":
        message = "an integer target must be 0 or 1; use ng.one_hot for labels, and floats for weights"
        t = convert(_checked_probabilities(t, message), widened(dtype))
    logs = None
    if checked_flag(enable_softmax_opt, "enable_softmax_opt"):
        logs = _log_from_logits(y, {"softmax": _log_softmax, "sigmoid": _log_sigmoid}, _log)
    if logs is None:
        logs = _log(_checked_prediction(y, "softmax"))
    is_floored = not checked_flag(enable_diff_opt, "enable_diff_opt")
    terms = _weighted_logs(logs, t, is_floored)
    if isinstance(y, Softmax) and behind_views(t)._kind == "one_hot" and not is_floored:
        terms = Selected(logs, t, terms)
    return _sum_terms(-terms, dtype, usebits, out_axes)


def _binary_terms(y: Any, t: Any, enable_sig_opt: bool, enable_diff_opt: bool) -> tuple[Op, DType]:
    """Return each element's binary cross-entropy in at least float32, and the type to narrow it to."""
    y, t, dtype = _prediction_and_target(y, t)
    # A scalar target, such as 1, is meant for every element.
    if t.axes:
        _check_has_classes(y, t)
    message = "the target of a binary cross-entropy must be from 0 to 1; map the two labels to 0 and 1"
    t = convert(_checked_probabilities(t, message), widened(dtype))
    log_y = log_not_y = None
    if checked_flag(enable_sig_opt, "enable_sig_opt"):
        log_y = _log_from_logits(y, {"sigmoid": _log_sigmoid}, _log)
        log_not_y = _log_from_logits(y, {"sigmoid": _log_sigmoid_complement}, _log_complement)
    if log_y is None or log_not_y is None:
        y = _checked_prediction(y, "sigmoid")
        log_y = _log(y)
        log_not_y = _log_complement(y)
    is_floored = not checked_flag(enable_diff_opt, "enable_diff_opt")
    return -(_weighted_logs(log_y, t, is_floored) + _weighted_logs(log_not_y, 1 - t, is_floored)), dtype


def cross_entropy_binary_inner(
    y: Any, t: Any, enable_sig_opt: bool = True, enable_diff_opt: bool = True
) -> Op:
    """Return each element's binary cross-entropy, `-(t * log(y) + (1 - t) * log(1 - y))`.

    y: the predicted probabilities, such as a `sigmoid`.
    t: the targets, from 0 to 1.
    enable_sig_opt: whether to compute the logs stably from the logits, if y is a sigmoid.
    enable_diff_opt: if False, each log is floored at -50.
    """
    terms, dtype = _binary_terms(y, t, enable_sig_opt, enable_diff_opt)
    return convert(terms, dtype)


def cross_entropy_binary(
    y: Any,
    t: Any,
    usebits: bool = False,
    out_axes: AxesLike | None = None,
    enable_sig_opt: bool = True,
    enable_diff_opt: bool = True,
) -> Op:
    """Return the binary cross-entropy: the sum of `cross_entropy_binary_inner`, whose arguments it shares.

    usebits: whether to give the cost in bits rather than nats.
    out_axes: the axes to keep, by default N and REC.
    """
    terms, dtype = _binary_terms(y, t, enable_sig_opt, enable_diff_opt)
    return _sum_terms(terms, dtype, usebits, out_axes)
