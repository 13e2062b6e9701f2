"""Activations, as a layer's setting and as layers."""

from collections.abc import Callable
from typing import Any

import numpy as np
from xdsl.ir import SSAValue

from ngraph.frontends.keras.call import Call, Flow, computes, translates, usable
from ngraph.frontends.keras.structure import CELLS, Arguments, Layer, is_keras_own
from ngraph.frontends.positional import PositionalBuilder, dtype_of, formulas, normalization, shape_of

Build = PositionalBuilder


def relu(
    build: Build, x: SSAValue, negative_slope: float = 0, max_value: float | None = None, threshold: float = 0
) -> SSAValue:
    f = build.apply
    y = f("where", f("greater", x, threshold), x, 0) if threshold else f("relu", x)
    if max_value is not None:
        y = f("min", y, max_value)
    if not negative_slope:
        return y
    return f("where", f("less", x, threshold), f("mul", f("sub", x, threshold), negative_slope), y)


def leaky_relu(build: Build, x: SSAValue, negative_slope: float | SSAValue = 0.2) -> SSAValue:
    return build.apply("where", build.apply("less", x, 0), build.apply("mul", x, negative_slope), x)


def softmax(build: Build, x: SSAValue, axis: int | list[int] = -1) -> SSAValue:
    over = build.distinct_axes_at(x, axis if isinstance(axis, list) else [axis])
    return normalization.softmax(build.named, x, over)


