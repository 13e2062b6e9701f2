"""ONNX's random operators, by their distributions. No two engines draw the same numbers."""

import numpy as np
import pytest
from onnx_models import assert_refused, cases, model, node, parsed, run_single, single

import ngraph as ng

pytestmark = pytest.mark.on_devices(one_in=6)

F32, COUNT = np.float32, 100_003
ONES = np.ones(COUNT, F32)
ERROR = 5 / COUNT**0.5
"""Five standard errors of a mean, for a deviation of 1."""


def test_uniform():
    y = run_single("RandomUniformLike", ONES, low=-1.0, high=3.0)
    assert -1 <= y.min() <= y.max() < 3
    np.testing.assert_allclose(np.histogram(y, 8, (-1, 3))[0] / COUNT, 1 / 8, atol=ERROR / 3)


def test_normal():
    z = (run_single("RandomNormal", shape=[COUNT], mean=5.0, scale=2.0) - 5) / 2
    np.testing.assert_allclose([z.mean(), z.std(), (z > 1).mean()], [0, 1, 0.1587], atol=ERROR)


def test_bernoulli():
    y = run_single("Bernoulli", F32([[0], [0.2], [1]]) * ONES)
    assert y.mean(1).tolist() == [0, pytest.approx(0.2, abs=ERROR / 2), 1]


def test_multinomial():
    y = run_single("Multinomial", F32([[np.log(3) + 200, -np.inf, 200]]), sample_size=COUNT)
    assert (np.bincount(y[0]) / COUNT).tolist() == [
        pytest.approx(0.75, abs=ERROR / 2),
        0,
        pytest.approx(0.25, abs=ERROR / 2),
    ]


def test_dropout_in_training():
    proto, _ = single("Dropout", ONES, F32(0.75), True, fed=3, results=2)
    compiled = ng.compile(proto)
    y, mask = compiled(ONES, F32(0.75), True)
    assert mask.mean() == pytest.approx(0.25, abs=ERROR / 2)
    np.testing.assert_array_equal(y, 4 * mask)
    np.testing.assert_array_equal(compiled(ONES, F32(0.75), False)[0], ONES)


def test_a_seed_fixes_the_series_of_calls():
    def series(seed):
        compiled = ng.compile(single("RandomUniform", shape=[9], seed=seed)[0])
        return [compiled()[0].tolist() for _ in range(2)]

    first = series(1.0)
    assert first[0] != first[1]
    assert first == series(1.0) != series(2.0)


def test_a_failed_call_leaves_the_series_where_it_was():
    nodes = [node("RandomUniform", "", "r", shape=[9], seed=1.0), node("Gather", "r at")]
    failing, steady = (ng.compile(model(nodes, {"at": np.array([0])})) for _ in range(2))
    with pytest.raises(ng.NGraphError, match="out of range"):
        failing([9])
    assert [failing([0]) for _ in range(2)] == [steady([0]) for _ in range(2)]


def test_nodes_draw_apart():
    nodes = [node("RandomUniform", "", name, shape=[9]) for name in "ab"]
    a, b = ng.compile(model(nodes, {}, outputs="ab"))()
    assert (a != b).all()


def test_each_step_of_a_loop_draws_anew():
    text = """g (int64 n) => (y) { y = Loop(n, "") <body = step (int64 i, bool go) => (bool on, drawn) {
        on = Identity(go)  drawn = RandomUniform <shape = [1]> () }> }"""
    assert len(np.unique(ng.compile(parsed(text))(np.int64(7))[0])) == 7


@cases(
    "operator, operands, attributes, message",
    ("RandomUniformLike", [np.int32([1])], {}, "it draws floats, not i32"),
    ("RandomUniform", [], {"shape": [2], "low": 2.0}, "finite and in order"),
    ("Dropout", [ONES, F32(1), True], {"fed": 3}, "at least 0 and less than 1"),
)
def test_refusals(operator, operands, attributes, message):
    assert_refused(message, operator, *operands, **attributes)
