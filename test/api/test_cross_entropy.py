"""`ng.cross_entropy`, against its formula in f64, and the memory that it takes."""

import numpy as np
import pytest
from graph_checks import BF16, Checks

import ngraph as ng

N, V = ng.make_axis(name="N"), ng.make_axis(4, "V")


def formula(logits, labels, smoothing=0):
    """Return the costs of logits as [example, class], and the gradient of their sum."""
    logits = logits.astype(float)
    logs = logits - np.logaddexp.reduce(logits, 1, keepdims=True)
    targets = np.eye(logits.shape[1])[labels] * (1 - smoothing) + smoothing / logits.shape[1]
    return -(np.where(targets, logs, 0) * targets).sum(1), np.exp(logs) - targets


@pytest.mark.on_devices(one_in=2)
@pytest.mark.parametrize(
    ("dtype", "label_type", "sizing"),
    [
        (np.float32, np.float32, "unset"),
        (np.float64, np.int64, "set later"),
        (np.float16, np.int8, "fixed"),
        (BF16, np.int32, "unset"),
    ],
)
def test_costs_and_gradients(dtype, label_type, sizing):
    rows = [[1, 2, 3], [1e4, 1e4, 9992], [-np.inf, 0, 1], [-np.inf, 0, 1], [np.nan, np.inf, 0]]
    with Checks(dtype, sizing) as checks:
        x, a = checks.input("NB", rows)
        labels, _ = checks.input("N", [2, 0, 1, 0, -100], label_type)
        for smoothing in (0, 0.25):
            cost = ng.cross_entropy(x, labels, smoothing=smoothing, ignore_index=-100)
            costs, gradients = formula(a[:4], [2, 0, 1, 0], smoothing)
            checks.expect(cost, "N", [*costs, 0])
            checks.expect(ng.deriv(cost, x, 1), "NB", [*gradients, [0, 0, 0]])


def test_the_axes_and_second_derivatives():
    with Checks(np.float64) as checks:
        x, a = checks.input("ACB")
        labels, b = checks.input("BA", [[0, 3], [1, 1], [2, 0]], np.int32)
        costs, _ = formula(a.transpose(0, 2, 1).reshape(6, 4), b.T.ravel())
        costs = costs.reshape(2, 3)
        checks.expect(ng.cross_entropy(x, labels), "AB", costs)
        checks.expect(ng.cross_entropy(x, b.T), "AB", costs)
        checks.expect(ng.cross_entropy(x, labels, ignore_index=1), "AB", costs * (b.T != 1))
        checks.expect(ng.cross_entropy(x[0], 2, x.axes[1]), "B", formula(a[0].T, [2, 2, 2])[0])
        checks.gradients(ng.cross_entropy(x, labels, smoothing=0.1), order=2)


@pytest.mark.parametrize("by_target", [False, True])
def test_a_one_hot_target_gives_the_same_cost_and_has_a_gradient(by_target):
    with Checks() as checks:
        x, a = checks.input("NB")
        labels, b = checks.input("N", [2, 0, 1, 0, 0], np.int32)
        target = ng.one_hot(labels, x.axes[1])
        cost = ng.cross_entropy_multi(ng.softmax(x), ng.Transpose(target))
        costs, gradients = formula(a, b)
        checks.expect(cost, "N", costs)
        checks.expect(ng.deriv(cost, x, 1), "NB", gradients)
        if by_target:
            checks.expect(ng.deriv(cost, target, 1), "BN", np.logaddexp.reduce(a, 1) - a.T)


@pytest.mark.on_devices
def test_a_label_that_is_no_class_fails_the_call(transformer):
    x, labels = ng.placeholder([N, V]), ng.placeholder(N)
    cost = ng.cross_entropy(x, labels)
    for result in (cost, ng.deriv(cost, x, 1)):
        call = transformer.computation(result, x, labels)
        for label in (-1, -100, 4, 0.5, np.nan, 2**32):
            with pytest.raises(ng.NGraphError, match="a label of cross_entropy is out of range"):
                call(np.ones((2, 4)), [0, label])


def test_arguments_that_do_not_fit():
    x = ng.placeholder([N, V])
    for message, misuse in [
        ("cannot tell which axis", lambda: ng.cross_entropy(x, x)),
        ("cannot tell which axis", lambda: ng.cross_entropy(x, 1)),
        ("cannot tell which axis", lambda: ng.cross_entropy(x, np.zeros(4))),
        ("extra axis 'V'", lambda: ng.cross_entropy(x, x, V)),
        ("smoothing must be", lambda: ng.cross_entropy(x, ng.placeholder(N), smoothing=1.5)),
    ]:
        with pytest.raises(ng.NGraphError, match=message):
            misuse()


def test_classes_that_nobody_named():
    N, T = ng.make_axis(2, "N"), ng.make_axis(3, "T")
    logits = ng.stack([ng.as_op(np.log([1, 2, 4, 1]))] * 2, N)
    cost = ng.cross_entropy(ng.broadcast(logits, logits.axes + T), ng.constant([[0, 1, 2]] * 2, [N, T]))
    got = ng.transformers.make_transformer().computation(cost)()
    np.testing.assert_allclose(got, -np.log([[1 / 8, 2 / 8, 4 / 8]] * 2), 1e-6)


def large_tensors_stored(cost_of, with_gradient):
    """Return a cost's working memory as a multiple of the logits' size, and the tensors of their shape."""
    x = ng.placeholder([ng.make_axis(32, "N"), ng.make_axis(50_000, "V")])
    labels = ng.placeholder(x.axes[0], np.int32)
    cost = ng.sum(cost_of(x, labels), out_axes=())
    results = [cost, ng.deriv(cost, x)] if with_gradient else [cost]
    call = ng.transformers.make_transformer().computation(results, x, labels)
    inputs = np.zeros(x.shape), np.zeros(32, int)
    profile = ng.profile(call, inputs, seconds=0)
    written = [result for kernel in profile.kernels for result in kernel.results if "V:50000" in result]
    return call.stats.arena_bytes / (4 * x.axes.size), written


def smoothed(x, labels):
    return ng.cross_entropy(x, labels, smoothing=0.1, ignore_index=-100)


def from_one_hot(x, labels):
    return ng.cross_entropy_multi(ng.softmax(x), ng.one_hot(labels, x.axes[1]))


@pytest.mark.parametrize("cost_of", [ng.cross_entropy, smoothed, from_one_hot])
def test_a_cost_stores_nothing_as_large_as_the_logits(cost_of):
    memory, written = large_tensors_stored(cost_of, with_gradient=False)
    assert memory < 0.1
    assert not written


def test_a_backward_pass_stores_only_the_gradient():
    memory, written = large_tensors_stored(smoothed, with_gradient=True)
    assert memory < 0.1
    assert len(written) == 1


def test_a_backward_pass_stores_no_one_hot_target():
    """Beside the gradient, it may store the shifted logits."""
    memory, written = large_tensors_stored(from_one_hot, with_gradient=True)
    assert memory < 1.1
    assert not any("bool" in result for result in written)
