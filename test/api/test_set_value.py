"""Setting a variable from Python, with `Transformer.set_value`."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from graph_checks import BF16
from onnx_models import single

import ngraph as ng

A, B = ng.make_axis(2, "A"), ng.make_axis(3, "B")
VALUES = np.arange(6.0).reshape(2, 3)


@pytest.mark.on_devices
def test_a_value_is_set_before_or_after_compiling(transformer):
    w = ng.variable([A, B], BF16, initial_value=7)
    count = ng.persistent_tensor((), np.int32)
    given = VALUES.astype(BF16)
    transformer.set_value(w, given)
    given[:] = 0
    step = transformer.computation(ng.sequential([ng.assign(count, count + 1), w * count]))
    np.testing.assert_array_equal(step().astype(float), VALUES)
    transformer.set_value(w, np.asfortranarray(-VALUES))
    transformer.set_value(count, 3)
    np.testing.assert_array_equal(step().astype(float), -4 * VALUES)
    assert transformer.get_tensor_view_value(count) == 4


def test_a_value_that_does_not_fit_changes_nothing(transformer):
    w = ng.variable([A, B], np.int8, initial_value=7)
    for message, target, value in [
        (r"expected int8\[2, 3\], but got int64\[3, 2\]", w, np.zeros((3, 2), int)),
        (r"expected int8\[2, 3\]", w, 0),
        ("floats are never rounded", w, VALUES),
        ("holds 300", w, np.full((2, 3), 300)),
        ("takes a variable", w + 1, VALUES),
        ("takes a variable", ng.placeholder([A, B]), VALUES),
        ("needs a length", ng.variable(ng.make_axis()), [1]),
    ]:
        with pytest.raises(ng.NGraphError, match=message):
            transformer.set_value(target, value)
    assert (transformer.get_tensor_view_value(w) == 7).all()
    transformer.close()
    with pytest.raises(ng.NGraphError, match="closed"):
        transformer.set_value(w, VALUES.astype(int))


def test_setting_a_value_does_not_hide_a_new_seed(transformer):
    w = ng.variable(A)
    draw = transformer.computation(ng.uniform(w, 0, 1))
    ng.seed(1)
    first = draw()
    ng.seed(1)
    transformer.set_value(w, [1, 2])
    second = draw()
    ng.seed(None)
    np.testing.assert_array_equal(first, second)


def test_a_call_never_sees_half_of_a_value(transformer):
    w = ng.variable(ng.make_axis(200_000))
    spread = transformer.computation(ng.max(w) - ng.min(w))

    def set_and_call(number):
        transformer.set_value(w, np.full(w.shape, number, np.float32))
        return spread()

    with ThreadPoolExecutor(4) as pool:
        assert not any(pool.map(set_and_call, range(100)))


def test_setting_a_models_parameter_makes_its_loaded_weights_stale(transformer):
    source, _ = single("Mul", np.float32(VALUES), np.float32(VALUES))
    model = ng.load(source)
    x = ng.placeholder([A, B])
    frozen = transformer.computation(model(x), x)
    (w,) = model(x, trainable=True)[0].variables()
    frozen(VALUES)
    transformer.set_value(w, VALUES + 1)
    with pytest.raises(ng.NGraphError, match="with_weights"):
        frozen(VALUES)
    (y,) = ng.compile(model.with_weights(transformer), device="reference")(VALUES)
    np.testing.assert_array_equal(y, VALUES * (VALUES + 1))
