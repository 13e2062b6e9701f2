"""Layers that move elements: reshaping, padding, cropping and resizing."""

import numpy as np
from xdsl.ir import SSAValue

from ngraph.dialects.symbolic.lengths import Length, product
from ngraph.frontends.keras.call import Call, computes, translates
from ngraph.frontends.positional import Invalid, names_of, shape_of
from ngraph.frontends.positional.interpolation import repeat_elements
from ngraph.frontends.positional.resizing import resize_image


def _spatial(call: Call) -> range:
    first = 1 if call.has_channels_last else 2
    return range(first, first + call.spatial_rank(call.input.value))


@translates("Flatten")
def flatten(call: Call) -> SSAValue:
    x = call.input.value
    if not call.has_channels_last and len(shape_of(x)) > 1:
        x = call.build.move_axis(x, 1, -1)
    return call.build.reshape(x, [shape_of(x)[0], product(shape_of(x)[1:])])


@translates("Reshape")
def reshape(call: Call) -> SSAValue:
    x = call.input.value
    return call.build.reshape(x, [shape_of(x)[0], *call.layer.integers("target_shape")])


@translates("Permute")
def permute(call: Call) -> SSAValue:
    return call.build.transpose(call.input.value, [0, *call.layer.integers("dims")])


@translates("RepeatVector")
def repeat_vector(call: Call) -> SSAValue:
    return call.build.expand(call.build.unsqueeze(call.input.value, [1]), [*call.layer.per_axis("n", 1), 1])


def _margins(call: Call, name: str) -> list[tuple[int, int, int]]:
    """Each spatial axis, with the amounts before and after it."""
    axes, given = _spatial(call), np.array(call.layer.config[name])
    if given.dtype.kind != "i" or given.min() < 0:
        raise Invalid(f"the setting '{name}' must be whole numbers from 0 up, but is {given.tolist()}")
    pairs = np.broadcast_to(given[:, None] if given.ndim == 1 < len(axes) else given, (len(axes), 2))
    return [(axis, int(before), int(after)) for axis, (before, after) in zip(axes, pairs, strict=True)]


@translates("ZeroPadding#")
def zero_padding(call: Call) -> SSAValue:
    x = call.input.value
    for axis, before, after in _margins(call, "padding"):
        x = call.build.named.pad(x, names_of(x)[axis], before, after, 0)
    return x


@translates("Cropping#")
def cropping(call: Call) -> SSAValue:
    x = call.input.value
    for axis, before, after in _margins(call, "cropping"):
        x = call.build.slice(x, axis, before, -after or shape_of(x)[axis])
    return x


def _resized(call: Call, lengths: dict[int, Length], method: str) -> SSAValue:
    # Until TensorFlow 2, images were resized from their corners.
    return resize_image(
        call.build, call.x, lengths, method, "half_pixel" if call.since(2, 3) else "asymmetric"
    )


@computes("UpSampling#")
def up_sampling(call: Call) -> SSAValue:
    x, axes = call.input.value, _spatial(call)
    factors = dict(zip(axes, call.layer.per_axis("size", len(axes), 2), strict=True))
    if (method := call.layer.text("interpolation", "nearest")) != "nearest":
        return _resized(call, {axis: shape_of(x)[axis] * times for axis, times in factors.items()}, method)
    for axis, times in factors.items():
        x = repeat_elements(call.build.named, x, names_of(x)[axis], times)
    return x


@computes("Resizing")
def resizing(call: Call) -> SSAValue:
    for name in ("crop_to_aspect_ratio", "pad_to_aspect_ratio", "antialias"):
        if call.layer.flag(name):
            raise Invalid(f"{name} is not supported")
    lengths = zip(_spatial(call), map(call.layer.integer, ("height", "width")), strict=True)
    return _resized(call, dict(lengths), call.layer.text("interpolation", "bilinear"))
