"""Translating a node by the converter that a user has registered for its operator."""

from collections.abc import Sequence
from typing import Any

import onnx
from onnx import AttributeProto

from ngraph.frontends.common.registry import ONNX_OPERATORS
from ngraph.frontends.onnx.node import Node
from ngraph.frontends.onnx.schemas import check_attributes
from ngraph.frontends.onnx.tensors import read_tensor
from ngraph.frontends.positional import Invalid
from ngraph.frontends.positional.values import Value

_NUMERIC_TYPES = (AttributeProto.INT, AttributeProto.INTS, AttributeProto.FLOAT, AttributeProto.FLOATS)


def convert(node: Node) -> Sequence[Value]:
    """Call a node's converter. The operator may have no schema, so any inputs and attributes are passed."""
    proto = node.proto
    check_attributes(proto, {attribute.name for attribute in proto.attribute}, "")
    inputs = [node.optional(position) for position in range(len(node.inputs))]
    attributes = {attribute.name: _python_value(node, attribute) for attribute in proto.attribute}
    return ONNX_OPERATORS[node.operator](node.build, inputs, attributes, None)


def _python_value(node: Node, attribute: AttributeProto) -> Any:
    """Return an attribute as a number, a string or an array, or as a list of numbers or strings."""
    if attribute.type in _NUMERIC_TYPES:
        return onnx.helper.get_attribute_value(attribute)
    if attribute.type == AttributeProto.STRING:
        return node.text(attribute.name)
    if attribute.type == AttributeProto.STRINGS:
        return node.texts(attribute.name)
    if attribute.type == AttributeProto.TENSOR:
        return read_tensor(attribute.t)
    type_name = AttributeProto.AttributeType.Name(attribute.type).lower()
    raise Invalid(f"a converter cannot take the attribute '{attribute.name}', which is of type {type_name}")
