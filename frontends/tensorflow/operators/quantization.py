"""TensorFlow's fake quantisation, which rounds floats to a grid for quantisation-aware training.

The grid spans a range from min to max. The Args ops have that range as attributes, the Vars ops as two scalar
inputs, and the PerChannel ops as two vectors along the last axis. Expressions here broadcast by name.
"""

from typing import NamedTuple

from xdsl.ir import SSAValue

from ngraph.dialects.operators import clip, floor, maximum, minimum, stop_gradient, where
from ngraph.dialects.tensor_axes import Expr, type_of
from ngraph.frontends.positional import Invalid, names_of
from ngraph.frontends.positional.checking import expect_axes
from ngraph.frontends.tensorflow.node import Node, translates
from ngraph.support.dtypes import F32, F64


class _Grid(NamedTuple):
    """Evenly spaced levels from `low` to `high`. The range has been nudged so that zero is one of them."""

    low: Expr
    high: Expr
    step: Expr
    inverse_step: Expr
    is_unset: Expr
    """Whether min and max are both 0, as new variables are. The result is then 0, and nothing is clipped."""

    def is_below(self, x: Expr) -> Expr:
        """Tell where x is clipped up to `low`."""
        return (x < self.low) & ~self.is_unset

    def is_above(self, x: Expr) -> Expr:
        """Tell where x is clipped down to `high`."""
        return (x > self.high) & ~self.is_unset


def _range(node: Node, x: SSAValue, min_position: int) -> tuple[Expr, Expr]:
    """Return the node's min and max. If they are inputs, they are at `min_position` and the next."""
    build = node.build
    if "Args" in node.op:
        low_number = node.number("min", -6)
        high_number = node.number("max", 6)
        if not low_number < high_number:
            raise Invalid(f"min must be below max, but they are {low_number} and {high_number}")
        low = build.full([], low_number, F32)
        high = build.full([], high_number, F32)
    elif "PerChannel" in node.op:
        (name,) = build.axes_at(x, [-1])
        channels = [(name, type_of(x).lengths[name])]
        low = expect_axes(build, node[min_position], "min", channels)
        high = expect_axes(build, node[min_position + 1], "max", channels)
    else:
        low = node.scalar(min_position)
        high = node.scalar(min_position + 1)
    return build.named.expr(low), build.named.expr(high)


def _nudged_grid(node: Node, low: Expr, high: Expr) -> _Grid:
    """Return the node's grid for a range, moved so that the zero point is a whole level."""
    bits = node.integer("num_bits", 8)
    if not 2 <= bits <= 16:
        raise Invalid(f"num_bits must be from 2 to 16, but is {bits}")
    first_level = 1 if node.flag("narrow_range") else 0
    last_level = 2**bits - 1
    step_count = last_level - first_level

    is_unset = (low == 0) & (high == 0)
    # An unset range has no width. Any other number keeps the divisions below finite.
    width = where(is_unset, 1, high - low)
    step = width / step_count
    zero_point = clip(first_level - low / step, first_level, last_level)
    # Round to the nearest level, with ties upward. In f32, adding the half could itself round up.
    zero_point = floor(zero_point.cast(F64) + 0.5).cast(F32)
    return _Grid(
        low=(first_level - zero_point) * step,
        high=(last_level - zero_point) * step,
        step=step,
        inverse_step=step_count / width,
        is_unset=is_unset,
    )


@translates("FakeQuantWithMinMaxArgs", "FakeQuantWithMinMaxVars", "FakeQuantWithMinMaxVarsPerChannel")
def fake_quantize(node: Node) -> Expr:
    """Round x to the nearest level of the grid, with the straight-through estimator as the gradient."""
    named = node.build.named
    x = named.expr(node[0])
    low, high = _range(node, x.value, min_position=1)
    grid = _nudged_grid(node, low, high)

    # Levels are counted from the grid's low end here.
    within_grid = maximum(minimum(x, grid.high), grid.low)
    level = floor((within_grid - grid.low) * grid.inverse_step + 0.5)
    zero_level = floor(0.5 - grid.low * grid.inverse_step)
    rounded = (level - zero_level) * grid.step
    y = named.expr(named.apply("where", grid.is_unset.value, 0, rounded.value, order=names_of(x.value)))

    # The second term is zero, and gives the sum the derivative of clipping alone.
    is_below = grid.is_below(x)
    is_above = grid.is_above(x)
    clipped = where(is_below, low, where(is_above, high, x))
    return stop_gradient(y) + (clipped - stop_gradient(clipped))


@translates("FakeQuantWithMinMaxArgsGradient")
@translates(
    "FakeQuantWithMinMaxVarsGradient",
    "FakeQuantWithMinMaxVarsPerChannelGradient",
    outputs="backprops_wrt_input backprop_wrt_min backprop_wrt_max",
)
def fake_quantize_gradient(node: Node) -> list[Expr | SSAValue]:
    """Return the cotangents of x, min and max. Where x is clipped, the cotangent goes to that end instead."""
    named = node.build.named
    x = named.expr(node[1])
    cotangent = expect_axes(node.build, node[0], "the gradient", type_of(x.value).data.axes)
    low, high = _range(node, x.value, min_position=2)
    grid = _nudged_grid(node, low, high)
    is_below = grid.is_below(x)
    is_above = grid.is_above(x)
    d_x = where(is_below | is_above, 0, cotangent)
    if "Args" in node.op:
        return [d_x]

    over = [name for name in names_of(x.value) if name not in names_of(low.value)]
    d_min = named.reduce("sum", where(is_below, cotangent, 0).value, over)
    d_max = named.reduce("sum", where(is_above, cotangent, 0).value, over)
    return [d_x, d_min, d_max]
