"""Preparing ONNX functions for inlining: a model's own, and those by which the standard defines operators."""

from collections.abc import Mapping, Sequence

import onnx
from onnx import helper
from onnx.defs import OpSchema

from ngraph.frontends.onnx.structure import subgraphs
from ngraph.frontends.positional import Invalid, dtype_of, shape_of
from ngraph.frontends.positional.values import TensorSequence, Value
from ngraph.support.third_party.onnx import BodyError, has_body, newest_body

_FLAG = (0, 1)
_REDUCTIONS = ("none", "sum", "mean")
_ALLOWED_VALUES: dict[str, dict[str, Sequence[int | str]]] = {
    "Attention": {"is_causal": _FLAG, "qk_matmul_output_mode": range(4)},
    "NegativeLogLikelihoodLoss": {"reduction": _REDUCTIONS},
    "RotaryEmbedding": {"interleaved": _FLAG, "rotary_embedding_dim": range(2**31)},
    "SoftmaxCrossEntropyLoss": {"reduction": _REDUCTIONS},
}
"""The legal values of some operators' attributes. Their bodies would silently treat others as legal ones."""
_MAX_LISTED_VALUES = 4
"""The most legal values that an error message lists. More are given as a range."""


def standard_body(schema: OpSchema, node: onnx.NodeProto, inputs: Sequence[Value]) -> onnx.FunctionProto:
    """Return the function by which the standard defines a node's operator, with its attributes' defaults.

    The newest version of the body is taken, since all mean the same and the later ones round less.
    """
    if not has_body(schema):
        raise Invalid("the operator is not supported")
    _check_attribute_values(node)
    try:
        function = newest_body(schema, node, [_onnx_type(value) for value in inputs])
    except BodyError as error:
        raise Invalid(str(error)) from None
    # onnx gives an empty function, and no error, if it cannot build a body for this node.
    if not function.output:
        raise Invalid("its attributes and the types of its inputs do not fit together")
    for name, attribute in schema.attributes.items():
        if attribute.default_value.type != onnx.AttributeProto.UNDEFINED:
            function.attribute_proto.append(attribute.default_value)
            function.attribute_proto[-1].name = name
    return function


def _check_attribute_values(node: onnx.NodeProto) -> None:
    allowed_by_name = _ALLOWED_VALUES.get(node.op_type, {})
    for attribute in node.attribute:
        allowed = allowed_by_name.get(attribute.name)
        if allowed is None:
            continue
        value = attribute.s.decode(errors="replace") if attribute.type == attribute.STRING else attribute.i
        if value in allowed:
            continue
        if len(allowed) <= _MAX_LISTED_VALUES:
            choices = ", ".join(map(str, allowed))
        else:
            choices = f"{allowed[0]} to {allowed[-1]}"
        raise Invalid(f"{attribute.name} {value!r} is not supported, only {choices}")


def _onnx_type(value: Value) -> onnx.TypeProto:
    """Return a value's type in ONNX's terms. A symbolic length becomes a named dimension."""
    if value is None:
        return onnx.TypeProto()
    if isinstance(value, TensorSequence):
        return helper.make_sequence_type_proto(onnx.TypeProto(tensor_type=onnx.TypeProto.Tensor()))
    shape = [length if isinstance(length, int) else str(length) for length in shape_of(value)]
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(dtype_of(value)), shape)


def instantiate(function: onnx.FunctionProto, call: onnx.NodeProto) -> list[onnx.NodeProto]:
    """Return a copy of a function's nodes, with its references to attributes bound to the call's values."""
    # The function's `attribute_proto` holds the defaults, which the call overrides.
    arguments = {attribute.name: attribute for attribute in (*function.attribute_proto, *call.attribute)}
    copy = onnx.FunctionProto(node=function.node)
    _bind_attributes(copy.node, arguments)
    return list(copy.node)


def _bind_attributes(nodes: Sequence[onnx.NodeProto], arguments: Mapping[str, onnx.AttributeProto]) -> None:
    """Replace each attribute that refers to an argument by its value, or drop it if there is no value."""
    for node in nodes:
        for graph in subgraphs(node):
            _bind_attributes(graph.node, arguments)
        for position in reversed(range(len(node.attribute))):
            attribute = node.attribute[position]
            if attribute.ref_attr_name in arguments:
                name = attribute.name
                attribute.CopyFrom(arguments[attribute.ref_attr_name])
                attribute.name = name
            elif attribute.ref_attr_name:
                del node.attribute[position]
