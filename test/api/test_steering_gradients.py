"""`ng.custom_gradient`, `ng.checkpoint`, and the values that a backward pass computes again by itself."""

import numpy as np
import pytest

import ngraph as ng

pytestmark = pytest.mark.on_devices(one_in=3)

N, F, H = ng.make_axis(512, "N"), ng.make_axis(32, "F"), ng.make_axis(256, "H")
X = np.array([-3.0, -0.4, 0.6, 2.0])
A = ng.make_axis(4, "A")


def compiled(results, *parameters):
    return ng.transformers.make_transformer().computation(results, *parameters)


def total(x):
    return ng.sum(x, out_axes=())


@ng.custom_gradient
def clipping_gradient(x, limit=1):
    return x, lambda dy: ng.maximum(ng.minimum(dy, limit), -limit)


@ng.custom_gradient
def product_and_exp(x, y):
    power = ng.exp(x)
    return {"product": x * y, "exp": power}, lambda d: (2 * d["product"] * y + d["exp"] * power, None)


def test_a_custom_gradient_replaces_only_its_own_path():
    x = ng.placeholder([A])
    loss = total(ng.square(clipping_gradient(x, limit=1.5)) + 10 * x)
    value, gradient = compiled([loss, ng.deriv(loss, x)], x)(X)
    assert value == pytest.approx((X**2 + 10 * X).sum())
    np.testing.assert_allclose(gradient, np.clip(2 * X, -1.5, 1.5) + 10, 1e-6)
    np.testing.assert_allclose(compiled(clipping_gradient(x), x)(X), X, 1e-6)


def test_several_arguments_and_results_and_a_second_derivative():
    x, y = ng.placeholder([A]), ng.placeholder([A])
    results = product_and_exp(x, y)
    loss = total(results["product"] + results["exp"])
    first = ng.deriv(loss, x)
    only_exp = ng.deriv(total(results["exp"]), x)
    got = compiled([first, ng.deriv(loss, y), only_exp, ng.deriv(total(first), x)], x, y)(X, X + 1)
    np.testing.assert_allclose(got, [2 * (X + 1) + np.exp(X), 0 * X, np.exp(X), np.exp(X)], 1e-5)


def test_a_custom_gradient_in_a_loop():
    x = ng.placeholder([A])
    last, _ = ng.scan(lambda h, each: (3 * clipping_gradient(h) + each, None), 0, x, A)
    np.testing.assert_allclose(compiled(ng.deriv(last, x), x)(X), 1)


def test_a_variable_that_the_function_takes_from_outside_is_refused():
    x, w = ng.placeholder([A]), ng.variable([A], initial_value=2)
    loss = total(ng.custom_gradient(lambda x: (x * w, lambda dy: dy * w))(x))
    np.testing.assert_allclose(compiled(ng.deriv(loss, x), x)(X), 2)
    with pytest.raises(ng.NGraphError, match="pass that by position"):
        compiled(ng.deriv(loss, w), x)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x, "must return its result, and a function"),
        (lambda x: (x, lambda dy: (dy, dy)), "has 1 positional arguments, but got 2 gradients"),
        (lambda x: (x, lambda dy: dy * ng.constant(1, [F])), "has the extra axis 'F'"),
    ],
)
def test_a_wrong_gradient_is_refused(function, message):
    with pytest.raises(ng.NGraphError, match=message):
        ng.custom_gradient(function)(ng.placeholder([A]))


def test_checkpoints_give_the_same_gradients_in_less_memory():
    random = np.random.default_rng(0)
    start = random.normal(size=(512, 32))
    layers = [[random.normal(size=shape) / 16 for shape in ((32, 256), (256, 32))] for _ in range(8)]

    hs, want = [start], np.ones_like(start)
    for up, down in layers:
        hs.append(hs[-1] + np.tanh(hs[-1] @ up) @ down)
    for h, (up, down) in zip(hs[-2::-1], layers[::-1], strict=True):
        by_up = h.T @ (inner := (want @ down.T) * (1 - np.tanh(h @ up) ** 2))
        want = want + inner @ up.T

    arenas = []
    for wrap in (lambda function: function, ng.checkpoint):
        h = x = ng.placeholder([N, F])
        weights = [
            (ng.variable([F, H], initial_value=a), ng.variable([H, F], initial_value=b)) for a, b in layers
        ]
        for up, down in weights:
            h = wrap(lambda h, up=up, down=down: h + ng.dot(ng.tanh(ng.dot(h, up)), down))(h)
        loss = total(h)
        step = compiled([ng.deriv(loss, each) for each in (x, *(w for pair in weights for w in pair))], x)
        got = step(start)
        np.testing.assert_allclose(got[0], want, atol=1e-4)
        np.testing.assert_allclose(got[1], by_up, atol=2e-3)
        arenas.append(step.stats.arena_bytes)
    assert arenas[1] < arenas[0] / 2


def test_a_checkpoint_draws_and_assigns_once():
    x, calls = ng.placeholder([H]), ng.persistent_tensor(())

    @ng.checkpoint
    def noisy(x):
        return ng.sequential([ng.assign(calls, calls + 1), ng.exp(x * ng.uniform(x)) + 1])

    y = noisy(x)
    value, gradient, count = compiled([y, ng.deriv(total(y), x), calls], x)(np.ones(256))
    np.testing.assert_allclose(gradient, np.log(value - 1) * (value - 1), atol=1e-5)
    assert count == 1


def test_a_loop_in_a_checkpoint_and_a_checkpoint_in_a_loop():
    x = ng.placeholder([A])
    cell = ng.checkpoint(lambda h, each: (h * ng.exp(ng.sin(each)), None))
    last = ng.checkpoint(lambda x: ng.scan(cell, 1, x, A)[0] * 2)(x)
    want = 2 * np.exp(np.sin(X).sum()) * np.cos(X)
    np.testing.assert_allclose(compiled(ng.deriv(last, x), x)(X), want, 1e-5)


@pytest.mark.cpu_only
def test_a_large_cheap_value_is_not_kept():
    rows = ng.make_axis(4096, "N")
    h = x = ng.placeholder([rows, H])
    weights = [ng.variable([H, ng.make_axis(256, "K")], initial_value=np.eye(256)) for _ in range(8)]
    for w in weights:
        h = ng.cast_axes(ng.dot(ng.gelu(h), w), [rows, H])
    loss = total(h)
    updates = ng.doall(ng.assign(w, w - 1e-3 * ng.deriv(loss, w)) for w in weights)
    transformer = ng.transformers.make_transformer_factory("cpu")()
    step = transformer.computation(updates, x)
    step(np.full((4096, 256), 10))  # GELU is the identity there.
    for w in weights:
        np.testing.assert_allclose(transformer.get_tensor_view_value(w), np.eye(256) - 40.96, 1e-4)
    assert step.stats.arena_bytes < 12 * 4096 * 256 * 4  # Each layer would otherwise keep two tensors.
