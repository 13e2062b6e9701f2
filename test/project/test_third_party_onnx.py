"""The undocumented parts of onnx and protobuf still behave as ngraph expects."""

import onnx
import pytest
from google.protobuf.message import DecodeError
from onnx import helper
from onnx.defs import get_schema

from ngraph.support.third_party.onnx import BodyError, has_body, is_nested_too_deeply, newest_body

FLOAT_VECTOR = helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, [3])


def operators_in_body(operator, input_type=FLOAT_VECTOR, **attributes):
    node = helper.make_node(operator, ["x"], ["y"], **attributes)
    return {inner.op_type for inner in newest_body(get_schema(operator), node, [input_type]).node}


def decode_error(data):
    with pytest.raises(DecodeError) as caught:
        onnx.ModelProto.FromString(data)
    return caught.value


def test_only_a_composite_operator_has_a_body():
    assert has_body(get_schema("Softsign"))
    assert has_body(get_schema("Gelu"))
    assert not has_body(get_schema("Add"))


def test_a_fixed_body():
    assert operators_in_body("Softsign") >= {"Abs", "Add", "Div"}


def test_a_body_that_depends_on_the_nodes_attributes():
    assert "Erf" in operators_in_body("Gelu")
    assert "Erf" not in operators_in_body("Gelu", approximate="tanh")


def test_the_newest_of_several_bodies_is_chosen():
    node = helper.make_node("Softmax", ["x"], ["y"])
    body = newest_body(get_schema("Softmax", 13), node, [FLOAT_VECTOR])
    assert body.opset_import[0].version >= 18


def test_a_body_that_cannot_be_built_is_empty():
    assert operators_in_body("LayerNormalization", input_type=onnx.TypeProto()) == set()


def test_a_body_that_onnx_refuses_to_build_raises():
    with pytest.raises(BodyError, match="Expected a graph"):
        operators_in_body("SequenceMap")


def test_deep_nesting_is_told_from_damage():
    model = onnx.ModelProto()
    graph = model.graph
    for _ in range(40):
        graph = graph.node.add().attribute.add().g
    data = model.SerializeToString()
    assert is_nested_too_deeply(decode_error(data))
    assert not is_nested_too_deeply(decode_error(data[:-1]))