def _glu(build: Build, x: SSAValue, axis: int = -1) -> SSAValue:
    kept, gate = build.split(x, axis, [shape_of(x)[axis] // 2] * 2)
    return build.apply("mul", kept, build.apply("sigmoid", gate))


def _clipped(build: Build, x: SSAValue, limit: float) -> SSAValue:
    return build.apply("min", build.apply("max", x, -limit), limit)


def _sparse_plus(build: Build, x: SSAValue) -> SSAValue:
    f = build.apply
    above = f("relu", f("add", x, 1))
    return f("where", f("less", x, 1), f("mul", f("mul", above, above), 0.25), x)


ACTIVATIONS: dict[str, Callable[..., SSAValue]] = {
    "linear": lambda b, x: x,
    "relu": relu,
    "relu6": lambda b, x: relu(b, x, max_value=6),
    "leaky_relu": leaky_relu,
    "tanh": lambda b, x: b.apply("tanh", x),
    "sigmoid": lambda b, x: b.apply("sigmoid", x),
    "exponential": lambda b, x: b.apply("exp", x),
    "softmax": softmax,
    "log_softmax": lambda b, x, axis=-1: normalization.log_softmax(b.named, x, b.axes_at(x, [axis])),
    "elu": lambda b, x, alpha=1: formulas.elu(b.named, x, alpha),
    "celu": lambda b, x, alpha=1: formulas.elu(b.named, x, alpha, width=alpha),
    "selu": lambda b, x: formulas.elu(b.named, x, formulas.SELU_ALPHA, gain=formulas.SELU_GAIN),
    "softplus": lambda b, x: formulas.softplus(b.named, x),
    "softsign": lambda b, x: formulas.softsign(b.named, x),
    "silu": lambda b, x: b.apply("mul", x, b.apply("sigmoid", x)),
    "mish": lambda b, x: formulas.mish(b.named, x),
    "gelu": lambda b, x, approximate=False: formulas.gelu(b.named, x, approximate),
    "glu": _glu,
    "hard_sigmoid": lambda b, x: formulas.hard_sigmoid(b.named, x, 1 / 6),
    "hard_sigmoid of Keras 2": lambda b, x: formulas.hard_sigmoid(b.named, x, 0.2),
    "sparse_sigmoid": lambda b, x: formulas.hard_sigmoid(b.named, x, 0.5),
    "hard_silu": lambda b, x: b.apply("mul", x, formulas.hard_sigmoid(b.named, x, 1 / 6)),
    "hard_tanh": lambda b, x: _clipped(b, x, 1),
    "log_sigmoid": lambda b, x: b.apply("neg", formulas.softplus(b.named, b.apply("neg", x))),
    "tanh_shrink": lambda b, x: b.apply("sub", x, b.apply("tanh", x)),
    "soft_shrink": lambda b, x: b.apply("sub", x, _clipped(b, x, 0.5)),
    "hard_shrink": lambda b, x: b.apply("where", b.apply("greater", b.apply("abs", x), 0.5), x, 0),
    "sparse_plus": _sparse_plus,
    "squareplus": lambda b, x: b.apply(
        "mul", b.apply("add", x, b.apply("sqrt", b.apply("add", b.apply("mul", x, x), 4))), 0.5
    ),
}
_SYNONYMS = {
    "swish": "silu",
    "hard_swish": "hard_silu",
    "softmax_v2": "softmax",
    "log_softmax_v2": "log_softmax",
}


def _name(setting: Any, version: tuple[int, ...]) -> str:
    if isinstance(setting, dict):
        if not is_keras_own(setting):
            return f"{setting['config']} (not Keras's own)"
        if setting["config"] == "gelu" and ".ops" in setting.get("module", ""):
            return "ops.gelu"  # Its default is the approximation.
        setting = setting["config"]
    if setting == "hard_sigmoid" and version < (3,):
        return "hard_sigmoid of Keras 2"
    return _SYNONYMS.get(setting, str(setting))


def unknown(layer: Layer, version: tuple[int, ...]) -> list[str]:
    roles = (role for role in ("activation", "recurrent_activation") if layer.has(role))
    names = (_name(layer.config[role], version) for role in roles if role not in layer.parts)
    return [name for name in names if name not in ACTIVATIONS and layer.kind not in CELLS]


def activated(call: Call, x: SSAValue, role: str = "activation") -> SSAValue:
    if role in call.layer.parts:
        return call.scope.apply(call.layer.parts[role], Arguments([Flow(x)], {}))[0].value
    return ACTIVATIONS[_name(call.layer.config.get(role) or "linear", call.scope.version)](call.build, x)


@computes("Activation")
def activation(call: Call) -> Flow:
    return call.masked(activated(call, call.x))


@computes("ReLU")
def relu_layer(call: Call) -> Flow:
    number = call.layer.number
    most = number("max_value") if call.layer.has("max_value") else None
    threshold = float(np.array(number("threshold", 0), call.half_type))  # Keras compares in the layer's type.
    return call.masked(relu(call.build, call.x, number("negative_slope", 0), most, threshold))


@computes("LeakyReLU")
def leaky_relu_layer(call: Call) -> Flow:
    slope = call.layer.number("negative_slope", call.layer.number("alpha", 0.3))
    return call.masked(leaky_relu(call.build, call.x, slope))


@computes("PReLU")
def prelu(call: Call) -> Flow:
    x = call.x
    return call.masked(leaky_relu(call.build, x, call.build.onto(call.weight("alpha", dtype_of(x)), x)))


@computes("ELU")
def elu(call: Call) -> Flow:
    return call.masked(formulas.elu(call.build.named, call.x, call.layer.number("alpha", 1)))


@translates("ThresholdedReLU")
def thresholded_relu(call: Call) -> Flow:
    return call.masked(relu(call.build, call.x, threshold=call.layer.number("theta", 1)))


def penalized(build: Build, scores: SSAValue, mask: SSAValue | None, replaces: bool) -> SSAValue:
    """Keras uses a finite penalty, so a row that is all masked has no NaN."""
    if mask is None:
        return scores
    f, low = build.apply, -1e9
    return f("where", mask, scores, low if replaces else f("add", scores, low))


@computes("Softmax")
def softmax_layer(call: Call) -> Flow:
    build, given = call.build, call.argument(1, "mask")
    mask = None
    if call.since(2, 4):
        mask = usable(call.masks[0]) if given is None else call.as_mask(given)
    x = penalized(build, call.x, mask, call.since(3) or call.layer.flag("robust_masking"))
    y = softmax(build, x, call.layer.integers("axis", -1))
    return call.masked(build.apply("where", mask, y, 0) if mask is not None and call.since(3, 7) else y)
