"""Which weights each of Keras's layers has, and what its settings say of their shapes."""

import re

from ngraph.frontends.keras.structure import Layer
from ngraph.frontends.positional import Invalid

MEASURED = (
    *("moving_mean", "moving_variance", "moving_stddev", "renorm_mean", "renorm_stddev"),
    *("mean", "variance", "count"),
)
"""The roles that training does not move."""


def roles_of(layer: Layer) -> list[str]:
    """Of the weights that one of Keras's layers has itself, in their order."""

    def unless_off(**settings: str) -> list[str]:
        return [role for role, setting in settings.items() if layer.flag(setting, True)]

    match re.sub(r"\dD", "", layer.kind):
        case "Dense" | "Conv" | "ConvTranspose" | "DepthwiseConv":
            return ["kernel", *unless_off(bias="use_bias")]
        case "SeparableConv":
            return ["depthwise_kernel", "pointwise_kernel", *unless_off(bias="use_bias")]
        case "EinsumDense":
            return ["kernel", *["bias"] * layer.has("bias_axes")]
        case "SimpleRNNCell" | "GRUCell" | "LSTMCell":
            return ["kernel", "recurrent_kernel", *unless_off(bias="use_bias")]
        case "BatchNormalization":
            return [*unless_off(gamma="scale", beta="center"), *MEASURED[: 5 if layer.flag("renorm") else 2]]
        case "LayerNormalization" if layer.flag("rms_scaling"):
            return ["gamma"]
        case "LayerNormalization" | "GroupNormalization":
            return unless_off(gamma="scale", beta="center")
        case "Normalization" if not layer.has("mean"):
            return ["mean", "variance", "count"]
        case "Attention":
            is_concat = layer.text("score_mode", "dot") == "concat"
            return [*["scale"] * layer.flag("use_scale"), *["concat_score_weight"] * is_concat]
        case "AdditiveAttention":
            return unless_off(scale="use_scale")
    single = {"Embedding": "embeddings", "PReLU": "alpha", "RMSNormalization": "scale", "LayerScale": "gamma"}
    return [single[layer.kind]] if layer.kind in single else []


def check_shape(layer: Layer, role: str) -> None:
    """Translations go by the shapes of the weights, so the settings that give those must agree."""
    shape, kind = layer.weights[role].values.shape, re.sub(r"\dD", "", layer.kind)
    window = {"kernel_size": shape[:-2]}
    spans: dict[str, tuple[int, ...]] = {}
    match kind, role:
        case "Dense", "kernel":
            spans = {"units": shape[-1:]}
        case "Dense", "bias":
            spans = {"units": shape}
        case ("Conv", "kernel"):
            spans = window | {"filters": shape[-1:]}
        case "ConvTranspose", "kernel":
            spans = window | {"filters": shape[-2:-1]}
        case ("DepthwiseConv", "kernel") | ("SeparableConv", "depthwise_kernel"):
            spans = window | {"depth_multiplier": shape[-1:]}
        case "SeparableConv", "pointwise_kernel":
            spans = {"filters": shape[-1:]}
        case "Embedding", "embeddings":
            spans = {"input_dim": shape[:1], "output_dim": shape[1:]}
    for setting, lengths in spans.items():
        if layer.has(setting) and layer.per_axis(setting, len(lengths) or 1) != list(lengths):
            raise Invalid(
                f"its {setting} is {layer.config[setting]}, but its {role} has the shape {[*shape]}"
            )
