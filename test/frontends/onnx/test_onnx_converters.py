"""Users' converters for ONNX operators."""

from unittest import mock

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from onnx_models import floats, model, node, parsed

import ngraph as ng
from ngraph.frontends.common.registry import ONNX_OPERATORS
from ngraph.frontends.onnx import register_converter

X = floats(2, 3)


@pytest.fixture(autouse=True)
def unregistering():
    with mock.patch.dict(ONNX_OPERATORS):
        yield


def test_a_converter_gets_its_inputs_and_attributes():
    given = {"gain": 2.0, "count": 3, "mode": "fast", "names": ["a", "b"], "sizes": [1, 2]}
    table = numpy_helper.from_array(np.int64([4, 5]))
    custom = node("Blend", "x _ w", "y z", domain="com.example", table=table, **given)
    proto = model([custom], {"x": ("N", 3)}, {"w": X[0]}, outputs=["y", "z"])

    @register_converter("com.example.Blend")
    def blend(inputs, attributes):
        x, omitted, w = inputs
        assert omitted is None
        assert attributes.pop("table").tolist() == [4, 5]
        assert attributes == given
        return [x * attributes["gain"] + w, -x]

    y, z = ng.compile(proto)(X)
    np.testing.assert_allclose(y, 2 * X + X[0], rtol=1e-6)
    np.testing.assert_array_equal(z, -X)


def test_a_converter_replaces_a_function_and_all_that_it_calls():
    proto = parsed("""
        main (float[2, 3] x) => (y) { y = own.Mystery(x) }
        <domain: "own", opset_import: ["other": 1]> Mystery (a) => (b) { b = other.Unknown(a) }
    """)
    register_converter("own.Mystery")(lambda inputs, _: inputs[0] + 1)
    np.testing.assert_array_equal(ng.compile(proto)(X)[0], X + 1)


def test_a_converter_does_not_change_the_definitions_of_other_operators():
    nodes = [node("NegativeLogLikelihoodLoss", "x labels", reduction="none")]
    register_converter("Neg")(lambda inputs, _: inputs[0])
    (y,) = ng.compile(model(nodes, {"x": X}, {"labels": np.int64([0, 0])}))(X)
    np.testing.assert_array_equal(y, -X[:, 0])


def test_the_cache_does_not_hide_a_converter(monkeypatch, tmp_path):
    monkeypatch.delenv("NGRAPH_VERIFY")
    monkeypatch.setenv("NGRAPH_CACHE_DIR", str(tmp_path / "cache"))
    path = tmp_path / "relu.onnx"
    onnx.save(model([node("Relu", "x")], {"x": (2,)}), path)
    assert ng.compile(path)([1, -2])[0].tolist() == [1, 0]
    for gain in (2, 3):
        register_converter("Relu")(lambda inputs, _, gain=gain: inputs[0] * gain)
        assert ng.compile(path)([1, -2])[0].tolist() == [gain, -2 * gain]
    ONNX_OPERATORS.clear()
    assert ng.compile(path)([1, -2])[0].tolist() == [1, 0]


def test_refusals():
    def refuses(message, outputs="y", **attributes):
        with pytest.raises(ng.NGraphError, match=message):
            ng.load(model([node("Own", "x", outputs, domain="a", **attributes)], {"x": X}))

    refuses("register_converter")
    register_converter("a.Own")(lambda inputs, _: inputs[0])
    refuses("it does not give the output 'y'", outputs="first y")
    refuses("the attribute 'body', which is of type graph", body=helper.make_graph([], "empty", [], []))
    register_converter("a.Own")(lambda inputs, _: 3)
    refuses(r"\(Own\): its converter must give an op")
    with pytest.raises(ng.NGraphError, match="takes a name"):
        register_converter(print)
