"""Operators that are defined by other operators: a model's own functions, and ONNX's composite ones."""

from collections.abc import Mapping, Sequence
from typing import Any

import onnx

from ngraph.frontends.onnx.structure import STANDARD_DOMAINS, subgraphs
from ngraph.frontends.positional import Invalid, dtype_of, shape_of
from ngraph.frontends.positional.values import TensorSequence, Value

_FLAG, _REDUCTIONS = (0, 1), ("none", "sum", "mean")
_CHOICES: dict[str, dict[str, Sequence[int | str]]] = {
    "Attention": {"is_causal": _FLAG, "qk_matmul_output_mode": range(4)},
    "NegativeLogLikelihoodLoss": {"reduction": _REDUCTIONS},
    "RotaryEmbedding": {"interleaved": _FLAG, "rotary_embedding_dim": range(2**31)},
    "SoftmaxCrossEntropyLoss": {"reduction": _REDUCTIONS},
}
"""The standard's bodies take any other value for one of these, without a word."""


def opset_of(imports: Sequence[onnx.OperatorSetIdProto], default: int = 0) -> int:
    return max((each.version for each in imports if each.domain in STANDARD_DOMAINS), default=default)


def has_body(schema: Any) -> bool:
    return bool(schema.has_function or schema.has_context_dependent_function)


def _type_of(value: Value) -> onnx.TypeProto:
    if value is None:
        return onnx.TypeProto()
    if isinstance(value, TensorSequence):
        return onnx.helper.make_sequence_type_proto(onnx.TypeProto(tensor_type=onnx.TypeProto.Tensor()))
    shape = [length if isinstance(length, int) else str(length) for length in shape_of(value)]
    return onnx.helper.make_tensor_type_proto(onnx.helper.np_dtype_to_tensor_dtype(dtype_of(value)), shape)


def _check_choices(node: onnx.NodeProto) -> None:
    for attribute in node.attribute:
        if allowed := _CHOICES.get(node.op_type, {}).get(attribute.name):
            value = (
                attribute.s.decode(errors="replace") if attribute.type == attribute.STRING else attribute.i
            )
            if value not in allowed:
                span = ", ".join(map(str, allowed)) if len(allowed) < 5 else f"{allowed[0]} to {allowed[-1]}"
                raise Invalid(f"{attribute.name} {value!r} is not supported, only {span}")


def standard_body(schema: Any, node: onnx.NodeProto, inputs: Sequence[Value]) -> onnx.FunctionProto:
    """The newest, since all have one meaning and the later ones round less."""
    if not has_body(schema):
        raise Invalid("the operator is not supported")
    _check_choices(node)
    if schema.has_function:
        spelled = schema.get_function_with_opset_version(max(schema.function_opset_versions))
    else:
        try:
            spelled = schema.get_context_dependent_function_with_opset_version(
                max(schema.context_dependent_function_opset_versions),
                node.SerializeToString(),
                [_type_of(value).SerializeToString() for value in inputs],
            )
        except (onnx.shape_inference.InferenceError, RuntimeError, ValueError, IndexError) as error:
            raise Invalid(str(error)) from None
    function: onnx.FunctionProto = onnx.FunctionProto.FromString(spelled)
    if not function.output:
        raise Invalid("its attributes and the types of its inputs do not fit together")
    for name, attribute in schema.attributes.items():
        if attribute.default_value.type:
            function.attribute_proto.append(attribute.default_value)
            function.attribute_proto[-1].name = name
    return function


def instantiated(function: onnx.FunctionProto, call: onnx.NodeProto) -> list[onnx.NodeProto]:
    """Its nodes, with the call's attributes where they refer to them."""
    given = {attribute.name: attribute for attribute in (*function.attribute_proto, *call.attribute)}
    copy = onnx.FunctionProto(node=function.node)
    _fill_in(copy.node, given)
    return list(copy.node)


def _fill_in(nodes: Sequence[onnx.NodeProto], given: Mapping[str, onnx.AttributeProto]) -> None:
    for node in nodes:
        for graph in subgraphs(node):
            _fill_in(graph.node, given)
        for position, attribute in reversed(list(enumerate(node.attribute))):
            if (source := attribute.ref_attr_name) in given:
                name = attribute.name
                attribute.CopyFrom(given[source])
                attribute.name = name
            elif source:
                del node.attribute[position]
