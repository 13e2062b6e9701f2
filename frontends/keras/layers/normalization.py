"""The normalization layers, and Rescaling."""

from collections.abc import Sequence

import numpy as np
from xdsl.ir import SSAValue

from ngraph.dialects.operators import maximum, sqrt, stop_gradient
from ngraph.dialects.symbolic.lengths import Length
from ngraph.dialects.tensor_axes import Expr
from ngraph.frontends.keras.call import Call, MaskedTensor, translates_in_f32
from ngraph.frontends.positional import (
    Invalid,
    PositionalBuilder,
    dtype_of,
    names_of,
    normalize_axis,
    shape_of,
)
from ngraph.frontends.positional.normalization import batch_norm, moments, normalize
from ngraph.support.dtypes import DType

_KERAS_EPSILON = 1e-7
"""The default of `keras.backend.epsilon()`, below which Normalization does not let a deviation fall."""


def _input_and_axes(call: Call) -> tuple[SSAValue, list[int]]:
    """Return the input, and the sorted positions in the setting `axis`. A null setting means no axes."""
    x = call.float_input()
    if call.layer.config.get("axis", -1) is None:
        return x, []
    rank = len(shape_of(x))
    return x, sorted(normalize_axis(axis, rank) for axis in call.layer.integers("axis", -1))


def _shape_along(x: SSAValue, axes: Sequence[int]) -> list[Length]:
    """Return x's shape, with a length of 1 at every position but those in `axes`."""
    return [length if axis in axes else 1 for axis, length in enumerate(shape_of(x))]


def _weight_along(call: Call, role: str, x: SSAValue, axes: Sequence[int]) -> SSAValue:
    """Return a weight that spans some of x's axes, shaped to broadcast against x."""
    first_axis = min(axes, default=0)
    return call.build.reshape(call.weight(role, dtype_of(x)), _shape_along(x, axes)[first_axis:])


def _scale_and_shift(call: Call, x: SSAValue, axes: Sequence[int]) -> Expr:
    """Apply whichever the layer has of a gain, which is called gamma or scale, and a bias."""
    y = call.build.expr(x)
    for role in ("gamma", "scale"):
        if call.has_weight(role):
            y = y * _weight_along(call, role, y.value, axes)
    if call.has_weight("beta"):
        y = y + _weight_along(call, "beta", y.value, axes)
    return y


@translates_in_f32("BatchNormalization")
def batch_normalization(call: Call) -> MaskedTensor:
    x, axes = _input_and_axes(call)
    mean = _weight_along(call, "moving_mean", x, axes)
    variance = _weight_along(call, "moving_variance", x, axes)
    scale = _weight_along(call, "gamma", x, axes) if call.has_weight("gamma") else None
    bias = _weight_along(call, "beta", x, axes) if call.has_weight("beta") else None
    y = batch_norm(call.build, x, mean, variance, scale, bias, call.layer.number("epsilon", 1e-3))
    return call.with_input_mask(y)


@translates_in_f32("LayerNormalization")
def layer_normalization(call: Call) -> MaskedTensor:
    named = call.build.named
    x, axes = _input_and_axes(call)
    epsilon = call.layer.number("epsilon", 1e-3)
    over = call.build.distinct_axes_at(x, axes)
    if call.layer.flag("rms_scaling"):
        # Despite the setting's name, Keras divides by the standard deviation.
        _, variance = moments(named, x, over)
        deviation = sqrt(named.expr(variance) + epsilon)
        y = (named.expr(x) / deviation).value
    else:
        y = normalize(named, x, over, epsilon)
    return call.with_input_mask(_scale_and_shift(call, y, axes))


@translates_in_f32("RMSNormalization")
def rms_normalization(call: Call) -> Expr:
    build = call.build
    x, axes = _input_and_axes(call)
    squares = build.expr(x) * x
    mean_square = build.expr(build.reduce("mean", squares.value, axes, keep=True))
    gain = 1 / sqrt(mean_square + call.layer.number("epsilon", 1e-6))
    y = build.expr(x) * gain
    return _scale_and_shift(call, y.value, axes)


