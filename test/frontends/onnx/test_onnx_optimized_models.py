"""A whole model, after each of ONNX Runtime's optimisers has rewritten it."""

import networks
import numpy as np
import onnx
import onnxruntime
import pytest
from graphs import count_ops
from onnx_domains import assert_close
from onnx_models import onnx_runtime

import ngraph as ng
from ngraph.dialects import kernels

pytestmark = pytest.mark.long

LAYERS = 6


@pytest.fixture(scope="module")
def minilm(tmp_path_factory):
    """Return the original's path, a padded batch, and the original's results for it."""
    proto, feed = networks.minilm(tokens=24)
    feed = {name: np.repeat(values, 2, axis=0) for name, values in feed.items()}
    feed["attention_mask"][1, 9:] = 0
    path = tmp_path_factory.mktemp("minilm") / "model.onnx"
    onnx.save(proto, path)
    return path, feed, onnx_runtime(proto, feed)


def assert_matches(proto, feed, expected):
    model = ng.load(proto)
    assert_close(ng.compile(model)(**feed), expected, tolerance=1e-4)
    return model


@pytest.mark.parametrize("level", [0, 1, 2, 99])
def test_the_transformer_optimizer(minilm, level):
    pytest.importorskip("torch", reason="the optimizer needs PyTorch, and the SymPy that comes with it")
    from onnxruntime.transformers import optimizer

    path, feed, expected = minilm
    proto = optimizer.optimize_model(str(path), "bert", num_heads=12, hidden_size=384, opt_level=level).model
    assert any(node.domain == "com.microsoft" for node in proto.graph.node)
    model = assert_matches(proto, feed, expected)
    assert count_ops(model, kernels.SoftmaxOp) == LAYERS


@pytest.mark.parametrize("level", onnxruntime.GraphOptimizationLevel.__members__)
def test_the_file_that_a_session_saves(minilm, level, tmp_path):
    path, feed, expected = minilm
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, level)
    options.optimized_model_filepath = str(tmp_path / "optimized.onnx")
    options.log_severity_level = 4
    onnxruntime.InferenceSession(path, options)
    assert_matches(onnx.load(options.optimized_model_filepath), feed, expected)
