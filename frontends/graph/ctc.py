"""Connectionist temporal classification, as a scan in log space. Its gradient is the scan's."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

from xdsl.ir import SSAValue

from ngraph.dialects.attributes import Axis
from ngraph.dialects.symbolic.lengths import minimum
from ngraph.dialects.tensor_axes import AxesBuilder, type_of
from ngraph.frontends.graph.assertions import OUT_OF_RANGE, whole_numbers
from ngraph.frontends.graph.axes import AxesLike
from ngraph.frontends.graph.checks import inferred, unmatched
from ngraph.frontends.graph.elementwise import as_float
from ngraph.frontends.graph.leaves import operand
from ngraph.frontends.graph.nodes import Op
from ngraph.support.dtypes import F64, I64, widened

IMPOSSIBLE = -1e30
"""Stands for log(0). It is finite, so that gradients stay so."""


def ctc(
    activations: Any, labels: Any, activation_lens: Any, label_lens: Any, axes: AxesLike | None = None
) -> Op:
    """The cost for each item of a batch, which is infinite if no alignment fits.

    By position, `activations` are (REC, N, V) logits with the blank at 0. `labels` holds every item's,
    end to end. `activation_lens` are in percent of REC, rounded down to whole steps.
    """
    given = {
        "activations": activations,
        "labels": labels,
        "activation_lens": activation_lens,
        "label_lens": label_lens,
    }
    ops = {name: operand(x) for name, x in given.items()}
    if [len(x.axes) for x in ops.values()] != [3, 1, 1, 1]:
        raise unmatched(
            "ctc: the operands have the wrong numbers of axes",
            ops,
            "The activations have three, and the others one.",
        )
    return inferred("ctc", list(ops.values()), _costs, ops["activations"].axes[1] if axes is None else axes)


def _costs(
    build: AxesBuilder, logits: SSAValue, labels: SSAValue, percents: SSAValue, counts: SSAValue
) -> SSAValue:
    def called(x: SSAValue, names: str) -> SSAValue:
        return build.rename(x, dict(zip(type_of(x).names, names, strict=True)))

    f, dtype = build.apply, as_float(type_of(logits).dtype)
    logits, labels = (
        build.convert(called(logits, "TNV"), widened(dtype)),
        build.cast(whole_numbers(build, called(labels, "L")), I64),
    )
    counts = build.cast(called(counts, "N"), I64)
    time, batch, _ = type_of(logits).data.axes
    durations = build.cast(
        f("div", f("mul", build.cast(called(percents, "N"), F64), build.length(time.length, F64)), 100), I64
    )

    durations = _checked(build, durations, Axis("activation_lens in steps", time.length + 1))
    counts = _checked(build, counts, Axis("label_lens", type_of(labels).shape[0] + 1))

    # State s is a blank if it is even, and else label s / 2. No item with more labels than steps can fit.
    states = Axis("S", 2 * minimum(type_of(labels).shape[0], time.length) + 1)
    state, item = build.iota(states, I64), build.iota(batch, I64)
    starts = build.reduce(
        "sum", f("where", f("less", called(item, "M"), item), called(counts, "M"), 0), ["M"]
    )
    is_label = f("and", f("equal", f("and", state, 1), 1), f("less", f("div", state, 2), counts))
    places = f("where", is_label, f("add", starts, f("div", f("add", state, 1), 2)), 0)
    labels = f("where", f("greater", labels, 0), labels, OUT_OF_RANGE)  # The blank is no label.
    symbols = build.gather(build.pad(labels, "L", 1, 0, 0), {"L": places})

    def earlier(x: SSAValue, by: int, fill: float) -> SSAValue:
        return build.slice(build.pad(x, "S", by, 0, fill), "S", 0, states.length)

    may_skip = f("and", is_label, f("not_equal", symbols, earlier(symbols, 2, 0)))
    scores = f(
        "max", build.gather(f("sub", logits, _log_sum_exp(build, logits, "V")), {"V": symbols}), IMPOSSIBLE
    )

    def step(carried: Sequence[SSAValue], read: Sequence[SSAValue]) -> list[SSAValue]:
        (paths,), (score, now) = carried, read
        ways = [
            paths,
            earlier(paths, 1, IMPOSSIBLE),
            f("where", may_skip, earlier(paths, 2, IMPOSSIBLE), IMPOSSIBLE),
        ]
        top = f("stop_gradient", reduce(partial(f, "max"), ways))
        total = f(
            "add", top, f("log", reduce(partial(f, "add"), (f("exp", f("sub", way, top)) for way in ways)))
        )
        return [f("where", f("less", now, durations), f("add", total, score), paths)]

    start = f("where", f("equal", state, 0), build.scalar(0, widened(dtype)), IMPOSSIBLE)
    (paths,) = build.scan(
        time, [build.broadcast(start, dict([batch, states]))], [scores, build.iota(time, I64)], step
    )
    is_last = f("equal", f("div", f("add", state, 1), 2), counts)
    likelihood = _log_sum_exp(build, f("where", is_last, paths, IMPOSSIBLE), "S")
    return build.convert(
        f("where", f("less", likelihood, IMPOSSIBLE / 2), float("inf"), f("neg", likelihood)), dtype
    )


def _checked(build: AxesBuilder, x: SSAValue, allowed: Axis) -> SSAValue:
    """x, but failing the call unless it is a position on the axis."""
    x = build.apply("where", build.apply("less", x, 0), OUT_OF_RANGE, x)
    return build.gather(build.iota(allowed, I64), {allowed.name: x})


def _log_sum_exp(build: AxesBuilder, x: SSAValue, axis: str) -> SSAValue:
    top = build.apply("stop_gradient", build.reduce("max", x, [axis]))
    total = build.reduce("sum", build.apply("exp", build.apply("sub", x, top)), [axis])
    return build.apply("add", top, build.apply("log", total))
