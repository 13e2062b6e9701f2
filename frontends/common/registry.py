"""The tables of users' converters for custom layers and ops, which `frontends.graph.converters` fills.

A converter takes precedence over a built-in translation of the same name.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

if TYPE_CHECKING:
    from xdsl.ir import SSAValue

    from ngraph.frontends.positional import PositionalBuilder

Values: TypeAlias = "Sequence[SSAValue]"
Inputs: TypeAlias = "Sequence[SSAValue | None]"
Converter: TypeAlias = "Callable[[PositionalBuilder, Inputs, Mapping[str, Any], Values | None], Values]"
"""A function of the builder, the inputs, a layer's config or an op's attributes, and a layer's weights.

An op has None for the weights. An ONNX node has None for each input that it leaves out.
"""

KERAS_LAYERS: dict[str, Converter] = {}
"""The converter for each layer class, by its name."""
TENSORFLOW_OPS: dict[str, tuple[Converter, Sequence[str]]] = {}
"""The converter for each op, by its name, and the names of the op's outputs."""
ONNX_OPERATORS: dict[str, Converter] = {}
"""The converter for each operator, by its name, which has a prefix unless its domain is the standard one."""


def has_converters() -> bool:
    return bool(KERAS_LAYERS or TENSORFLOW_OPS or ONNX_OPERATORS)