@translates_in_f32("GroupNormalization")
def group_normalization(call: Call) -> MaskedTensor:
    build = call.build
    x, (axis,) = _input_and_axes(call)
    groups = call.layer.integer("groups", 32)
    # Keras 2 may leave masked elements out of the moments, whereas Keras 3 only passes the mask on.
    if call.masks[0] is not None and call.keras_version < (3, 0):
        raise Invalid("a mask is not supported")
    shape = shape_of(x)
    channels = shape[axis]
    # In Keras, -1 asks for a group for each channel.
    group_count = channels if groups == -1 else groups
    grouped = build.reshape(x, [*shape[:axis], group_count, channels // group_count, *shape[axis + 1 :]])
    # The moments are over all axes but the batch and the groups.
    over = [name for position, name in enumerate(names_of(grouped)) if position not in (0, axis)]
    normalized = normalize(build.named, grouped, over, call.layer.number("epsilon", 1e-3))
    y = build.reshape(normalized, shape)
    return call.with_input_mask(_scale_and_shift(call, y, [axis]))


def l2_normalize(build: PositionalBuilder, x: SSAValue, axes: Sequence[int], epsilon: float) -> SSAValue:
    """Return `x / sqrt(max(sum(x * x), epsilon))`, with the sum over some axes."""
    squares = build.expr(x) * x
    total = build.expr(build.reduce("sum", squares.value, axes, keep=True))
    norm = sqrt(maximum(total, epsilon))
    return (build.expr(x) / norm).value


@translates_in_f32("UnitNormalization")
def unit_normalization(call: Call) -> MaskedTensor:
    x, axes = _input_and_axes(call)
    # Keras 3 bounds the norm by 1e-12, and Keras 2 its square.
    epsilon = 1e-24 if call.keras_version >= (3, 0) else 1e-12
    return call.with_input_mask(l2_normalize(call.build, x, axes, epsilon))


def _setting_as_tensor(call: Call, name: str, dtype: DType) -> SSAValue:
    """Return a setting that is a number or an array as a constant, which is never trained."""
    values = np.array(call.layer.config[name], dtype)
    constant = call.build.constant(values, f"{call.layer.name}/{name}")
    return stop_gradient(call.build.expr(constant)).value


def _preprocessing_result(call: Call, y: Expr) -> MaskedTensor:
    """Return the result of a preprocessing layer, which passes its input's mask on only in Keras 3."""
    return call.with_input_mask(y) if call.keras_version >= (3, 0) else MaskedTensor(y.value)


@translates_in_f32("Normalization")
def normalization(call: Call) -> MaskedTensor:
    """Standardize the input by a mean and a variance that are weights or settings, or undo that."""
    build = call.build
    x, axes = _input_and_axes(call)

    def moment(name: str) -> Expr:
        if call.has_weight(name):
            return build.expr(_weight_along(call, name, x, axes))
        setting = _setting_as_tensor(call, name, dtype_of(x))
        expanded = build.expand(setting, [shape_of(x)[axis] for axis in axes])
        return build.expr(build.reshape(expanded, _shape_along(x, axes)))

    mean = moment("mean")
    deviation = maximum(sqrt(moment("variance")), _KERAS_EPSILON)
    if call.layer.flag("invert"):
        return _preprocessing_result(call, build.expr(x) * deviation + mean)
    return _preprocessing_result(call, (build.expr(x) - mean) / deviation)


@translates_in_f32("Rescaling")
def rescaling(call: Call) -> MaskedTensor:
    x = call.expr()
    scale = _setting_as_tensor(call, "scale", x.dtype)
    # The config has no data format, so an image is taken as channels-first if the scale fits only that way.
    shape = shape_of(x.value)
    if len(shape) == 4 and shape_of(scale) == (shape[1],) and shape_of(scale) != (shape[3],):
        scale = call.build.unsqueeze(scale, [1, 2])
    y = x * scale + _setting_as_tensor(call, "offset", x.dtype)
    return _preprocessing_result(call, y)
