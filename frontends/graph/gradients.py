"""`deriv`."""

from __future__ import annotations

from functools import partial, reduce
from typing import TYPE_CHECKING, Any

from ngraph.dialects.tensor_axes import GradOp
from ngraph.frontends.graph.checks import merged, type_with, unmatched
from ngraph.frontends.graph.elementwise import weak_operand
from ngraph.frontends.graph.leaves import operand
from ngraph.frontends.graph.locations import user_error
from ngraph.frontends.graph.matching import conformed
from ngraph.frontends.graph.nodes import Op, Steps
from ngraph.support.dtypes import kind_of

if TYPE_CHECKING:
    from ngraph.frontends.graph.capture import Capture


class Deriv(Op):
    def _steps(self, capture: Capture) -> Steps:
        dependent, error, independent = self.args
        y, seed = (yield dependent), (yield error)
        # Each value that a tensor has had is a leaf, and only those that the dependent read count.
        values = list(capture.versions.get(independent, []))
        if capture.has_run(independent):
            values.append((yield independent))
        build = capture.builder_for(self)
        seed = build.convert(seed, dependent.dtype)
        gradients = [build.make(GradOp, [y, seed, x]) for x in values]
        if not gradients:
            return build.full(0, type_with(self.axes, self.dtype))
        return reduce(partial(build.apply, "add"), gradients)


def deriv(dependent: Any, independent: Op, error: Any = None) -> Op:
    """The gradient of `sum(dependent * error)` by any op, with `error` held constant.

    It has the independent's axes, and is zero where the two are unconnected. A scalar needs no `error`.
    """
    if not isinstance(independent, Op):
        raise user_error(f"a gradient is taken by an op, not by a {type(independent).__name__}")
    y, x = operand(dependent), operand(independent)
    for op in (y, x):
        if kind_of(op.dtype) != "f":
            raise user_error(
                f"gradients need floats, but {op._described()} is {op.dtype.name}; convert it with ng.cast"
            )
    if error is None and y.axes:
        remedy = "Reduce it, as with ng.sum(y, out_axes=()), or pass error= with its axes."
        raise unmatched("cannot take the gradient of a tensor that is not a scalar", {"dependent": y}, remedy)
    seed = y.one if error is None else conformed(weak_operand(error, y.dtype, exactly=True), y.axes)
    given = {"dependent": y, "error": seed}
    if extra := merged("take a gradient with", given) - y.axes:
        raise unmatched(
            f"the error has axis '{extra[0].name}', which the dependent lacks",
            given,
            "Give it the dependent's axes.",
        )
    return Deriv("deriv", [y, seed, x], x.axes, x.dtype)
