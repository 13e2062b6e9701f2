"""The translations of Keras's layers and ops. Each module registers its translations when it is imported.

A layer has three names. `class_name` is its class as the file gives it. `builtin_class` is the same class if
it is Keras's own, such as `Dense` or `ops.Add`, and is empty if it is the user's. `operator`, the key of its
translation, equals `builtin_class`, except that a Keras 2 layer that wraps a TensorFlow op has that op's
name, such as `tf.math.add`.
"""

from ngraph.frontends.keras.call import TRANSLATIONS
from ngraph.frontends.keras.layers import (  # noqa: F401
    activations,
    attention,
    convolutions,
    core,
    merging,
    normalization,
    operations,
    raw_operations,
    recurrent,
    reshaping,
)
from ngraph.frontends.keras.structure import CELLS, Layer

_CELL_CLASSES = (*CELLS.values(), "StackedRNNCells")
"""The classes that are translated as a part of the recurrent layer around them."""


def is_supported_class(layer: Layer) -> bool:
    """Tell whether a layer's class can be imported without a user's converter."""
    return layer.is_model or layer.operator in TRANSLATIONS or layer.operator in _CELL_CLASSES


def unsupported_features(layer: Layer, keras_version: tuple[int, ...]) -> list[str]:
    """Return what cannot be translated in a layer, as an error names it: its class, or its activations."""
    if is_supported_class(layer):
        names = activations.unsupported_activations(layer, keras_version)
        return [f"the activation {name}" for name in names]
    if layer.builtin_class:
        # The layer is Keras's own. If it wraps an op, the op is what lacks a translation.
        return [layer.operator]
    if layer.class_name in TRANSLATIONS:
        # The user's class shares a supported class's name, so the bare name would mislead.
        return [f"{layer.class_name} (not Keras's own)"]
    return [layer.class_name]
