"""Loops, branches and random numbers."""

import re
import signal
import threading

import numpy as np
import pytest

import ngraph as ng
import ngraph.transformers as ngt

pytestmark = pytest.mark.on_devices(one_in=6)

N = ng.make_axis(name="N")
T = ng.make_axis(name="REC")
F = ng.make_axis(5, "F")
H = ng.make_axis(19, "H")
RANDOM = np.random.default_rng(0)
STEP = 1e-6
"""The step of the central differences."""


def assert_gradients_match_differences(compiled, inputs):
    """Check a computation that returns a scalar and its gradients, each along a random direction."""
    _, *gradients = compiled(*inputs)
    for position, gradient in enumerate(gradients):
        direction = RANDOM.standard_normal(gradient.shape)
        ahead = list(inputs)
        behind = list(inputs)
        ahead[position] = inputs[position] + STEP * direction
        behind[position] = inputs[position] - STEP * direction
        slope = (compiled(*ahead)[0] - compiled(*behind)[0]) / (2 * STEP)
        np.testing.assert_allclose((gradient * direction).sum(), slope, rtol=1e-5, atol=1e-7)


def with_gradients(transformer, y, *parameters):
    return transformer.computation([y, *(ng.deriv(y, x) for x in parameters)], *parameters)


def recurrence(reverse=False):
    """Build a tanh RNN. Return its last state and all its states, and then its placeholders."""
    before = ng.make_axis(19, "Before")
    x, w, u, h0 = (ng.placeholder(axes, np.float64) for axes in ([N, T, F], [F, H], [before, H], [H]))

    def cell(h, x):
        h = ng.tanh(ng.dot(x, w) + ng.dot(ng.map_roles(h, {"H": "Before"}), u))
        return h, h

    return ng.scan(cell, ng.broadcast(h0, [N, H]), x, T, reverse), (x, w, u, h0)


def recurrence_inputs(n, steps):
    return [RANDOM.standard_normal(shape) / 4 for shape in ((n, steps, 5), (5, 19), (19, 19), (19,))]


@pytest.mark.parametrize("reverse", [False, True])
def test_a_scan_of_any_length(transformer, reverse):
    (last, states), parameters = recurrence(reverse)
    assert states.axes == [T, N, H]
    compiled = transformer.computation([last, states], *parameters)
    for n, steps in ((3, 6), (7, 1), (2, 0), (0, 4)):
        x, w, u, h = inputs = recurrence_inputs(n, steps)
        h = np.broadcast_to(h, (n, 19))
        want = np.empty((steps, n, 19))
        for t in reversed(range(steps)) if reverse else range(steps):
            h = want[t] = np.tanh(x[:, t] @ w + h @ u)
        for got, expected in zip(compiled(*inputs), (h, want), strict=True):
            np.testing.assert_allclose(got, expected, atol=1e-12, strict=True)


@pytest.mark.parametrize("reverse", [False, True])
def test_a_scan_has_gradients_of_gradients(transformer, reverse):
    (last, states), parameters = recurrence(reverse)
    loss = ng.sum(last, out_axes=()) + ng.sum(states * states, out_axes=())
    assert_gradients_match_differences(
        with_gradients(transformer, loss, *parameters), recurrence_inputs(3, 6)
    )
    penalty = ng.sum(ng.square(ng.deriv(loss, parameters[2])), out_axes=())
    assert_gradients_match_differences(
        with_gradients(transformer, penalty, *parameters), recurrence_inputs(2, 4)
    )


def test_ten_thousand_steps_are_the_same_code_as_ten_and_have_the_right_gradient():
    def compile_for(steps):
        x = ng.placeholder([ng.make_axis(steps, "REC"), F], np.float64)
        gain = ng.placeholder(F, np.float64)
        last, _ = ng.scan(lambda h, x: (gain * h + x, None), ng.constant(0, F, np.float64), x, T)
        return with_gradients(ngt.make_transformer(), ng.sum(last), x, gain)

    short, long = compile_for(10), compile_for(10_000)
    assert re.sub(r"\d+", "", str(long)) == re.sub(r"\d+", "", str(short))
    assert long.stats.kernels == short.stats.kernels
    x = RANDOM.standard_normal((10_000, 5))
    gain = np.linspace(0.999, 1.0001, 5)
    ages = np.arange(10_000)[::-1, None]
    value, by_x, by_gain = long(x, gain)
    np.testing.assert_allclose(value, (x * gain**ages).sum(), rtol=1e-9)
    np.testing.assert_allclose(by_x, gain**ages, rtol=1e-9)
    np.testing.assert_allclose(by_gain, (x * ages * gain ** (ages - 1.0)).sum(0), rtol=1e-9)


