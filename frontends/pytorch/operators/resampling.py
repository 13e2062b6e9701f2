"""ATen's `interpolate` and `grid_sample`, and their gradients."""

import math
from collections.abc import Sequence
from typing import Any

from xdsl.ir import SSAValue

from ngraph.dialects.attributes import Axis
from ngraph.dialects.operators import floor, maximum, where
from ngraph.dialects.symbolic.lengths import Length, exact_quotient
from ngraph.dialects.tensor_axes import Expr
from ngraph.frontends.positional import Integer, Invalid, as_static, dtype_of, names_of, shape_of
from ngraph.frontends.positional.gradients import vjp
from ngraph.frontends.positional.grid_sampling import GridSampler
from ngraph.frontends.positional.interpolation import Filter, Taps, gather_index, interpolate, repeat_elements
from ngraph.frontends.pytorch.call import Call, translates_in_f32
from ngraph.frontends.pytorch.operators.numbers import compute
from ngraph.frontends.pytorch.operators.pools import of_each_rank, spatial_rank
from ngraph.support.dtypes import F32, F64, kind_of

_RESIZES = [
    *of_each_rank("upsample_nearest{}", "_upsample_nearest_exact{}"),
    "upsample_linear1d",
    "upsample_bilinear2d",
    "upsample_trilinear3d",
    "upsample_bicubic2d",
    "_upsample_bilinear2d_aa",
    "_upsample_bicubic2d_aa",
]


@translates_in_f32(*_RESIZES)
def resize(op: Call, x: SSAValue, shape: Sequence[Integer] | None, *settings: Any) -> SSAValue:
    """Resize each spatial axis. The settings are any `align_corners`, and then the scales."""
    named = op.build.named
    rank = spatial_rank(op)
    is_nearest = "nearest" in op.name
    aligns_corners = not is_nearest and settings[0]
    scales: Sequence[Any] = settings if is_nearest else settings[1:]
    if op.node.target.__name__.endswith(".vec"):
        scales = scales[0] or [None] * rank
    old_lengths = shape_of(x)[-rank:]
    if shape is None:
        scaled = (
            compute(op.build, "operator.mul", n, scale) for n, scale in zip(old_lengths, scales, strict=True)
        )
        shape = [compute(op.build, "math.floor", length) for length in scaled]
    if not is_nearest and kind_of(dtype_of(x)) != "f":
        raise Invalid(f"it interpolates only floats, not {dtype_of(x)}")

    names = names_of(x)
    # The last axis costs most, since it is read one element at a time. Most resizes enlarge, so it is first.
    for along, old, length, scale in reversed(
        list(zip(names[-rank:], old_lengths, shape, scales, strict=True))
    ):
        new = Axis(along, op.length(length))
        if is_nearest:
            x = _resize_nearest(op, x, old, new, scale)
        elif old != new.length or ("bicubic" in op.name and not op.name.endswith("aa") and scale):
            x = interpolate(named, x, {along: _taps(op, old, new, scale, aligns_corners)})
        x = named.reorder(x, names)
    return x


def _step(op: Call, old: Length, new: Length, scale: Any) -> Expr:
    """Return the distance between two new pixels, in old pixels. It is an f32 unless the image is an f64."""
    named = op.build.named
    dtype = F64 if op.dtype == F64 else F32
    if scale:
        return (1 / named.expr(op.tensor(scale, F64))).cast(dtype)
    return named.expr(named.length(old, dtype)) / named.length(new, dtype)


def _resize_nearest(op: Call, x: SSAValue, old: Length, new: Axis, scale: Any) -> SSAValue:
    named = op.build.named
    is_exact = "exact" in op.name
    factor = exact_quotient(new.length, old)
    # Other factors are not sure to divide exactly in floats, or PyTorch follows the scale instead.
    if (factor in (1, 2) and not is_exact) or (factor in (1, 2, 4, 8) and scale in (None, factor)):
        assert isinstance(factor, int)
        return repeat_elements(named, x, new.name, factor)
    step = _step(op, old, new.length, scale).cast(F32)
    positions = named.expr(named.iota(new, F32))
    at = (positions + 0.5) * step if is_exact else positions * step
    return named.gather(x, {new.name: gather_index(at, old).value})


def _taps(op: Call, old: Length, new: Axis, scale: Any, aligns_corners: bool) -> Taps:
    named = op.build.named
    name = f"{new.name}_tap"
    is_cubic = "bicubic" in op.name
    step = _step(op, old - 1, new.length - 1, None) if aligns_corners else _step(op, old, new.length, scale)
    if aligns_corners:
        step = where(named.expr(named.length(new.length, step.dtype)) > 1, step, 0)
    positions = named.expr(named.iota(new, step.dtype))
    centres = (positions + 0.5) * step - 0.5
    if op.name.endswith("aa"):
        filter = Filter(-0.5 if is_cubic else None)
        widest = max(
            as_static(old) / max(as_static(new.length) - aligns_corners, 1), 1 / scale if scale else 1, 1
        )
        taps = Axis(name, 2 * math.ceil(filter.radius * widest) + 2)
        stretch = maximum(step, 1)
        found = filter.antialiased_taps(centres, taps, stretch.value).zero_padded(old)
        first, end = (
            floor((positions + 0.5) * step + stretch * (side * filter.radius) + 0.5) for side in (-1, 1)
        )
        return found.masked((found.coordinates >= first) & (found.coordinates < end)).normalized()
    at = positions * step if aligns_corners else centres
    return Filter(-0.75).taps(at, name) if is_cubic else Filter().taps(maximum(at, 0), name)


@translates_in_f32(*(f"{name}_backward" for name in _RESIZES))
def resize_backward(
    op: Call, grad: SSAValue, shape: Any, input_shape: Sequence[Integer], *settings: Any
) -> SSAValue:
    forward = ForwardOf(op.build, op.node, op.translator)
    zeros = op.build.full(op.shape(input_shape), 0, dtype_of(grad))
    return vjp(op.build, lambda x: resize(forward, x, shape, *settings), zeros, grad)


class ForwardOf(Call):
    """The call of a gradient operator, under the name of the operator that it is the gradient of."""

    @property
    def name(self) -> str:
        return super().name.removesuffix("_backward")


@translates_in_f32("grid_sampler", "grid_sampler_2d", "grid_sampler_3d")
def grid_sample(
    op: Call, x: SSAValue, grid: SSAValue, mode: int, padding: int, aligns_corners: bool
) -> SSAValue:
    modes = ("linear", "nearest", "cubic")
    paddings = ("zeros", "border", "reflection")
    return GridSampler(op.build, modes[mode], paddings[padding], aligns_corners).sample(x, grid)


@translates_in_f32("grid_sampler_2d_backward", "grid_sampler_3d_backward")
def grid_sample_backward(
    op: Call, grad: SSAValue, x: SSAValue, grid: SSAValue, *settings: Any
) -> list[SSAValue]:
    *options, _ = settings
    return [
        vjp(op.build, lambda image: grid_sample(op, image, grid, *options), x, grad),
        vjp(op.build, lambda points: grid_sample(op, x, points, *options), grid, grad),
    ]
