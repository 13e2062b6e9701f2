"""Users' converters, in the form in which the importers call them. `ngraph.converting` makes that form."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

if TYPE_CHECKING:
    from xdsl.ir import SSAValue

    from ngraph.frontends.positional import PositionalBuilder

Values: TypeAlias = "Sequence[SSAValue]"
Converter: TypeAlias = "Callable[[PositionalBuilder, Values, Mapping[str, Any], Values | None], Values]"
"""Called with the builder, the inputs, a layer's config or an op's attributes, and a layer's weights."""

KERAS_LAYERS: dict[str, Converter] = {}
TENSORFLOW_OPS: dict[str, tuple[Converter, Sequence[str]]] = {}
"""By class name, and by op name with the names of the op's outputs. They come before our own translations."""
