"""The gradient ops of a format, from the translations of its forward ops."""

from collections.abc import Callable

from xdsl.ir import SSAValue

from ngraph.dialects import tensor_axes as axes
from ngraph.frontends.positional.builder import PositionalBuilder
from ngraph.frontends.positional.checking import shaped


def pulled_back(
    build: PositionalBuilder, function: Callable[[SSAValue], SSAValue], x: SSAValue, cotangent: SSAValue
) -> SSAValue:
    """The gradient of `sum(function(x) * cotangent)` by x."""
    # A value of its own, since the function may also reach x by another way.
    own = build.named.make(axes.ReorderOp, [x], axes.type_of(x))
    y = function(own)
    seed = shaped(build, cotangent, "the gradient", axes.type_of(y).data.axes)
    return build.named.make(axes.GradOp, [y, seed, own])
