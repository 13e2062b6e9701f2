"""ONNX's scatters and sorts, and the operators whose size depends on the data."""

import numpy as np
import pytest
from onnx_models import (
    assert_matches_onnx_runtime,
    assert_refused,
    cases,
    check,
    check_free,
    floats,
    indices,
    ints,
    model,
    node,
    run_single,
)

import ngraph as ng

pytestmark = pytest.mark.on_devices(one_in=6)

F32 = np.float32
X = floats(5, 19, 67)
TIED = (floats(3, 1031) * 9).round()


@pytest.mark.parametrize("reduction", ["none", "add", "mul", "max", "min"])
@cases(
    "operator, chosen, updates, attributes",
    ("ScatterElements", indices(19, 4, 41, 67), floats(4, 41, 67), {"axis": 1}),
    ("ScatterND", indices(5, 7, 3, 2), floats(7, 3, 67), {}),
)
def test_scatters_with_repeats(operator, chosen, updates, attributes, reduction):
    check(operator, X, chosen, updates, fed=3, reduction=reduction, **attributes)


@cases(
    "operator, operands, attributes",
    ("Scatter", [X, indices(5, 1, 19, 67), floats(1, 19, 67)], {"opset": 9}),
    ("ScatterND", [X > 0, indices(5, 41, 3), floats(41) > 0], {}),
    ("TensorScatter", [floats(2, 3, 37, 8), floats(2, 3, 5, 8), ints(0, 31)], {"opset": 24}),
    ("OneHot", [indices(40, 5, 19), np.int64(37), F32([-1, 2])], {"axis": 1}),
    ("EyeLike", [X[0]], {"k": -3}),
    ("ReverseSequence", [X, ints(19, 1, 7, 2, 18)], {"batch_axis": 0, "time_axis": 1}),
    ("TopK", [X], {"opset": 9, "k": 3, "axis": 1, "results": 2}),
    *(("TopK", [TIED, ints(k)], {"results": 2, "largest": k % 2}) for k in (0, 1, 5, 50, 1031)),
    ("TopK", [indices(2**62, 50_257), ints(40)], {"results": 2}),
    ("NonZero", [X > 1], {}),
    ("NonZero", [X * 0], {}),
    ("Compress", [X, floats(17) > 0], {"axis": 1, "fed": 2}),
    ("Compress", [X, floats(5001) > 0], {"fed": 2}),
    *(("Unique", [TIED + 0], {"results": 4, "sorted": order}) for order in (0, 1)),
    *(("Unique", [indices(2, 3, 131)], {"results": 4, "sorted": order, "axis": 1}) for order in (0, 1)),
)
def test_against_onnx_runtime(operator, operands, attributes):
    check(operator, *operands, **attributes)


def detections(images, count):
    return [np.abs(floats(images, count, 4)) + F32([0, 0, 1, 1]), floats(images, 3, count)]


@cases(
    "limits, attributes",
    ([ints(20), F32([0.5]), F32([0.3])], {}),
    ([ints(2**62), F32([0.2])], {"center_point_box": 1}),
    ([ints(5), F32([0.5]), F32([99])], {}),
)
def test_non_max_suppression(limits, attributes):
    calls = ([*detections(*size), *limits] for size in [(2, 301), (1, 1), (3, 37)])
    check_free("NonMaxSuppression", [["N", "B", 4], ["N", 3, "B"]], *calls, **attributes)


def test_non_max_suppression_looks_past_a_crowd_of_better_boxes():
    boxes, scores = detections(1, 400)
    boxes[:, 100:] += 10 * np.arange(300, dtype=F32)[:, None]
    boxes[:, :100] = boxes[:, :1]
    scores[:, 1, :100] += 50
    check("NonMaxSuppression", boxes, scores, ints(6), F32([0.5]), fed=2)


@pytest.mark.parametrize("mode", ["constant", "edge"])
def test_pads_that_are_fed_are_checked(mode):
    proto = model([node("Pad", "x pads", mode=mode)], {"x": ["N", "T"], "pads": ints(0, 0, 0, 0)})
    x = floats(3, 5)
    amounts = [ints(1, 2, 0, 3), ints(-1, 2, 1, -3), ints(0, 0, 0, 0)]
    compiled = assert_matches_onnx_runtime(proto, *({"x": x, "pads": pads} for pads in amounts))
    for pads in (ints(0, 2**63 - 1, 0, 2**63 - 1), ints(-5, 0, 0, 0)):
        with pytest.raises(ng.NGraphError, match="the pads are too large, or cut off more"):
            compiled(x, pads)


def test_k_may_change_from_call_to_call():
    calls = ([(floats(2, n) * 9).round(), ints(k)] for n, k in [(1031, 7), (5, 5), (300, 0), (67, 33)])
    check_free("TopK", [[2, "T"], [1]], *calls, results=2)


@cases("operator, results", ("NonZero", 1), ("Unique", 4))
def test_free_lengths(operator, results):
    calls = ([indices(5, n, t)] for n, t in [(3, 67), (1, 1), (2, 500)])
    check_free(operator, [["N", "T"]], *calls, results=results)


def test_what_is_selected_can_be_computed_with():
    nodes = [
        node("Greater", "score zero", "kept"),
        node("NonZero", "kept", "columns"),
        node("Transpose", "columns", "places"),
        node("GatherND", "x places", "rows"),
        node("MatMul", "rows w", "product"),
        node("Softmax", "product", "updates"),
        node("ScatterND", "x places updates"),
    ]
    proto = model(
        nodes, {"x": ["N", 19], "score": ["N"]}, {"zero": F32(0), "w": floats(19, 19)}, ["y", "updates"]
    )
    feeds = ({"x": floats(n, 19), "score": floats(n) + shift} for n, shift in [(67, 0), (5, -9), (300, 9)])
    assert assert_matches_onnx_runtime(proto, *feeds).stats.compilations == 1


def test_a_mask_is_counted_once():
    nodes = [node("NonZero", "mask", "a"), node("NonZero", "mask", "b"), node("Add", "a b")]
    assert str(ng.load(model(nodes, {"mask": ["N"]}))).count("axes.measure") == 1


def test_nan_ranks_above_every_number():
    assert np.isnan(run_single("TopK", F32([1, np.inf, np.nan, 3]), ints(2), results=2)).tolist() == [
        True,
        False,
    ]


@cases(
    "operator, operands, attributes, message",
    ("TopK", [X, ints(68)], {"fed": 2, "results": 2}, "k must be from 0 to the length"),
    ("ScatterND", [X, ints(5)[None], X[:1]], {"fed": 3}, "out of range"),
    ("ScatterND", [X, ints(1)[None], X[:2]], {}, "the updates must have the shape"),
    ("ScatterND", [X, ints(1)[None], X[:1]], {"opset": 16, "reduction": "max"}, "'max' is not supported"),
    ("Compress", [X, np.ones(6, bool)], {"axis": 0, "fed": 2}, "out of range"),
    ("ReverseSequence", [X, np.full(19, 6)], {"fed": 2}, "lengths must be from 0 to 5"),
    ("NonMaxSuppression", [*detections(1, 5), ints(1), F32([2])], {"fed": 4}, "must be from 0 to 1"),
)
def test_refusals(operator, operands, attributes, message):
    assert_refused(message, operator, *operands, **attributes)
