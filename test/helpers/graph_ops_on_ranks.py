"""The script that test_graph_on_ranks.py runs under mpiexec. It checks sharded results against NumPy."""

import numpy as np
import pytest

import ngraph as ng

N, V = ng.make_axis(3, "N"), ng.make_axis(5, "V")
LABELS = np.array([4, -1, 1])


def results(w):
    """Return the ops to check, in the order of `expected`."""
    cost = ng.cross_entropy(w, ng.constant(LABELS, N), ignore_index=-1)
    is_inside = (w > 0) & ~(w > 1) | ng.isnan(w)
    rounded = ng.floor(w) + ng.round(w) + ng.log1p(ng.expm1(ng.clip(w, -1, 1)))
    totals = [ng.logsumexp(w), ng.log_softmax(w), ng.cumsum(w, V), w @ w]
    return [cost, ng.deriv(cost, w, 1), is_inside, rounded, *totals, *ng.top_k(w, 2, V)]


def expected(w):
    total = np.logaddexp.reduce(w, 1)
    logs = w - total[:, None]
    targets = LABELS[:, None] == np.arange(5)
    gradient = (np.exp(logs) - targets) * (LABELS[:, None] >= 0)
    rounded = np.floor(w) + np.rint(w) + np.clip(w, -1, 1)
    totals = [total, logs, np.cumsum(w, 1), (w * w).sum()]
    top = [-np.sort(-w)[:, :2], np.argsort(-w)[:, :2]]
    return [-(logs * targets).sum(1), gradient, (w > 0) & (w <= 1), rounded, *totals, *top]


def check_gradients(transformer, random):
    """Differentiate a long attention within a checkpoint, below a custom gradient that doubles."""
    Q, K, D = ng.make_axis(130, "Q"), ng.make_axis(9, "K"), ng.make_axis(8, "D")
    queries, keys = random.normal(size=(3, 130, 8)), random.normal(size=(9, 8))
    q, k, v = ng.constant(queries, [N, Q, D]), ng.constant(keys, [K, D]), ng.variable([K])
    with ng.metadata(parallel=N):
        y = ng.checkpoint(lambda v: ng.attention(q, k, ng.exp(v), D, K))(v)
        doubling = ng.custom_gradient(lambda x: (x, lambda dy: 2 * dy))
        gradient = ng.deriv(ng.sum(doubling(y), out_axes=()), v)
    powers = np.exp(queries @ keys.T / np.sqrt(8))
    want = 2 * (powers / powers.sum(-1, keepdims=True)).sum((0, 1))
    np.testing.assert_allclose(transformer.computation(gradient)(), want, 1e-5)


def main():
    random = np.random.default_rng(0)
    transformer = ng.transformers.make_transformer_factory("hetr")()
    w = ng.variable([N, V])
    for axis in (N, V):
        before, after = random.normal(size=(2, 3, 5))
        transformer.set_value(w, before)
        with ng.metadata(parallel=axis):
            call = transformer.computation(results(w))
        for values in (before, after):
            for found, wanted in zip(call(), expected(values), strict=True):
                np.testing.assert_allclose(found, wanted, atol=1e-5)
            transformer.set_value(w, after)

    with pytest.raises(ng.NGraphError, match="gave different values"):
        transformer.set_value(w, after + transformer.rank)
    np.testing.assert_array_equal(transformer.get_tensor_view_value(w), np.float32(after))
    check_gradients(transformer, random)
    print("checked")


if __name__ == "__main__":
    main()
