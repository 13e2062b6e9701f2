"""The operators of `ai.onnx.ml`, against ONNX Runtime."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from onnx_domains import assert_close, compare, fails, one_node, refused
from onnx_models import floats, model, node, onnx_runtime

import ngraph as ng

X = np.float32([[0, 0, 0], [-4, 2, 0.5], [-1, -3, -2], [1e15, -0.0, 1]])
INTEGERS = np.int64([[0, -1, 7], [2**40, 2, -1]])
CLASSIFIER = "ai.onnx.ml.LinearClassifier"
REGRESSOR = "ai.onnx.ml.LinearRegressor"
LABELS = "ai.onnx.ml.LabelEncoder"
ONE_HOT = "ai.onnx.ml.OneHotEncoder"


def test_scaler():
    operator = "ai.onnx.ml.Scaler"
    compare(operator, {"X": X}, dynamic={"X": ("N", 3)}, offset=[1.0, -2.0, 0.0], scale=[0.5, 3.0, 0.0])
    compare(operator, {"X": INTEGERS}, offset=[0.5], scale=[2.0])
    compare(operator, {"X": np.float64([2**30 + 1])}, offset=[2.0**30], scale=[2.0])
    refused("offset has 2 numbers", operator, {"X": X}, offset=[1.0, 2.0], scale=[1.0, 2.0])
    refused("no attribute 'mean' in ai.onnx.ml.Scaler", operator, {"X": X}, mean=[1.0])
    refused(r"input 0 \(X\) cannot be float16", operator, {"X": np.float16([1])})


def test_normalizer():
    operator = "ai.onnx.ml.Normalizer"
    for norm in ("MAX", "L1", "L2"):
        compare(operator, {"X": X}, norm=norm)
    compare(operator, {"X": INTEGERS[0]}, norm="L1")
    refused("norm 'L3' is not supported", operator, {"X": X}, norm="L3")
    refused("takes a vector or a matrix", operator, {"X": X[None]})


def test_binarizer():
    compare("ai.onnx.ml.Binarizer", {"X": X}, threshold=0.5)
    proto = one_node("ai.onnx.ml.Binarizer", {"X": INTEGERS}, threshold=-0.5)  # ONNX Runtime takes only f32.
    assert_close(ng.compile(proto)(INTEGERS), [np.int64(INTEGERS >= 0)])


def test_imputer():
    operator = "ai.onnx.ml.Imputer"
    holes = np.where(X < 0, np.nan, X)
    compare(operator, {"X": holes}, imputed_value_floats=[7.0, 8.0, 9.0], replaced_value_float=np.nan)
    compare(operator, {"X": holes}, imputed_value_floats=[7.0])
    compare(operator, {"X": INTEGERS}, imputed_value_int64s=[7, 8, 9], replaced_value_int64=-1)
    refused("takes imputed_value_floats", operator, {"X": X}, imputed_value_int64s=[7])


def test_selecting_and_joining_features():
    extractor = "ai.onnx.ml.ArrayFeatureExtractor"
    compare(extractor, {"X": X}, {"Y": [2, 0, 2]}, dynamic={"X": ("N", 3)})
    compare(extractor, {"X": INTEGERS[0], "Y": [[2], [0]]}, dynamic={"Y": ("N", 1)})
    fails("out of range", extractor, {"X": X, "Y": [-1]})
    vectorizer = "ai.onnx.ml.FeatureVectorizer"
    pieces = {"cut": X, "padded": floats(4, 1), "flattened": floats(4, 2, 2)}
    compare(vectorizer, pieces, inputdimensions=[2, 3, 4])
    refused("a width for each of 3 inputs", vectorizer, pieces, inputdimensions=[2])


def test_one_hot_encoder():
    compare(ONE_HOT, {"X": INTEGERS}, cats_int64s=[7, -1, 2**40])
    compare(ONE_HOT, {"X": np.float32([1.5, -0.5, 9, np.nan])}, cats_int64s=[0, 1])
    compare(ONE_HOT, {"X": [1, 0]}, cats_int64s=[0, 1], zeros=0)
    fails("not among cats_int64s", ONE_HOT, {"X": [1, 2]}, cats_int64s=[0, 1], zeros=0)
    refused("cats_strings is not supported", ONE_HOT, {"X": INTEGERS}, cats_strings=["a"])
    refused("each only once", ONE_HOT, {"X": INTEGERS}, cats_int64s=[1, 1])


def test_label_encoder():
    compare(LABELS, {"X": INTEGERS}, keys_int64s=[-1, 2**40], values_floats=[0.5, 8.0], default_float=3.0)
    compare(LABELS, {"X": np.float32([np.nan, -0.0, 5])}, keys_floats=[0.0, np.nan], values_int64s=[4, 2])
    tensors = {"keys": np.int64([7, 2]), "values": np.float64([0.1, 0.2]), "default": np.float64([9])}
    attributes = {f"{name}_tensor": numpy_helper.from_array(values) for name, values in tensors.items()}
    compare(LABELS, {"X": INTEGERS}, **attributes)
    refused("values_strings is not supported", LABELS, {"X": INTEGERS}, keys_int64s=[1], values_strings=["a"])
    refused(
        "its keys are int64, but its input is float32", LABELS, {"X": X}, keys_int64s=[1], values_int64s=[1]
    )
    refused("1 keys, but 2 values", LABELS, {"X": INTEGERS}, keys_int64s=[1], values_int64s=[1, 2])


def linear(count):
    return {"coefficients": floats(count * 3).tolist(), "intercepts": [0.0] * count}


@pytest.mark.parametrize(
    "count, transform", [(3, "NONE"), (3, "SOFTMAX"), (2, "LOGISTIC"), (1, "NONE"), (1, "LOGISTIC")]
)
def test_linear_classifier(count, transform):
    """The first sample ties all the classes."""
    attributes = linear(count) | {
        "classlabels_ints": [5, -7, 9][: max(count, 2)],
        "post_transform": transform,
    }
    compare(CLASSIFIER, {"X": X}, dynamic={"X": ("N", 3)}, outputs="label scores", **attributes)


def test_linear_regressor():
    compare(REGRESSOR, {"X": X}, coefficients=floats(6).tolist(), intercepts=[1.0, -2.0], targets=2)
    compare(REGRESSOR, {"X": X[1]}, coefficients=floats(3).tolist())
    refused("coefficients for 2 features, but its input has 3", REGRESSOR, {"X": X}, coefficients=[1.0, 2.0])
    refused("3 coefficients among 2 scores", REGRESSOR, {"X": X}, targets=2, **linear(1))
    refused(
        "post_transform 'PROBIT' is not supported", REGRESSOR, {"X": X}, post_transform="PROBIT", **linear(1)
    )


def pipeline(labels):
    """Return a scaler and a logistic regression, as skl2onnx writes them."""
    has_strings = isinstance(labels[0], str)
    classes = {"classlabels_strings" if has_strings else "classlabels_ints": labels}
    keys = {"classlabels_strings" if has_strings else "classlabels_int64s": labels}
    ml = {"domain": "ai.onnx.ml"}
    nodes = [
        node("Scaler", "X", "scaled", offset=[1.0], scale=[0.5], **ml),
        node(
            "LinearClassifier",
            "scaled",
            "label scores",
            post_transform="SOFTMAX",
            **linear(3),
            **classes,
            **ml,
        ),
        node("ZipMap", "scores", "probability", **keys, **ml),
    ]
    proto = model(nodes, {"X": ("N", 3)}, outputs=["label", "probability"])
    proto.opset_import.append(helper.make_opsetid("ai.onnx.ml", 1))
    key_type = onnx.TensorProto.STRING if has_strings else onnx.TensorProto.INT64
    one_map = helper.make_map_type_proto(key_type, helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, []))
    proto.graph.output[1].type.CopyFrom(helper.make_sequence_type_proto(one_map))
    return proto


def test_zip_map_gives_a_column_for_each_label():
    labels = [9, 2, 5]
    compiled = ng.compile(pipeline(labels))
    predicted, maps = onnx_runtime(pipeline(labels), {"X": X})
    assert_close(compiled(X), [predicted, np.float32([[row[label] for label in labels] for row in maps])])
    assert compiled.outputs[1].kind == "tensor"
    assert compiled.outputs[1].shape == ("N", 3)


def test_string_labels_are_refused_only_if_they_are_needed():
    proto = pipeline(["cat", "dog", "eel"])
    with pytest.raises(ng.NGraphError, match=r"classlabels_strings is not supported.*outputs="):
        ng.load(proto)
    _, maps = onnx_runtime(proto, {"X": X})
    assert_close(ng.compile(proto, outputs="probability")(X), [np.float32([[*row.values()] for row in maps])])


def test_tree_ensembles_are_refused():
    refused(
        r"not supported:\s+ai.onnx.ml.TreeEnsembleClassifier", "ai.onnx.ml.TreeEnsembleClassifier", {"X": X}
    )
