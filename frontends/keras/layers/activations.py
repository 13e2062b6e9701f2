"""Keras's activations, both the functions that a layer's setting names and the activation layers."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
from xdsl.ir import SSAValue

from ngraph.dialects.operators import exp, sigmoid, tanh, where
from ngraph.dialects.tensor_axes import Expr
from ngraph.frontends.keras.arguments import Arguments
from ngraph.frontends.keras.call import Call, MaskedTensor, known_mask, translates, translates_in_f32
from ngraph.frontends.keras.parser import is_builtin
from ngraph.frontends.keras.structure import ACTIVATION_SETTINGS, CELLS, Layer
from ngraph.frontends.positional import PositionalBuilder, activations, normalization, shape_of

_MASKED_SCORE = -1e9
"""The score of a masked position before a softmax. It is finite, so that a wholly masked row has no NaN."""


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
    # A lambda around a shared formula hides or fixes the parameters that Keras does not have.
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

    def activation(build: PositionalBuilder, x: SSAValue, *positional: Any, **named: Any) -> SSAValue:
        return formula(build.expr(x), *positional, **named).value

    builder = inspect.Parameter("build", inspect.Parameter.POSITIONAL_ONLY)
    signature = inspect.Signature([builder, *inspect.signature(formula).parameters.values()])
    activation.__signature__ = signature  # type: ignore[attr-defined]
    return activation


def softmax(build: PositionalBuilder, x: SSAValue, axis: int | list[int] = -1) -> SSAValue:
    over = build.distinct_axes_at(x, axis if isinstance(axis, list) else [axis])
    return normalization.softmax(build.named, x, over)


def _log_softmax(build: PositionalBuilder, x: SSAValue, axis: int = -1) -> SSAValue:
    return normalization.log_softmax(build.named, x, build.axes_at(x, [axis]))


def _glu(build: PositionalBuilder, x: SSAValue, axis: int = -1) -> SSAValue:
    """Return the gated linear unit: the first half of an axis, times the sigmoid of its second half."""
    half = shape_of(x)[axis] // 2
    kept, gate = map(build.expr, build.split(x, axis, [half, half]))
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


def _activation_name(setting: Any, keras_version: tuple[int, ...]) -> str:
    """Return the key in `ACTIVATIONS` of a function in a config, or else the name that an error gives it."""
    if isinstance(setting, dict):
        if not is_builtin(setting):
            return f"{setting['config']} (not Keras's own)"
        # Unlike the activation of that name, `keras.ops.gelu` is the approximation by default.
        if setting["config"] == "gelu" and ".ops" in setting.get("module", ""):
            return "ops.gelu"
        setting = setting["config"]
    if setting == "hard_sigmoid" and keras_version < (3, 0):
        return "hard_sigmoid of Keras 2"
    return _SYNONYMS.get(setting, str(setting))


def unsupported_activations(layer: Layer, keras_version: tuple[int, ...]) -> list[str]:
    """Return the names of the activation functions in a layer's settings that have no translation."""
    # The keys of `CELLS` are the recurrent layers, such as LSTM.
    if layer.builtin_class in CELLS:
        return []  # The layer's cell has the same settings, and reports them.
    names = [
        _activation_name(layer.config[setting], keras_version)
        for setting in ACTIVATION_SETTINGS
        if layer.has(setting) and setting not in layer.sublayers
    ]
    return [name for name in names if name not in ACTIVATIONS]


def apply_activation(call: Call, x: SSAValue, setting: str = "activation") -> SSAValue:
    """Apply the activation in one of a layer's settings, which may be a function, a whole layer or absent."""
    if setting in call.layer.sublayers:
        results = call.scope.translate_call(call.layer.sublayers[setting], Arguments([MaskedTensor(x)], {}))
        return results[0].value
    name = _activation_name(call.layer.config.get(setting) or "linear", call.keras_version)
    return ACTIVATIONS[name](call.build, x)


@translates_in_f32("Activation")
def activation_layer(call: Call) -> MaskedTensor:
    return call.with_input_mask(apply_activation(call, call.float_input()))


@translates_in_f32("ReLU")
def relu_layer(call: Call) -> MaskedTensor:
    layer = call.layer
    max_value = layer.number("max_value") if layer.has("max_value") else None
    # Keras compares in the layer's own type, so the threshold is rounded to any 16-bit one.
    threshold = float(np.array(layer.number("threshold", 0), call.half_type))
    y = activations.general_relu(call.expr(), layer.number("negative_slope", 0), max_value, threshold)
    return call.with_input_mask(y)


@translates_in_f32("LeakyReLU")
def leaky_relu_layer(call: Call) -> MaskedTensor:
    keras2_slope = call.layer.number("alpha", 0.3)
    slope = call.layer.number("negative_slope", keras2_slope)
    return call.with_input_mask(activations.leaky_relu(call.expr(), slope))


@translates_in_f32("PReLU")
def prelu_layer(call: Call) -> MaskedTensor:
    x = call.expr()
    slopes = call.build.fit_to_broadcast(call.weight("alpha", x.dtype), x.value)
    return call.with_input_mask(activations.leaky_relu(x, x.wrap(slopes)))


@translates_in_f32("ELU")
def elu_layer(call: Call) -> MaskedTensor:
    return call.with_input_mask(activations.elu(call.expr(), call.layer.number("alpha", 1)))


@translates("ThresholdedReLU")
def thresholded_relu_layer(call: Call) -> MaskedTensor:
    y = activations.general_relu(call.expr(), threshold=call.layer.number("theta", 1))
    return call.with_input_mask(y)


def mask_scores(scores: Expr, mask: Expr | None, is_robust: bool) -> Expr:
    """Make the scores very low where a mask is false, so that a softmax ignores them.

    What Keras calls robust masking replaces those scores. Otherwise the low value is added to them.
    """
    if mask is None:
        return scores
    low = _MASKED_SCORE if is_robust else scores + _MASKED_SCORE
    return where(mask, scores, low)


@translates_in_f32("Softmax")
def softmax_layer(call: Call) -> MaskedTensor:
    build = call.build
    mask = _softmax_mask(call)
    scores = call.expr()
    is_robust = call.keras_version >= (3, 0) or call.layer.flag("robust_masking")
    scores = mask_scores(scores, mask, is_robust)
    y = build.expr(softmax(build, scores.value, call.layer.integers("axis", -1)))
    if mask is not None and call.keras_version >= (3, 7):
        # From 3.7 on, Keras zeroes the masked positions, so a wholly masked row is zeros and not uniform.
        y = where(mask, y, 0)
    return call.with_input_mask(y)


def _softmax_mask(call: Call) -> Expr | None:
    """Return the mask that a Softmax layer heeds, if any. It heeds none before Keras 2.4."""
    if call.keras_version < (2, 4):
        return None
    explicit = call.argument("mask", position=1)
    mask = known_mask(call.masks[0]) if explicit is None else call.as_mask(explicit)
    return None if mask is None else call.build.expr(mask)
