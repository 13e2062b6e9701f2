"""The weights that each built-in layer has, and what the layer's settings say about their shapes.

A role is a weight's name within its layer, such as "kernel" or "bias". Files store a layer's weights as a
list, so the order of the roles tells which is which.
"""

import re

from ngraph.frontends.keras.structure import Layer
from ngraph.frontends.positional import Invalid

_MOVING_STATISTICS = ("moving_mean", "moving_variance")
_RENORM_STATISTICS = ("moving_stddev", "renorm_mean", "renorm_stddev")
_ADAPTED_STATISTICS = ("mean", "variance", "count")
STATISTICS = _MOVING_STATISTICS + _RENORM_STATISTICS + _ADAPTED_STATISTICS
"""The roles of the weights that are measured from data, and not trained by gradients."""
_ONLY_ROLES = {
    "Embedding": "embeddings",
    "PReLU": "alpha",
    "RMSNormalization": "scale",
    "LayerScale": "gamma",
}
"""The role of the weight of each layer that always has exactly one."""


def _class_without_rank(layer: Layer) -> str:
    """Return a layer's built-in class without any 1D, 2D or 3D: Conv2DTranspose becomes ConvTranspose."""
    return re.sub(r"\dD", "", layer.builtin_class)


def weight_roles(layer: Layer) -> list[str]:
    """Return the roles of a built-in layer's own weights, in the order in which Keras creates them."""

    def optional(role: str, setting: str, default: bool = True) -> list[str]:
        return [role] if layer.flag(setting, default) else []

    match _class_without_rank(layer):
        case "Dense" | "Conv" | "ConvTranspose" | "DepthwiseConv":
            return ["kernel", *optional("bias", "use_bias")]
        case "SeparableConv":
            return ["depthwise_kernel", "pointwise_kernel", *optional("bias", "use_bias")]
        case "EinsumDense":
            return ["kernel", "bias"] if layer.has("bias_axes") else ["kernel"]
        case "SimpleRNNCell" | "GRUCell" | "LSTMCell":
            return ["kernel", "recurrent_kernel", *optional("bias", "use_bias")]
        case "BatchNormalization":
            roles = [*optional("gamma", "scale"), *optional("beta", "center"), *_MOVING_STATISTICS]
            if layer.flag("renorm"):
                roles += _RENORM_STATISTICS
            return roles
        case "LayerNormalization" if layer.flag("rms_scaling"):
            return ["gamma"]
        case "LayerNormalization" | "GroupNormalization":
            return [*optional("gamma", "scale"), *optional("beta", "center")]
        # A layer that was given its mean and variance keeps them in its config, and has no weights.
        case "Normalization" if not layer.has("mean"):
            return list(_ADAPTED_STATISTICS)
        case "Attention":
            roles = optional("scale", "use_scale", default=False)
            if layer.text("score_mode", "dot") == "concat":
                roles.append("concat_score_weight")
            return roles
        case "AdditiveAttention":
            return optional("scale", "use_scale")
    return [_ONLY_ROLES[layer.builtin_class]] if layer.builtin_class in _ONLY_ROLES else []


def check_weight_shape(layer: Layer, role: str) -> None:
    """Check that a weight's shape agrees with settings such as `units`, which translations do not read."""
    shape = layer.weights[role].values.shape
    for setting, lengths in _implied_settings(layer, role, shape).items():
        if layer.has(setting) and layer.per_axis(setting, len(lengths) or 1) != list(lengths):
            raise Invalid(
                f"its {setting} is {layer.config[setting]}, but its {role} has the shape {list(shape)}"
            )


def _implied_settings(layer: Layer, role: str, shape: tuple[int, ...]) -> dict[str, tuple[int, ...]]:
    """Return the value of each setting that can be read off the shape of one of a layer's weights."""
    match _class_without_rank(layer), role:
        case "Dense", "kernel":
            return {"units": shape[-1:]}
        case "Dense", "bias":
            return {"units": shape}
        case "Conv", "kernel":
            return {"kernel_size": shape[:-2], "filters": shape[-1:]}
        case "ConvTranspose", "kernel":
            return {"kernel_size": shape[:-2], "filters": shape[-2:-1]}
        case ("DepthwiseConv", "kernel") | ("SeparableConv", "depthwise_kernel"):
            return {"kernel_size": shape[:-2], "depth_multiplier": shape[-1:]}
        case "SeparableConv", "pointwise_kernel":
            return {"filters": shape[-1:]}
        case "Embedding", "embeddings":
            return {"input_dim": shape[:1], "output_dim": shape[1:]}
    return {}