def test_carried_values_that_swap_stay_or_move(transformer):
    def step(state, _):
        a, b = state["pair"]
        return {"pair": (b, a + b), "same": state["same"], "row": state["row"][::-1] * 2}, (a, state["same"])

    row = ng.constant(np.arange(19), H)
    state, (firsts, sames) = ng.scan(step, {"pair": (0, 1), "same": 7, "row": row}, None, ng.make_axis(7))
    got = transformer.computation([*state["pair"], state["row"], firsts, sames, row])()
    want = [13, 21, (np.arange(19)[::-1] * 128).tolist(), [0, 1, 1, 2, 3, 5, 8], [7] * 7, list(range(19))]
    assert [x.tolist() for x in got] == want


def test_nested_loops_and_branches_have_gradients(transformer):
    x, w = ng.placeholder([T, F], np.float64), ng.placeholder((), np.float64)

    def inner(total, value):
        total = ng.cond(value > 0, lambda: total * ng.sin(w) + value, lambda: ng.tanh(total) * value)
        return total, total

    def outer(state, row):
        total, count = state
        last, each = ng.scan(inner, total, row, F)
        return (last + ng.sum(x * x, out_axes=()) / 100, count + 1), each * count

    (total, _), rows = ng.scan(outer, (w, ng.constant(0, dtype=np.int32)), x, T)
    compiled = with_gradients(transformer, total + ng.sum(rows, out_axes=()), x, w)
    assert_gradients_match_differences(compiled, [RANDOM.standard_normal((4, 5)), np.array(0.7)])


def test_a_carried_value_may_have_the_axis_that_is_scanned(transformer):
    x = ng.placeholder(F, np.float64)
    last, _ = ng.scan(lambda row, value: (ng.sin(row * value), None), x, x, F)
    assert_gradients_match_differences(
        with_gradients(transformer, ng.sum(last), x), [RANDOM.standard_normal(5)]
    )


def test_a_gradient_inside_a_body(transformer):
    x = ng.placeholder(())
    last, _ = ng.scan(lambda v, _: (v - 0.25 * ng.deriv(ng.square(v - x), v), None), 0, None, ng.make_axis(3))
    assert transformer.computation([last, ng.deriv(last, x)], x)(8) == (7, 0.875)


