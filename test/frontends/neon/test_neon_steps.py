"""A whole training step: on a short last batch, and in bf16."""

import ml_dtypes
import numpy as np
import pytest

import ngraph as ng
from ngraph.frontends import neon
from ngraph.runtime.executable import Executable
from ngraph.support.targets import find_target

RANDOM = np.random.default_rng(0)


def test_one_compilation_serves_a_short_last_batch(monkeypatch):
    xs = RANDOM.normal(size=(21, 3))
    data = neon.ArrayIterator({"x": xs}, 8)
    inputs = data.make_placeholders()
    layer = neon.Linear(0.5, 1)
    cost = ng.sum(ng.square(layer(inputs["x"])), out_axes=neon.ax.N)
    transformer = ng.transformers.make_transformer()
    step = transformer.computation(neon.GradientDescentMomentum(0.1)(cost), inputs["x"])
    monkeypatch.setattr(Executable, "__init__", lambda *_: pytest.fail("it compiled again"))

    weight = np.full(3, 0.5)
    for batch in data:
        x = batch["x"]
        step(x)
        weight -= 0.1 * 2 * (x @ weight) @ x / len(x)
    np.testing.assert_allclose(transformer.get_tensor_view_value(layer.tensors["weight"])[0], weight, 1e-5)


@pytest.mark.skipif(not find_target("host").multiplies_bf16, reason="this CPU has no bf16 products")
def test_bf16_rounds_the_operands_of_all_three_products_but_not_the_weights():
    def rounded(x):
        return x.astype(ml_dtypes.bfloat16).astype(float)

    N, F, H = ng.make_axis(97, "N"), ng.make_axis(65, "F"), ng.make_axis(80, "H")
    xs, ws, dys = (RANDOM.standard_normal(shape, np.float32) for shape in ((97, 65), (65, 80), (97, 80)))
    x, dy, w = ng.placeholder([N, F]), ng.placeholder([N, H]), ng.variable([F, H], initial_value=ws)
    y = ng.dot(x, w)
    update = ng.assign(w, w - 1e-4 * ng.deriv(y, w, dy))
    transformer = ng.transformers.make_transformer_factory("cpu", precision="bf16")()
    result, dx, _ = transformer.computation([y, ng.deriv(y, x, dy), update], x, dy)(xs, dys)
    np.testing.assert_allclose(result, rounded(xs) @ rounded(ws), atol=1e-4)
    np.testing.assert_allclose(dx, rounded(dys) @ rounded(ws).T, atol=1e-4)
    want = ws - 1e-4 * rounded(xs).T @ rounded(dys)
    np.testing.assert_allclose(transformer.get_tensor_view_value(w), want, atol=5e-7)
