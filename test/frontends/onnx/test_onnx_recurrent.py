"""ONNX's RNN, GRU and LSTM."""

import numpy as np
import pytest
from onnx_models import assert_refused, assert_same, cases, check, check_free, floats, run_single

pytestmark = pytest.mark.on_devices(one_in=6)

GATES, UNITS, FEATURES = {"RNN": 1, "GRU": 3, "LSTM": 4}, 37, 19


def layer(operator, steps=11, batch=3, directions=1):
    rows = GATES[operator] * UNITS
    weights = [floats(directions, rows, columns) / 7 for columns in (FEATURES, UNITS)]
    return [floats(steps, batch, FEATURES), *weights, floats(directions, 2 * rows) / 3]


def options(operator, **more):
    return {"hidden_size": UNITS, "results": 3 if operator == "LSTM" else 2, **more}


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize("operator", GATES)
def test_with_lengths_and_first_states(operator, direction):
    count = 2 if direction == "bidirectional" else 1
    states = [floats(count, 3, UNITS, seed=i) for i in range(2 if operator == "LSTM" else 1)]
    operands = *layer(operator, directions=count), np.int32([11, 0, 6]), *states
    check(operator, *operands, fed=7, **options(operator, direction=direction))


@cases(
    "operator, more, attributes",
    ("GRU", [], {"linear_before_reset": 1}),
    ("GRU", [], {"clip": 0.5, "opset": 7}),
    ("RNN", [], {"activations": ["LeakyRelu"], "activation_alpha": [0.2]}),
    ("LSTM", [None, None, None, floats(1, 3 * UNITS)], {}),
    ("LSTM", [], {"input_forget": 1, "clip": 0.7}),
    (
        "LSTM",
        [],
        {
            "activations": ["HardSigmoid", "Softsign", "Relu"],
            "activation_alpha": [0.3],
            "activation_beta": [0.4],
        },
    ),
)
def test_variants(operator, more, attributes):
    check(operator, *layer(operator), *more, **options(operator, **attributes))


@pytest.mark.parametrize("operator", GATES)
def test_any_number_of_steps_compiles_once(operator):
    calls = (layer(operator, steps, batch, 2) for steps, batch in [(11, 3), (1, 1), (130, 2)])
    check_free(operator, [["T", "N", FEATURES]], *calls, **options(operator, direction="bidirectional"))


@pytest.mark.parametrize(("name", "x", "want"), [("Softplus", -30, np.exp(-30)), ("Elu", -1e-9, -1e-9)])
def test_activations_keep_small_values(name, x, want):
    one = np.ones((1, 1, 1), np.float32)
    y = run_single("RNN", x * one, one, one, hidden_size=1, activations=[name])
    np.testing.assert_allclose(y.ravel(), [want], rtol=1e-5)


def test_the_batch_may_come_first():
    x, *weights = layer("LSTM")
    usual = run_single("LSTM", x, *weights, **options("LSTM"))
    first = run_single("LSTM", x.swapaxes(0, 1), *weights, **options("LSTM", layout=1))
    assert_same([first], [usual.transpose(2, 0, 1, 3)])


@cases(
    "more, attributes, message",
    ([], {"direction": "bidirectional"}, r"W must have the shape \[2, 111, 19\]"),
    ([], {"activations": ["Tanh", "Cosh"]}, "there is no activation 'Cosh'"),
    ([np.int32([1, 12, 1])], {"fed": 5}, "lengths must be from 0 to 11"),
)
def test_refusals(more, attributes, message):
    assert_refused(message, "GRU", *layer("GRU"), *more, **options("GRU", **attributes))
