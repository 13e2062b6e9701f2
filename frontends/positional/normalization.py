"""Softmaxes and normalisations. `over` names axes, as `build.axes_at` gives them."""

from collections.abc import Sequence

from xdsl.ir import SSAValue

from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.attributes import Axis, LiteralAttr, NamesAttr
from ngraph.dialects.symbolic.lengths import product
from ngraph.dialects.tensor_axes import AxesBuilder, Window
from ngraph.frontends.positional import formulas
from ngraph.frontends.positional.builder import PositionalBuilder
from ngraph.frontends.positional.shapes import dtype_of, position, shape_of
from ngraph.support.dtypes import F32


def softmax(named: AxesBuilder, x: SSAValue, over: Sequence[str]) -> SSAValue:
    return named.make(axes.SoftmaxOp, [x], over=NamesAttr(tuple(over)))


def log_softmax(named: AxesBuilder, x: SSAValue, over: Sequence[str]) -> SSAValue:
    shifted = named.apply("sub", x, named.reduce("max", x, over))
    # The largest term is 1, which would round the smallest away, so it stays out of the sum.
    is_largest = named.apply("equal", shifted, 0)
    smaller = named.reduce("sum", named.apply("where", is_largest, 0, named.apply("exp", shifted)), over)
    ties = named.apply("sub", named.reduce("sum", named.cast(is_largest, dtype_of(x)), over), 1)
    return named.apply("sub", shifted, formulas.log1p(named, named.apply("add", smaller, ties)))


def normalized(named: AxesBuilder, x: SSAValue, over: Sequence[str], epsilon: float) -> SSAValue:
    """`(x - mean) / sqrt(variance + epsilon)`, by x's own moments."""
    return named.make(
        axes.NormalizeOp, [x], over=NamesAttr(tuple(over)), epsilon=LiteralAttr.of(epsilon, F32)
    )


def moments(named: AxesBuilder, x: SSAValue, over: Sequence[str]) -> tuple[SSAValue, SSAValue]:
    """The mean and the variance, without those axes."""
    centred = named.apply("sub", x, mean := named.mean(x, over))
    return mean, named.mean(named.apply("mul", centred, centred), over)


def along_axis(build: PositionalBuilder, values: SSAValue, x: SSAValue, axis: int, what: str) -> SSAValue:
    """One value for each of x's channels, which are that axis, shaped to broadcast against x."""
    shape, count = shape_of(x), product(shape_of(values))
    channels = shape[axis := position(axis, len(shape))]
    build.evaluator.same(count, channels, f"{what} has {count} values for {channels} channels")
    return build.reshape(values, [channels, *[1] * (len(shape) - axis - 1)])


def batch_normalized(
    build: PositionalBuilder,
    x: SSAValue,
    mean: SSAValue,
    variance: SSAValue,
    scale: SSAValue | None,
    bias: SSAValue | None,
    epsilon: float,
) -> SSAValue:
    """By stored moments, in the form that folds into a convolution. The operands broadcast against x."""
    f = build.apply
    gain = f("div", 1 if scale is None else scale, f("sqrt", f("add", variance, epsilon)))
    y = f("mul", f("sub", x, mean), gain)
    return y if bias is None else f("add", y, bias)


def local_response(
    named: AxesBuilder, x: SSAValue, along: str, size: int, bias: float, alpha: float, beta: float
) -> SSAValue:
    """`x / (bias + alpha * total) ** beta`, with the total of the squares of `size` neighbours."""
    f = named.apply
    window = Window(Axis("neighbour", size), along, before=(size - 1) // 2, after=size // 2)
    base = f("add", f("mul", named.pool("sum", f("mul", x, x), [window]), alpha), bias)
    if beta in (0.5, 0.75):  # Roots are vector instructions, and `pow` is a call for each element.
        root = f("sqrt", base)
        divisor = root if beta == 0.5 else f("mul", root, f("sqrt", root))
    else:
        divisor = base if beta == 1 else f("pow", base, beta)
    return f("div", x, divisor)
