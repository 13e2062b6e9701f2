"""The layers that move elements: reshaping, padding, cropping and resizing."""

import numpy as np
from xdsl.ir import SSAValue

from ngraph.dialects.symbolic.lengths import Length, product
from ngraph.frontends.keras.call import Call, translates, translates_in_f32
from ngraph.frontends.positional import Invalid, names_of, shape_of
from ngraph.frontends.positional.interpolation import repeat_elements
from ngraph.frontends.positional.resizing import resize_image


@translates("Flatten")
def flatten(call: Call) -> SSAValue:
    """Merge all axes but the batch. Keras moves the channels last beforehand, whatever the data format."""
    x = call.input
    if not call.has_channels_last and len(shape_of(x)) > 1:
        x = call.build.move_axis(x, 1, -1)
    shape = shape_of(x)
    return call.build.reshape(x, [shape[0], product(shape[1:])])


@translates("Reshape")
def reshape(call: Call) -> SSAValue:
    x = call.input
    batch = shape_of(x)[0]
    return call.build.reshape(x, [batch, *call.layer.integers("target_shape")])


@translates("Permute")
def permute(call: Call) -> SSAValue:
    return call.build.transpose(call.input, [0, *call.layer.integers("dims")])


@translates("RepeatVector")
def repeat_vector(call: Call) -> SSAValue:
    """Turn [batch, features] into [batch, n, features]."""
    one_step = call.build.unsqueeze(call.input, [1])
    (steps,) = call.layer.per_axis("n", rank=1)
    # `expand` broadcasts both ways, so the batch and the features keep their lengths.
    return call.build.expand(one_step, [steps, 1])


def _margins(call: Call, setting: str) -> list[tuple[int, int, int]]:
    """Return the position of each spatial axis, with the amounts to pad or crop before and after it.

    The setting is one number, a number for each axis, or a pair for each axis. A lone axis may have
    a bare pair.
    """
    axes = call.spatial_axes(call.input)
    amounts = np.array(call.layer.config[setting])
    if amounts.dtype.kind != "i" or amounts.min() < 0:
        raise Invalid(f"the setting '{setting}' must be whole numbers from 0 up, but is {amounts.tolist()}")
    is_number_per_axis = amounts.ndim == 1 and len(axes) > 1
    if is_number_per_axis:
        amounts = amounts[:, None]
    pairs = np.broadcast_to(amounts, (len(axes), 2))
    return [(axis, int(before), int(after)) for axis, (before, after) in zip(axes, pairs, strict=True)]


@translates("ZeroPadding#")
def zero_padding(call: Call) -> SSAValue:
    x = call.input
    for axis, before, after in _margins(call, "padding"):
        x = call.build.named.pad(x, names_of(x)[axis], before, after, 0)
    return x


@translates("Cropping#")
def cropping(call: Call) -> SSAValue:
    x = call.input
    for axis, before, after in _margins(call, "cropping"):
        # An end of -0 would mean the start of the axis.
        end = -after if after else shape_of(x)[axis]
        x = call.build.slice(x, axis, before, end)
    return x


def _resize(call: Call, lengths: dict[int, Length], method: str) -> SSAValue:
    """Resize the input, given the new length of each spatial axis by its position."""
    x = call.float_input()
    if call.keras_version < (2, 3):
        # Before TensorFlow 2, images were resized from their corners and not from their pixels' centres.
        return resize_image(call.build, x, lengths, method, "asymmetric")
    return resize_image(call.build, x, lengths, method, "half_pixel")


@translates_in_f32("UpSampling#")
def up_sampling(call: Call) -> SSAValue:
    x = call.input
    axes = call.spatial_axes(x)
    factors = dict(zip(axes, call.layer.per_axis("size", len(axes), default=2), strict=True))
    method = call.layer.text("interpolation", "nearest")
    if method != "nearest":
        lengths = {axis: shape_of(x)[axis] * factor for axis, factor in factors.items()}
        return _resize(call, lengths, method)
    for axis, factor in factors.items():
        x = repeat_elements(call.build.named, x, names_of(x)[axis], factor)
    return x


@translates_in_f32("Resizing")
def resizing(call: Call) -> SSAValue:
    layer = call.layer
    for setting in ("crop_to_aspect_ratio", "pad_to_aspect_ratio", "antialias"):
        if layer.flag(setting):
            raise Invalid(f"{setting} is not supported")
    rows, columns = call.spatial_axes(call.input)
    lengths: dict[int, Length] = {rows: layer.integer("height"), columns: layer.integer("width")}
    return _resize(call, lengths, layer.text("interpolation", "bilinear"))
