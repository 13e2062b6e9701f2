"""Running sums and scatter-adds do not drift."""

import numpy as np
import pytest
from onnx_models import model, node

import ngraph as ng

pytestmark = [pytest.mark.on_devices, pytest.mark.usefixtures("transformer")]


@pytest.mark.parametrize("length", [240_000, "T"])
def test_a_long_running_sum(length):
    x = np.full(240_000, 220 / 24000, np.float32)
    (got,) = ng.compile(model([node("CumSum", "x axis")], {"x": [length]}, {"axis": np.array(0)}))(x)
    np.testing.assert_allclose(got, np.cumsum(x, dtype=np.float64), rtol=1e-7)
    assert got[-1] == 2200


@pytest.mark.parametrize("length", [1_000_000, "T"])
def test_a_million_updates_of_two_elements(length):
    nodes = [node("Cast", "x", "ids", to=7), node("ScatterElements", "zeros ids updates", reduction="add")]
    proto = model(nodes, {"x": [length], "updates": [length]}, {"zeros": np.zeros(2, np.float32)})
    (got,) = ng.compile(proto)(np.arange(1_000_000) % 2, np.full(1_000_000, 0.1, np.float32))
    np.testing.assert_allclose(got, [50_000, 50_000], rtol=1e-6)
