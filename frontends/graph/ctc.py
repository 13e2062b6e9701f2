"""Connectionist temporal classification (CTC), by the forward algorithm in log space.

An item's labels are interleaved with blanks to make its states. `alpha[s]` is the log-probability of all the
alignments that have reached state s:

    for each step t:
        alpha[s] = logsumexp(alpha[s], alpha[s - 1], alpha[s - 2] if s may skip) + log p(symbol of s at t)
    cost = -logsumexp(alpha[last label], alpha[last blank])

The loop is a scan, so autodiff gives its gradient. The IR's axes are T for time, N for the batch, V for the
vocabulary, L for the labels of all items, and S for the states.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import Any

from xdsl.ir import SSAValue

from ngraph.dialects.attributes import Axis
from ngraph.dialects.operators import exp, log, maximum, stop_gradient, where
from ngraph.dialects.symbolic.lengths import minimum
from ngraph.dialects.tensor_axes import AxesBuilder, type_of
from ngraph.dialects.tensor_axes.expr import Expr
from ngraph.frontends.graph.assertions import OUT_OF_RANGE, as_indices
from ngraph.frontends.graph.axes import AxesLike
from ngraph.frontends.graph.checks import axes_mismatch
from ngraph.frontends.graph.inference import infer_op, rename_by_position
from ngraph.frontends.graph.leaves import as_operand
from ngraph.frontends.graph.nodes import Op
from ngraph.frontends.graph.promotion import float_type_for
from ngraph.support.dtypes import F64, I64, widened

LOG_ZERO = -1e30
"""The stand-in for log(0). It is finite, so that gradients stay finite."""


def ctc(
    activations: Any, labels: Any, activation_lens: Any, label_lens: Any, axes: AxesLike | None = None
) -> Op:
    """Return the CTC cost of each item of a batch. It is infinite if no alignment fits.

    activations: logits whose axes are time, batch and vocabulary, by position. The blank is symbol 0.
    labels: the labels of all the items, end to end.
    activation_lens: each item's duration, in percent of the time axis, rounded down to whole steps.
    label_lens: each item's number of labels.
    axes: the result's one axis, by default the activations' batch axis.
    """
    operands = {
        "activations": as_operand(activations),
        "labels": as_operand(labels),
        "activation_lens": as_operand(activation_lens),
        "label_lens": as_operand(label_lens),
    }
    if [len(x.axes) for x in operands.values()] != [3, 1, 1, 1]:
        remedy = "The activations have three, and the others one."
        raise axes_mismatch("ctc: the operands have the wrong numbers of axes", operands, remedy)
    if axes is None:
        axes = operands["activations"].axes[1]
    return infer_op("ctc", list(operands.values()), _emit_ctc, axes)


def _emit_ctc(
    build: AxesBuilder, logits: SSAValue, labels: SSAValue, percents: SSAValue, label_counts: SSAValue
) -> SSAValue:
    result_type = float_type_for(type_of(logits).dtype)
    compute_type = widened(result_type)
    logits = build.convert(rename_by_position(build, logits, "TNV"), compute_type)
    labels = build.cast(as_indices(build, rename_by_position(build, labels, "L")), I64)
    label_counts = build.cast(rename_by_position(build, label_counts, "N"), I64)
    time, batch, _ = type_of(logits).data.axes
    (total_labels,) = type_of(labels).shape

    percent = build.expr(rename_by_position(build, percents, "N")).cast(F64)
    durations = (percent * build.length(time.length, F64) / 100).cast(I64)
    durations = _bounds_checked(durations, Axis("activation_lens in steps", time.length + 1))
    counts = _bounds_checked(build.expr(label_counts), Axis("label_lens", total_labels + 1))

    # No item with more labels than steps can fit, which bounds the number of states.
    states = Axis("S", 2 * minimum(total_labels, time.length) + 1)
    state = build.expr(build.iota(states, I64))
    is_label, symbols = _state_symbols(state, build.expr(labels), counts, batch)

    def shifted(x: Expr, by: int, fill: float) -> Expr:
        """Return `x[s - by]` for each state s."""
        padded = build.pad(x.value, "S", by, 0, fill)
        return build.expr(build.slice(padded, "S", 0, states.length))

    # An alignment may skip the blank between two labels only if they differ.
    may_skip = is_label & (symbols != shifted(symbols, 2, 0))
    log_probabilities = build.expr(logits) - _log_sum_exp(build.expr(logits), "V")
    scores = maximum(build.expr(build.gather(log_probabilities.value, {"V": symbols.value})), LOG_ZERO)

    def step(carried: Sequence[SSAValue], slices: Sequence[SSAValue]) -> list[SSAValue]:
        alpha = build.expr(carried[0])
        score, now = map(build.expr, slices)
        advanced = shifted(alpha, 1, LOG_ZERO)
        skipped = where(may_skip, shifted(alpha, 2, LOG_ZERO), LOG_ZERO)
        peak = stop_gradient(reduce(maximum, [alpha, advanced, skipped]))
        total = peak + log(exp(alpha - peak) + exp(advanced - peak) + exp(skipped - peak))
        # An item whose duration has ended keeps its alpha.
        return [where(now < durations, total + score, alpha).value]

    start = where(state == 0, build.scalar(0, compute_type), LOG_ZERO)
    first_alpha = build.broadcast(start.value, dict([batch, states]))
    (last_alpha,) = build.scan(time, [first_alpha], [scores.value, build.iota(time, I64)], step)

    # An alignment ends in the last label, or in the blank after it. The division rounds down.
    is_final = (state + 1) / 2 == counts
    log_likelihood = _log_sum_exp(where(is_final, last_alpha, LOG_ZERO), "S")
    # An impossible alignment scores about LOG_ZERO or less, and half of that is far below any real score.
    is_impossible = log_likelihood < LOG_ZERO / 2
    return build.convert(where(is_impossible, float("inf"), -log_likelihood).value, result_type)


def _state_symbols(state: Expr, labels: Expr, counts: Expr, batch: Axis) -> tuple[Expr, Expr]:
    """Return whether each state of each item is a label, and the symbol that it emits.

    An odd state s is the item's label number s / 2, rounded down. The others, and any past the item's
    end, are the blank.
    """
    build = state.build

    def along_others(x: Expr) -> Expr:
        return build.expr(build.rename(x.value, {"N": "M"}))

    # An item's labels start after those of all the items before it.
    item = build.expr(build.iota(batch, I64))
    earlier_counts = where(along_others(item) < item, along_others(counts), 0)
    starts = build.expr(build.reduce("sum", earlier_counts.value, ["M"]))

    # The labels get a blank in front, so position 0 is the blank and they count from 1.
    is_label = ((state & 1) == 1) & (state / 2 < counts)
    positions = where(is_label, starts + (state + 1) / 2, 0)
    labels = where(labels > 0, labels, OUT_OF_RANGE)  # The blank is no valid label.
    symbols = build.gather(build.pad(labels.value, "L", 1, 0, 0), {"L": positions.value})
    return is_label, build.expr(symbols)


def _bounds_checked(x: Expr, allowed: Axis) -> Expr:
    """Return a copy of x that fails the call unless each element is a position on the axis.

    The copy is a gather from 0, 1, 2 and so on, whose bounds check does the work. Its error shows the axis's
    name, so callers name the axis for the argument that they check.
    """
    positions = where(x < 0, OUT_OF_RANGE, x)  # A gather would count a negative index from the end.
    return x.wrap(x.build.gather(x.build.iota(allowed, I64), {allowed.name: positions.value}))


def _log_sum_exp(x: Expr, axis: str) -> Expr:
    peak = stop_gradient(x.wrap(x.build.reduce("max", x.value, [axis])))
    total = x.wrap(x.build.reduce("sum", exp(x - peak).value, [axis]))
    return peak + log(total)
