"""TensorFlow's ops that round floats as quantising would, so that a model can be trained for it."""

from typing import NamedTuple

from xdsl.ir import SSAValue

from ngraph.dialects.tensor_axes import type_of
from ngraph.frontends.positional import Invalid, names_of
from ngraph.frontends.positional.checking import expect_axes
from ngraph.frontends.tensorflow.node import Node, translates
from ngraph.support.dtypes import F32, F64


class _Grid(NamedTuple):
    """The range, moved so that zero is one of its levels."""

    low: SSAValue
    high: SSAValue
    step: SSAValue
    density: SSAValue
    is_unset: SSAValue
    """Both ends are 0, as variables start. The result is then 0, and the gradient passes."""


def _ends(node: Node, x: SSAValue, first: int) -> list[SSAValue]:
    build = node.build
    if "Args" in node.op:
        if not (low := node.number("min", -6)) < (high := node.number("max", 6)):
            raise Invalid(f"min must be below max, but they are {low} and {high}")
        return [build.full([], end, F32) for end in (low, high)]
    if "PerChannel" not in node.op:
        return [node.scalar(first), node.scalar(first + 1)]
    channels = [(name, type_of(x).lengths[name]) for name in build.axes_at(x, [-1])]
    return [expect_axes(build, node[i], what, channels) for i, what in enumerate(("min", "max"), first)]


def _grid(node: Node, low: SSAValue, high: SSAValue) -> _Grid:
    named, f = node.build.named, node.build.named.apply
    if not 2 <= (bits := node.integer("num_bits", 8)) <= 16:
        raise Invalid(f"num_bits must be from 2 to 16, but is {bits}")
    first, last = int(node.flag("narrow_range")), 2**bits - 1
    is_unset = f("and", f("equal", low, 0), f("equal", high, 0))
    width = f("where", is_unset, 1, f("sub", high, low))
    step = f("div", width, last - first)
    zero = f("min", f("max", f("sub", first, f("div", low, step)), first), last)
    zero = named.cast(f("floor", f("add", named.cast(zero, F64), 0.5)), F32)
    low, high = (f("mul", f("sub", level, zero), step) for level in (first, last))
    return _Grid(low, high, step, f("div", last - first, width), is_unset)


_KINDS = [f"FakeQuantWithMinMax{kind}" for kind in ("Args", "Vars", "VarsPerChannel")]


@translates(*_KINDS)
def fake_quantize(node: Node) -> SSAValue:
    f, x = node.build.named.apply, node[0]
    grid = _grid(node, *(ends := _ends(node, x, 1)))
    above_low = f("sub", f("max", f("min", x, grid.high), grid.low), grid.low)
    level = f("floor", f("add", f("mul", above_low, grid.density), 0.5))
    zero = f("floor", f("sub", 0.5, f("mul", grid.low, grid.density)))
    y = f("where", grid.is_unset, 0, f("mul", f("sub", level, zero), grid.step), order=names_of(x))
    # The derivative is that of clipping alone.
    below, above = _outside(node, x, grid)
    clipped = f("where", below, ends[0], f("where", above, ends[1], x))
    return f("add", f("stop_gradient", y), f("sub", clipped, f("stop_gradient", clipped)))


def _outside(node: Node, x: SSAValue, grid: _Grid) -> list[SSAValue]:
    f = node.build.named.apply
    return [
        f("and", each, f("not", grid.is_unset))
        for each in (f("less", x, grid.low), f("greater", x, grid.high))
    ]


@translates(f"{_KINDS[0]}Gradient")
@translates(
    *(f"{kind}Gradient" for kind in _KINDS[1:]),
    outputs="backprops_wrt_input backprop_wrt_min backprop_wrt_max",
)
def fake_quantize_gradient(node: Node) -> list[SSAValue]:
    named, f, x = node.build.named, node.build.named.apply, node[1]
    g, ends = expect_axes(node.build, node[0], "the gradient", type_of(x).data.axes), _ends(node, x, 2)
    outside = _outside(node, x, _grid(node, *ends))
    over = [n for n in names_of(x) if n not in names_of(ends[0])]
    by_ends = [named.reduce("sum", f("where", side, g, 0), over) for side in outside]
    return [f("where", f("or", *outside), 0, g), *([] if "Args" in node.op else by_ends)]
