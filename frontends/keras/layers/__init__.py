"""The translations of Keras's layers and ops. Importing a module here registers its own."""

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


def unsupported(layer: Layer, version: tuple[int, ...]) -> list[str]:
    """What a layer itself needs that there is no translation of."""
    if layer.is_model or layer.operator in (*TRANSLATIONS, *CELLS.values(), "StackedRNNCells"):
        return [f"the activation {name}" for name in activations.unknown(layer, version)]
    is_namesake = not layer.kind and layer.class_name in TRANSLATIONS
    return [layer.operator or layer.class_name + " (not Keras's own)" * is_namesake]
