"""Normalisations and rescaling."""

from collections.abc import Sequence

import numpy as np
from xdsl.ir import SSAValue

from ngraph.frontends.keras.call import Call, Flow, computes
from ngraph.frontends.positional import (
    Invalid,
    PositionalBuilder,
    dtype_of,
    names_of,
    normalize_axis,
    shape_of,
)
from ngraph.frontends.positional.normalization import batch_norm, moments, normalize


def _input_and_axes(call: Call) -> tuple[SSAValue, list[int]]:
    """The input, and the layer's axes in order."""
    x = call.x
    axes = [] if call.layer.config.get("axis", -1) is None else call.layer.integers("axis", -1)
    return x, sorted(normalize_axis(axis, len(shape_of(x))) for axis in axes)


def _along(call: Call, role: str, x: SSAValue, axes: Sequence[int]) -> SSAValue:
    """A weight that spans some of x's axes, shaped to broadcast against it."""
    shape = [n if i in axes else 1 for i, n in enumerate(shape_of(x))][min(axes, default=0) :]
    return call.build.reshape(call.weight(role, dtype_of(x)), shape)


def _finished(call: Call, y: SSAValue, axes: Sequence[int]) -> SSAValue:
    for role, function in (("gamma", "mul"), ("scale", "mul"), ("beta", "add")):
        if call.has(role):
            y = call.build.apply(function, y, _along(call, role, y, axes))
    return y


@computes("BatchNormalization")
def batch_normalization(call: Call) -> Flow:
    x, axes = _input_and_axes(call)
    mean, variance = (_along(call, f"moving_{role}", x, axes) for role in ("mean", "variance"))
    scale, bias = (_along(call, role, x, axes) if call.has(role) else None for role in ("gamma", "beta"))
    y = batch_norm(call.build, x, mean, variance, scale, bias, call.layer.number("epsilon", 1e-3))
    return call.masked(y)


@computes("LayerNormalization")
def layer_normalization(call: Call) -> Flow:
    (x, axes), named, epsilon = _input_and_axes(call), call.build.named, call.layer.number("epsilon", 1e-3)
    over = call.build.distinct_axes_at(x, axes)
    if call.layer.flag("rms_scaling"):  # Despite its name, it divides by the deviation.
        y = named.apply(
            "div", x, named.apply("sqrt", named.apply("add", moments(named, x, over)[1], epsilon))
        )
    else:
        y = normalize(named, x, over, epsilon)
    return call.masked(_finished(call, y, axes))


@computes("RMSNormalization")
def rms_normalization(call: Call) -> SSAValue:
    (x, axes), f = _input_and_axes(call), call.build.apply
    power = call.build.reduce("mean", f("mul", x, x), axes, keep=True)
    gain = f("div", 1, f("sqrt", f("add", power, call.layer.number("epsilon", 1e-6))))
    return _finished(call, f("mul", x, gain), axes)


@computes("GroupNormalization")
def group_normalization(call: Call) -> Flow:
    (x, (axis,)), build, groups = _input_and_axes(call), call.build, call.layer.integer("groups", 32)
    if call.masks[0] is not None and not call.since(3):
        raise Invalid("a mask is not supported")
    shape = shape_of(x)
    count = shape[axis] if groups == -1 else groups
    grouped = build.reshape(x, [*shape[:axis], count, shape[axis] // count, *shape[axis + 1 :]])
    over = [name for i, name in enumerate(names_of(grouped)) if i not in (0, axis)]
    y = normalize(build.named, grouped, over, call.layer.number("epsilon", 1e-3))
    return call.masked(_finished(call, build.reshape(y, shape), [axis]))


def unit_length(build: PositionalBuilder, x: SSAValue, axes: Sequence[int], least: float) -> SSAValue:
    """`least` bounds the sum of squares."""
    f = build.apply
    length = f("sqrt", f("max", build.reduce("sum", f("mul", x, x), axes, keep=True), least))
    return f("div", x, length)


@computes("UnitNormalization")
def unit_normalization(call: Call) -> Flow:
    return call.masked(
        unit_length(call.build, call.x, _input_and_axes(call)[1], 1e-24 if call.since(3) else 1e-12)
    )


def _setting(call: Call, name: str, x: SSAValue) -> SSAValue:
    """One that is a number or an array."""
    x = call.build.constant(np.array(call.layer.config[name], dtype_of(x)), f"{call.layer.name}/{name}")
    return call.build.apply("stop_gradient", x)


@computes("Normalization")
def normalization(call: Call) -> Flow:
    (x, axes), build, f = _input_and_axes(call), call.build, call.build.apply

    def moment(role: str) -> SSAValue:
        if call.has(role):
            return _along(call, role, x, axes)
        given = _setting(call, role, x)
        spread = build.expand(given, [shape_of(x)[axis] for axis in axes])
        return build.reshape(spread, [n if i in axes else 1 for i, n in enumerate(shape_of(x))])

    mean, deviation = moment("mean"), f("max", f("sqrt", moment("variance")), 1e-7)
    is_inverse = call.layer.flag("invert")
    y = f("add", f("mul", x, deviation), mean) if is_inverse else f("div", f("sub", x, mean), deviation)
    return Flow(y, call.masks[0] if call.since(3) else None)


@computes("Rescaling")
def rescaling(call: Call) -> Flow:
    build, x = call.build, call.x
    scale = _setting(call, "scale", x)
    # A model with its channels first does not say so here, but then only they can fit.
    if len(shape_of(x)) == 4 and shape_of(x)[1:2] == shape_of(scale) != shape_of(x)[3:]:
        scale = build.unsqueeze(scale, [1, 2])
    y = build.apply("add", build.apply("mul", x, scale), _setting(call, "offset", x))
    return Flow(y, call.masks[0] if call.since(3) else None)
