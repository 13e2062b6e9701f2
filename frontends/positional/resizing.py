"""Resizing images as TensorFlow and Keras do. Coordinates are f32, whose rounding decides what is nearest."""

from collections.abc import Mapping
from typing import Literal, TypeAlias

from xdsl.ir import SSAValue

from ngraph.dialects.attributes import Axis
from ngraph.dialects.symbolic.lengths import Length, exact_quotient, maximum, size_hint
from ngraph.dialects.tensor_axes import AxesBuilder, type_of
from ngraph.frontends.positional.builder import PositionalBuilder
from ngraph.frontends.positional.interpolation import Filter, Taps, index, interpolated, repeated
from ngraph.frontends.positional.shapes import Invalid, names_of
from ngraph.support.dtypes import F32, F64

Alignment: TypeAlias = Literal["half_pixel", "align_corners", "asymmetric"]

_CUBIC_STEPS = 1024
"""TensorFlow reads a cubic's weights from a table."""


def resized(
    build: PositionalBuilder,
    x: SSAValue,
    lengths: Mapping[int, Length],
    method: str,
    alignment: Alignment = "half_pixel",
) -> SSAValue:
    """To new lengths, by the axis's position. `method` is nearest, or else bilinear or bicubic, of floats."""
    if method not in ("nearest", "bilinear", "bicubic"):
        raise Invalid(f"the interpolation '{method}' is not supported")
    named, order, olds = build.named, names_of(x), type_of(x).lengths
    news = [*map(Axis, build.distinct_axes_at(x, list(lengths)), lengths.values())]
    # The last axis costs most, since it is read one element at a time. So do it while the tensor is small.
    grows = sum(size_hint(new.length) - size_hint(olds[new.name]) for new in news) > 0
    for new in sorted(news, key=lambda new: order.index(new.name), reverse=grows):
        old = olds[new.name]
        for length in (old, new.length):
            build.evaluator.require(length - 1, f"cannot resize a length of {old} to {new.length}")
        if old == new.length:
            continue
        if method == "nearest":
            x = _nearest(named, x, old, new, alignment)
        else:
            x = interpolated(named, x, {new.name: _taps(named, old, new, method, alignment)})
        x = named.reorder(x, order)
    return x


def _scaled(named: AxesBuilder, old: Length, new: Axis, alignment: Alignment) -> SSAValue:
    """Each new position, or its centre, times the scale."""
    f, at = named.apply, named.iota(new, F32)
    ends = (old - 1, maximum(new.length - 1, 1)) if alignment == "align_corners" else (old, new.length)
    scale = f("div", *(named.length(end, F32) for end in ends))
    return f("mul", f("add", at, 0.5) if alignment == "half_pixel" else at, scale)


def _nearest(named: AxesBuilder, x: SSAValue, old: Length, new: Axis, alignment: Alignment) -> SSAValue:
    factor = exact_quotient(new.length, old)
    # From a corner, only a power of two is sure to round to no other element.
    if isinstance(factor, int) and (
        alignment == "half_pixel" or (alignment == "asymmetric" and factor.bit_count() == 1)
    ):
        return repeated(named, x, new.name, factor)
    at = _scaled(named, old, new, alignment)
    if alignment == "align_corners":
        at = named.apply("add", named.cast(at, F64), 0.5)
    return named.gather(x, {new.name: index(named, at, old)})


def _taps(named: AxesBuilder, old: Length, new: Axis, method: str, alignment: Alignment) -> Taps:
    f, name, at = named.apply, f"{new.name}_tap", _scaled(named, old, new, alignment)
    at = f("sub", at, 0.5) if alignment == "half_pixel" else at
    if method == "bilinear":
        taps = Filter().taps(named, at, name)
        return taps.only(named, f("not_equal", taps.weights, 0))
    at = f("div", f("round", f("mul", at, _CUBIC_STEPS)), _CUBIC_STEPS)
    if alignment != "half_pixel":
        return Filter(-0.75).taps(named, at, name)
    return Filter(-0.5).taps(named, at, name).inside(named, old).normalized(named)
