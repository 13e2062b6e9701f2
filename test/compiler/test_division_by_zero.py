"""An integer division by zero fails the call, as an index out of range does."""

import numpy as np
import pytest
from onnx_models import parsed, run_single

import ngraph as ng

pytestmark = [pytest.mark.on_devices, pytest.mark.usefixtures("transformer")]


@pytest.mark.parametrize("fed", [1, 2], ids=["stored", "fed"])
@pytest.mark.parametrize("operator, dtype", [("Div", np.int64), ("Div", np.uint8), ("Mod", np.int32)])
def test_the_node_is_named(operator, dtype, fed):
    divisors = np.ones(67, dtype)
    divisors[65] = 0
    with pytest.raises(ng.NGraphError, match=rf"\({operator}\): an integer is divided by zero"):
        run_single(operator, np.arange(67, dtype=dtype), divisors, fed=fed)


def test_a_failed_call_changes_no_variable(transformer):
    axis = ng.make_axis(19, "F")
    divisor, total = ng.placeholder([axis], np.int32), ng.variable([axis], np.int32, 100)
    step = transformer.computation(ng.assign(total, total // divisor), divisor)
    step(np.full(19, 7))
    with pytest.raises(ng.NGraphError, match="divided by zero"):
        step(np.arange(19)[::-1])
    assert transformer.get_tensor_view_value(total).tolist() == [14] * 19


def test_a_division_that_never_runs_does_not_fail():
    proto = parsed(
        """g(int64 steps, int64[2] a, int64[2] b) => (int64[2] y) {
            y = Loop(steps, , a)
            <body = step(int64 i, bool go, int64[2] before) => (bool on, int64[2] after) {
                on = Identity(go)
                share = Div(a, b)
                after = Add(before, share)
            }>
        }"""
    )
    compiled = ng.compile(proto)
    assert compiled(0, [6, 8], [2, 0])[0].tolist() == [6, 8]
    assert compiled(2, [6, 8], [2, 4])[0].tolist() == [12, 12]
    with pytest.raises(ng.NGraphError, match="divided by zero"):
        compiled(1, [6, 8], [2, 0])


def test_a_negative_power_of_zero_is_a_division_by_zero(transformer):
    base, exponent = (ng.placeholder([ng.make_axis(3, "F")], np.int32) for _ in range(2))
    power = transformer.computation(base**exponent, base, exponent)
    assert power([0, 2, -1], [0, -1, -3]).tolist() == [1, 0, -1]
    with pytest.raises(ng.NGraphError, match="divided by zero"):
        power([3, 0, 1], [1, -1, 1])


def test_onnxs_negative_power_of_zero_is_refused():
    with pytest.raises(ng.NGraphError, match="divided by zero"):
        run_single("Pow", np.int32([0, 2]), np.int32([-1, 2]), fed=2)
