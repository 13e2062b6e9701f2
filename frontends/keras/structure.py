"""A Keras model as a tree of layers, in one form for all versions of Keras. `parser` builds the tree."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from ngraph.frontends.keras.arguments import Arguments
from ngraph.frontends.keras.settings import Settings, dtype_named
from ngraph.frontends.positional import Invalid
from ngraph.support.dtypes import Array, DType, kind_of

CELLS = {"SimpleRNN": "SimpleRNNCell", "GRU": "GRUCell", "LSTM": "LSTMCell"}
"""The class of the cell that each recurrent layer makes for itself."""
MULTI_HEAD_ATTENTIONS = ("MultiHeadAttention", "GroupQueryAttention", "GroupedQueryAttention")
_RANDOM_AUGMENTATIONS = """Brightness ColorDegeneration ColorJitter Contrast ElasticTransform Erasing Flip
    GaussianBlur Grayscale Height Hue Invert Perspective Posterization Rotation Saturation Sharpness Shear
    Translation Width Zoom"""
AUGMENTATIONS = (
    *(f"Random{name}" for name in _RANDOM_AUGMENTATIONS.split()),
    "AugMix",
    "CutMix",
    "MixUp",
    "RandAugment",
)
"""The layers that alter images at random in training, and do nothing in prediction."""
ACTIVATION_SETTINGS = ("activation", "recurrent_activation")
"""The settings that hold an activation, which is either a function or a whole layer."""
_NOISE_SETTINGS = ("rate", "stddev", "dropout", "recurrent_dropout", "drop_path_rate")
"""The settings that make a layer random in training, unless they are zero."""


@dataclass(frozen=True, eq=False)
class Weight:
    """An array from the file, which all the layers that share it refer to."""

    key: str
    """The weight's name in the imported program, such as `dense/kernel`."""
    values: Array
    is_trained: bool


@dataclass(frozen=True)
class Wiring:
    """The connections among the layers of a functional model. Each tensor is a `Reference`."""

    calls: Mapping[str, list[Arguments]]
    """The arguments of each call of each layer, by the layer's name."""
    inputs: Any
    """The model's inputs, perhaps in lists and dicts."""
    outputs: Any
    """The model's outputs, perhaps in lists and dicts."""
    outputs_count_building_call: bool
    """Whether `outputs` numbers an inner model's calls from 1, although `calls` numbers them from 0."""


@dataclass(frozen=True, eq=False)
class Layer(Settings):
    """A layer, a model or an op, with its config. Layers compare by identity, so a shared one is one key."""

    name: str
    class_name: str
    """The class's name as the file gives it."""
    builtin_class: str
    """The built-in class, such as `Dense`, or `ops.Add` for an op. It is empty for a class of the user's."""
    converter_names: tuple[str, ...] = ()
    """The names under which a user may register a converter for this layer."""
    sublayers: dict[str, Layer] = field(default_factory=dict)
    """The layers directly within this one: a model's by name, and others by the attribute that holds them."""
    wiring: Wiring | None = None
    """The connections among the sublayers, if this is a functional model."""
    weights: dict[str, Weight] = field(default_factory=dict)
    """The layer's own weights, by a role such as "kernel" or "bias". `load_weights` fills this in."""

    @property
    def is_model(self) -> bool:
        return self.builtin_class in ("Sequential", "Functional")

    @property
    def operator(self) -> str:
        """The layer's key in `TRANSLATIONS`: its built-in class, or the TensorFlow op that it wraps."""
        # Keras 2 wraps every TensorFlow op in one of these three classes, whose config names the op.
        if self.builtin_class in ("TFOpLambda", "SlicingOpLambda"):
            return f"tf.{self.text('function')}"
        if self.builtin_class == "TensorFlowOpLayer":
            return f"tf.raw_ops.{self.config['node_def']['op']}"
        return self.builtin_class

    @property
    def is_op(self) -> bool:
        """Whether this is a plain op of `keras.ops` or TensorFlow, which has no dtype policy."""
        return self.operator.startswith(("ops.", "tf."))

    @property
    def dtype(self) -> DType | None:
        """The float type in which the layer computes, or None if its dtype policy names none."""
        policy = self.config.get("dtype")
        if isinstance(policy, dict):
            policy = policy["config"].get("name") or policy.get("class_name")
        # The policy "_infer" of Keras 2 leaves the type to the layer's inputs.
        if policy is None or policy == "_infer":
            return None
        # A quantized policy has a name such as `int8_from_float32`.
        if "_from_" in str(policy) or self.has("quantization_config"):
            raise Invalid(f"it is quantized ({policy}), which is not supported")
        dtype = dtype_named(str(policy).removeprefix("mixed_"))
        return dtype if kind_of(dtype) == "f" else None

    @property
    def batch_shape(self) -> Any:
        """The shape that an input layer declares, with the batch first, or None if it declares none."""
        return self.config.get("batch_shape") or self.config.get("batch_input_shape")

    @property
    def differs_in_training(self) -> bool:
        """Whether `training=True` changes what the layer computes. This is false for a user's class."""
        if not self.builtin_class:
            return False
        if self.builtin_class == "BatchNormalization":
            # A frozen one uses its moving statistics in training too.
            return self.flag("trainable", True)
        return self.builtin_class in AUGMENTATIONS or any(self.config.get(name) for name in _NOISE_SETTINGS)

    def walk(self) -> Iterator[Layer]:
        """Yield this layer and all the layers within it, in preorder. A shared layer comes only once."""
        seen = set[Layer]()
        stack = [self]
        while stack:
            layer = stack.pop()
            if layer not in seen:
                seen.add(layer)
                yield layer
                stack += reversed(layer.sublayers.values())
