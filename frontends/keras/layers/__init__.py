"""The translations of Keras's layers and ops. Each module registers its translations when it is imported."""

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
    if layer.kind:
        return [layer.operator]
    if layer.class_name in TRANSLATIONS:
        return [f"{layer.class_name} (not Keras's own)"]
    return [layer.class_name]
