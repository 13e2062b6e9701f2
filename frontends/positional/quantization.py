"""Quantized tensors, whose scales and zero points broadcast against them as in NumPy."""

from collections.abc import Sequence

import numpy as np
from xdsl.ir import SSAValue

from ngraph.dialects.attributes import fresh_name
from ngraph.dialects.operators import maximum, minimum, where
from ngraph.dialects.symbolic.lengths import Length
from ngraph.dialects.tensor_axes import AxesBuilder, Expr
from ngraph.frontends.positional.builder import PositionalBuilder
from ngraph.frontends.positional.shapes import dtype_of, names_of, shape_of
from ngraph.support.dtypes import I8, I32, U8, Array, extremes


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


def _covering(named: AxesBuilder, lowest: SSAValue, highest: SSAValue) -> tuple[SSAValue, SSAValue]:
    """Return the scale and the u8 zero point that cover a range, extended to include 0."""
    low = minimum(named.expr(lowest), 0)
    high = maximum(named.expr(highest), 0)
    _, largest_code = extremes(U8)
    # An input of all zeros has an empty range, and a scale of 0 would give NaN.
    scale = where(low == high, 1, (high - low) / largest_code).value
    return scale, named.quantize((-low).value, scale, named.scalar(0, U8))


def quantize_dynamically(build: PositionalBuilder, x: SSAValue) -> tuple[Expr, Expr, Expr]:
    """Return u8 codes, one scale and one zero point that cover x's own range."""
    named = build.named

    def extreme(kind: str) -> SSAValue:
        # The rows come first, since threads can share those.
        rows = named.reduce(kind, x, names_of(x)[-1:])
        return named.reduce(kind, rows, names_of(rows))

    scale, zero_point = _covering(named, extreme("min"), extreme("max"))
    return build.expr(named.quantize(x, scale, zero_point)), build.expr(scale), build.expr(zero_point)


def round_asymmetrically(named: AxesBuilder, x: SSAValue, over: Sequence[str]) -> SSAValue:
    """Round x to u8 and back, with a scale and a zero point that fit its range along some axes."""
    scale, zero_point = _covering(named, named.reduce("min", x, over), named.reduce("max", x, over))
    return named.dequantize(named.quantize(x, scale, zero_point), scale, zero_point)


def round_symmetrically(named: AxesBuilder, x: SSAValue, over: Sequence[str]) -> SSAValue:
    """Round x to i8 and back, with a scale that fits the largest magnitude along some axes in each call."""
    _, largest_code = extremes(I8)
    magnitudes = named.apply("abs", x)
    scale = named.apply("div", named.reduce("max", magnitudes, over), largest_code)
    zero_point = named.scalar(0, I8)
    return named.dequantize(named.quantize(x, scale, zero_point), scale, zero_point)


def pack(codes: Array, axis: int, bits: int) -> Array:
    """Pack unsigned codes into bytes along an axis, with the first code lowest. Zeros fill the last byte."""
    per_byte = 8 // bits
    last = np.moveaxis(codes, axis, -1)
    padded = np.pad(last, [(0, 0)] * (last.ndim - 1) + [(0, -last.shape[-1] % per_byte)])
    packed = np.zeros_like(padded[..., ::per_byte], order="C")
    for field in range(per_byte):
        packed |= padded[..., field::per_byte] << (field * bits)
    return np.ascontiguousarray(np.moveaxis(packed, -1, axis))


def unpack(build: PositionalBuilder, packed: SSAValue, axis: int, bits: int, count: Length) -> SSAValue:
    """Return the first `count` codes that `pack` put along an axis."""
    named = build.named
    name = names_of(packed)[axis]
    if bits < 8:
        field = fresh_name("field", names_of(packed))
        fields = named.unpack(packed, field, bits)
        packed = named.reorder(named.merge(fields, [name, field], name), names_of(packed))
    return named.slice(packed, name, 0, count)
