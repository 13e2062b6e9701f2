"""The gradient of long attention, which goes in blocks of queries, against finite differences."""

import numpy as np
import pytest

import ngraph as ng

pytestmark = pytest.mark.on_devices(one_in=4)

H, G, D = ng.make_axis(2, "H"), ng.make_axis(2, "G"), ng.make_axis(8, "D")
RANDOM = np.random.default_rng(0)


def formula(q, k, v, bias=0, causal=False, window=None, soft_cap=None, factors=1):
    scores = np.einsum("hgqd,hkd->hgqk", q, k) / np.sqrt(8)
    if soft_cap:
        scores = soft_cap * np.tanh(scores / soft_cap)
    queries, keys = scores.shape[-2:]
    behind = np.arange(queries)[:, None] + keys - queries - np.arange(keys)
    is_seen = (behind >= 0) & (behind < (window or keys + 1)) if causal else True
    powers = np.exp(scores + bias) * is_seen
    weights = powers / np.maximum(powers.sum(-1, keepdims=True), 1e-300)
    return np.einsum("hgqk,hkf->hgqf", weights * factors, v)


def assert_gradients(loss, values, gradients):
    """Compare each gradient with the loss's central differences along a few random directions."""
    for position, gradient in enumerate(gradients):
        for _ in range(3):
            step = RANDOM.normal(size=gradient.shape) * 1e-6
            ends = [
                [x + sign * step if n == position else x for n, x in enumerate(values)] for sign in (1, -1)
            ]
            want = (loss(*ends[0]) - loss(*ends[1])) / 2
            assert abs((gradient * step).sum() - want) <= 1e-4 * np.linalg.norm(gradient * step) + 1e-14


def draw(x, **lengths):
    shape = [axis.length or lengths[axis.name] for axis in x.axes]
    return RANDOM.normal(size=shape).astype(np.float32).astype(float)


def inputs(queries, keys, features=8):
    Q, K, F = ng.make_axis(queries, "Q"), ng.make_axis(keys, "K"), ng.make_axis(features, "F")
    return Q, K, [ng.placeholder(axes) for axes in ([H, G, Q, D], [H, K, D], [H, K, F], [H, G, Q, F])]


def compiled(results, *parameters):
    return ng.transformers.make_transformer().computation(results, *parameters)


@pytest.mark.parametrize(
    "form", [{}, {"causal": True}, {"causal": True, "window": 50, "soft_cap": 2.0}], ids=str
)
@pytest.mark.parametrize("is_static", [False, True])
def test_with_a_bias(form, is_static):
    sizes = [(256, 300)] if is_static else [(300, 300), (129, 400), (290, 100), (5, 5), (0, 3), (140, 0)]
    Q, K, (q, k, v, seed) = inputs(*(sizes[0] if is_static else (None, None)))
    bias = ng.placeholder([Q, K])
    options = {name: form[name] for name in form if name != "causal"}
    y = ng.attention(q, k, v, D, K, bias=bias, causal_axis=Q if form else None, **options)
    gradients = compiled([ng.deriv(y, x, seed) for x in (q, k, v, bias)], q, k, v, bias, seed)
    for queries, keys in sizes:
        *values, dy = (draw(x, Q=queries, K=keys) for x in (q, k, v, bias, seed))
        assert_gradients(lambda *xs, dy=dy: (formula(*xs, **form) * dy).sum(), values, gradients(*values, dy))


@pytest.mark.parametrize("length", [40, 200])
def test_dropout_drops_the_same_weights_in_both_passes(length):
    # The first features of the values are an identity matrix, so the result shows the weights.
    Q, K, (q, k, v, seed) = inputs(length, length, features=length + 8)
    y = ng.axes_with_order(ng.attention(q, k, v, D, K, causal_axis=Q, dropout=0.25), seed.axes)
    step = compiled([y, *(ng.deriv(y, x, seed) for x in (q, k, v))], q, k, v, seed)
    *values, dy = map(draw, (q, k, v, seed))
    values[2][..., :length] = np.eye(length)
    result, *gradients = step(*values, dy)
    is_kept = result[..., :length] > 0
    assert is_kept[..., np.tri(length, dtype=bool)].mean() == pytest.approx(0.75, abs=0.03)
    assert (is_kept[0, 0] != is_kept[1, 1]).any()
    np.testing.assert_allclose(result, formula(*values, causal=True, factors=is_kept / 0.75), atol=2e-5)
    assert_gradients(
        lambda *xs: (formula(*xs, causal=True, factors=is_kept / 0.75) * dy).sum(), values, gradients
    )
    assert not np.array_equal(step(*values, dy)[0], result)


def spelled_out(q, k, v, K):
    scores = ng.dot(q, k, reduction_axes=D) / np.sqrt(8)
    return scores, ng.dot(ng.softmax(scores, K), v, reduction_axes=K)


def test_a_gradient_by_the_scores_and_by_a_tensor_that_is_both_keys_and_values():
    Q, K, (q, k, _, _) = inputs(150, 20)
    scores, y = spelled_out(q, k, k, K)
    loss = ng.sum(y * y, out_axes=())
    values = [draw(q), draw(k)]
    by_scores = ng.axes_with_order(ng.deriv(loss, scores), [H, G, Q, K])
    gradients = compiled([ng.deriv(loss, q), ng.deriv(loss, k), by_scores], q, k)(*values)
    offsets = np.zeros(gradients[2].shape)
    assert_gradients(lambda q, k, bias: (formula(q, k, k, bias) ** 2).sum(), [*values, offsets], gradients)


def test_a_second_derivative():
    Q, K, (q, k, v, seed) = inputs(140, 140)
    y = ng.attention(q, k, v, D, K, causal_axis=Q)
    direction = ng.placeholder(q.axes)
    slope = ng.sum(ng.deriv(y, q, seed) * direction, out_axes=())
    *values, dy, dq = map(draw, (q, k, v, seed, direction))
    gradients = compiled([ng.deriv(slope, x) for x in (q, k, v)], q, k, v, seed, direction)(*values, dy, dq)

    def complex_step(q, k, v):
        """Return the slope exactly. The sums' real parts are positive, so the floor changes nothing."""
        return (formula(q + 1e-20j * dq, k, v, causal=True) * dy).sum().imag * 1e20

    assert_gradients(complex_step, values, gradients)


@pytest.mark.parametrize("form", ["plain", "dropout", "spelled out"])
@pytest.mark.cpu_only
def test_no_tensor_has_all_the_scores(form):
    Q, K, (q, k, v, seed) = inputs(4096, 4096)
    y = ng.attention(q, k, v, D, K, causal_axis=Q, dropout=0.1 * (form == "dropout"))
    y = spelled_out(q, k, v, K)[1] if form == "spelled out" else y
    factory = ng.transformers.make_transformer_factory("cpu")
    step = factory().computation([y, *(ng.deriv(y, x, seed) for x in (q, k, v))], q, k, v, seed)
    step(*map(draw, (q, k, v, seed)))
    assert step.stats.arena_bytes < 4 * 4096 * 4096  # That is a quarter of the scores.
