"""Building small ONNX models for tests, and comparing them with ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime
import pytest
from graphs import relative_error
from onnx import helper, numpy_helper

import ngraph as ng


def floats(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def ints(*values):
    return np.array(values, np.int64)


def indices(length, *shape, dtype=np.int64):
    return np.random.default_rng(0).integers(-length, length, shape).astype(dtype)


def node(operator, inputs, outputs="y", **attributes):
    """Names are separated by spaces, and `_` leaves an optional one out."""
    inputs, outputs = (["" if name == "_" else name for name in text.split()] for text in (inputs, outputs))
    return helper.make_node(operator, inputs, outputs, **attributes)


def model(nodes, inputs, weights=None, outputs=("y",), opset=21):
    """An input is an example array, or else the shape of some f32s. Outputs have no declared type."""

    def declare(name, like):
        dtype, shape = (like.dtype, like.shape) if isinstance(like, np.ndarray) else (np.float32, like)
        return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)

    graph = helper.make_graph(
        nodes,
        "test",
        [declare(name, like) for name, like in inputs.items()],
        [onnx.ValueInfoProto(name=name) for name in outputs],
        [numpy_helper.from_array(np.asarray(values), name) for name, values in (weights or {}).items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10)


def parsed(text, opset=21):
    """From ONNX's own syntax. Functions may follow the graph, in the domain `own`."""
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}, "own": 1]> {text}')


def single(operator, *operands, fed=1, results=1, opset=21, **attributes):
    """A model of one node, and its feed: the first `fed` operands. The others are stored, or None."""
    names = ["" if values is None else f"x{i}" for i, values in enumerate(operands)]
    given = [(name, np.asarray(values)) for name, values in zip(names, operands, strict=True) if name]
    outputs = [f"y{i}" for i in range(results)]
    only = helper.make_node(operator, names, outputs)
    for name, value in attributes.items():
        kind = onnx.AttributeProto.INTS if isinstance(value, list) and not value else None
        only.attribute.append(helper.make_attribute(name, value, attr_type=kind))
    return model([only], dict(given[:fed]), dict(given[fed:]), outputs, opset), dict(given[:fed])


def run_single(*arguments, **options):
    proto, feed = single(*arguments, **options)
    return ng.compile(proto)(**feed)[0]


def onnx_runtime(proto, feed):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(proto.SerializeToString(), options).run(None, feed)


def assert_same(results, expected, tolerance=1e-5):
    for got, want in zip(results, expected, strict=True):
        if want is None:
            assert got is None
        elif isinstance(want, list):
            assert isinstance(got, list)
            assert_same(got, want, tolerance)
        elif want.dtype.kind == "f":
            assert relative_error(got, want) <= tolerance
        else:
            np.testing.assert_array_equal(got, want, strict=True)


def assert_matches_onnx_runtime(proto, *feeds, tolerance=1e-5):
    compiled = ng.compile(proto, threads=2)
    for feed in feeds:
        assert_same(compiled(**feed), onnx_runtime(proto, feed), tolerance)
    return compiled


def check(*arguments, tolerance=1e-5, **options):
    assert_matches_onnx_runtime(*single(*arguments, **options), tolerance=tolerance)


def check_free(operator, free, *operands, tolerance=1e-5, **options):
    """Each of `operands` is the list for one call. `free` has the shapes of those that are fed."""
    proto, _ = single(operator, *operands[0], fed=len(free), **options)
    for value, shape in zip(proto.graph.input, free, strict=True):
        for dim, length in zip(value.type.tensor_type.shape.dim, shape, strict=True):
            if isinstance(length, str):
                dim.dim_param = length
    feeds = (single(operator, *each, fed=len(free), **options)[1] for each in operands)
    assert assert_matches_onnx_runtime(proto, *feeds, tolerance=tolerance).stats.compilations == 1


def assert_refused(message, *arguments, **options):
    with pytest.raises(ng.NGraphError, match=message):
        run_single(*arguments, **options)


def cases(names, *rows):
    """Parameters, named after their values."""

    def brief(value):
        if isinstance(value, list | tuple):
            return ",".join(map(brief, value))
        return str(list(value.shape) if isinstance(value, np.ndarray) else value).replace(" ", "")

    return pytest.mark.parametrize(names, rows, ids=[brief(row)[:70] for row in rows])
