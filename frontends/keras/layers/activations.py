"""Activations, as a layer's setting and as layers."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
from xdsl.ir import SSAValue

from ngraph.dialects.operators import exp, sigmoid, tanh
from ngraph.dialects.tensor_axes import Expr
from ngraph.frontends.keras.call import Call, Flow, computes, translates, usable
from ngraph.frontends.keras.structure import CELLS, Arguments, Layer, is_keras_own
from ngraph.frontends.positional import PositionalBuilder, activations, normalization, shape_of

Build = PositionalBuilder


def _leaky_relu(x: Expr, negative_slope: float = 0.2) -> Expr:
    return activations.leaky_relu(x, negative_slope)


def _elu(x: Expr, alpha: float = 1) -> Expr:
    return activations.elu(x, alpha)


_ELEMENTWISE: dict[str, Callable[..., Expr]] = {
    "linear": lambda x: x,
    "relu": activations.general_relu,
    "relu6": activations.relu6,
    "leaky_relu": _leaky_relu,
    "tanh": tanh,
    "sigmoid": sigmoid,
    "exponential": exp,
    "elu": _elu,
    "celu": activations.celu,
    "selu": lambda x: activations.selu(x),
    "softplus": activations.softplus,
    "softsign": activations.softsign,
    "silu": lambda x: activations.silu(x),
    "mish": activations.mish,
    "gelu": activations.gelu,
    "hard_sigmoid": lambda x: activations.hard_sigmoid(x, 1 / 6),
    "hard_sigmoid of Keras 2": lambda x: activations.hard_sigmoid(x, 0.2),
    "sparse_sigmoid": lambda x: activations.hard_sigmoid(x, 0.5),
    "hard_silu": activations.hard_swish,
    "hard_tanh": activations.hard_tanh,
    "log_sigmoid": activations.log_sigmoid,
    "tanh_shrink": activations.tanh_shrink,
    "soft_shrink": lambda x: activations.shrink(x, limit=0.5, bias=0.5),
    "hard_shrink": lambda x: activations.shrink(x, limit=0.5, bias=0),
    "sparse_plus": activations.sparse_plus,
    "squareplus": activations.squareplus,
}
"""The elementwise activations. Each entry takes only parameters that Keras has, under Keras's names."""


def _taking_builder(formula: Callable[..., Expr]) -> Callable[..., SSAValue]:
    """Adapt a formula to the form of `ACTIVATIONS`, with a signature that a call can be checked against."""

    def activation(build: Build, x: SSAValue, *positional: Any, **named: Any) -> SSAValue:
        return formula(build.expr(x), *positional, **named).value

    builder = inspect.Parameter("build", inspect.Parameter.POSITIONAL_ONLY)
    signature = inspect.Signature([builder, *inspect.signature(formula).parameters.values()])
    activation.__signature__ = signature  # type: ignore[attr-defined]
    return activation


def softmax(build: Build, x: SSAValue, axis: int | list[int] = -1) -> SSAValue:
    over = build.distinct_axes_at(x, axis if isinstance(axis, list) else [axis])
    return normalization.softmax(build.named, x, over)


def _log_softmax(build: Build, x: SSAValue, axis: int = -1) -> SSAValue:
    return normalization.log_softmax(build.named, x, build.axes_at(x, [axis]))


def _glu(build: Build, x: SSAValue, axis: int = -1) -> SSAValue:
    kept, gate = map(build.expr, build.split(x, axis, [shape_of(x)[axis] // 2] * 2))
    return (kept * sigmoid(gate)).value


ACTIVATIONS: dict[str, Callable[..., SSAValue]] = {
    **{name: _taking_builder(formula) for name, formula in _ELEMENTWISE.items()},
    "softmax": softmax,
    "log_softmax": _log_softmax,
    "glu": _glu,
}
"""All of Keras's activations, as functions of the builder, the input and any parameters."""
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
    return call.masked(activations.general_relu(call.expr(), number("negative_slope", 0), most, threshold))


@computes("LeakyReLU")
def leaky_relu_layer(call: Call) -> Flow:
    slope = call.layer.number("negative_slope", call.layer.number("alpha", 0.3))
    return call.masked(activations.leaky_relu(call.expr(), slope))


@computes("PReLU")
def prelu(call: Call) -> Flow:
    x = call.expr()
    slopes = call.build.fit_to_broadcast(call.weight("alpha", x.dtype), x.value)
    return call.masked(activations.leaky_relu(x, x.wrap(slopes)))


@computes("ELU")
def elu(call: Call) -> Flow:
    return call.masked(activations.elu(call.expr(), call.layer.number("alpha", 1)))


@translates("ThresholdedReLU")
def thresholded_relu(call: Call) -> Flow:
    return call.masked(activations.general_relu(call.expr(), threshold=call.layer.number("theta", 1)))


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
