"""Translating a format's gradient op by autodiff, and giving an op the gradient that its format defines."""

import math
from collections.abc import Callable

from xdsl.ir import SSAValue

from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.operators import stop_gradient, where
from ngraph.dialects.tensor_axes import Expr
from ngraph.frontends.positional.builder import PositionalBuilder
from ngraph.frontends.positional.checking import expect_axes


def with_gradient_of(value: Expr, stand_in: Expr) -> Expr:
    """Return a value that autodiff differentiates as if it were another expression."""
    change = where(abs(stand_in) < math.inf, stand_in - stop_gradient(stand_in), 0)
    return stop_gradient(value) - (0 - change)  # Unlike adding 0, subtracting it keeps the sign of -0.


def vjp(
    build: PositionalBuilder, function: Callable[[SSAValue], SSAValue], x: SSAValue, cotangent: SSAValue
) -> SSAValue:
    """Return the gradient of `sum(function(x) * cotangent)` with respect to the function's argument."""
    # The function may also capture x. An identity op gives the argument a value of its own to differentiate.
    argument = build.named.make(axes.ReorderOp, [x], axes.type_of(x))
    y = function(argument)
    seed = expect_axes(build, cotangent, "the gradient", axes.type_of(y).data.axes)
    return build.named.make(axes.GradOp, [y, seed, argument])