def test_a_while_loop(transformer):
    start = ng.placeholder((), np.int64)

    def collatz(state):
        n, steps = state
        return ng.cond(n % 2, lambda n: 3 * n + 1, lambda n: n // 2, n), steps + 1

    _, steps = ng.while_loop(lambda state: state[0] > 1, collatz, (start, 0))
    assert list(map(transformer.computation(steps, start), (1, 6, 27))) == [0, 8, 111]


def test_only_the_chosen_branch_runs(transformer):
    index = ng.placeholder((), np.int32)
    chosen = ng.cond(index < 5, lambda: ng.gather(ng.constant(np.arange(5) * 2, F), index, F), lambda: -1)
    never = ng.cond(index < 0, lambda: ng.gather(ng.constant(np.arange(5), F), 99, F), lambda: 0)
    assert list(map(transformer.computation(chosen + never, index), (3, 99))) == [6, -1]


def test_a_branch_guards_its_own_lengths(transformer):
    x = ng.placeholder(N)
    calls = ng.variable(())
    first = ng.cond(ng.batch_size(x) > 0, lambda: x[0] + x[1], lambda: -1)
    compiled = transformer.computation([ng.assign(calls, calls + 1), first], x)
    assert [compiled(values)[1] for values in ([], [3, 4])] == [-1, 7]
    with pytest.raises(ng.NGraphError, match="the slice reaches position 1"):
        compiled([3])
    assert transformer.get_tensor_view_value(calls) == 2


def test_a_sequence_in_a_body(transformer):
    outside = ng.constant(1) + 1
    last, _ = ng.scan(lambda c, _: (ng.sequential([c * 2, outside]) + c, None), 0, None, F)
    assert transformer.computation(last)() == 10


def test_a_body_reads_variables_as_they_are_when_its_loop_runs(transformer):
    x = ng.variable((), initial_value=1)
    total, _ = ng.scan(lambda total, _: (total + x, None), 0, None, F)
    assert transformer.computation([ng.assign(x, 2), total, ng.assign(x, total), x])() == (None, 10, None, 10)


def test_user_errors_in_bodies(transformer):
    x = ng.placeholder(F)
    leaked = []
    grown = ng.while_loop(lambda v: ng.sum(v) < 9, lambda v: v * 2, x)
    ng.cond(1, lambda: leaked.append(x + 1), lambda: None)
    for attempt, message in [
        (lambda: ng.scan(lambda c, v: c + v, 0, x, F), "must return a pair"),
        (lambda: ng.scan(lambda c, v: (c + x, None), 0, x, F), "the next carry has the extra axis 'F'"),
        (lambda: ng.scan(lambda c, v: ((c, c), None), 0, x, F), "the next carry must be like"),
        (lambda: ng.scan(lambda c, v: (ng.cast(c, int), None), 0, x, F), "must be float32, but is int64"),
        (lambda: ng.scan(lambda c, v: (c, v), 0, x, H), "cannot scan along axis 'H'"),
        (lambda: ng.scan(lambda c, v: (c, x), 0, x, F), "axis 'F' appears twice"),
        (lambda: ng.cond(x > 0, lambda: 1, lambda: 2), "a condition must be a scalar"),
        (lambda: ng.cond(1, lambda: ng.assign(x, 1), lambda: None), "cannot assign inside the body"),
        (lambda: ng.cond(1, x, x), "a branch must be a function"),
        (lambda: leaked[0] * 2, "was made inside the body"),
        (lambda: bool(x > 0), "a comparison has no value until the graph runs"),
        (lambda: transformer.computation(ng.deriv(ng.sum(grown), x), x), "has no derivative"),
    ]:
        with pytest.raises(ng.NGraphError, match=rf"test_control.py:\d+: .*{re.escape(message)}"):
            attempt()


def draws(device, seed, calls=2, **options):
    """Return, for each call, the results of two random ops and of one inside a loop."""
    like = ng.placeholder([ng.make_axis(300), ng.make_axis(701)])
    _, looped = ng.scan(lambda _, __: (None, ng.uniform(ng.constant(0, H))), None, None, F)
    compiled = ngt.make_transformer_factory(device, **options)().computation(
        [ng.uniform(like), ng.uniform(like), looped]
    )
    ng.seed(seed)
    return [compiled() for _ in range(calls)]


def test_random_bits_depend_on_the_seed_and_not_on_threads_or_device():
    def bits(*arguments, **options):
        return b"".join(x.tobytes() for call in draws(*arguments, **options) for x in call)

    assert bits("cpu", 1, threads=1) == bits("cpu", 1, threads=3) == bits("reference", 1)
    assert len({bits("reference", seed) for seed in (1, 2, None, None)}) == 4


def test_each_call_op_and_loop_step_draws_afresh():
    (a, b, looped), (c, _, looped_again) = draws("cpu", 5)
    correlations = np.corrcoef([a.ravel(), b.ravel(), c.ravel(), np.roll(a, 1).ravel()])
    assert np.abs(correlations - np.eye(4)).max() < 0.01
    assert np.unique([looped, looped_again]).size == 2 * looped.size


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.float16])
def test_the_distributions(transformer, dtype):
    like = ng.placeholder(ng.make_axis(400_000), dtype)
    ng.seed(0)
    uniform, normal = transformer.computation([ng.uniform(like, -1, 3), ng.normal(like, 1, 2)])()
    assert uniform.dtype == normal.dtype == dtype
    assert uniform.min() >= -1 and uniform.max() < 3
    quantiles = [0.02275, 0.15866, 0.5, 0.84134, 0.97725]
    np.testing.assert_allclose(
        np.quantile(uniform.astype(float), quantiles), np.multiply(quantiles, 4) - 1, atol=0.02
    )
    np.testing.assert_allclose(np.quantile(normal.astype(float), quantiles), [-3, -1, 1, 3, 5], atol=0.04)


def test_a_gradient_sees_the_mask_that_each_step_drew(transformer):
    x = ng.placeholder([F, H])
    _, dropped = ng.scan(lambda _, row: (None, row * (ng.uniform(row) < 0.5)), None, x, F)
    value, slope = transformer.computation([dropped, ng.deriv(dropped, x, 1)], x)(np.ones((5, 19)))
    np.testing.assert_array_equal(value, slope)
    assert len({row.tobytes() for row in value}) == 5


def test_a_while_loop_draws_afresh_at_each_step(transformer):
    ng.seed(3)
    tries = ng.while_loop(lambda n: ng.uniform(n) > 0.1, lambda n: n + 1, 1)
    compiled = transformer.computation(tries)
    assert 8 < np.mean([compiled() for _ in range(200)]) < 12


def test_ctrl_c_from_another_thread_stops_an_endless_call():
    start = ng.placeholder(())
    endless = ng.while_loop(lambda x: x < 1, lambda x: x * 0.5, start)
    compiled = ng.transformers.make_transformer().computation(endless, start)
    timer = threading.Timer(0.3, signal.raise_signal, [signal.SIGINT])
    with pytest.raises(KeyboardInterrupt):
        timer.start()
        compiled(0.5)
    assert compiled(2) == 2
