"""Learning-rate schedules, AdamW and gradient accumulation, against NumPy."""

import math

import numpy as np
import pytest
import safetensors.numpy

import ngraph as ng
from ngraph.frontends import neon

SGD = neon.GradientDescentMomentum
F = ng.make_axis(3, "F")
START = np.array([1.0, -2.0, 0.5])
GRADIENTS = np.random.default_rng(0).normal(size=(9, 3))


def reference():
    return ng.transformers.make_transformer_factory("reference")()


@pytest.mark.parametrize(
    ("rate", "expected"),
    [
        ({"name": "cosine", "base_lr": 1, "max_iter": 3, "min_lr": 0.2}, [1, 0.8, 0.4, 0.2, 0.2]),
        ({"name": "cosine", "base_lr": 1, "max_iter": 3, "warmup": 2}, [0.5, 0.75, 0.25, 0, 0]),
        ({"name": "fixed", "base_lr": 3, "warmup": 3}, [1, 2, 3, 3, 3]),
        ({"name": "fixed", "base_lr": lambda i: i + 1, "warmup": 2}, [0.5, 2, 3, 4, 5]),
        (lambda i: ng.where(i % 2, 0.25, i), [0, 0.25, 2, 0.25, 4]),
        (lambda i: 2, [2] * 5),
    ],
)
def test_rates(rate, expected):
    w = ng.variable(())
    step = reference().computation([SGD(rate)(-w), w])
    np.testing.assert_allclose([step()[1] for _ in expected], np.cumsum(expected), rtol=1e-6)


@pytest.mark.parametrize(
    "function",
    [
        lambda i: 1 if i < 3 else 2,
        lambda i: 1 if i == 0 else 2,
        lambda i: 1 if i else 2,
        lambda i: 1 if i % 2 else 2,
        lambda i: min(i, 3),
        lambda i: math.cos(i),
        lambda i: np.cos(i),
        lambda i: [1, 2][i],
        lambda i: {0: 1}[i],
        lambda i: int(i),
    ],
)
def test_a_function_that_takes_the_step_for_a_number_is_told_what_to_do(function):
    with pytest.raises(ng.NGraphError, match=r"(?s)learning-rate function failed.*ng\.where.*ng\.cos"):
        SGD(function)(ng.variable(()))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: SGD(lambda: 1), "called with 1 argument"),
        (lambda: SGD(lambda i: None), "function's result must be a number"),
        (lambda: SGD(lambda i: ng.constant(1, F)), "function's result must be a scalar"),
        (lambda: SGD({"name": "fixed", "base_lr": 1, "warmup": 0.1}), "warmup must be a whole number"),
        (lambda: SGD(1, accumulate=0), "accumulate must be a whole number"),
        (lambda: neon.AdamW(no_decay="bias"), "no_decay lists variables.* not 'bias'"),
        (lambda: neon.AdamW(no_decay=lambda v: v), "result of no_decay must be True or False"),
    ],
)
def test_user_errors(make, message):
    with pytest.raises(ng.NGraphError, match=message):
        make()(ng.variable(()))


class Run:
    """AdamW with accumulation, clipping and a schedule, on two variables whose gradients are the input."""

    def __init__(self, transformer, accumulate=3):
        self.transformer = transformer
        gradient = ng.placeholder([F])
        self.variables = [ng.variable([F], initial_value=START).named(name) for name in ("w", "b")]
        rate = {"name": "cosine", "base_lr": 0.5, "max_iter": 4, "warmup": 2}
        optimizer = neon.AdamW(
            rate, 0.8, 0.9, 0.1, 0.3, self.variables[1:], gradient_clip_norm=1, accumulate=accumulate
        )
        update = optimizer(sum(ng.dot(v, gradient) for v in self.variables))
        self.step = transformer.computation([update, *self.variables], gradient)

    def train(self, gradients):
        return np.array([self.step(each)[1:] for each in gradients])

    def save(self, path):
        saver = neon.Saver()
        saver.setup_save(self.transformer, self.step)
        saver.save(path)
        return set(safetensors.numpy.load_file(path))


@pytest.mark.on_devices
def test_accumulated_adamw(transformer):
    weights = np.array([START, START])
    mean = square = 0
    expected = []
    for t, batches in enumerate(GRADIENTS.reshape(3, 3, 3), 1):
        g = batches.mean(0)
        g *= min(1, 1 / (np.linalg.norm([g, g]) + 1e-6))
        mean = 0.8 * mean + 0.2 * g
        square = 0.9 * square + 0.1 * g**2
        rate = 0.25 * (1 + math.cos(math.pi * (t - 1) / 4)) * min(t / 2, 1)
        expected += [weights, weights]
        weights = weights * [[1 - rate * 0.3], [1]]
        weights -= rate * mean / (1 - 0.8**t) / (np.sqrt(square / (1 - 0.9**t)) + 0.1)
        expected.append(weights)
    np.testing.assert_allclose(Run(transformer).train(GRADIENTS), expected, atol=1e-5)


def test_a_resume_between_updates_gives_the_same_bits(tmp_path):
    first, second = (Run(ng.transformers.make_transformer()) for _ in range(2))
    first.train(GRADIENTS[:5])
    names = first.save(tmp_path / "state")
    saver = neon.Saver()
    saver.setup_restore(second.transformer, second.step, tmp_path / "state")
    saver.restore()
    np.testing.assert_array_equal(second.train(GRADIENTS[5:]), first.train(GRADIENTS[5:]))
    plain_names = Run(reference(), accumulate=1).save(tmp_path / "plain")
    assert names - plain_names == {"AdamW_0/calls", "w/gradient_sum", "b/gradient_sum"}


def test_alternating_costs_accumulate_separately():
    optimizer = SGD(1, accumulate=2)
    transformer = reference()
    variables = [ng.variable(()), ng.variable(())]
    steps = [transformer.computation([optimizer(-v), v]) for v in variables]
    assert [step()[1] for _ in range(4) for step in steps] == [0, 0, 1, 1, 1, 1, 2, 2]
