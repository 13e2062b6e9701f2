"""How the nodes of other domains than ONNX's standard one are found and checked."""

import numpy as np
import pytest
from onnx_domains import compare, one_node, refused
from onnx_models import floats
from onnxruntime.capi.onnxruntime_pybind11_state import get_all_operator_schema

import ngraph as ng
from ngraph.frontends.onnx.declarations import DECLARATIONS

X = floats(2, 8)


def test_a_node_is_checked_against_its_declaration():
    gelu = "com.microsoft.BiasGelu"
    bias = floats(8)
    refused("no attribute 'gain' in com.microsoft.BiasGelu", gelu, {"A": X, "B": bias}, gain=2)
    refused("'alpha' must be of type float", "com.microsoft.QuickGelu", {"X": X}, alpha=2)
    refused(r"input 1 \(B\) is missing", gelu, {"A": X})
    refused(r"input 0 \(A\) cannot be int32", gelu, {"A": X.astype(np.int32), "B": bias})
    refused("inputs 0 and 1 must have one type", gelu, {"A": X, "B": bias.astype(np.float16)})
    refused("3 inputs, but com.microsoft.BiasGelu allows at most 2", gelu, {"A": X, "B": bias, "C": bias})
    refused("2 outputs, but", gelu, {"A": X, "B": bias}, outputs="y z")
    refused(r"B must have the shape \[8\], not \[1\]", gelu, {"A": X, "B": floats(1)})


def test_the_declarations_have_all_that_onnx_runtime_may_write():
    """A session writes every attribute that has a default, so one that is missing would refuse its files."""

    def summary(schema):
        attributes = {name: int(formal.type) for name, formal in schema.attributes.items()}
        return len(schema.inputs), len(schema.outputs), attributes

    theirs = {(schema.domain, schema.name): schema for schema in get_all_operator_schema()}
    for operator, declaration in DECLARATIONS.items():
        ours = declaration.schema
        assert summary(ours) == summary(theirs[ours.domain, ours.name]), operator


def test_a_domain_decides_which_operator_a_name_means():
    refused("no attribute 'approximate'", "com.microsoft.Gelu", {"X": X}, approximate="tanh")
    proto = one_node("com.microsoft.Gelu", {"X": X})
    proto.graph.node[0].op_type = "Relu"
    with pytest.raises(ng.NGraphError, match=r"not supported:\s+com\.microsoft\.Relu"):
        ng.load(proto)


def test_only_the_versions_of_the_domains_that_are_used_matter():
    proto = one_node("com.microsoft.Gelu", {"X": X})
    standard, microsoft, ml = proto.opset_import
    ml.version = 99
    proto.opset_import.remove(standard)
    ng.load(proto)
    microsoft.version = 2
    with pytest.raises(ng.NGraphError, match=r"version 2 of com\.microsoft, but the newest supported is 1"):
        ng.load(proto)


def test_halves_are_computed_in_f32():
    # In f16 the last sum would be -inf, whose GELU is NaN.
    x = np.float16([[2048, 1, -6e4]])
    bias = np.float16([1.5, -0.25, -6e4])
    compare("com.microsoft.BiasGelu", {"A": x}, {"B": bias}, tolerance=1e-3)
