"""neon's optimisers and learning rates, on costs whose gradients are plain to see."""

import math

import numpy as np
import pytest

import ngraph as ng
from ngraph.frontends import neon
from ngraph.frontends.graph.nodes import reachable

SGD = neon.GradientDescentMomentum
F, N = ng.make_axis(3, "F"), ng.make_axis(2, "N")
START = np.array([1.0, -2.0, 0.5])


@pytest.fixture
def reference():
    with ng.transformers.make_transformer_factory("reference")() as made:
        yield made


def bowl(dtype=None):
    """Return a variable, and a cost for each sample. The gradient of the mean cost equals the variable."""
    w = ng.variable([F], dtype, START)
    return w, ng.sum(ng.square(w)) * ng.constant([0.25, 0.75], [N])


def state_of(optimizer, update):
    """Return the optimiser's own tensors that an update uses."""
    return [op for op in reachable([update]) if op.metadata.get("optimizer") is optimizer]


# Each optimiser's direction in NumPy, at step t, for a cost whose gradient is w. They update `state`.


def momentum(w, state, t, nesterov=False):
    g = 1.2 * w
    state[0] = 0.9 * state[0] + g
    return g + 0.9 * state[0] if nesterov else state[0]


def rmsprop(w, state, t):
    state[0] = 0.8 * state[0] + 0.2 * w**2
    return w / (np.sqrt(state[0]) + 0.3)


def adam(w, state, t):
    state[:] = 0.9 * state[0] + 0.1 * w, 0.999 * state[1] + 0.001 * w**2
    return state[0] / (1 - 0.9**t) / (np.sqrt(state[1] / (1 - 0.999**t)) + 0.3)


def adagrad(w, state, t):
    state[0] += w**2
    return w / (np.sqrt(state[0]) + 0.3)


@pytest.mark.parametrize(
    ("make", "direction", "names"),
    [
        (lambda: SGD(0.1), lambda w, *_: w, []),
        (lambda: SGD(0.1, 0.9, 0.2), momentum, ["velocity"]),
        (lambda: SGD(0.1, 0.9, 0.2, True), lambda *given: momentum(*given, True), ["velocity"]),
        (lambda: neon.RMSProp(0.8, 0.1, 0.3), rmsprop, ["mean_square"]),
        (lambda: neon.Adam(0.1, epsilon=0.3), adam, ["mean", "mean_square", "step"]),
        (lambda: neon.Adagrad(0.1, 0.3), adagrad, ["sum_of_squares"]),
    ],
)
def test_formulas(transformer, make, direction, names):
    w, cost = bowl()
    optimizer = make()
    update = optimizer(cost)
    expected = START
    state = np.zeros((2, 3))
    step = transformer.computation(ng.sequential([update, w]))
    for t in range(1, 5):
        expected = expected - 0.1 * direction(expected, state, t)
        np.testing.assert_allclose(step(), expected, rtol=2e-6, atol=1e-6)
    assert sorted(op.name for op in state_of(optimizer, update)) == names
    assert all(op.metadata["variable"] is w for op in state_of(optimizer, update))


@pytest.mark.parametrize(
    "results", [lambda u, c: [c, u], lambda u, c: [u, c], lambda u, c: [ng.sequential([u, c])]]
)
def test_all_comes_from_the_old_state(reference, results):
    a, b = ng.variable((), initial_value=2), ng.variable((), initial_value=3)
    cost = a * b
    found = reference.computation(results(SGD(1, wdecay=1)(cost), cost))()
    assert [value for value in found if value is not None] == [6]
    assert reference.computation([a, b])() == (-3, -2)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"gradient_clip_norm": 1}, (-0.6, 0.8)),
        ({"gradient_clip_norm": 6}, (-3, 4)),
        ({"gradient_clip_value": 3.5}, (-3, 3.5)),
        ({"gradient_clip_norm": 1, "gradient_clip_value": 0.7}, (-0.6, 0.7)),
        ({"weight_clip_value": 2}, (-2, 2)),
    ],
)
def test_clipping(reference, options, expected):
    a, b = ng.variable(()), ng.variable(())
    assert reference.computation([SGD(1, **options)(3 * a - 4 * b), a, b])()[1:] == pytest.approx(expected)


def test_several_costs_share_each_variables_state(reference):
    a = ng.variable(())
    b = ng.variable(())
    optimizer = neon.Adam(1)
    both, one = (reference.computation([optimizer(a + b, chosen), a, b]) for chosen in (None, {a}))
    one()
    one()
    assert both()[1:] == pytest.approx((-3, -1))  # Each steps by 1 only if its own count corrects it.


