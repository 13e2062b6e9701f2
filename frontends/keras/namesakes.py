"""Telling a user's class from the built-in class of the same name, in a file that names no modules.

Keras would pass the config to its own class, which fails on any setting that it does not know. So a config
with such a setting must come from a namesake: a class of the user's that only shares the name.
"""

from collections.abc import Mapping
from typing import Any

_BASE_SETTINGS = "name trainable dtype dynamic autocast batch_input_shape input_dtype input_shape"
"""The settings that any layer may have."""
_TRAINING_SUFFIXES = ("_initializer", "_regularizer", "_constraint")
"""The endings of the settings that make no difference to a prediction."""

_CONVOLUTION = """activation data_format dilation_rate filters groups kernel_size lora_alpha lora_rank padding
    rank strides use_bias"""
_CELL = """activation dropout implementation recurrent_activation recurrent_dropout reset_after rng_type seed
    unit_forget_bias units use_bias"""
_RNN = """cell go_backwards num_constants return_sequences return_state stateful time_major unroll use_cudnn
    zero_output_for_mask enable_caching_device input_dim input_length"""
_ATTENTION = "dropout flash_attention seed sliding_window use_bias use_gate"
_SETTINGS = {
    "Activation": "activation",
    "ReLU": "max_value negative_slope threshold",
    "LeakyReLU ELU": "alpha negative_slope",
    "PReLU": "shared_axes",
    "ThresholdedReLU": "theta",
    "Softmax": "axis robust_masking",
    "Attention AdditiveAttention": "causal dropout rng_type score_mode seed use_scale",
    "MultiHeadAttention": f"""{_ATTENTION} attention_axes key_dim key_shape num_heads output_shape query_shape
        softmax_robust_masking value_dim value_shape""",
    "GroupQueryAttention GroupedQueryAttention": f"{_ATTENTION} head_dim num_key_value_heads num_query_heads",
    "Conv#": _CONVOLUTION,
    "DepthwiseConv# SeparableConv#": f"{_CONVOLUTION} depth_multiplier",
    "Conv#Transpose": f"{_CONVOLUTION} output_padding",
    "MaxPooling# AveragePooling#": "data_format padding pool_size strides",
    "GlobalMaxPooling# GlobalAveragePooling# Flatten": "data_format keepdims",
    "Dropout AlphaDropout GaussianDropout SpatialDropout#": "data_format noise_shape rate rng_type seed",
    "GaussianNoise": "rng_type seed stddev",
    "Dense": "activation lora_alpha lora_rank quantization_config units use_bias",
    "EinsumDense": "activation bias_axes equation lora_alpha lora_rank output_shape quantization_config",
    "Embedding": """input_dim input_length lora_alpha lora_rank mask_zero output_dim quantization_config
        sparse weights""",
    "Masking": "mask_value",
    "TimeDistributed": "layer",
    "Identity Add Average Subtract Multiply Maximum Minimum": "",
    "Concatenate UnitNormalization": "axis",
    "Dot": "axes normalize",
    "BatchNormalization": """adjustment axis center epsilon fused momentum renorm renorm_clipping
        renorm_momentum scale synchronized virtual_batch_size""",
    "LayerNormalization": "axis center epsilon rms_scaling scale",
    "GroupNormalization": "axis center epsilon groups scale",
    "RMSNormalization": "axis epsilon",
    "Normalization": "axis invert mean variance",
    "Rescaling": "offset scale",
    "RNN": _RNN,
    "SimpleRNN GRU LSTM": f"{_RNN} {_CELL}",
    "SimpleRNNCell GRUCell LSTMCell": _CELL,
    "StackedRNNCells": "cells",
    "Bidirectional": "backward_layer go_backwards layer merge_mode num_constants weights",
    "Reshape": "target_shape",
    "Permute": "dims",
    "RepeatVector": "n",
    "ZeroPadding#": "data_format padding",
    "Cropping#": "cropping data_format",
    "UpSampling#": "data_format interpolation size",
    "Resizing": """antialias bounding_box_format crop_to_aspect_ratio data_format fill_mode fill_value height
        interpolation pad_to_aspect_ratio width""",
    "LayerScale": "init_values projection_dim",
    "StochasticDepth": "drop_path_rate",
    "CustomScaleLayer": "scale",
}
"""The settings that any version of Keras 2 or 3 writes for each class. `#` stands for 1D, 2D and 3D."""
_LATER_ADDITIONS = frozenset(["data_format", "keepdims"])
"""The settings that early versions did not write. A class that has only these may have none in its config."""


def _settings_by_class() -> dict[str, frozenset[str]]:
    """Return `_SETTINGS` with one key for each class."""
    by_class = {}
    for names, settings in _SETTINGS.items():
        for name in names.split():
            for rank in (1, 2, 3):
                by_class[name.replace("#", f"{rank}D")] = frozenset(settings.split())
    return by_class


_SETTINGS_BY_CLASS = _settings_by_class()


def is_namesake(class_name: str, config: Mapping[str, Any]) -> bool:
    """Tell whether a class has a built-in's name, but a config that the built-in cannot have written."""
    if class_name not in _SETTINGS_BY_CLASS:
        return False
    builtin_settings = _SETTINGS_BY_CLASS[class_name]
    settings = {name for name in config if not name.endswith(_TRAINING_SUFFIXES)}
    settings.difference_update(_BASE_SETTINGS.split())
    if not settings.issubset(builtin_settings):
        return True
    # A class without a get_config of its own gets the base class's, which has `trainable` and little else.
    has_only_base_config = not settings and "trainable" in config
    builtin_always_writes_more = not builtin_settings.issubset(_LATER_ADDITIONS)
    return has_only_base_config and builtin_always_writes_more
