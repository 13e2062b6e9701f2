"""The stand-in for the `onnxruntime` module, beside the real one."""

import os
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx_models import floats, parsed

import ngraph as ng
import ngraph.frontends.onnx.runtime as ort

TEXT = """
net (float[batch, 3] x, int64[?] ids) => (float[batch, 2] y, float[batch, 3] z, bool[?] is_odd, float[] total)
<float[3, 2] w = {1, 2, 3, 4, 5, 6}, int64 one = {1}> {
    y = MatMul(x, w)
    z = Tanh(x)
    is_odd = Equal(ids, one)
    total = ReduceSum<keepdims = 0>(x)
}"""
FEED = {"x": floats(4, 3), "ids": np.array([1, 2, 1])}


@pytest.fixture
def path(tmp_path):
    model = parsed(TEXT)
    model.producer_name, model.doc_string, model.model_version = "maker", "A test.", 7
    onnx.helper.set_model_props(model, {"names": "{0: 'cat'}"})
    onnx.save(model, tmp_path / "net.onnx")
    return tmp_path / "net.onnx"


@pytest.mark.parametrize("as_source", [str, lambda path: path, lambda path: path.read_bytes()])
@pytest.mark.parametrize("outputs", [None, [], ["z"], ["total", "y", "y"]])
def test_a_run_gives_the_chosen_outputs_as_a_list(path, as_source, outputs):
    got = ort.InferenceSession(as_source(path)).run(outputs, FEED)
    want = onnxruntime.InferenceSession(path).run(outputs, FEED)
    assert type(got) is list
    for ours, theirs in zip(got, want, strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        np.testing.assert_allclose(ours, theirs, rtol=1e-5)


def test_a_session_describes_its_model_alike(path):
    def description(module):
        options = module.SessionOptions()
        options.add_free_dimension_override_by_name("batch", 4)
        options.add_free_dimension_override_by_name("absent", 4)
        sessions = [module.InferenceSession(path), module.InferenceSession(path, options)]
        tensors = [(x.name, x.type, x.shape) for s in sessions for x in s.get_inputs() + s.get_outputs()]
        metadata = sessions[0].get_modelmeta()
        fields = [getattr(metadata, field) for field in ort.ModelMetadata.__annotations__]
        return tensors, fields, sessions[0].get_providers(), sessions[0].get_provider_options()

    assert description(ort) == description(onnxruntime)


@pytest.mark.parametrize(
    ("key", "labels"),
    [("int64", "classlabels_int64s = [1, 2, 7]"), ("string", 'classlabels_strings = ["a", "b", "c"]')],
)
def test_a_zip_map_gives_dicts(key, labels):
    model = parsed(
        f"net (float[N, 3] x) => (seq(map({key}, float)) y) {{ y = ai.onnx.ml.ZipMap<{labels}>(x) }}"
    )
    model.opset_import.add(domain="ai.onnx.ml", version=1)
    ours, theirs = (module.InferenceSession(model.SerializeToString()) for module in (ort, onnxruntime))
    assert ours.run(None, {"x": FEED["x"]}) == theirs.run(None, {"x": FEED["x"]})
    assert vars(ours.get_outputs()[0]) == {
        x: getattr(theirs.get_outputs()[0], x) for x in ("name", "type", "shape")
    }


def test_a_library_can_import_and_catch_the_errors(path, monkeypatch):
    for name in [name for name in sys.modules if name.startswith("onnxruntime.")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "onnxruntime", ort)
    from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument

    with pytest.raises(InvalidArgument):
        ort.InferenceSession(path).run(None, FEED | {"x": floats(3)})


def test_the_options_have_onnx_runtimes_names_and_defaults():
    for name in ("SessionOptions", "RunOptions"):
        ours, theirs = getattr(ort, name)(), getattr(onnxruntime, name)()
        for field in filter(lambda field: field[0] != "_", ours.__slots__):
            assert hasattr(theirs, field)
    for name in ("GraphOptimizationLevel", "ExecutionMode", "ExecutionOrder"):
        for member in getattr(ort, name):
            assert member == int(getattr(getattr(onnxruntime, name), member.name))


def test_threads_and_the_lowest_level_reach_the_compiler(path):
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.enable_cpu_mem_arena = False
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    compiled = ort.InferenceSession(path, sess_options=options)._executable._options
    assert (compiled.threads, compiled.strict) == (1, True)


def test_a_provider_that_is_not_there_is_passed_over_with_a_warning(path):
    with pytest.warns(UserWarning, match="'DmlExecutionProvider' is not available"):
        session = ort.InferenceSession(path, providers=["DmlExecutionProvider", ("CPUExecutionProvider", {})])
    assert session.get_providers() == ["CPUExecutionProvider"]
    assert ort.get_available_providers()[-1] == "CPUExecutionProvider"


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda path: ort.OrtValue.ortvalue_from_numpy(FEED["x"]), "does not have onnxruntime.OrtValue"),
        (lambda path: ort.InferenceSession(path).io_binding(), "InferenceSession.io_binding"),
        (lambda path: ort.SessionOptions().register_custom_ops_library("x"), "register_custom_ops_library"),
        (
            lambda path: ort.SessionOptions().add_session_config_entry("session.set_denormal_as_zero", "1"),
            "denormal",
        ),
        (
            lambda path: ort.InferenceSession(path, ort.SessionOptions(enable_profiling=True)),
            "enable_profiling",
        ),
        (
            lambda path: ort.InferenceSession(path, onnxruntime.SessionOptions()),
            "takes the SessionOptions of",
        ),
        (
            lambda path: ort.InferenceSession(path, None, ["CPUExecutionProvider"], [{"x": 1}]),
            "the option x=1",
        ),
        (lambda path: ort.InferenceSession(path).run(None, FEED | {"w": 1}), "initializer, such as 'w'"),
        (lambda path: ort.InferenceSession(path).run(["q"], FEED), "there is no output 'q'"),
        (
            lambda path: ort.InferenceSession(path).run(None, {"x": FEED["x"]}),
            "no value came for input 'ids'",
        ),
        (lambda path: ort.InferenceSession(path.read_bytes()[:50]), "not a whole ONNX model"),
        (lambda path: ort.InferenceSession(path.with_name("absent")), "cannot read"),
    ],
)
def test_what_is_lacking_or_wrong_is_refused_by_name(path, attempt, message):
    with pytest.raises(ng.NGraphError, match=message):
        attempt(path)


def test_a_program_may_probe_for_what_is_lacking():
    assert not hasattr(ort, "LoraAdapter")


def test_a_warm_session_imports_no_compiler(path, tmp_path):
    script = (
        "import sys, ngraph.frontends.onnx.runtime as ort;"
        "ort.InferenceSession(sys.argv[1]); print('xdsl' in sys.modules)"
    )
    settings = os.environ | {"NGRAPH_CACHE_DIR": str(tmp_path / "cache"), "NGRAPH_VERIFY": "0"}
    starts = [subprocess.check_output([sys.executable, "-c", script, path], env=settings) for _ in range(2)]
    assert [start.strip() for start in starts] == [b"True", b"False"]
