"""Quantized tensors, whose scales and zero points broadcast against them as in NumPy."""

from xdsl.ir import SSAValue

from ngraph.dialects.operators import maximum, minimum, where
from ngraph.dialects.tensor_axes import Expr
from ngraph.frontends.positional.builder import PositionalBuilder
from ngraph.frontends.positional.shapes import dtype_of, names_of, shape_of
from ngraph.support.dtypes import I32, U8, extremes


def _by_name(build: PositionalBuilder, parameter: SSAValue, x: SSAValue) -> SSAValue:
    """Return a parameter with the names of the axes of x along which it varies, and with no other axes."""
    parameter = build.fit_to_broadcast(parameter, x)
    shape = shape_of(parameter)
    parameter = build.rename(parameter, names_of(x)[len(names_of(x)) - len(shape) :])
    return build.squeeze(parameter, [axis for axis, length in enumerate(shape) if length == 1])


def quantize(build: PositionalBuilder, x: SSAValue, scale: SSAValue, zero_point: SSAValue) -> SSAValue:
    """Return the codes of some f32 numbers, in the zero point's type."""
    return build.named.quantize(x, _by_name(build, scale, x), _by_name(build, zero_point, x))


def dequantize(
    build: PositionalBuilder, codes: SSAValue, scale: SSAValue, zero_point: SSAValue | None
) -> SSAValue:
    """Return `(codes - zero_point) * scale`. A product of two such tensors is computed on the codes."""
    if zero_point is None:
        zero_point = build.full([], 0, dtype_of(codes))
    return build.named.dequantize(codes, _by_name(build, scale, codes), _by_name(build, zero_point, codes))


def centre(build: PositionalBuilder, codes: SSAValue, zero_point: SSAValue | None) -> SSAValue:
    """Return `codes - zero_point`, as i32."""
    return dequantize(build, codes, build.full([], 1, I32), zero_point)


def quantize_dynamically(build: PositionalBuilder, x: SSAValue) -> tuple[Expr, Expr, Expr]:
    """Return u8 codes, one scale and one zero point that cover x's own range, extended to include 0."""
    named = build.named
    low = minimum(build.expr(named.reduce("min", x, names_of(x))), 0)
    high = maximum(build.expr(named.reduce("max", x, names_of(x))), 0)
    _, largest_code = extremes(U8)
    # An input of all zeros has an empty range, and a scale of 0 would give NaN.
    scale = where(low == high, 1, (high - low) / largest_code)
    zero_point = named.quantize((-low).value, scale.value, named.scalar(0, U8))
    return build.expr(named.quantize(x, scale.value, zero_point)), scale, build.expr(zero_point)
