"""`ng.deriv`. It emits `axes.grad` ops, which the `differentiate` pass expands by reverse-mode autodiff."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ngraph.dialects.tensor_axes import GradOp
from ngraph.frontends.graph.checks import axes_mismatch, unify_axes
from ngraph.frontends.graph.inference import tensor_type
from ngraph.frontends.graph.leaves import as_operand
from ngraph.frontends.graph.locations import user_error
from ngraph.frontends.graph.matching import match_to_axes
from ngraph.frontends.graph.nodes import Op, Steps
from ngraph.frontends.graph.promotion import typed_operand
from ngraph.support.dtypes import kind_of

if TYPE_CHECKING:
    from ngraph.frontends.graph.capture import Capture


class Deriv(Op):
    """A gradient. Its arguments are the dependent, the cotangent and the independent."""

    def _steps(self, capture: Capture) -> Steps:
        dependent, error, independent = self.args
        y = yield dependent
        cotangent = yield error
        # A variable or a placeholder has an SSA value for each write, and the gradient sums over them all.
        versions = list(capture.versions.get(independent, []))
        # Any other op has one value, once it has run. If it has not run by now, it cannot have affected y.
        if capture.has_run(independent):
            value = yield independent
            versions.append(value)
        build = capture.builder_for(self)
        cotangent = build.convert(cotangent, dependent.dtype)
        gradients = [build.make(GradOp, [y, cotangent, x]) for x in versions]
        if not gradients:
            return build.full(0, tensor_type(self.axes, self.dtype))
        total = build.expr(gradients[0])
        for gradient in gradients[1:]:
            total = total + gradient
        return total.value


def deriv(dependent: Any, independent: Op, error: Any = None) -> Op:
    """Return the gradient of `sum(dependent * error)` with respect to `independent`.

    independent: any float op, not only a variable.
    error: the cotangent, which is held constant. It is needed unless `dependent` is a scalar.

    The result has the independent's axes, and is zero if the dependent does not depend on it.
    """
    if not isinstance(independent, Op):
        raise user_error(f"a gradient is taken by an op, not by a {type(independent).__name__}")
    y = as_operand(dependent)
    x = as_operand(independent)
    for op in (y, x):
        if kind_of(op.dtype) != "f":
            raise user_error(
                f"gradients need floats, but {op._described()} is {op.dtype.name}; convert it with ng.cast"
            )
    if error is None and y.axes:
        problem = "cannot take the gradient of a tensor that is not a scalar"
        remedy = "Reduce it, as with ng.sum(y, out_axes=()), or pass error= with its axes."
        raise axes_mismatch(problem, {"dependent": y}, remedy)
    cotangent = y.one if error is None else match_to_axes(typed_operand(error, y.dtype), y.axes)
    operands = {"dependent": y, "error": cotangent}
    if extra := unify_axes("take a gradient with", operands) - y.axes:
        problem = f"the error has axis '{extra[0].name}', which the dependent lacks"
        raise axes_mismatch(problem, operands, "Give it the dependent's axes.")
    return Deriv("deriv", [y, cotangent, x], x.axes, x.dtype)
