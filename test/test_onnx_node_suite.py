"""ONNX's own node tests, as far as they use supported operators and element types."""

import re
import warnings

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases
from onnx_models import onnx_runtime

import ngraph as ng
from ngraph.frontends.onnx.importer import TRANSLATIONS
from ngraph.frontends.onnx.schemas import OLDEST_OPSET
from ngraph.support.dtypes import NAMES, kind_of

TYPES = {onnx.helper.np_dtype_to_tensor_dtype(dtype) for dtype in NAMES}

# The position from which an operator's inputs must be known when compiling.
KNOWN_FROM = {
    **dict.fromkeys(["ConstantOfShape", "Range"], 0),
    **dict.fromkeys(["Reshape", "Squeeze", "Unsqueeze", "Expand", "Tile", "Split", "Slice", "Pad"], 1),
    **{name: 1 for name in TRANSLATIONS if name.startswith("Reduce")},
    "Dropout": 1,
}

REFUSALS = {
    r"batchnorm_.*_training_mode|training_dropout.*": "export the model for inference",
    r"(edge|reflect|wrap)_pad|negative_pad_(axes|reflect|wrap)": "mode '.*' is not supported, only constant",
    r"maxpool_with_argmax.*": "its optional output 'z' is not supported",
}

# These graphs spell out 1 + erf(x) and log(1 + x), which cancel, but expect the exact function's digits.
CANCELLING = r"geglu(_approximate_none|_b?float16)?_expanded|logsoftmax_small_log_probability.*_expanded.*"

# This case and onnx.reference count what ceil_mode adds as padding. The specification does not say, and
# we follow ONNX Runtime, which does not count it.
DISPUTED = "averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"


def is_supported(case):
    graph = case.model.graph
    types = [value.type.tensor_type.elem_type for value in (*graph.input, *graph.output)]
    return TYPES.issuperset(types) and all(n.op_type in TRANSLATIONS and not n.domain for n in graph.node)


def supported_cases():
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")  # Some cases overflow on purpose.
        return {
            case.name.removeprefix("test_"): case for case in collect_testcases(None) if is_supported(case)
        }


CASES = supported_cases()
REFUSED = {name: why for names, why in REFUSALS.items() for name in CASES if re.fullmatch(names, name)}


def as_array(value):
    return numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)


def shape_inputs(graph):
    names = set()
    for node in reversed(graph.node):
        if node.op_type not in ("Shape", "Size") and names.intersection(node.output):
            names.update(node.input[: 1 if node.op_type == "CastLike" else None])
        names.update(node.input[KNOWN_FROM.get(node.op_type, len(node.input)) :])
    return names


def check(name):
    case = CASES[name]
    atol = 1e-6 if re.fullmatch(CANCELLING, name) else case.atol
    if re.fullmatch(r"logsoftmax_small.*float16.*_expanded.*", name):
        atol = np.finfo(np.float16).eps  # The graph rounds 1 + x to f16 before it takes the log.
    for inputs, outputs in case.data_sets:
        model = onnx.ModelProto.FromString(case.model.SerializeToString())
        # A case has the opset in which its operator last changed, so it holds in later ones too.
        model.opset_import[0].version = max(model.opset_import[0].version, OLDEST_OPSET)
        feed = {value.name: as_array(values) for value, values in zip(model.graph.input, inputs, strict=True)}
        for known in sorted(shape_inputs(model.graph).intersection(feed)):
            model.graph.initializer.append(numpy_helper.from_array(feed.pop(known), known))
        results = ng.compile(model, device="cpu", threads=1)(**feed)
        expected = onnx_runtime(model, feed) if name == DISPUTED else map(as_array, outputs)
        for got, want in zip(results, expected, strict=True):
            if kind_of(want.dtype) == "f":
                assert got.dtype == want.dtype
                np.testing.assert_allclose(
                    got.astype(float), want.astype(float), case.rtol, atol, strict=True
                )
            else:
                np.testing.assert_array_equal(got, want, strict=True)


@pytest.mark.parametrize("name", sorted(CASES.keys() - REFUSED.keys()))
def test_matches(name):
    check(name)


@pytest.mark.parametrize("name", sorted(REFUSED))
def test_is_refused(name):
    with pytest.raises(ng.NGraphError, match=REFUSED[name]):
        check(name)


def test_every_operator_has_a_case():
    passing = [case for name, case in CASES.items() if name not in REFUSED]
    assert {node.op_type for case in passing for node in case.model.graph.node} == set(TRANSLATIONS)