def rates(transformer, rate, **options):
    """Return the learning rate of the first five steps, as the moves of a variable with a gradient of -1."""
    w = ng.variable((), np.float64)
    step = transformer.computation(ng.sequential([SGD(rate, **options)(-w), w]))
    return np.diff([0, *(step() for _ in range(5))])


@pytest.mark.parametrize(
    ("policy", "expected"),
    [
        ({"name": "fixed", "gamma": 0.5}, [8] * 5),
        ({"name": "step", "gamma": 0.5, "stepsize": 2}, [8, 8, 4, 4, 2]),
        ({"name": "step", "gamma": 0.5, "step": 3}, [8, 8, 8, 4, 4]),
        ({"name": "schedule", "gamma": 0.5, "schedule": [1, 4]}, [8, 4, 4, 4, 2]),
        ({"name": "schedule", "gamma": 0.5, "schedule": []}, [8] * 5),
        ({"name": "exp", "gamma": 0.5}, [8, 4, 2, 1, 0.5]),
        ({"name": "inv", "gamma": 1, "power": 2}, [8, 2, 8 / 9, 0.5, 0.32]),
        ({"name": "poly", "max_iter": 2, "power": 0.5}, [8, math.sqrt(32), 0, 0, 0]),
        ({"name": "sigmoid", "gamma": math.log(3), "step_size": 2}, [0.8, 2, 4, 6, 7.2]),
        ({"name": "provided", "lr_placeholder": ng.constant(3)}, [3] * 5),
    ],
)
def test_policies(reference, policy, expected):
    np.testing.assert_allclose(rates(reference, policy | {"base_lr": 8}), expected, 1e-12)


def test_the_rate_or_the_iteration_may_be_fed(reference):
    w = ng.variable(())
    fed = ng.placeholder(())
    halving = SGD({"name": "exp", "base_lr": 8, "gamma": 0.5}, iteration=fed)
    update = halving(w)
    assert not state_of(halving, update)
    assert reference.computation([update, w], fed)(2)[1] == -2
    assert reference.computation([SGD(fed)(w), w], fed)(5)[1] == -7


def test_the_count_is_exact_beyond_float32(transformer):
    w = ng.variable(())
    far = 2**24
    optimizer = SGD({"name": "schedule", "base_lr": 1, "gamma": 0, "schedule": [far + 1]})
    update = optimizer(w)
    (count,) = state_of(optimizer, update)
    transformer.computation(ng.assign(count, far))()
    step = transformer.computation([update, count, w])
    assert [step()[1:] for _ in range(2)] == [(far + 1, -1), (far + 2, -1)]


def test_narrow_variables_have_float32_state(reference):
    w, cost = bowl(np.float16)
    optimizer = neon.Adagrad(0.5)
    update = optimizer(cost)
    assert [op.dtype for op in state_of(optimizer, update)] == [np.float32]
    np.testing.assert_array_equal(reference.computation([update, w])()[1], [0.5, -1.5, 0])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: SGD(-1), "learning_rate must be a number of at least 0"),
        (lambda: SGD(ng.placeholder([F])), "learning_rate must be a scalar"),
        (lambda: SGD({"name": "cyclic"}), "one of fixed, step, .* not 'cyclic'"),
        (lambda: SGD({"name": "step", "base_lr": 1, "gamma": 1}), "'step' needs 'stepsize'"),
        (lambda: SGD({"name": "exp", "base_lr": 1, "gama": 1}), "'exp' has no parameter 'gama'"),
        (lambda: SGD({"name": "step", "base_lr": 1, "gamma": 1, "step": 0}), "stepsize must be"),
        (lambda: SGD({"name": "schedule", "base_lr": 1, "gamma": 1, "schedule": 5}), "list of iterations"),
        (lambda: SGD(1, gradient_clip_norm=0), "gradient_clip_norm must be a number above 0"),
        (lambda: neon.Adam(beta_2=1), "beta_2 must be"),
        (lambda: SGD(1)(ng.constant(1)), "no variables"),
        (lambda: SGD(1)(ng.constant(1), [ng.constant(2)]), "updates variables"),
    ],
)
def test_a_user_error_names_the_users_line(make, message):
    with pytest.raises(ValueError, match=rf"test_neon_optimizers\.py:\d+: .*{message}"):
        make()
