"""Translating a format's gradient op by autodiff of its forward op's translation."""

from collections.abc import Callable

from xdsl.ir import SSAValue

from ngraph.dialects import tensor_axes as axes
from ngraph.frontends.positional.builder import PositionalBuilder
from ngraph.frontends.positional.checking import expect_axes


def vjp(
    build: PositionalBuilder, function: Callable[[SSAValue], SSAValue], x: SSAValue, cotangent: SSAValue
) -> SSAValue:
    """Return the gradient of `sum(function(x) * cotangent)` with respect to the function's argument."""
    # The function may also capture x. An identity op gives the argument a value of its own to differentiate.
    argument = build.named.make(axes.ReorderOp, [x], axes.type_of(x))
    y = function(argument)
    seed = expect_axes(build, cotangent, "the gradient", axes.type_of(y).data.axes)
    return build.named.make(axes.GradOp, [y, seed, argument])
