"""Softmax and normalization layers. `over` lists axes by name, as `build.axes_at` gives them."""

from collections.abc import Sequence

from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import SSAValue

from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.attributes import Axis, LiteralAttr, NamesAttr
from ngraph.dialects.operators import exp, sqrt, where
from ngraph.dialects.symbolic.lengths import product
from ngraph.dialects.tensor_axes import AxesBuilder, Window
from ngraph.frontends.positional.builder import PositionalBuilder
from ngraph.frontends.positional.formulas import log1p
from ngraph.frontends.positional.shapes import dtype_of, normalize_axis, shape_of
from ngraph.support.dtypes import F32


def softmax(named: AxesBuilder, x: SSAValue, over: Sequence[str], is_safe: bool = False) -> SSAValue:
    """Return the softmax. If it `is_safe`, a row that is all -inf gives zeros."""
    flags = {"safe": UnitAttr()} if is_safe else {}
    return named.make(axes.SoftmaxOp, [x], over=NamesAttr(tuple(over)), **flags)


def log_softmax(named: AxesBuilder, x: SSAValue, over: Sequence[str]) -> SSAValue:
    shifted = named.expr(x) - named.reduce("max", x, over)
    # The largest term of the sum is 1, which would round the smallest away, so `log1p` adds it instead.
    is_largest = shifted == 0
    smaller_terms = named.expr(named.reduce("sum", where(is_largest, 0, exp(shifted)).value, over))
    ties = named.expr(named.reduce("sum", is_largest.cast(dtype_of(x)).value, over)) - 1
    return (shifted - log1p(smaller_terms + ties)).value


def normalize(named: AxesBuilder, x: SSAValue, over: Sequence[str], epsilon: float) -> SSAValue:
    """Return `(x - mean) / sqrt(variance + epsilon)`, with x's own moments over some axes."""
    return named.make(
        axes.NormalizeOp, [x], over=NamesAttr(tuple(over)), epsilon=LiteralAttr.of(epsilon, F32)
    )


def moments(named: AxesBuilder, x: SSAValue, over: Sequence[str]) -> tuple[SSAValue, SSAValue]:
    """Return the mean and the variance over some axes, which the results do not have."""
    mean = named.mean(x, over)
    centred = named.expr(x) - mean
    return mean, named.mean((centred * centred).value, over)


def inverse_rms(named: AxesBuilder, x: SSAValue, over: Sequence[str], epsilon: float) -> SSAValue:
    """Return the factor of an RMS norm, `1 / sqrt(mean(x²) + epsilon)`, without the axes of the mean."""
    squares = named.expr(x) * x
    mean_square = named.expr(named.mean(squares.value, over))
    return (1 / sqrt(mean_square + epsilon)).value


def along_axis(build: PositionalBuilder, values: SSAValue, x: SSAValue, axis: int, what: str) -> SSAValue:
    """Reshape one value for each channel so that they broadcast against x, whose channels are at `axis`."""
    shape = shape_of(x)
    channels, *later_axes = shape[normalize_axis(axis, len(shape)) :]
    count = product(shape_of(values))
    build.evaluator.require_equal(count, channels, f"{what} has {count} values for {channels} channels")
    return build.reshape(values, [channels] + [1] * len(later_axes))


def batch_norm(
    build: PositionalBuilder | AxesBuilder,
    x: SSAValue,
    mean: SSAValue,
    variance: SSAValue,
    scale: SSAValue | None,
    bias: SSAValue | None,
    epsilon: float,
) -> SSAValue:
    """Normalize x by stored moments, in the form that folds into a convolution.

    The operands broadcast as the builder's do: by position, or by name.
    """
    deviation = sqrt(build.expr(variance) + epsilon)
    gain = 1 / deviation if scale is None else build.expr(scale) / deviation
    y = (build.expr(x) - mean) * gain
    if bias is not None:
        y = y + bias
    return y.value


def local_response(
    named: AxesBuilder, x: SSAValue, along: str, size: int, bias: float, alpha: float, beta: float
) -> SSAValue:
    """Return `x / (bias + alpha * total) ** beta`, where `total` sums the squares of `size` neighbours."""
    window = Window(Axis("neighbour", size), along, before=(size - 1) // 2, after=size // 2)
    squares = named.expr(x) * x
    base = named.expr(named.pool("sum", squares.value, [window])) * alpha + bias
    # Square roots are single instructions, whereas `pow` takes a logarithm and an exponential in f64.
    if beta == 1:
        divisor = base
    elif beta == 0.5:
        divisor = sqrt(base)
    elif beta == 0.75:
        root = sqrt(base)
        divisor = root * sqrt(root)
    else:
        divisor = base**beta
    return (named.expr(x) / divisor).value
