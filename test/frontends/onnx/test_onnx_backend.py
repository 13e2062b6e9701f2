"""ONNX's standard back-end interface."""

import unittest

import conformance
import numpy as np
import onnx
import pytest
from onnx import helper
from onnx.backend.test import BackendTest

import ngraph as ng
from ngraph.frontends.onnx import backend
from ngraph.runtime.device_registry import DEVICES

X = np.arange(6, dtype=np.float32).reshape(2, 3)
Y = np.float32([1, 0, -1])


def parsed(graph):
    """Return a model from a graph in ONNX's text syntax. It may use operators of a domain `other`."""
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 20, "other": 1]> {graph}')


MODEL = parsed("g (float[N, 3] x, float[3] y) => (float[N, 3] d, float[3] n) { d = Sub(x, y) n = Neg(y) }")
UNSUPPORTED = parsed("g (float[3] x) => (float[3] y) { y = other.Mystery(x) }")


@pytest.mark.on_devices
def test_inputs_and_outputs_go_by_position_or_by_name():
    prepared = backend.prepare(MODEL, "CPU")
    for inputs in ([X, Y], (X, Y), {"y": Y, "x": X}):
        outputs = prepared.run(inputs)
        difference, negated = outputs
        np.testing.assert_array_equal(difference, X - Y, strict=True)
        assert outputs["n"] is outputs[1] is negated


def test_a_lone_array_is_the_only_input():
    model = parsed("g (float[2, 3] x) => (float[2, 3] y) { y = Neg(x) }")
    np.testing.assert_array_equal(backend.run_model(model, X)[0], -X, strict=True)


def test_run_node():
    clip = helper.make_node("Clip", ["x", "", "high"], ["y"])
    np.testing.assert_array_equal(backend.run_node(clip, [X, np.float32(2)])["y"], X.clip(max=2), strict=True)
    square = helper.make_node("Mul", ["x", "x"], ["y"])
    for inputs in ([X, X], {"x": X}):
        np.testing.assert_array_equal(backend.run_node(square, inputs)[0], X * X, strict=True)
    clip_with_attribute = helper.make_node("Clip", ["x"], ["y"], max=2.0)
    (clipped,) = backend.run_node(clip_with_attribute, X, opset_version=10)
    np.testing.assert_array_equal(clipped, X.clip(max=2), strict=True)


def test_a_sequence_is_a_list_and_an_empty_optional_is_none():
    identity = helper.make_node("Identity", ["x"], ["y"])
    (got,) = backend.run_node(identity, [[X, Y]])
    assert [item.tolist() for item in got] == [X.tolist(), Y.tolist()]
    assert backend.run_node(identity, [None]) == (None,)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: backend.prepare(UNSUPPORTED), "other.Mystery"),
        (lambda: backend.prepare("model.onnx"), "expected an onnx.ModelProto, but got a str"),
        (lambda: backend.prepare(MODEL, "CUDA:1"), "there is no device 'CUDA:1'"),
        (lambda: backend.run_model(MODEL, [X]), "no value came for input 'y'"),
        (lambda: backend.run_node(MODEL.graph.node[0], [X]), r"takes 2 inputs \(x, y\), but got 1"),
        (lambda: backend.run_node(MODEL.graph.node[1], [[[1], []]]), "input 'y' is no array"),
    ],
)
def test_user_errors(call, message):
    with pytest.raises(ng.NGraphError, match=message):
        call()


def test_what_is_supported(monkeypatch):
    def open_missing_gpu():
        raise ng.NGraphError("there is no GPU")

    assert backend.supports_device("CPU")
    assert not backend.supports_device("TPU")
    assert backend.is_compatible(MODEL)
    assert not backend.is_compatible(UNSUPPORTED)
    monkeypatch.setitem(DEVICES, "cuda", DEVICES["reference"])
    assert backend.supports_device("CUDA") and backend.supports_device("CUDA:0")
    monkeypatch.setitem(DEVICES, "cuda", open_missing_gpu)
    assert not backend.supports_device("CUDA")
    assert not backend.is_compatible(MODEL, "CUDA")


def test_onnx_own_runner_takes_the_module():
    conformance.cases()  # This collects ONNX's cases first, with their warnings silenced.
    test_class = BackendTest(backend, __name__).test_cases["OnnxBackendNodeModelTest"]
    result = unittest.TestResult()
    unittest.TestSuite([test_class("test_add_bcast_cpu"), test_class("test_matmul_2d_cpu")]).run(result)
    assert (result.testsRun, result.errors, result.failures, result.skipped) == (2, [], [], [])
